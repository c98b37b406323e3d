"""onnxruntime gives what `agent.predict` gives."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import train
from hypothesis import given
from hypothesis import strategies as st
from toys import Aim, Masked, Match, Noise, Sprite, Toy

import outrider
from outrider.spaces import words
from outrider.spaces.trees import dig, leaves
from outrider.spaces.words import PATTERNS
from outrider.tools.export.onnx import hash_tokens

NESTED = spaces.Dict(
    memory=spaces.Box(90, 110, (2, 3), np.float64),
    parts=spaces.Tuple(
        [spaces.Discrete(4, start=-2), spaces.MultiDiscrete([2, 5]), spaces.MultiBinary(3)]
    ),
)
MIXED = spaces.Dict(
    pick=spaces.Discrete(3, start=5),
    many=spaces.Tuple([spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)]),
    push=spaces.Box(np.float32([-0.01, 3]), np.float32([np.inf, 4])),
    whole=spaces.Box(0, 9, (1,), np.int32),
)
PICTURE = spaces.Box(0, 255, (16, 18, 3), np.uint8)


def as_input(values):
    if isinstance(values[0], str):
        texts = np.array([text.encode() for text in values])
        return texts.view(np.uint8).reshape(len(values), -1)
    return np.array(values)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MiniGrid-Fetch-5x5-N2-v0", {"memory": "gru"}),
        (lambda: Noise(NESTED, MIXED), {"memory": "lstm", "policy.deviation": "state"}),
        (Aim, {"policy": {"deviation": "gsde", "squash": True}}),
        (lambda: Masked("observation"), {"algo": "vpg"}),
        (Sprite, {"bonus": "rnd"}),
        (
            lambda: Noise(PICTURE, Aim.action_space),
            {"encoder": "impala", "network.layer_norm": True},
        ),
    ],
)
def test_the_graph_matches_the_agent(env, settings, command):
    run = train(env, learning_rate=0.01, epochs=1, **settings)
    assert command("export", run.dir, "--out", "agent.onnx", "--greedy")[0] == 0
    session, agent = onnxruntime.InferenceSession("agent.onnx"), outrider.load(run)
    names = [each.name for each in session.get_inputs()]
    source, state, memory = outrider.make_env(run), None, None
    for step, count in enumerate((5, 5, 1)):
        batch = [source.reset(seed=10 * step + i)[0] for i in range(count)]
        feed = {
            ".".join(map(str, path)) or "observation": as_input([dig(each, path) for each in batch])
            for path, _ in leaves(agent.observation_space)
        }
        if "action_mask" in feed:
            feed["action_mask"] = feed["action_mask"].astype(bool)
        starts = np.arange(count) == 1
        if "episode_start" in names:
            width = session.get_inputs()[-2].shape[1]
            state = np.zeros((count, width), np.float32) if memory is None else memory[:count]
            feed |= {names[-2]: state, "episode_start": starts}
        outputs = dict(
            zip([e.name for e in session.get_outputs()], session.run(None, feed), strict=True)
        )
        memory = outputs.get("next_memory")
        for i, observation in enumerate(batch):
            own = None if state is None else (state[i : i + 1],)
            action, after = agent.predict(observation, own, starts[i], deterministic=True)
            for path, leaf in leaves(agent.action_space):
                exported = outputs[".".join(map(str, ("action", *path)))]
                assert exported.dtype == leaf.dtype
                np.testing.assert_allclose(exported[i], dig(action, path), atol=1e-4)
            value = agent.value(observation, own, starts[i])
            assert outputs["value"][i] == pytest.approx(value, rel=1e-4, abs=1e-4)
            if after:
                np.testing.assert_allclose(memory[i], after[0][0], atol=1e-4)


@pytest.mark.parametrize("split", PATTERNS)
@given(st.text(" ,-aZ9_é█\n", max_size=20) | st.just("x" * 70 + " y"))
def test_the_graph_reads_text_as_training_does(split, text):
    raw = torch.tensor([[*text.encode(), 0, 0]])
    expected = np.frombuffer(words.hash_tokens(text, split, 80, False), np.int32)
    assert hash_tokens(raw, split, 80).tolist() == [expected.tolist()]


class Turnstile(Toy):
    """It always looks the same, and pays for another action than the last. Chance scores 5."""

    def begin(self):
        self.last = self.np_random.integers(2)

    def observe(self):
        return np.ones(1, np.float32)

    def outcome(self, action):
        reward, self.last = float(action != self.last), action
        return reward, self.t == 10, False


def outputs_of(seen):
    session = onnxruntime.InferenceSession("agent.onnx")
    outputs = session.run(None, {"observation": np.tile(np.float32(seen), (4000, 1))})
    return dict(zip([each.name for each in session.get_outputs()], outputs, strict=True))


def test_by_default_the_graph_samples_where_greedy_actions_score_worse():
    outrider.export(train(Turnstile), "agent.onnx", quiet=True)
    outputs = outputs_of([1])
    assert outputs["probabilities"][0, 1] == pytest.approx(0.5, abs=0.1)
    assert outputs["action"].mean() == pytest.approx(outputs["probabilities"][0, 1], abs=0.04)


def test_by_default_the_graph_is_greedy_where_that_scores_no_worse():
    outrider.export(train(Match, total_steps=2000), "agent.onnx", quiet=True)
    outputs = outputs_of([0, 0, 1])
    assert set(outputs["action"]) == {2}
    assert outputs["probabilities"][0, 2] < 0.999


def test_without_its_environment_the_graph_samples_from_the_gaussian_that_it_gives(capsys):
    train(lambda: Aim(), **{"policy.initial_std": 0.1}).dir.rename("elsewhere")
    outrider.export("elsewhere", "agent.onnx")
    assert "could not be scored" in capsys.readouterr().out
    outputs = outputs_of([0.5])
    assert outputs["action"].mean() == pytest.approx(10 + 5 * outputs["mean"][0, 0], abs=0.05)
    assert outputs["action"].std() == pytest.approx(5 * outputs["std"][0, 0], rel=0.1)

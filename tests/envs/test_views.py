"""What the agent is shown: wrappers, stacked frames, parts for the critic, and another task."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import minari
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import SMALL, assert_identical, assert_same_run, flags, rows, saved, train, trainer_for
from toys import Counting, Match, Recall, Toy

import outrider

HERE = Path(__file__)


class Paying(gym.RewardWrapper):
    def __init__(self, env, times=1, plus=0):
        super().__init__(env)
        self.times, self.plus = times, plus

    def reward(self, reward):
        return self.times * reward + self.plus


class Everything(Toy):
    """A random observation of every kind, with a mask."""

    action_space = spaces.Discrete(3)

    def __init__(self):
        parts = {
            "vector": spaces.Box(-1, 1, (2,)),
            "scalar": spaces.Box(-1, 1, ()),
            "choice": spaces.Discrete(3, start=-1),
            "choices": spaces.MultiDiscrete([2, 4]),
            "bits": spaces.MultiBinary(3),
            "image": spaces.Box(0, 255, (8, 8, 3), np.uint8),
            "text": spaces.Text(8, charset="ab "),
        }
        self.observation_space = spaces.Dict(parts)

    def begin(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))

    def observe(self):
        return self.observation_space.sample()

    def info(self):
        return {"action_mask": np.arange(3) != self.t % 3}

    def outcome(self, action):
        assert action != (self.t - 1) % 3
        return float(action), False, self.t >= 6


class Hidden(Toy):
    """Pays a secret that only the critic is told, and more for guessing its sign."""

    observation_space = spaces.Dict(seen=spaces.Box(0, 1, (1,)), secret=spaces.Box(-1, 1, (1,)))

    def begin(self):
        self.secret = self.np_random.uniform(-1, 1, 1).astype(np.float32)

    def observe(self):
        return {"seen": np.ones(1, np.float32), "secret": self.secret}

    def outcome(self, action):
        self.is_right = action == (self.secret[0] > 0)
        return 5 * float(self.secret[0]) + self.is_right, True, False

    def info(self):
        return {"is_success": bool(self.t and self.is_right)}


def stop(_):
    return False


def test_wrappers_apply_in_order_wherever_the_task_is_played(command, monkeypatch, tmp_path):
    wrappers = ["--wrapper", f"{HERE}:Paying(plus=1)", "--wrapper", f"{HERE}:Paying(times=3)"]
    settings = {**SMALL, "total_steps": 64, "eval_every": 64, "max_episode_steps": 5}
    options = flags(settings | {"run_dir": "run", "env.processes": 1, "eval.video": True})
    assert command("train", "CartPole-v1", *wrappers, *options)[0] == 0
    assert command("resume", "run", "--total-steps", 128, "--env.processes", 0)[0] == 0
    assert {(e["episode/return_mean"], e["eval/return_mean"]) for e in rows("run")} == {(30, 30)}
    assert len([*Path("run/videos").iterdir()]) == 2
    assert outrider.evaluate("run", 1)["return_mean"] == 30
    assert outrider.evaluate("run", 1, wrappers=[])["return_mean"] == 5
    env = outrider.make_env("run")
    env.reset()
    assert env.step(0)[1] == 6
    assert command("collect", "run", "--episodes", 1, "--out", "data")[0] == 0
    assert minari.MinariDataset("data/data")[0].rewards.sum() == 30
    assert command("publish", "run", "--to", "agent", "--episodes", 1)[0] == 0
    assert '"test_views.py:Paying(plus=1)"' in Path("agent/config.toml").read_text()

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))
    assert "--trust-code" in command("eval", "run")[2]
    assert outrider.load("run").predict(np.zeros(4))[0] in (0, 1)


def test_a_wrapper_may_change_the_spaces_and_be_any_callable(monkeypatch):
    wrappers = [lambda env: gym.wrappers.TimeAwareObservation(env), partial(Paying, times=2)]
    train("CartPole-v1", "whole", wrappers=wrappers)
    train("CartPole-v1", "parts", wrappers=wrappers, callback=stop)
    monkeypatch.setattr("outrider.experiment.request._given_to_run", {})
    with pytest.raises(outrider.UsageError, match="Give it again: wrappers="):
        outrider.resume("parts")
    outrider.resume("parts", wrappers=wrappers, quiet=True)
    assert_same_run("whole", "parts")
    assert outrider.load("parts").observation_space.shape == (5,)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"wrappers": Paying, "backend": "envpool"}, "Use --backend gymnasium"),
        (lambda: gym.make_vec("CartPole-v1", 4), {"wrappers": Paying}, "is a vector. Wrap it"),
        (Match, {"wrappers": ["Paying"]}, "each as module:Class"),
        (Match, {"wrappers": ["gymnasium.wrappers:TimeLimit"]}, "argument: 'max_episode_steps'"),
        (Match, {"wrappers": [lambda env: None]}, "gave a NoneType"),
        (Match, {"wrapper": gym.wrappers.NormalizeObservation}, "normalize-observations true"),
        (Hidden, {"critic_keys": "secert"}, "Did you mean secret"),
        (Hidden, {"critic_keys": "seen,secret"}, "nothing to see"),
        (Hidden, {"critic_keys": "secret", "ppo": {"shared_network": True}}, "separate networks"),
        (Match, {"eval_env": "CartPole-v1", "eval_every": 64}, "--eval.env.*other spaces"),
        (Counting, {"eval_env_kwargs": {"size": 1}, "eval_every": 64}, "--eval.env.*'size'"),
        (Counting, {"eval_env_kwargs": {"length": 1}}, "needs --eval-every"),
    ],
)
def test_what_cannot_work_is_refused(env, settings, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(env, **settings)
    assert not Path("run").exists()


def test_a_stack_is_the_last_observations_of_its_episode():
    with trainer_for(
        partial(Counting, length=4), frame_stack=3, num_envs=1, num_steps=5
    ) as trainer:
        rollout = trainer.collector.collect()
    seen = [[0, 0, 0], [0, 0, 1], [0, 1, 2], [1, 2, 3], [0, 0, 0]]
    assert rollout.observations()["observation"].tolist() == seen
    assert rollout.next_observations()["observation"][3].tolist() == [2, 3, 4]


def test_a_stack_remembers_what_one_observation_does_not():
    assert train(Recall, frame_stack=5, total_steps=2048).summary["return_mean"] > 0.8


@pytest.mark.parametrize(
    "settings", [{}, {"memory": "gru", "critic_keys": "choices,bits"}], ids=str
)
def test_predict_and_onnx_stack_every_kind_as_training_does(settings):
    played = []

    class Keeping(outrider.Bonus):
        def score(self, rollout):
            played.append(rollout.observations())
            return torch.zeros(rollout.shape)

    class Recorded(Everything):
        def step(self, action):
            played.append((self.last, self.info()["action_mask"], self.t == 0))
            return super().step(action)

        def observe(self):
            self.last = super().observe()
            return self.last

    train(Recorded, frame_stack=3, bonus=Keeping, num_envs=1, total_steps=16, **settings)
    *steps, stacks = played[-17:]
    agent, state = outrider.load("run"), None
    session = onnxruntime.InferenceSession(outrider.export(agent, out="agent.onnx"))
    inputs, outputs = (
        [e.name for e in each] for each in (session.get_inputs(), session.get_outputs())
    )
    kinds = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    carried = {
        each.name: np.zeros((1, *each.shape[1:]), kinds[each.type])
        for each in session.get_inputs()
        if f"next_{each.name}" in outputs
    }
    assert ("value" in outputs, "bits" in inputs) == (not settings, not settings)
    for t, (observation, mask, start) in enumerate(steps):
        value = agent.value(observation, state, start)
        action, state = agent.predict(observation, state, start, True, mask)
        assert_identical([e[0] for e in state[1:]], [stacks[key][t] for key in observation])
        assert stacks["action_mask"][t].tolist() == mask.tolist()
        given = observation | {"action_mask": mask, "episode_start": start}
        given["text"] = np.frombuffer(observation["text"].encode(), np.uint8)
        feed = {name: np.asarray(given[name])[None] for name in inputs if name in given}
        answers = dict(zip(outputs, session.run(None, feed | carried), strict=True))
        carried = {name: answers[f"next_{name}"] for name in carried}
        for key, stack in zip(observation, state[1:], strict=True):
            np.testing.assert_array_equal(carried.get(f"frames.{key}", stack), stack, key)
        assert answers["action"].item() == action
        assert answers.get("value", value) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Everything, {"bonus": "count"}),
        ("MiniGrid-Empty-5x5-v0", {"bonus": "rnd"}),
        ("CartPole-v1", {"bonus": "rnd", "algo": "vpg", "epochs": 2}),
    ],
)
def test_a_stacked_run_resumes_exactly(env, settings):
    train(env, "whole", frame_stack=2, total_steps=128, **settings)
    train(env, "parts", frame_stack=2, total_steps=128, callback=stop, **settings)
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")


def test_a_stack_replaces_that_of_atari():
    small = {"total_steps": 64, "epochs": 1, "max_episode_steps": 8}
    run = train("ALE/Pong-v5", frame_stack=2, **small)
    observation, _ = outrider.make_env(run).reset(seed=0)
    assert observation.shape == (84, 84)
    assert outrider.load(run).predict(observation)[1][1].shape == (1, 2, 84, 84)
    outrider.evaluate(run, 1, video="pong.mp4", overlay=True)


def test_a_users_encoder_is_told_the_space_that_it_reads():
    told = []

    class Encoder(torch.nn.Module):
        def __init__(self, space):
            super().__init__()
            told.append({key: part.shape for key, part in space.items()})
            self.width = sum(spaces.flatdim(part) for part in space.values())
            self.layer = torch.nn.Linear(self.width, self.width)

        def forward(self, parts):
            return self.layer(torch.cat([each.flatten(1) for each in parts.values()], 1))

    keys = "vector", "scalar", "choice", "choices", "bits", "image"
    wrapper = partial(gym.wrappers.FilterObservation, filter_keys=keys)
    train(Everything, wrappers=wrapper, encoder=Encoder, frame_stack=2, critic_keys="image")
    shapes = dict(zip(keys, [(4,), (2,), (2,), (4,), (6,)], strict=False))
    assert told == [shapes, shapes | {"image": (8, 8, 6)}]


def test_only_the_critic_reads_its_parts():
    run = train(Hidden, critic_keys="secret", total_steps=2048)
    agent, secrets = outrider.load(run), np.array([[-0.9], [0.9]])
    assert 0.3 < run.summary["success_rate"] < 0.7
    assert train(Hidden, "told", total_steps=2048).summary["success_rate"] > 0.8
    values = agent.value({"seen": np.ones((2, 1)), "secret": secrets})
    assert values == pytest.approx([-4, 5], abs=0.8)
    assert agent.predict({"seen": np.ones(1)})[0] in (0, 1)
    with pytest.raises(outrider.UsageError, match="lacks 'secret'"):
        agent.value({"seen": np.ones(1)})


def test_fast_paths_keep_the_critics_parts_from_the_actor():
    weights = []
    for is_fast in (True, False):
        run = train(Hidden, str(is_fast), critic_keys="secret", speed={"fast_paths": is_fast})
        weights.append(torch.nn.utils.parameters_to_vector(outrider.load(run).module.parameters()))
    assert weights[0].allclose(weights[1], atol=1e-3)


def test_evaluation_plays_another_level_or_task(command, monkeypatch, tmp_path):
    own = {"env_kwargs": {"reward": 2}, "eval_every": 64, "total_steps": 64}
    run = train("toys:Counting", eval={"env_kwargs": {"length": 9}}, **own)
    outrider.resume(run, total_steps=128, eval_env="toys:Forever", quiet=True)
    scores = [(row["episode/return_mean"], row["eval/return_mean"]) for row in rows(run)]
    assert scores == [(10, 18), (10, 9)]
    assert saved(run, "best")["step"] == 128
    assert outrider.evaluate(run, 1)["return_mean"] == 10

    made = train(Counting, "made", eval_env=Counting(length=2), **own)
    assert made.summary["best_evaluation"]["return_mean"] == 2

    Path("theirs.toml").write_text('eval.env = "toys:Match"\nsurrogate = "toys:one_hot"')
    assert (
        "'toys:Match', which you"
        in command("train", "CartPole-v1", "--config", "theirs.toml", "--surrogate", "clip")[2]
    )
    assert (
        "'toys:one_hot', which you"
        in command("train", "CartPole-v1", "--config", "theirs.toml", "--eval.env", "none")[2]
    )

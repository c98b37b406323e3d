"""The compiled C gives what `agent.predict` gives."""

import ctypes
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import train
from test_export import MIXED, NESTED, PICTURE
from toys import Aim, Counting, Masked, Match, Noise

import outrider
from outrider.spaces.trees import dig, leaves

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
STRICT = "-std=c99 -pedantic -Wall -Wextra -Wshadow -Wconversion -Wdouble-promotion -Werror -O1"


def compiled(agent, name, greedy=True):
    outrider.export(agent, f"{name}.c", greedy=greedy, quiet=True)
    command = ["cc", *STRICT.split(), "-shared", "-fPIC", f"{name}.c", "-o", f"{name}.so", "-lm"]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(str(Path(f"{name}.so").resolve()))

    def act(observation, width, *more):
        arrays = np.float32(observation), np.zeros(width, np.float32), *more
        library.policy_act(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        return arrays[1]

    return act


def flat(value, space, without=()):
    paths = [path for path, _ in leaves(space) if not {*path} & {"action_mask", *without}]
    return np.concatenate([np.ravel(dig(value, path)) for path in paths])


def shaken(run):
    """An agent whose every weight matters."""
    agent, generator = outrider.load(run, seed=0), torch.Generator().manual_seed(0)
    for weight in agent.module.parameters():
        weight.detach().add_(0.1 * torch.randn(weight.shape, generator=generator))
    return agent


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (lambda: Noise(NESTED, MIXED), {"memory": "lstm", "network.activation": "elu"}),
        (
            lambda: Noise(NESTED, MIXED),
            {"frame_stack": 3, "memory": "gru", "critic_keys": "parts.1"},
        ),
        (Aim, {"policy.squash": True, "network": {"activation": "tanh", "layer_norm": False}}),
        (lambda: Masked("observation"), {"network": {"activation": "relu", "critic_hidden": 8}}),
        (lambda: Match(1e3), {"network": {"hidden": [], "normalize_observations": False}}),
    ],
)
def test_the_c_matches_the_agent(env, settings):
    agent = shaken(run := train(env, **settings))
    act, source = compiled(agent, "policy"), outrider.make_env(run)
    text = Path("policy.c").read_text()
    size = int(text.partition("POLICY_MEMORY_SIZE ")[2].partition("\n")[0] or 0)
    for seed in range(3):
        observation, memory, state = source.reset(seed=seed)[0], np.zeros(size, np.float32), None
        for _ in range(4):
            action, state = agent.predict(observation, state, deterministic=True)
            expected = flat(action, agent.action_space)
            hidden = [1] if "critic_keys" in settings else []
            more = [observation["action_mask"]] if "POLICY_MASK" in text else [memory][:size]
            given = flat(observation, agent.observation_space, hidden)
            np.testing.assert_allclose(act(given, len(expected), *more), expected, atol=2e-4)
            observation = source.step(action)[0]


@pytest.mark.parametrize("deviation", ["learned", "state", "gsde"])
def test_sampled_actions_have_the_agents_distribution(deviation):
    actions = Aim.action_space if deviation == "gsde" else MIXED
    agent = shaken(train(lambda: Noise(Aim.action_space, actions), policy={"deviation": deviation}))
    act, count = compiled(agent, deviation, greedy=False), 4000
    batch = agent.predict(np.full((count, 1), 7, np.float32))[0]
    expected = np.column_stack([dig(batch, path) for path, _ in leaves(actions)])
    drawn = np.array([act([7], expected.shape[1]) for _ in range(count)])
    assert (abs(drawn.mean(0) - expected.mean(0)) < 0.1 * expected.std(0)).all()
    np.testing.assert_allclose(
        drawn.std(0), expected.std(0), rtol=0.1, atol=0.002
    )  # one is mostly clipped


def test_invalid_input_gives_no_plausible_action():
    seen = spaces.Dict(a=Aim.action_space, b=spaces.Discrete(3, start=1))
    act = compiled(train(lambda: Noise(seen, Aim.action_space)), "invalid")
    assert np.isfinite(act([7, 3], 1)).all()
    for observation in ([np.nan, 1], [np.inf, 1], [7, 0], [7, 4], [7, 1.5]):
        assert np.isnan(act(observation, 1)).all()
    act = compiled(train(Masked, "masked"), "masked")
    assert act([1, 0, 0], 1, np.uint8([0, 0, 1])) == [2]
    assert np.isnan(act([1, 0, 0], 1, np.uint8([0, 0, 0]))).all()


class Clock(Counting):
    """Shows a timestamp in seconds, which a float rounds to multiples of 128."""

    observation_space = spaces.Box(0, np.inf, (1,), np.float64)
    action_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)

    def observe(self):
        return np.array([1.7e9 + self.t])


def test_a_timestamp_is_taken_as_a_double():
    agent = shaken(train(Clock, frame_stack=2))
    act, library = compiled(agent, "clock"), ctypes.CDLL(str(Path("clock.so").resolve()))
    memory, action = np.zeros(3, np.float32), np.zeros(1, np.float32)
    for t in range(3):
        arrays = np.array([1.7e9 + t]), action, memory
        library.policy_act_double(*(ctypes.c_void_p(array.ctypes.data) for array in arrays))
        expected = agent.predict(arrays[0], episode_start=t == 0, deterministic=True)[0]
        np.testing.assert_allclose(action, expected, atol=1e-4)
    expected = agent.predict([1.7e9], episode_start=True, deterministic=True)[0]
    np.testing.assert_allclose(act([1.7e9], 1, 0 * memory), expected, atol=1e-4)


def test_a_name_stays_a_comment():
    names = "*/ #error \\", "??/\n#error /* é"
    seen = spaces.Dict(dict.fromkeys(names, Aim.action_space))
    assert 5 <= compiled(train(lambda: Noise(seen, Aim.action_space)), "names")([7, 7], 1) <= 15


def test_convolutions_are_refused_and_nothing_is_written():
    run = train(lambda: Noise(PICTURE, Aim.action_space), total_steps=64)
    with pytest.raises(outrider.UsageError, match=r"Export it as \.onnx"):
        outrider.export(run, "policy.c")
    assert not Path("policy.c").exists()

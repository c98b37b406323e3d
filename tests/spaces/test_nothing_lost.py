"""With no option given, the agent reads all that it may read, and no more."""

from contextlib import closing
from functools import partial

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import assert_same_run, plan, train
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy
from vectors import TorchLadders

import outrider
from outrider.spaces.spaces import Spaces
from outrider.spaces.words import PATTERNS

PIXELS = spaces.Box(0, 255, (6, 6, 2), np.uint8)
NUMBER = spaces.Box(-np.inf, np.inf, (1,), np.float32)


def signalling(space, show):
    """A task that pays for the coin that `show(coin, rng)` stands for. The best return is 8."""

    class Signalling(Toy):
        observation_space = space

        def begin(self):
            self.coin = int(self.np_random.integers(2))

        def observe(self):
            return show(self.coin, self.np_random)

        def outcome(self, action):
            reward = float(action == self.coin)
            self.begin()
            return reward, self.t == 8, False

    return Signalling


def learned(env, steps=1536):
    run = train(env, total_steps=steps, num_envs=8)
    return outrider.evaluate(run, 16, greedy=True)["return_mean"]


def field_of(space, show):
    (field,) = plan(signalling(space, show)).task.spaces().fields
    return field


def board(lit, backdrop=0):
    def show(coin, rng):
        cells = np.zeros(PIXELS.shape, np.uint8)
        cells[3 * coin + rng.integers(3), rng.integers(6), 0], cells[..., 1] = lit, backdrop
        return cells

    return show


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("move by -2", "move by 2"),
        ("a < b", "a > b"),
        ("1.5", "15"),
        ("#@ #\n#  #", "# @#\n#  #"),
        ("key k", "key K"),
        ("█░█", "░██"),
        ("wait " * 70 + "left", "wait " * 70 + "right"),
    ],
)
def test_texts_that_differ_are_read_differently(one, other):
    read = Spaces(spaces.Text(400), spaces.Discrete(2)).read_one
    assert (read(one)["observation"] != read(other)["observation"]).any()


@given(st.text(" -aB7é\n", max_size=30))
def test_a_text_can_be_told_from_its_tokens(text):
    rebuilt = b""
    for token in PATTERNS["tokens"].findall(text.encode()):
        rebuilt += b" " * (rebuilt[-1:].isalpha() and token.isalpha()) + token
    assert rebuilt.decode() == text


def test_a_sign_is_learned():
    assert learned(signalling(spaces.Text(9), lambda coin, _: f"turn {'-' * coin}5")) == 8


def test_a_text_is_never_cut():
    with pytest.raises(outrider.UsageError, match="Raise its max_length"):
        Spaces(spaces.Text(3), spaces.Discrete(2)).read_one("1234")


def test_words_that_never_recur_are_read_by_their_characters():
    def code(coin, rng):
        return "xy"[coin] + "".join(rng.choice([*"abcdefgh"], 5))

    def order(coin, rng):
        return (
            f"take the {rng.choice(['red', 'blue', 'grey', 'big', 'old'])} {('key', 'box')[coin]}"
        )

    assert field_of(spaces.Text(20), order).split == "tokens"
    assert learned(signalling(spaces.Text(6), code), 2560) > 7.5


@pytest.mark.parametrize("backdrop", [0, 200])
def test_a_board_of_zeros_and_ones_that_is_declared_as_bytes_is_learned(backdrop):
    assert learned(signalling(PIXELS, board(1, backdrop))) > 7.5


def test_a_dim_board_is_noticed_beside_a_mask():
    class Masking(signalling(PIXELS, board(1))):
        def info(self):
            return {"action_mask": np.ones(2, np.int8)}

    assert plan(Masking).task.spaces().fields[0].dtype == np.float32


def test_a_bright_picture_stays_in_bytes():
    field = field_of(PIXELS, board(255))
    assert (field.dtype, field.peak) == (np.uint8, 255)


@pytest.mark.parametrize(
    ("base", "dtype"), [(1.7e12, np.float64), (1e9, np.float32), (2**60, np.int64)]
)
def test_a_signal_that_float32_would_round_is_learned_saved_and_exported(base, dtype):
    env = signalling(spaces.Box(0, 2**62, (2,), dtype), lambda coin, _: np.array([3, base + coin]))
    assert learned(env, 768) == 8
    both = np.array([[3, base], [3, base + 1]])
    assert outrider.load("run").predict(both, deterministic=True)[0].tolist() == [0, 1]
    session = onnxruntime.InferenceSession(outrider.export("run", "agent.onnx", greedy=True))
    assert session.run(["action"], {"observation": both})[0].tolist() == [0, 1]


def test_numbers_that_float32_can_hold_get_no_offset():
    def show(coin, rng):
        return np.array([9.81, 1e12 * rng.random(), 100 + coin])

    assert field_of(spaces.Box(0, 1e12, (3,), np.float64), show).offset is None


class Clocks(TorchLadders):
    """Its first reading is late, in 64 bits."""

    single_observation_space = spaces.Box(0, 1e10, (2,), np.float64)

    def reset(self, **arguments):
        seen, info = super().reset(**arguments)
        return seen.double() + torch.tensor([1.7e9, 0]), info

    def step(self, actions):
        seen, *rest = super().step(actions)
        return seen.double() + torch.tensor([1.7e9, 0]), *rest


@pytest.mark.parametrize(("env", "offset"), [(TorchLadders, None), (Clocks, [1.7e9, 0])])
def test_a_torch_simulator_is_calibrated_too(env, offset, capsys):
    with closing(plan(partial(env, final=None)).task) as task:
        np.testing.assert_equal(task.spaces().fields[0].offset, offset)
    assert "cut short" not in capsys.readouterr().err


def test_a_resume_reads_as_the_run_began():
    clock = [1.7e9]
    env = signalling(spaces.Box(0, 1e10, (1,), np.float64), lambda coin, _: [clock[0] + coin])
    whole = train(env, "whole")
    halted = train(env, "halted", callback=lambda metrics: metrics["step"] < 64)
    assert_same_run(whole, outrider.resume(halted, quiet=True))
    clock[0] += 1000
    tuned = plan(env, init_from=whole).task.spaces()
    assert 999 <= tuned.read_one([clock[0]])["observation"].item() <= 1000


@pytest.mark.parametrize(
    ("parts", "settings", "seen"),
    [
        (["policy", "critic"], {}, ["policy"]),
        (["state", "privileged_state"], {}, ["state"]),
        (["film", "critic"], {}, ["critic", "film"]),
        (["privileged"], {}, ["privileged"]),
        (["policy", "critic"], {"critic_keys": []}, ["critic", "policy"]),
        (["policy", "critic"], {"env.observation_keys": ["critic"]}, ["critic"]),
    ],
)
def test_the_actor_does_not_read_what_is_meant_for_the_critic(parts, settings, seen):
    space = spaces.Dict(dict.fromkeys(parts, NUMBER))
    env = signalling(space, lambda coin, _: {name: np.float32([coin]) for name in parts})
    assert [field.name for field in plan(env, **settings).task.spaces().actor_fields] == seen


def test_a_nested_group_for_the_critic_moves_the_value_and_not_the_action():
    def show(coin, _):
        return {"policy": np.float32([0]), "critic": {"coin": np.float32([coin])}}

    env = signalling(spaces.Dict(policy=NUMBER, critic=spaces.Dict(coin=NUMBER)), show)
    agent = outrider.load(train(env))
    assert agent.value(show(0, None)) != agent.value(show(1, None))
    first, second = (outrider.load("run", seed=0) for _ in range(2))
    draws = [
        [each.predict(show(i, None))[0] for _ in range(50)]
        for i, each in enumerate((first, second))
    ]
    assert draws[0] == draws[1]

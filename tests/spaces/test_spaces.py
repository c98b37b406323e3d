"""Every space with every option."""

import shutil

import numpy as np
import pytest
from gymnasium import spaces
from helpers import rows, saved, train, trainer_for
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import Match, Noise, Sprite, Toy

import outrider
from outrider.explore.bonuses import BONUSES
from outrider.spaces.actions import Actions
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import leaves

CHOICES = st.sampled_from(
    [
        spaces.Discrete(3),
        spaces.Discrete(4, start=-2),
        spaces.MultiDiscrete([2, 4], start=[5, -1]),
        spaces.MultiDiscrete([[2, 3], [4, 2]], np.int32),
        spaces.MultiBinary(3),
        spaces.MultiBinary([2, 2]),
    ]
)
NUMBERS = st.sampled_from(
    [
        spaces.Box(-1, 1, (2,)),
        spaces.Box(-np.inf, np.inf, (), np.float64),
        spaces.Box(0.1, np.inf, (2, 2)),
        spaces.Box(np.array([0.1, 3]), np.array([0.7, 3]), dtype=np.float64),
        spaces.Box(-3, 9, (3,), np.int64),
        spaces.Box(0, 1, (2,), np.float16),
        spaces.Box(0, 1, (2,), bool),
    ]
)
PICTURES = st.sampled_from(
    [
        spaces.Box(0, 255, (36, 40, 3), np.uint8),
        spaces.Box(0, 255, (2, 8, 8), np.uint8),
        spaces.Box(0, 255, (20, 20), np.uint8),
        spaces.Box(-5, 5, (6, 6, 2)),
        spaces.Box(0, 1, (5, 5, 4), bool),
    ]
)
OTHERS = st.sampled_from([spaces.Text(9), spaces.Box(0, 9, (2, 3, 2, 2), np.uint16)])


def nested(leaf):
    def nest(inner):
        parts = st.lists(inner, min_size=1, max_size=3)
        return parts.map(spaces.Tuple) | parts.map(lambda each: spaces.Dict(dict(zip("cab", each))))  # noqa: B905

    return st.recursive(leaf, nest, max_leaves=4)


@st.composite
def tasks(draw):
    """Spaces, a number of masked options, and settings that suit them."""

    def one(*options):
        return draw(st.sampled_from(options))

    observation = draw(nested(CHOICES | NUMBERS | PICTURES | OTHERS))
    action = draw(nested(CHOICES | NUMBERS))
    actions, fields = Actions(action), Spaces(observation, action).fields
    kinds = {field.kind for field in fields}
    has_bytes = any(field.kind == "image" and field.dtype == np.uint8 for field in fields)
    bonuses = [name for name in BONUSES if has_bytes or name != "patches"]
    chosen = {"algo": one("ppo", "vpg"), "memory": one("none", "gru", "lstm")}
    chosen["bonus"] = "none" if kinds == {"text"} else one(*bonuses)
    chosen["encoder"] = one("auto", "mlp", "impala") if "image" in kinds else "auto"
    chosen["network"] = {"layer_norm": one(False, True)}
    chosen["reward"] = {"scaling": one("none", "sign", "running"), "normalize_values": one(0, 1)}
    update = chosen[chosen["algo"]] = {"epochs": 1, "advantages": one("none", "rollout", "running")}
    if chosen["algo"] == "ppo":
        update["separate_optimizers"], update["value_clip"] = one(False, True), one("none", 0.2)
        update["augmentation"] = one("none", "drac") if "image" in kinds else "none"
    if actions.num_continuous:
        deviation = one("learned", "state", *([] if actions.sizes else ["gsde"]))
        chosen["policy"] = {"deviation": deviation, "squash": one(False, True)}
    return observation, action, one(0, sum(actions.sizes)), chosen


@settings(max_examples=36)
@given(tasks())
def test_any_spaces_and_options_train_and_reload(task):
    observation, action, options, chosen = task
    chosen = {**chosen, "num_envs": 2, "num_steps": 8, "total_steps": 32}

    def make():  # it asserts that each action is inside the space
        return Noise(observation, action, options)

    shutil.rmtree("run", ignore_errors=True)
    run = train(make, **chosen)
    for row in rows(run):  # a value that is not finite would be left out
        assert row["train/kl"] < 1e-6  # one minibatch, so this is the ratio before the first step
        assert row["train/grad_norm"] >= 0

    with trainer_for(make, **chosen) as trainer:
        for progress in (0, 0.5):
            trainer.update(progress, 1)
        live = outrider.Agent(trainer.network, trainer.collector.envs.spaces, 1.0, seed=1)
    loaded, states = outrider.load(run, seed=1), [None, None]
    for _ in range(3):
        seen, mask = observation.sample(), np.arange(options) > 0 if options else None
        pairs = zip((live, loaded), states, strict=True)
        answers = [agent.predict(seen, state, action_masks=mask) for agent, state in pairs]
        actions, states = zip(*answers, strict=True)
        assert action.contains(actions[1])
        np.testing.assert_equal(*actions)


@settings(max_examples=60)
@given(nested(CHOICES | NUMBERS), st.sampled_from([0, 1, -1, 0.3, 1e4, -1e4]))
def test_any_sample_becomes_an_action_inside_the_space(space, number):
    actions = Actions(space)
    row = actions.sample(np.random.default_rng(0), 1)
    row[:, len(actions.sizes) :] = number
    assert space.contains(actions.decode_each(row)[0])


def test_minus_one_to_one_spans_the_bounds():
    actions = Actions(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf])))
    rows_ = np.float32([[-1, -1], [0, 0.5], [0.5, 70], [3, 3]])
    assert actions.decode(rows_).tolist() == [[0, -1], [5, 0.5], [7.5, 70], [10, 3]]


@settings(max_examples=30)
@given(nested(CHOICES | NUMBERS | PICTURES | OTHERS), nested(CHOICES | NUMBERS))
def test_spaces_survive_saving(observation, action):
    again = Spaces.from_state(Spaces(observation, action).to_state())
    assert [*leaves(again.observation)] == [*leaves(observation)]
    assert again.action == action


@pytest.mark.parametrize(("layout", "shape"), [("auto", (1, 40, 40)), ("chw", (40, 40, 1))])
def test_a_guessed_image_layout_is_announced(layout, shape):
    run = train(Sprite, total_steps=64, **{"env.image_layout": layout})
    assert Spaces.from_state(saved(run)["spaces"]).fields[0].shape == shape
    assert ("Guessing" in (run.dir / "console.log").read_text()) == (layout == "auto")


@pytest.mark.parametrize(
    "mask",
    [
        {"move": [0, 0, 1], "fire": [1, 0]},  # a Dict space sorts its keys
        [[1, 0], [0, 0, 1]],
        ([1, 0], [0, 0, 1]),
        [1, 0, 0, 0, 1],
    ],
)
def test_a_mask_may_be_nested_in_any_order(mask):
    class Picky(Toy):
        action_space = spaces.Dict(
            {"move": spaces.Discrete(3), "fire": spaces.Discrete(2), "aim": spaces.Box(0, 1)}
        )
        action_masks = property(lambda self: mask)

        def outcome(self, action):
            return float((action["move"], action["fire"]) == (2, 0)), True, False

    assert train(Picky, total_steps=64).summary["return_mean"] == 1


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        (0, np.zeros(5), "does not fit"),
        (0, {}, "does not fit"),
        (1, np.ones(2), "one number"),
        (4, None, "Return a dict"),
        (4, {"action_mask": [1, 1, 1]}, "reset does not"),
    ],
)
def test_a_malformed_step_is_named(part, value, message):
    class Sloppy(Match):
        def reset(self, **anything):
            return super().reset(**anything)

        def step(self, action):
            return [value if i == part else each for i, each in enumerate(super().step(action))]

    with pytest.raises(outrider.UsageError, match=message):
        train(Sloppy)

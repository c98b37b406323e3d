"""A guess about scale or layout learns, or says so with the option that overrides it."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FrameStackObservation
from helpers import plan, saved, train
from toys import Aim, Match, Noise

import outrider
from outrider.api import check
from outrider.spaces.actions import Actions
from outrider.spaces.notices import notices
from outrider.spaces.spaces import Spaces

TWO, PRICES = spaces.Discrete(2), spaces.Box(0, np.inf, (50, 40))


def pixels(*shape):
    return spaces.Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "shape", "said"),
    [
        (PRICES, (50, 40), "a table"),
        (spaces.Box(0, 1, (50, 40)), (50, 40), "a table"),
        (spaces.Box(0, 1e6, (30, 10, 5)), (30, 10, 5), "a table"),
        (spaces.Box(0, 1, (40, 40)), (1, 40, 40), "an image"),
        (spaces.Box(0, np.inf, (64, 80, 1)), (1, 64, 80), "an image"),
        (pixels(4, 40, 48, 3), (12, 40, 48), "a stack of 4 images with its channels last"),
        (pixels(2, 3, 40, 48), (6, 40, 48), "a stack of 2 images with its channels first"),
        (pixels(2, 2, 40, 48, 3), (2, 2, 40, 48, 3), "read as plain numbers"),
    ],
)
def test_each_guess_is_said(space, shape, said):
    read = Spaces(space, TWO)
    (notice,) = notices(read)
    assert read.fields[0].shape == shape
    assert said in notice.text
    assert "--env.image-layout" in notice.text


def test_a_table_is_learned():
    class Ledger(Match):
        def __init__(self):
            self.observation_space = PRICES

        def observe(self):
            table = np.full(PRICES.shape, 500, np.float32)
            table[-1, self.target] += 3
            return table

    run = train(Ledger, total_steps=2560, num_envs=8)
    assert outrider.evaluate(run, 8, greedy=True)["return_mean"] > 7


def test_a_table_is_an_image_for_those_who_ask():
    def kind(**settings):
        return plan(lambda: Noise(PRICES), **settings).task.spaces().fields[0].kind

    asking = {"encoder": "nature"}, {"env.image_layout": "chw"}
    assert [kind(), *(kind(**each) for each in asking)] == ["vector", "image", "image"]


def test_stacked_colour_frames_are_convolved_as_channels():
    def make():
        return FrameStackObservation(Noise(pixels(36, 40, 3)), 2)

    state = saved(train(make, total_steps=64, epochs=1))
    assert state["config"]["network.encoder"] == "nature"
    stack = make().observation_space.sample()
    (planes,) = Spaces.from_state(state["spaces"]).read_one(stack)["observation"]
    assert (planes[4] == stack[1, :, :, 1]).all()


@pytest.mark.parametrize(("low", "high"), [(-100, 100), (0, 1e9), (0, 5e8)])
def test_wide_action_bounds_are_named_by_check_and_by_the_run(low, high, monkeypatch):
    monkeypatch.setattr("outrider.tools.check.MAX_STEPS", 20)

    class Wide(Aim):
        action_space = spaces.Box(low, high)

    (said,) = [each for each in check(Wide) if "--env.action-scale" in each.text]
    assert f"{low:g} to {high:g}" in said.text
    assert said.text in (train(Wide, total_steps=64).dir / "console.log").read_text()
    run = train(Wide, "scaled", total_steps=64, **{"env.action_scale": 2})
    assert "+/- 2;" in (run.dir / "console.log").read_text()
    assert abs(outrider.load(run).predict(np.zeros((50, 1)))[0]).max() < 10


def test_an_action_scale_stays_within_the_bounds_and_near_zero():
    low, high = np.float32([-100, 0, 4, -np.inf]), np.float32([100, 1e9, 5, np.inf])
    decoded = Actions(spaces.Box(low, high), [2]).decode(np.float32([[-1] * 4, [1] * 4]))
    assert decoded.tolist() == [[-2, 0, 4, -2], [2, 4, 5, 2]]

"""An episode's numbers from `info` say whether they are its last value or its sum."""

import numpy as np
import pytest
import torch
from helpers import assert_same_run, envs_of, random_steps, rows, train
from toys import Counting

import outrider
from outrider.envs.episodes import Episode, summarize
from outrider.runs.scoreboard import Scoreboard


class Costly(Counting):
    def info(self):
        if self.t == 0:
            return {"cost": 100}  # a reset is no step
        every = {"cost": np.float32(self.t < 5), "fuel": 2, "fuel_sum": 7, "is_success": True}
        return every | {2: {"bump": True}, 5: {"grade": 3}}.get(self.t, {})


def test_a_key_of_earlier_steps_has_a_last_value_and_a_sum_even_across_a_resume():
    settings = {"eval_every": 64, "eval.episodes": 2}
    whole = train(Costly, "whole", **settings)
    last = {"cost": 0, "fuel": 2, "info_fuel_sum": 7, "grade": 3}
    sums = {"cost_sum": 4, "fuel_sum": 10, "info_fuel_sum_sum": 35, "bump_sum": 1}
    for row in rows(whole, "episodes"):
        assert row == {"step": row["step"], "return": 5, "length": 5, "success": True} | last | sums
    for scores in (whole.summary, whole.summary["best_evaluation"]):
        assert (scores["cost_last_mean"], scores["cost_sum_mean"]) == (0, 4)
        assert (scores["grade_mean"], scores["bump_sum_mean"]) == (3, 1)
        assert not {"cost_mean", "bump_mean", "grade_sum_mean", "fuel_sum_last_mean"} & {*scores}
    train(Costly, "parts", callback=lambda _: False, **settings)
    assert_same_run(whole, outrider.resume("parts", quiet=True))


def test_an_absent_cost_is_a_sum_of_zero_however_long_ago_the_last_one_was():
    costly, late, free = (Episode(0, 0, 0, 9, extras=e) for e in ({"c_sum": 5}, {"c": 1}, {}))
    summary = summarize([costly, late, free])
    assert (summary["c_sum_mean"], summary["c_last_mean"]) == (2, 1)
    before, after = Scoreboard(1), Scoreboard(1)
    before.add([costly, *[free] * 100])
    after.load_state_dict(before.state_dict())
    assert after.metrics()["c_sum_mean"] == 0


def test_an_event_that_is_reported_only_when_it_happens_has_its_rate_as_a_sum():
    crashed, safe = (Episode(0, 0, 0, 9, extras=e) for e in ({"crashed": 1}, {}))
    board = Scoreboard(1)
    for episode in (safe, safe, safe, crashed):
        board.add([episode])
    for scores in (board.metrics(), summarize([safe, safe, safe, crashed])):
        assert scores["crashed_sum_mean"] == 0.25 and "crashed_mean" not in scores


def test_a_tensor_of_one_number_is_read_as_that_number():
    class InTorch(Counting):
        def info(self):
            return {"cost": torch.ones(1), "success": torch.tensor(True), "row": torch.ones(2)}

    with envs_of(InTorch) as envs:
        episodes = [e for _ in range(5) for e in envs.step(np.zeros((1, 1), np.float32))[1]]
    assert [(e.success, e.extras) for e in episodes] == [(True, {"cost": 1, "cost_sum": 5})]


@pytest.mark.parametrize("length", [7, 75])
def test_envpools_sums_of_the_rewards_parts_add_up_to_the_return(length):
    with envs_of("HalfCheetah-v5", 3, max_episode_steps=length, reseed_every=30) as envs:
        assert envs.task.backend == "envpool"
        episodes = [each for _, ended in random_steps(envs, 4 * length) for each in ended]
    assert len(episodes) == 12
    for each in episodes:
        parts = each.extras["reward_run_sum"] + each.extras["reward_ctrl_sum"]
        assert parts == pytest.approx(each.score, abs=1e-4)

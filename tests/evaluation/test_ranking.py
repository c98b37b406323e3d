"""`eval.metric` chooses the best checkpoint."""

import pytest
from helpers import rows, saved, train
from toys import Match

import outrider
from outrider.evaluation.ranking import better


class Shop(Match):
    def info(self):
        return {"profit": float(self.np_random.normal())} | (
            {"makespan": float(self.np_random.normal() + self.target)} if self.t == 8 else {}
        )

    def outcome(self, action):
        self.np_random.random(action)  # so that other actions meet other numbers
        return super().outcome(action)


@pytest.mark.parametrize(
    ("metric", "key", "choose"),
    [
        ("profit_sum", "eval/profit_sum_mean", max),
        ("min:makespan", "eval/makespan_mean", min),
        ("min:train/entropy", "train/entropy", min),
    ],
)
def test_the_best_checkpoint_follows_the_metric(metric, key, choose):
    run = train(Shop, total_steps=384, eval_every=64, learning_rate=0.01, eval={"metric": metric})
    step = choose(rows(run), key=lambda row: row[key])["step"]
    assert len({row[key] for row in rows(run)}) > 3
    assert run.summary["best_evaluation"]["step"] == saved(run, "best")["step"] == step


@pytest.mark.parametrize(
    ("metric", "hint"), [("profit", "profit_sum for its sum"), ("makespam", "makespan_mean")]
)
def test_a_metric_that_is_not_logged_stops_a_run_that_can_go_on(metric, hint):
    with pytest.raises(outrider.UsageError, match=hint):
        train(Shop, eval_every=64, eval={"metric": metric})
    assert outrider.resume("run", eval={"metric": "makespan"}).summary["status"] == "finished"


def test_a_later_evaluation_without_the_metric_is_passed_over():
    best = better({}, {"step": 1, "eval/makespan_mean": 9}, "min:makespan", None)
    assert better(best, {"step": 2, "eval/makespan_last_mean": 3}, "min:makespan", None) == best

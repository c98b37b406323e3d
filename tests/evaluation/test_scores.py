"""Evaluation loses no training, and its numbers do not mislead."""

import re
import shutil
from contextlib import closing
from pathlib import Path

import pytest
import torch
from helpers import assert_same_run, plan, rows, saved, train
from toys import Counting, Match, Toy

import outrider
from outrider.envs.opening import open_envs
from outrider.evaluation.playing import evaluate
from outrider.rollout.actors import RandomActor
from outrider.system.seeds import Purpose, Seeds


class Unwell(Match):
    """Calls `illness` in each episode of a periodic evaluation."""

    def __init__(self, illness):
        super().__init__()
        self.illness = illness

    def reset(self, *, seed=None, options=None):
        if seed % 8 == Purpose.VALIDATION:
            self.illness()
        return super().reset(seed=seed)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_training_goes_on_after_an_evaluation_fails(num_envs, capsys):
    run = train(lambda: Unwell(lambda: 1 / 0), num_envs=num_envs, num_steps=12, eval_every=96)
    assert capsys.readouterr().err.count("no evaluation at step") == 2
    assert (run.summary["status"], run.summary["best_evaluation"]) == ("finished", None)
    assert rows(run, "episodes") == rows(
        train(Match, "plain", num_envs=num_envs, num_steps=12), "episodes"
    )


@pytest.mark.parametrize("every", [128, 1000])
def test_a_run_that_is_killed_in_an_evaluation_has_been_saved_and_makes_it_up(every):
    def as_if_killed():
        if not Path("killed").exists():
            shutil.copytree("whole", "killed")

    train(lambda: Unwell(as_if_killed), "whole", eval_every=every)
    assert saved("killed")["step"] == min(every, 192) > rows("killed")[-1]["step"]
    outrider.resume("killed", env=lambda: Unwell(as_if_killed), quiet=True)
    assert_same_run("whole", "killed")


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_score_says_when_episodes_were_cut(num_envs, capsys):
    settings = {"eval_every": 192, "eval.max_episode_steps": 30, "eval.episodes": 2}
    run = train(lambda: Counting(31, True, False), num_envs=num_envs, **settings)
    assert "2 of 2 evaluation episodes were truncated at 30 steps" in capsys.readouterr().err
    assert "2 of the episodes were truncated" in (run.dir / "console.log").read_text()
    assert outrider.evaluate(run)["episodes_cut"] == rows(run)[-1]["eval/episodes_cut"] == 2
    assert "episodes_cut" not in outrider.evaluate(run, max_episode_steps=40)
    assert "episodes_cut" not in outrider.evaluate(run, env=lambda: Counting(30, True, False))


def test_an_environment_that_has_played_its_share_rests_and_progress_is_shown(monkeypatch, capsys):
    class Uneven(Toy):
        def begin(self):
            self.length = 400 if self.np_random.random() < 0.2 else 4

        def outcome(self, action):
            steps.append(1)
            return 1.0, self.t == self.length, False

    steps = []
    run = train(Uneven, total_steps=1)
    steps.clear()
    monkeypatch.setattr("outrider.runs.console.SECONDS_BETWEEN_LINES", 0)
    scores = outrider.evaluate(run, 8)
    assert 4 < scores["length_mean"] < 200
    assert len(steps) < 8 * scores["length_mean"] + 8 * 16 + 100  # not 8 × 400
    assert re.search(r"Evaluating .* [1-7] of 8 episodes", capsys.readouterr().out)


@pytest.mark.parametrize(("backend", "processes"), [("envpool", 0), ("gymnasium", 2)])
def test_pausing_the_environments_that_have_finished_changes_no_episode(
    backend, processes, monkeypatch
):
    def episodes():
        envs.backend.restart(seeds)
        actor = RandomActor(envs.spaces.actions, seeds.generator())
        return evaluate(actor, envs, episodes=10, device=torch.device("cpu"))

    task, seeds = plan("CartPole-v1", backend=backend).task, Seeds(0, Purpose.VALIDATION)
    with closing(open_envs(task, 8, seeds, processes=processes)) as envs:
        paused = episodes()
        monkeypatch.setattr(envs, "pause", lambda _: None)
        assert paused == episodes() and len(paused) == 10

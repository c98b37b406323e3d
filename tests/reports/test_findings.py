"""Which runs a report pools, and what it says of ones that find little reward."""

from pathlib import Path

from helpers import train
from toys import Counting, Match

from outrider.reports.diagnoses import diagnose
from outrider.reports.history import History, group_seeds
from outrider.runs.directory import RunDirectory


def history(folder="run"):
    return History.read(RunDirectory(Path(folder)))


class Lottery(Counting):
    """Every step costs a little, and one in 400 pays."""

    steps = 0

    def outcome(self, action):
        self.steps += 1
        return (self.steps % 400 == 100) - 0.01, self.t == 5, False


def test_bfloat16_is_another_experiment_and_a_fast_path_is_not():
    speeds = {"usual": {}, "plain": {"fast_paths": False}, "short": {"bfloat16": True}}
    for name, speed in speeds.items():
        train(Match, name, total_steps=64, speed=speed)
    groups = group_seeds([*map(history, speeds)])
    assert [[run.name for run in each.runs] for each in groups] == [["usual", "plain"], ["short"]]
    assert "bfloat16 True" in groups[1].label


def test_rnd_that_fades_within_its_first_updates_is_found():
    train("outrider/NoisyMaze-v0", bonus="rnd", num_envs=8, num_steps=64, total_steps=6144)
    assert "The bonus died" in [each.title for each in diagnose(history())]


def test_rare_reward_calls_for_a_bonus_and_not_for_another_critic():
    train(Lottery, total_steps=1280)
    (finding,) = diagnose(history())
    assert ("rare" in finding.title, "--bonus noveld" in finding.advice) == (True, True)
    assert "one step in 320" in finding.evidence

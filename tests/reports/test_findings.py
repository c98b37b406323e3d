"""Which runs a report pools, and whether what it says of each is true."""

import json
import tomllib
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import tomli_w
from helpers import train
from toys import Counting, Match
from vectors import KINDS

from outrider.runs.directory import RunDirectory
from outrider.tools.report import baselines
from outrider.tools.report.baselines import Score, first_episodes, random_play
from outrider.tools.report.diagnoses import diagnose
from outrider.tools.report.history import History, group_seeds

RANDOM = 8 / 3  # on Match


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(baselines, "MAX_EPISODES", 100)


def history(folder="run"):
    return History.read(RunDirectory(Path(folder)))


def found(run=None):
    return {each.title: each for each in diagnose(run or history())}


class Lottery(Counting):
    """Every step costs a little, and one in 400 pays."""

    steps = 0

    def outcome(self, action):
        self.steps += 1
        return (self.steps % 400 == 100) - 0.01, self.t == 5, False


class Inflation(Counting):
    """Later episodes pay more, whatever the agent does."""

    def begin(self):
        self.reward += 0.01


class Reach(Match):
    """Each step costs 1, but for a goal that is seldom met. It does not end the episode."""

    def outcome(self, action):
        self.is_there = self.np_random.random() < 0.02
        return self.is_there - 1.0, False, self.t == 8

    def info(self):
        return {"is_success": self.t > 0 and self.is_there}


class Downhill(Counting):
    """Whatever is done succeeds. Action 1 costs `toll`."""

    toll = 0

    def outcome(self, action):
        return 1 - self.toll * action, self.t == 5, False

    def info(self):
        return {"is_success": self.t == 5}


def imagined(means, success=None, settings=None, **columns):
    """A run of Match whose returns had these means, for 100 episodes each, and these metrics."""
    if not Path("run").exists():
        train(Match, total_steps=64, epochs=1)
    config = tomllib.loads(Path("run/config.toml").read_text())
    for key, value in (settings or {}).items():
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = value
    Path("run/config.toml").write_text(tomli_w.dumps(config))
    returns = np.random.default_rng(0).binomial(8, np.repeat(means, 100) / 8).tolist()
    episode = {"length": 8, "success": success}
    lines = [{"step": 32 + i // 4 * 32, "return": e, **episode} for i, e in enumerate(returns)]
    Path("run/episodes.jsonl").write_text("".join(json.dumps(each) + "\n" for each in lines))
    run = history()
    run.rows = [{**run.rows[0], "step": 8 * len(means) * (i + 1)} for i in range(100)]
    for name, values in columns.items():
        for row, value in zip(run.rows, np.broadcast_to(values, 100), strict=True):
            row[name.replace("_", "/", 1)] = value
    return run


def test_bfloat16_is_another_experiment_and_a_fast_path_is_not():
    speeds = {"usual": {}, "plain": {"fast_paths": False}, "short": {}}
    for name, speed in speeds.items():
        train(Match, name, total_steps=64, speed=speed)
    config = tomllib.loads((file := Path("short/config.toml")).read_text())
    config["run"]["device"], config["speed"]["bfloat16"] = "cuda", True  # as a GPU would leave it
    file.write_text(tomli_w.dumps(config))
    groups = group_seeds([*map(history, speeds)])
    assert [[run.name for run in each.runs] for each in groups] == [["usual", "plain"], ["short"]]
    assert "bfloat16 True" in groups[1].label


@pytest.mark.parametrize("kind", ["native NextStep", "torch SameStep"])
def test_random_play_of_a_vector_has_its_true_score(kind):
    train(KINDS[kind], total_steps=64, epochs=1)
    score = random_play(RunDirectory(Path("run")), trust_code=False)
    truth = np.mean([n * (n + 1) / 2 + 5 * n for n in range(1, 7)])
    assert abs(score.mean - truth) < 3 * score.std / score.episodes**0.5 < 6


@pytest.mark.parametrize(
    ("means", "success", "title"),
    [
        ([RANDOM, 5, 7, 8], None, None),
        ([8] * 4, True, None),  # as after init_from
        ([RANDOM, 8, 8, 7], None, None),
        ([0, 1, 2, 2], None, "The agent does no better than random play"),
        ([RANDOM, 8, 8, 4], None, "The return fell back"),
        ([RANDOM, 5, 7, 8], False, "The agent rarely succeeds"),
    ],
)
def test_a_score_is_judged_against_random_play(means, success, title):
    assert next(iter(found(imagined(means, success))), None) == title


def test_a_last_evaluation_outranks_a_window_that_lags():
    def evaluated(means, score):
        run = imagined(means)
        run.rows[-1] |= {"eval/episodes": 10, "eval/return_mean": score, "eval/return_std": 0.5}
        return found(run)

    assert not evaluated([RANDOM] * 4, 7.5)
    assert "The return fell back" in evaluated([RANDOM, 8, 8, 8], 2)


def test_where_the_task_cannot_be_made_the_first_episodes_stand_in(monkeypatch):
    imagined([RANDOM])
    monkeypatch.setattr(Match, "reset", None)
    assert not found(imagined([RANDOM, 5, 7, 8]))
    assert "The agent does no better than its first episodes" in found(imagined([RANDOM, 2, 2, 2]))
    taught = imagined([8] * 4, settings={"run.init_from": "teacher"})
    assert [*found(taught)] == ["The agent could not be compared with random play"]


def test_the_first_episodes_are_those_that_began_first():
    quick = [{"step": 10 * t, "length": 1, "return": 1, "success": True} for t in range(1, 10)]
    slow = [{"step": 100, "length": 10, "return": 0, "success": False}] * 9
    assert first_episodes([*quick, *slow, *quick[-2:]], num_envs=10).mean == 0.1


def test_luck_and_rounding_beat_nothing_but_a_random_walk_is_beaten():
    rng = np.random.default_rng(0)

    def sample(count):
        returns = rng.random(count) < 0.1
        return Score.of([{"return": float(e), "length": 1, "success": None} for e in returns])

    assert sum(sample(count).beats(sample(400)) for count in (10, 100) * 200) <= 2
    assert not Score(0.1 + 0.2, 0, 100).beats(Score(0.3, 0, 100, best=0.3))
    assert Score(-15, 2, 100).beats(Score(-60_000, 60_000, 6, best=-3000))


@pytest.mark.parametrize(
    ("env", "steps", "words"),
    [
        (Reach, 1280, "better than random play"),
        (type("Toll", (Downhill,), {"toll": 1}), 640, "better than random play"),
        (Downhill, 192, "Random play already solves the task"),
        (Counting, 192, "The reward never varies"),
        (lambda: Counting(12), 64, "too short to judge"),
        (lambda: Counting(truncated=False), 384, "No training episode has ended"),
    ],
)
def test_an_agent_that_has_not_learned_never_passes(env, steps, words):
    train(env, total_steps=steps, learning_rate=1e-9, epochs=1)
    titles = [*found()]
    assert any(words in title for title in titles), titles
    assert env is not Downhill or len(titles) == 1


def test_returns_that_rise_by_themselves_do_not_pass_for_learning():
    train(Inflation, total_steps=6400, num_envs=1, num_steps=640, epochs=1)
    assert "The agent could not be compared with random play" in found()


def test_quick_successes_do_not_pass_for_skill():
    class Gamble(Counting):
        def outcome(self, action):
            wins = self.t == 1 and self.np_random.random() < 0.5
            return float(wins), wins, False

    train(lambda: gym.wrappers.TimeLimit(Gamble(), 40), num_envs=32, total_steps=512, epochs=1)
    assert history().final_return == 1
    assert "The run is too short to judge" in found()


def test_a_bonus_has_died_only_if_it_goes_on_fading():
    train("outrider/NoisyMaze-v0", "maze", bonus="rnd", num_envs=8, total_steps=2560, epochs=24)
    spread = history("maze").column("bonus/scaled_std")
    assert spread[-1] < spread.max() / 10 and "The bonus died" not in found(history("maze"))
    for name, has_predictor in [("count", True), ("tiling", False)]:
        run = imagined([2], None, {"bonus.name": name}, bonus_scaled_std=0.7 ** np.arange(100))
        advice = found(run)["The bonus died"].advice
        assert ("--bonus.share" in advice, name in advice) == (has_predictor, False)
    weights = np.repeat([1.0, 0.0], [75, 25])
    run = imagined([2], None, {"bonus.name": "rnd"}, bonus_scaled_std=weights, bonus_weight=weights)
    assert "The bonus died" not in found(run)


def test_advice_leaves_out_what_is_already_on():
    def advice(settings):
        run = imagined([2], None, settings, train_kl=0.5, train_explained_variance=0)
        return " ".join(each.advice for each in diagnose(run))

    flags = ["--epochs", "--ppo.target-kl", "--reward.normalize-values", "--memory"]
    said = advice({"ppo.epochs": 4, "reward.normalize_values": False})
    assert all(each in said for each in flags)
    assert not any(each in advice({"algo": "vpg"}) for each in flags[:2])
    on = {"algo": "ppo", "ppo.epochs": 1, "ppo.target_kl": 0.02, "reward.normalize_values": True}
    said = advice({**on, "network.memory": "gru"})
    assert "--learning-rate" in said and not any(each in said for each in flags)


def test_the_critic_is_not_blamed_before_there_is_a_score():
    run = imagined([2], train_explained_variance=0)
    Path("run/episodes.jsonl").write_text("")
    assert [*found(run)] == ["The run is too short to judge"]


def test_rare_reward_calls_for_a_bonus_and_a_rare_penalty_does_not():
    train(Lottery, "lottery", total_steps=1280)
    findings = found(history("lottery"))
    finding = findings["Reward is too rare to learn from"]
    assert "--bonus tiling" in finding.advice and "one step in 320" in finding.evidence
    assert "The critic explains nothing" not in findings
    once = np.eye(100)[50]
    fined = imagined([2], reward_raw_max=0, reward_raw_mean=-once / 64, reward_raw_std=once / 8)
    assert "Reward is too rare to learn from" not in found(fined)

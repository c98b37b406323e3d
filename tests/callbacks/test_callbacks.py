"""Callbacks reach every environment, and what they do is part of the run."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import SMALL, assert_same_run, envs_of, flags, plan, rows, saved, summary, train
from toys import Counting, Match

import outrider
from outrider.envs.calls import EnvCall


class Levels(Counting):
    """Pays `level` a step, in episodes of random lengths that grow with it and with `bumps`."""

    level, bumps = 1, 0

    def begin(self):
        self.length = int(self.np_random.integers(3, 30)) + self.level + self.bumps

    def outcome(self, action):
        return float(self.level), False, self.t >= self.length

    def bump(self, by=1):
        self.bumps += by
        return self.bumps

    def age(self):
        return self.t


class Curriculum(outrider.Callback):
    def __init__(self, fails_at=None):
        self.updates, self.fails_at = 0, fails_at

    def on_start(self, training):
        training.envs.set_attr("level", 2)
        self.first = training.envs.call("bump", by=2)[0]
        training.set(ent_coef=0.5)
        training.log("first", self.first)

    def on_update(self, training):
        self.updates += 1
        training.envs.set_attr("level", self.updates + np.random.randint(9))
        if training.step == self.fails_at:
            training.envs.call("bump", 50)
            raise ZeroDivisionError
        training.envs.call("age")
        training.log("bumps", sum(training.envs.call("bump")) + self.first)
        training.set(learning_rate=1e-3 / self.updates, ent_coef=0.01)

    def state_dict(self):
        return {"updates": self.updates}


class Doing(outrider.Callback):
    def __init__(self, act):
        self.act = act

    def on_update(self, training):
        self.act(training)


def stop(_):
    return False


def test_a_callback_sees_and_steers_a_run():
    seen = []

    class Steering(outrider.Callback):
        def on_start(self, training):
            seen.append(("start", training.step, training.total_steps))

        def on_update(self, training):
            assert training.metrics["step"] == training.step
            assert training.agent.predict(np.zeros(1))[0] in (0, 1)
            training.envs.set_attr("level", training.step // 64 + 1)
            training.log("level", training.envs.get_attr("level")[-1])
            training.set(learning_rate=1e-5, clip=0.1)
            if training.step == 192:
                training.stop()

        def on_end(self, training):
            seen.append(("end", saved("run")["step"]))

    settings = {"total_steps": 640, "bonus": {"name": "rnd", "learning_rate": 0.1}}
    train(Levels, callback=[Steering(), seen.append], learning_rate=0.01, **settings)
    columns = {key: [row.get(key) for row in rows("run")] for key in rows("run")[0]}
    assert columns["custom/level"] == [2, 3, 4] == [row["custom/level"] for row in seen[1:-1]]
    assert columns["reward/raw_mean"] == [1, 2, 3]
    assert columns["train/learning_rate"] == [0.01, 1e-5, 1e-5]
    assert columns["train/bonus_learning_rate"] == pytest.approx([0.1, 1e-4, 1e-4])
    assert columns["train/clip"] == [0.2, 0.1, 0.1]
    assert (seen[0], seen[-1]) == (("start", 0, 640), ("end", 192))
    assert (summary("run")["status"], summary("run")["reason"]) == (
        "stopped",
        "a callback stopped it",
    )


def test_a_callback_that_only_looks_changes_nothing():
    train(Match, "alone")
    train(
        Match,
        "watched",
        callback=Doing(lambda e: e.agent.predict(e.agent.observation_space.sample())),
    )
    assert_same_run("alone", "watched")


def test_a_resume_after_any_update_is_exact(capsys):
    train(Levels, "whole", callback=Curriculum(), total_steps=384)
    run = train(Levels, "parts", callback=[Curriculum(), stop], total_steps=384)
    while run.summary["status"] != "finished":
        run = outrider.resume(run, callback=[Curriculum(), stop], quiet=True)
    assert_same_run("whole", "parts")
    assert rows("whole")[0]["custom/first"] == 2 == rows("whole")[0]["reward/raw_mean"]
    assert not capsys.readouterr().err


@pytest.mark.parametrize("settings", [{"env.processes": 2}, {"workers": 2}], ids=str)
def test_a_callback_that_raises_loses_nothing_in_other_processes(settings):
    count = 4 * settings.get("workers", 1)
    total, own = 64 * count, {k: v for k, v in settings.items() if k == "workers"}
    train(Levels, "whole", callback=Curriculum(), total_steps=total, **own)
    with pytest.raises(ZeroDivisionError):
        train(Levels, "parts", callback=Curriculum(total // 2), total_steps=total, **own)
    assert (saved("parts")["step"], summary("parts")["status"]) == (total // 2, "failed")
    outrider.resume("parts", callback=Curriculum(), quiet=True, **settings)
    assert_same_run("whole", "parts")
    assert [row["custom/bumps"] for row in rows("parts")] == [2 + count * n for n in (3, 4, 5, 6)]
    assert {row["reward/raw_std"] for row in rows("parts")} == {0}


def test_asynchronous_workers_are_reached_and_a_resume_keeps_the_changes():
    def act(training):
        training.log("bumps", sum(training.envs.get_attr("bumps")))
        training.log("oldest", max(training.envs.call("age")))
        if not training.metrics["reward/raw_mean"] > 1 and not training.envs.get_attr("bumps")[0]:
            training.envs.call("bump")
            training.envs.set_attr("level", 7)
            training.set(learning_rate=1e-6)

    run = train(Levels, callback=Doing(act), workers=2, worker_mode="async", total_steps=1280)
    assert rows(run)[-1]["custom/bumps"] == 8
    assert max(row["custom/oldest"] for row in rows(run)) > 0
    outrider.resume(run, total_steps=run.summary["steps"] + 64, workers=1, quiet=True)
    last = rows(run)[-1]
    assert (last["reward/raw_mean"], last["train/learning_rate"], last["custom/bumps"]) == (
        7,
        1e-6,
        4,
    )


def test_an_environment_that_does_not_replay_still_gets_its_changes():
    class Careless(Levels):
        def observe(self):
            return np.random.default_rng().random(1, np.float32)

        def begin(self):
            self.length = np.random.default_rng().integers(2, 40)

    train(Careless, callback=[Doing(lambda e: e.envs.set_attr("level", 5)), stop])
    outrider.resume("run", callback=[], quiet=True)
    assert [row["reward/raw_mean"] for row in rows("run")] == [1, 5, 5]


def test_values_that_no_episode_has_met_are_forgotten():
    with envs_of(partial(Counting, length=2)) as envs:
        for reward in range(100):
            envs.call(EnvCall("set", "reward", (reward,)))
            envs.step(np.zeros((1, 1), np.float32))
        assert len(envs.state_dict()["changes"]["lines"].tobytes().splitlines()) <= 3


def test_callbacks_by_name_resume_by_themselves_and_need_trust(command, monkeypatch, tmp_path):
    Path("mine.py").write_text(
        "import outrider\n"
        "class Counter(outrider.Callback):\n"
        "    def __init__(self, name, by=1): self.name, self.by, self.n = name, by, 0\n"
        "    def on_update(self, t): self.n += self.by; t.log(self.name, self.n)\n"
        "    def state_dict(self): return {'n': self.n}\n"
    )
    both = (
        "--callback",
        "mine.py:Counter(name='a')",
        "--callback",
        "mine.py:Counter(name='b:', by=5)",
    )
    options = flags({**SMALL, "total_steps": 64, "run_dir": "run"})
    assert command("train", "CartPole-v1", *both, *options)[0] == 0
    assert command("resume", "run", "--total-steps", 128)[0] == 0
    assert (rows("run")[-1]["custom/a"], rows("run")[-1]["custom/b:"]) == (2, 10)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "stranger"))
    assert "--trust-code" in command("resume", "run", "--total-steps", 192)[2]
    assert command("eval", "run", "--episodes", 1)[0] == 0  # which runs no callback
    status, _, errors = command("resume", "run", "--total-steps", 192, "--callback", "none")
    assert (status, errors.count("without its callback Counter")) == (0, 2)


def test_an_instance_is_needed_again_in_another_process(monkeypatch):
    train(Match, callback=[Doing(id), stop])
    monkeypatch.setattr("outrider.experiment.request._given_to_run", {})
    with pytest.raises(outrider.UsageError, match=r"Python object Doing.*--callback none"):
        outrider.resume("run")


def test_auto_chooses_a_back_end_whose_environments_have_attributes():
    class Gravity(outrider.Callback):
        def on_update(self, training):
            training.envs.set_attr("gravity", 20.0)
            training.log("gravity", training.envs.get_attr("gravity")[0])

    assert rows(train("CartPole-v1", callback=Gravity))[0]["custom/gravity"] == 20
    with pytest.raises(outrider.UsageError, match="--backend gymnasium"):
        train("CartPole-v1", "pooled", callback=Gravity, backend="envpool")
    assert saved("pooled")["step"] == 64


def test_only_a_callback_that_mentions_envs_moves_a_task_off_envpool():
    class Reading(outrider.Callback):
        def on_update(self, training):
            self.found = [training.envs.get_attr(name) for name in ("gravity",)]

    assert plan("CartPole-v1", callback=[Doing(id)]).task.backend == "envpool"
    assert plan("CartPole-v1", callback=Reading).task.backend == "gymnasium"
    assert plan("CartPole-v1", callback=Reading, backend="envpool").task.backend == "envpool"
    assert plan("CartpoleBalance-v1", callback=Reading).task.backend == "envpool"


def test_a_change_that_scouting_would_undo_is_refused():
    with pytest.raises(outrider.UsageError, match="would undo what a callback does"):
        train(Levels, scout=100, callback=Doing(lambda e: e.envs.set_attr("level", 2)))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda e: e.envs.set_attr("levle", 2), "no attribute 'levle'. Did you mean level"),
        (lambda e: e.set(gamma=0.5), "can set ent_coef, clip, learning_rate, but not gamma"),
        (lambda e: e.set(learning_rate=float("nan")), "from 0 up"),
        (lambda e: e.log("levels", [1, 2]), "one number"),
    ],
)
def test_a_mistake_is_named_and_the_update_is_saved(act, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(lambda: gym.Wrapper(Levels()), callback=Doing(act))
    assert saved("run")["step"] == 64


def test_what_cannot_be_saved_is_said(capsys):
    class Hoarder(outrider.Callback):
        def state_dict(self):
            return {"seen": {1, 2}}

    with pytest.raises(outrider.UsageError, match="state_dict of Hoarder cannot be saved"):
        train(Match, callback=Hoarder())
    train(Levels, "other", callback=Doing(lambda e: e.envs.set_attr("age", torch.nn.ReLU())))
    assert capsys.readouterr().err.count("A resume will not repeat it") == 1


class Encoder(torch.nn.Linear):
    def __init__(self, space, width=3):
        super().__init__(space.shape[0], width)


def test_a_partial_is_saved_with_its_keywords(monkeypatch):
    train(Match, encoder=partial(Encoder, width=7))
    assert saved("run")["config"]["network.encoder"] == f"{__name__}:Encoder(width=7)"
    monkeypatch.setattr("outrider.experiment.request._given_to_run", {})
    assert outrider.load("run").module.trunk.width == 7


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("(widht=2)", "unexpected keyword argument 'widht'"),
        ("(2)", "by keyword"),
        ("(width=2, width=3)", "each once"),
        ("(width=print(1))", "Python literal"),
        ("(width=2)(3)", "Python literal"),
    ],
)
def test_keywords_that_do_not_fit_are_refused(call, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(Match, encoder=f"{__name__}:Encoder{call}")
    assert not Path("run").exists()

"""A user's simulator is precious: copies may be scarce, or share a world or the generators."""

import os
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import (
    assert_same_run,
    envs_of,
    plan,
    random_steps,
    rows,
    saved,
    summary,
    train,
    untimed,
)
from toys import (
    Counting,
    Licensed,
    Match,
    OneStart,
    OneWindow,
    OneWorld,
    Sprite,
    Unseeded,
)

import outrider
from outrider import RunError, UsageError
from outrider.envs.probing import probe

EVALUATED = {"eval_every": 64, "eval.episodes": 3}


def stop(_):
    return False


def trained_only(run):
    return [{k: v for k, v in row.items() if not k.startswith("eval/")} for row in untimed(run)]


def test_one_copy_is_trained_warmed_up_evaluated_and_resumed_and_no_second_is_asked_for():
    settings = {"num_envs": 1, "num_steps": 60, "total_steps": 180}  # updates end in mid-episode
    train(Licensed, callback=stop, **settings, **EVALUATED)
    run = outrider.resume("run", quiet=True)
    assert trained_only(run) == untimed(train(Match, "plain", **settings))
    assert run.summary["best_evaluation"]["episodes"] == outrider.evaluate(run)["episodes"] == 3
    assert not Path("refused").exists()


def test_with_as_many_seats_as_environments_evaluation_borrows_them(capsys):
    run = train(lambda: Licensed(4), num_steps=15, **EVALUATED)
    assert capsys.readouterr().err.count("Evaluating in the training environments") == 1
    assert trained_only(run) == untimed(train(Match, "plain", num_steps=15))
    assert "eval/return_mean" in rows(run)[-1]
    assert outrider.evaluate(run, 9)["episodes"] == 9


def test_more_environments_than_seats_are_refused_with_the_remedy():
    with pytest.raises(UsageError, match=r"no licence is left.*--num-envs 1"):
        train(Licensed)
    assert not Path("run").exists()
    with pytest.raises(
        UsageError, match=r"environment 4 of .*no licence is left.*lower --num-envs"
    ):
        train(lambda: Licensed(3))


def test_the_one_copy_is_filmed_and_recorded_too():
    class Scarce(Sprite, Licensed):
        action_space = Sprite.action_space
        observation_space = property(lambda _: Sprite.observation_space, lambda *_: None)

    settings = {"num_envs": 1, "total_steps": 32, "epochs": 1}
    run = train(
        Scarce, eval={"video": True, "dataset": True, "episodes": 2}, eval_every=16, **settings
    )
    assert len([*run.dir.glob("videos/*.mp4"), *run.dir.glob("datasets/*/data")]) == 4
    assert trained_only(run) == untimed(train(Scarce, "plain", **settings))
    assert not Path("refused").exists()


@pytest.mark.parametrize("env", [OneWorld, OneWindow])
def test_copies_that_share_state_get_a_process_each(env, capsys):
    settings = {"num_envs": 2, "total_steps": 64, "rollout.warmup_steps": 0, **EVALUATED}
    run = train(env, **settings)
    assert "share state in one process" in capsys.readouterr().err
    assert trained_only(run) == trained_only(train(Match, "plain", **settings))


@pytest.mark.parametrize("salt", range(8))
def test_a_coin_that_each_reset_tosses_for_all_copies_is_found(salt):
    table = {}  # no class or module holds it, so only its effect shows

    class Tossing(Counting):
        def begin(self):
            table["coin"] = self.np_random.integers(2, size=8)[salt]

        def outcome(self, action):
            return float(table["coin"]), False, False

    with pytest.raises(UsageError, match="share state in one process"):
        train(Tossing, **{"env.processes": 0})


def test_an_engine_that_starts_once_in_a_process_gets_new_processes(capsys):
    settings = {"num_envs": 1, "total_steps": 64, "rollout.warmup_steps": 0, **EVALUATED}
    run = train(OneStart, **settings)
    assert "only once in a process" in capsys.readouterr().err
    assert untimed(run) == untimed(train(Match, "plain", **settings))


def test_a_seat_that_close_does_not_give_back_is_named():
    kept = []

    class Greedy(Licensed):
        def close(self):
            kept.append(self.seat)

    with pytest.raises(UsageError, match=r"no licence is left.*Let close\(\) release"):
        train(Greedy, num_envs=1)


def test_a_copy_without_close_is_freed_before_the_next_is_made():
    train(type("Careless", (Licensed,), {"close": gym.Env.close}), num_envs=1, **EVALUATED)
    assert not Path("refused").exists()


def test_rare_unseeded_chance_is_not_taken_for_a_shared_world():
    chance = np.random.default_rng(0)

    class Lucky(Match):
        def outcome(self, action):
            reward, *ends = super().outcome(action)
            return reward + (chance.random() < 0.01), *ends

    task = plan(Lucky, **{"env.processes": 0}).task
    probes = [probe(task, 4) for _ in range(12)]
    assert any("may not repeat" in text for each in probes for text in each.warnings)


def test_shared_state_that_may_not_be_isolated_is_named():
    with pytest.raises(UsageError, match=r"share state.*world.*--env\.processes"):
        train(OneWorld, **{"env.processes": 0})


class Careless(Match):
    def begin(self):
        self.target = (np.random.randint(3) + random.randrange(3) + int(torch.randint(3, ()))) % 3


def test_the_global_generators_are_seeded_for_each_copy_and_the_callers_are_left_alone():
    def draws():
        return random.random(), np.random.random(), torch.rand(()).item()

    def seed():
        random.seed(1), np.random.seed(1), torch.manual_seed(1)

    seed()
    expected = draws()
    seed()
    train(Careless, "whole", num_steps=15, **EVALUATED)
    assert draws() == expected
    train(Careless, "parts", num_steps=15, callback=stop, **EVALUATED)
    assert outrider.resume("parts", quiet=True).summary["episodes_restarted_at"] == []
    assert_same_run("whole", "parts")
    assert untimed(train(Careless, "other", seed=1, num_steps=15)) != trained_only("whole")


def test_an_environment_that_seeds_the_global_generators_itself_keeps_its_numbers():
    class Fixed(Counting):
        def begin(self):
            np.random.seed(7)

        def observe(self):
            return np.float32([np.random.random()])

    with envs_of(Fixed, 2) as envs:
        seen = [step.observations["observation"].ravel() for step, _ in random_steps(envs, 3)]
    np.testing.assert_allclose(seen, np.random.RandomState(7).rand(4)[1:, None].repeat(2, 1), 1e-6)


@pytest.mark.parametrize("draw", [random.random, random.gauss, lambda: random.getrandbits(9984)])
def test_pythons_stream_is_unbroken_even_if_it_is_seldom_drawn_from(draw):
    class Seldom(Counting):
        def begin(self):
            random.seed(7)

        def observe(self):
            return np.float32([draw() % 9 if self.t % 3 == 1 else 0])

    with envs_of(lambda: Seldom(99), 2) as envs:
        seen = [step.observations["observation"].ravel() for step, _ in random_steps(envs, 18)]
    random.seed(7)
    np.testing.assert_allclose(seen[::3], [[draw() % 9] * 2 for _ in range(6)], 1e-6)


@pytest.mark.parametrize("num_envs", [1, 4])
def test_a_run_that_cannot_repeat_says_so(num_envs, capsys):
    train(Unseeded, num_envs=num_envs, total_steps=1)
    assert "may not repeat" in capsys.readouterr().err


@pytest.mark.parametrize("env", [Match, Careless, "FrozenLake-v1"])
def test_a_sound_environment_draws_no_warning(env, capsys):
    train(env, callback=stop, num_steps=15, **EVALUATED)
    outrider.resume("run", quiet=True)
    assert capsys.readouterr().err == ""


def test_an_endless_episode_has_a_bounded_log_and_restarts_at_a_resume(monkeypatch, capsys):
    monkeypatch.setattr("outrider.envs.gymnasium_backend.MAX_REPLAY_STEPS", 20)
    train(lambda: Counting(truncated=False), total_steps=128)
    assert not any(map(len, saved("run")["trainer"]["collector"]["envs"]["backend"]["actions"]))
    run = outrider.resume("run", total_steps=192, quiet=True)
    assert run.summary["episodes_restarted_at"] == [128]
    assert "too long" in capsys.readouterr().err


@pytest.mark.parametrize("where", ["__init__", "reset", "step"])
def test_sys_exit_in_an_environment_is_a_failure(where):
    quitting = type("Quitting", (Match,), {where: lambda *_, **__: sys.exit(0)})
    with pytest.raises(RunError, match=r"called sys\.exit\(0\)"):
        train(quitting)
    assert where != "step" or summary("run")["status"] == "failed"


class Drawing(outrider.Bonus):
    def score(self, rollout):
        return torch.rand(rollout.shape) + np.random.random() + random.random()


def test_runs_in_two_threads_equal_runs_alone():
    meeting = threading.Barrier(2, timeout=60)

    def run(name, seed, callback=None):
        return train(Careless, name, seed=seed, bonus=Drawing, callback=callback)

    with ThreadPoolExecutor(2) as pool:
        both = [pool.submit(run, f"thread{i}", i, lambda _: meeting.wait() >= 0) for i in (0, 1)]
    for seed, each in enumerate(both):
        assert_same_run(each.result(), run(f"alone{seed}", seed))


def test_an_environment_may_change_the_working_folder(tmp_path):
    class Wandering(gym.Wrapper):
        def step(self, action):
            if Path("run/metrics.jsonl").exists():
                os.chdir(tmp_path / "elsewhere")
            return super().step(action)

    Path("elsewhere").mkdir()
    train(lambda: Wandering(Match()), **EVALUATED)
    assert (saved(tmp_path / "run")["step"], [*Path().iterdir()]) == (192, [])

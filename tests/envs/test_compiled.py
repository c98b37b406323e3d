"""A `CompiledEnv` is one task, whether it runs as Python or compiled."""

from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from compiled_toys import Corridor, Puck, Room
from gymnasium.utils.env_checker import check_env
from helpers import TESTS, assert_same_run, envs_of, plan, random_steps, rows, summary, train
from pytest import approx

import outrider
from outrider.envs.calls import EnvCall
from outrider.envs.compiled.cartpole import CartPole
from outrider.envs.compiled.snake import Snake
from outrider.system.seeds import Purpose, Seeds

CORRIDOR = f"{TESTS}/compiled_toys.py:Corridor"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [CartPole, Snake, Corridor, Puck])
def test_an_instance_is_a_gymnasium_environment(kind):
    check_env(kind(), skip_render_check=True)


@pytest.mark.parametrize(
    ("kind", "truth"),
    [
        pytest.param(CartPole, partial(gym.make, "CartPole-v1"), id="CartPole"),
        *(pytest.param(kind, kind, id=kind.__name__) for kind in (Corridor, Puck, Room, Snake)),
    ],
)
def test_the_compiled_batch_gives_the_numbers_of_single_environments(kind, truth):
    singles, ends = [truth() for _ in range(3)], 0
    with envs_of(kind, 3) as envs:
        assert envs.task.backend == "compiled"
        seeds, rng = Seeds(0, Purpose.TRAINING), np.random.default_rng(0)

        def read(observation):
            return envs.spaces.read_one(observation)["observation"][0]

        now = [env.reset(seed=seeds.integer(i, 1)) for i, env in enumerate(singles)]
        for _ in range(200):
            masks = envs.observations.get("action_mask")
            for i, (observation, info) in enumerate(now):
                assert (envs.observations["observation"][i] == read(observation)).all()
                assert masks is None or (masks[i] == info["action_mask"]).all()
            actions = envs.spaces.actions.sample(rng, 3, masks)
            actions[:, len(envs.spaces.actions.sizes) :] *= 1.5  # some are beyond the bounds
            step, episodes = envs.step(actions)
            for i, action in enumerate(envs.spaces.actions.decode_each(actions)):
                observation, reward, terminated, truncated, info = singles[i].step(action)
                assert (step.rewards[i], step.terminated[i]) == (approx(reward, 1e-12), terminated)
                assert step.done[i] == (terminated or truncated)
                now[i] = singles[i].reset() if step.done[i] else (observation, info)
                if step.done[i]:
                    final, ends = step.final_obs["observation"][step.done[:i].sum()], ends + 1
                    is_valid = observation in singles[i].observation_space
                    assert (final == read(observation)).all() or not is_valid
                    assert episodes.pop(0).success == info.get("is_success")
    assert ends > 10


def test_cartpole_is_gymnasiums_up_to_its_time_limit():
    ours, theirs = gym.make("outrider/CartPole-v1"), gym.make("CartPole-v1")
    assert ours.observation_space == theirs.observation_space
    observation, truncated = ours.reset(seed=0)[0], False
    theirs.reset(seed=0)
    while not truncated:
        action = int(observation @ [0.1, 0.5, 10, 2] > 0)
        (observation, *outcome), expected = ours.step(action), theirs.step(action)
        assert (observation.tolist(), *outcome) == (expected[0].tolist(), *expected[1:])
        assert not outcome[1]
        truncated = outcome[2]


def test_the_snake_grows_on_food_and_dies_at_a_wall():
    snake = Snake(side=6)
    snake.reset(seed=0)
    snake.state[4] = 2 * 6 + 3  # the food, one cell ahead
    observation, reward, *_ = snake.step(1)
    assert (reward, observation[2]) == (1, np.float32(4 / 36))
    snake.state[4] = 35
    assert [snake.step(1)[1:3] for _ in range(3)] == [(0, False), (0, False), (-1, True)]
    assert snake.render().shape == (144, 144, 3)


class Shaped(Corridor):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


def test_each_way_to_name_it_finds_the_compiled_path(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Corridor-v0", Corridor, max_episode_steps=7)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    ways = CORRIDOR, Corridor, Corridor(), lambda: Corridor(5), spec.id, gym.make(spec.id)
    plans = [plan(env, num_envs=5) for env in ways]
    assert {(p.task.backend, p.config.rollout.num_envs) for p in plans} == {("compiled", 5)}
    assert [p.task.limit for p in plans] == [12, 12, 12, 12, 7, 7]
    assert plan(Corridor, backend="gymnasium").task.backend == "gymnasium"


@pytest.mark.parametrize(
    ("env", "settings", "why"),
    [
        (Shaped, {}, r"its own step\(\)"),
        (gym.wrappers.ClipReward(Corridor(), 0, 1), {}, "inside the wrapper ClipReward"),
        (Corridor, {"wrappers": [gym.wrappers.FlattenObservation]}, "it has a --wrapper"),
    ],
)
def test_no_code_is_bypassed(env, settings, why):
    planned = plan(env, **settings)
    assert planned.task.backend == "gymnasium"
    assert any("runs as Python" in notice.text for notice in planned.notices)
    with pytest.raises(outrider.UsageError, match=why):
        plan(env, backend="compiled", **settings)


@pytest.mark.parametrize("backend", ["compiled", "gymnasium"])
def test_the_settings_that_truncate(backend):
    def lengths(kind, **settings):
        with envs_of(kind, 4, backend=backend, **settings) as envs:
            return [e.length for _, episodes in random_steps(envs, 45) for e in episodes]

    endless = partial(Corridor, length=99)
    assert {*lengths(endless)} == {12}
    assert {*lengths(endless, max_episode_steps=20)} == {20}


class Curriculum(outrider.Callback):
    def on_update(self, training):
        training.envs.set_attr("prize", float(training.step))


@pytest.mark.parametrize(
    "settings",
    [
        {"callbacks": [Curriculum], "eval_every": 128, "total_steps": 1024, "bonus": "count"},
        {"memory": "gru", "frame_stack": 2, "speed.fast_paths": False},
    ],
    ids=["callback", "memory"],
)
def test_a_resume_is_exact(settings):
    train(CORRIDOR, "whole", **settings)
    train(CORRIDOR, "parts", callback=lambda row: row["step"] < 128, **settings)
    outrider.resume("parts", quiet=True)
    assert_same_run("whole", "parts")
    assert {row["success"] for row in rows("whole", "episodes")} == {True, False}
    assert "callbacks" not in settings or rows("whole")[-1]["episode/return_mean"] > 100


def test_a_callback_reads_each_state_and_sets_the_limit():
    with envs_of(Corridor, 3) as envs:
        envs.call(EnvCall("set", "max_episode_steps", (1,)))
        assert [*random_steps(envs, 13)][-1][0].done.all()
        states = envs.call(EnvCall("get", "state"))
        assert [state[0] for state in states] == envs.observations["observation"][:, 0].tolist()


def test_it_learns_and_is_recorded():
    run = train(Corridor(), total_steps=4096, num_envs=16)
    assert outrider.evaluate(run, episodes=20)["success_rate"] == 1
    outrider.evaluate(run, episodes=1, video="corridor.gif")
    assert Path("corridor.gif").exists()
    assert isinstance(outrider.make_env(run).unwrapped, Corridor)


def test_scouting_restores_its_states():
    train(CORRIDOR, scout=256, total_steps=512, callback=lambda row: row["step"] < 384)
    outrider.resume("run", quiet=True)
    assert (summary("run")["steps"], summary("run")["episodes_restarted_at"]) == (512, [])
    assert any(row.get("scout/retracing") for row in rows("run"))


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_workers(mode):
    train(CORRIDOR, workers=2, worker_mode=mode, total_steps=512)
    assert summary("run")["status"] == "finished"


def test_snake_is_learned():
    train("outrider/Snake-v0", num_envs=64, total_steps=100_000)
    assert summary("run")["return_mean"] > 8


EDITED = """
import numpy as np, outrider
from gymnasium.spaces import Discrete

class Task(outrider.CompiledEnv):
    observation_space, action_space, state_size = Discrete(2), Discrete(2), 2

    @staticmethod
    def reset_state(state, rng):
        pass

    @staticmethod
    def step_state(state, action, rng):
        state[0] += 1
        state[1] = np.sqrt({room}.0 - state[0])
        return {reward}.0, state[0] == {length}

    @staticmethod
    def observe(state, out):
        out[0] = state[1] > 1
"""


def test_a_file_that_is_edited_between_two_calls_is_read_again():
    for reward in (1, 2):
        Path("task.py").write_text(EDITED.format(room=9, reward=reward, length=4))
        run = train("task.py:Task", f"run{reward}", backend="gymnasium", bonus="none")
        assert run.summary["return_mean"] == 4 * reward


def test_a_nan_in_the_state_stops_the_run_though_no_observation_shows_it():
    Path("task.py").write_text(EDITED.format(room=300, reward=1, length=1000))
    with pytest.raises(outrider.RunError, match=r"Task's state\[1\] is NaN"):
        train("task.py:Task", total_steps=2000, bonus="none")

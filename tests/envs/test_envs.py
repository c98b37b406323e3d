"""Naming an environment, and the back ends' contract."""

import sys
import time
from pathlib import Path

import dm_env
import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import TOYS, assert_identical, envs_of, plan, random_steps, rows, train, untimed
from toys import Counting, Masked, Match, Noise, OldAPI, OldReset, Reusing, Stuck

import outrider
from outrider.envs.opening import choose_processes


def test_every_way_to_name_an_environment_gives_the_same_run():
    class Local(Match):
        pass

    names = ["Toy-Match-v0", "toys:Toy-Match-v0", "toys:Match", f"{TOYS}:Match", Match, Local]
    runs = [train(name, f"run{i}", total_steps=64) for i, name in enumerate(names)]
    runs.append(train(lambda: Local(), "lambda", total_steps=64, **{"env.processes": 2}))
    assert all(untimed(run) == untimed(runs[0]) for run in runs)


def test_keyword_arguments_and_a_step_limit_reach_the_environment():
    run = train("toys:Counting", env_kwargs='{"length": 9, "reward": 2}', max_episode_steps=7)
    assert {(row["length"], row["return"]) for row in rows(run, "episodes")} == {(7, 14)}


@pytest.mark.parametrize("backend", ["envpool", "gymnasium"])
def test_a_step_limit_may_exceed_the_registered_one(backend):
    with envs_of("Pendulum-v1", backend=backend, max_episode_steps=230) as envs:
        assert [game.length for _, games in random_steps(envs, 240) for game in games] == [230]


def test_subprocesses_give_the_same_steps():
    played = []
    for processes in (0, 2):
        with envs_of(Masked, 3, processes=processes) as envs:
            played.append([vars(step) for step, _ in random_steps(envs, 20)])
    assert_identical(*played)


def test_slow_environments_go_to_subprocesses():
    class Slow(Match):
        def step(self, action):
            time.sleep(0.002)
            return super().step(action)

    assert choose_processes(plan(Slow).task, num_envs=8, cpus=3) == 3
    assert choose_processes(plan(Slow, **{"env.processes": 0}).task, num_envs=8, cpus=3) == 0


def test_a_reused_buffer_does_no_harm():
    assert untimed(train(Reusing, "reusing")) == untimed(train(Counting, "plain"))


@pytest.mark.parametrize("env", ["MiniGrid-Dynamic-Obstacles-5x5-v0", "LunarLander-v3"])
def test_envpool_replays_through_reseeding_from_a_short_log(env):
    settings = {"reseed_every": 300, "max_episode_steps": 30}
    with envs_of(env, 4, **settings) as envs:
        in_two_pools = 0
        for _ in range(12):
            for _ in random_steps(envs, 23):
                pass
            state = envs.state_dict()
            logs = state["backend"]["generations"]
            in_two_pools += len(logs) == 2
            assert sum(len(log["envs"]) for log in logs) <= 300 + 2 * 4 * 30
            with envs_of(env, 4, **settings) as copy:
                copy.load_state_dict({key: _copied(value) for key, value in state.items()})
                assert copy.replay(state, lambda *_: None)
                for ours, theirs in zip(random_steps(envs, 5), random_steps(copy, 5), strict=True):
                    assert_identical(vars(ours[0]), vars(theirs[0]))
        assert in_two_pools


def _copied(value):
    return value.copy() if isinstance(value, np.ndarray) else value


ONE = Match()
GRAPH = spaces.Graph(spaces.Discrete(2), None)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("MiniGrid-DoorKey-8x9-v0", {}, "Did you mean MiniGrid-DoorKey-8x8-v0"),
        ("cartpole-v1", {}, "Did you mean CartPole-v1"),
        ("ALE/MontezumaRevnge-v5", {}, "Did you mean ALE/MontezumaRevenge-v5"),
        ("toys:Mach", {}, "Did you mean Match"),
        ("toys:Toy-Mach-v0", {}, "Did you mean Toy-Match-v0"),
        ("absent:make", {}, "no module 'absent'"),
        ("absent.py:make", {}, "no file"),
        ("toys:Match", {"env_kwargs": {"size": 3}}, "size.*--env-kwargs"),
        ("CartPole-v1", {"env_kwargs": {"size": 3}}, "size.*--env-kwargs"),
        ("toys:Match", {"backend": "envpool"}, "EnvPool cannot run"),
        (ONE, {"env_kwargs": {"size": 3}}, "already made"),
        (lambda: ONE, {}, "the same environment each time"),
        (lambda: 3, {}, "not a gymnasium.Env"),
        (OldAPI, {}, "old Gym API"),
        (OldReset, {}, "old Gym API"),
        (Stuck, {}, "mask has no legal action in environment 0"),
        (lambda: Noise(options=5), {}, "mask has 5 entries"),
        (lambda: Noise(spaces.Dict({"map": GRAPH})), {}, "map is a Graph"),
        (lambda: Noise(spaces.Sequence(spaces.Discrete(2))), {}, "is a Sequence"),
        (lambda: Noise(None, spaces.Text(4)), {}, "the action is a Text"),
        (Match, {"policy": {"deviation": "gsde"}}, "gSDE cannot have discrete"),
        (Match, {"encoder": "nature"}, "needs images"),
        ("CrafterReward-v1", {"network.tile": 22}, "must be 3 tiles wide"),
    ],
)
def test_a_mistake_is_named(env, settings, message):
    with pytest.raises(outrider.UsageError, match=message):
        train(env, **settings)


def test_a_missing_extra_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "crafter", None)
    with pytest.raises(outrider.UsageError, match='pip install "crafter"'):
        train("CrafterReward-v1")
    assert not Path("run").exists()


def test_a_wrapped_minigrid_keeps_its_family():
    planned = plan(lambda: gym.make("minigrid:MiniGrid-Empty-5x5-v0"))
    assert (planned.config.preset, planned.config.network.encoder) == ("minigrid", "grid")


class Stepping:
    reset = step = None


class Physics(dm_env.Environment):
    reset = step = observation_spec = action_spec = None


JAX = type("Jax", (Stepping,), dict.fromkeys(("step_env", "reset_env", "default_params")))()


@pytest.mark.parametrize(
    ("made", "message"),
    [
        (type("Team", (Stepping,), {"possible_agents": ["a", "b"]})(), "several agents"),
        (JAX, "GymnaxToVectorGymWrapper"),
        ((JAX, None), "GymnaxToVectorGymWrapper"),
        (Physics(), "dm_env"),
        (Stepping(), "subclass that"),
    ],
)
def test_another_kind_of_environment_is_told_what_it_is(made, message):
    with pytest.raises(outrider.UsageError, match=message) as refusal:
        plan(lambda: made)
    assert "old Gym" not in str(refusal.value)


def test_a_back_end_that_lacks_the_task_says_so(monkeypatch):
    monkeypatch.setattr("outrider.envs.envpool_backend.find", lambda *_: None)
    with pytest.raises(outrider.UsageError, match="back end envpool has no CartPole-v1"):
        plan("CartPole-v1", backend="envpool")

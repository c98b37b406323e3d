"""What a simulator means by its flags and its `info`, on imitations of the libraries."""

from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import assert_same_run, rows, train, trainer_for
from stable_baselines3.common.vec_env import VecEnvWrapper, VecMonitor
from vectors import CHOICE, MODES, SEEN, Ladder, Ladders, LikeIsaacLab, Restorable, sb3, sync

import outrider


@pytest.fixture(autouse=True)
def no_simulator_yet():
    Ladders.alive.clear()


def ends_of(make):
    """The lengths of the episodes that were terminated, and of those that bootstrap."""
    with trainer_for(make, **{"rollout.warmup_steps": 0, "num_steps": 64}) as trainer:
        rollout = trainer.collector.collect()
    lengths = np.array([each.length for each in rollout.episodes])
    terminated = rollout.terminated[rollout.ended]
    return set(lengths[terminated].tolist()), set(lengths[~terminated].tolist())


class Succeeding(Restorable):
    """Of the terminated episodes, those of length 1 fail, and those of 3 and 5 succeed."""

    def step(self, actions):
        *outcome, info = super().step(actions)
        if "final_info" in info:
            info["final_info"] = {"success": info["final_obs"][:, 1] > 1}
        return *outcome, info


def maniskill(reward_mode):
    names = {"__module__": "mani_skill.vector", "reward_mode": reward_mode}
    return type("ManiSkillVectorEnv", (Succeeding,), names)


@pytest.mark.parametrize(
    ("make", "terminated"),
    [
        (maniskill("normalized_dense"), {1}),
        (maniskill("sparse"), {1, 3, 5}),
        (Succeeding, {1, 3, 5}),
    ],
)
def test_only_maniskills_dense_tasks_bootstrap_at_a_success(make, terminated):
    assert ends_of(make) == (terminated, {1, 2, 3, 4, 5, 6} - terminated)


@pytest.mark.parametrize(("is_finite", "bootstrapped"), [(True, set()), (False, {2, 4, 6})])
def test_a_time_out_ends_a_finite_horizon(is_finite, bootstrapped):
    task = type("Task", (LikeIsaacLab,), {"cfg": SimpleNamespace(is_finite_horizon=is_finite)})
    assert ends_of(task)[1] == bootstrapped


class Logging(LikeIsaacLab):
    def step(self, actions):
        lengths = torch.from_numpy(self.inner.seen[:, 1].copy())
        *outcome, terminated, truncated, _ = super().step(actions)
        log = {"Episode/length": lengths[terminated | truncated].mean(), "Curriculum/level": 3}
        return *outcome, terminated, truncated, {"log": log}


def test_isaac_labs_log_is_averaged_over_the_episodes():
    last = rows(train(Logging))[-1]
    assert last["episode/Episode/length_mean"] == pytest.approx(last["episode/length_mean"])
    assert last["episode/Curriculum/level_mean"] == 3


class OldGymnax(Ladders):
    __module__ = "gymnax.wrappers.gym"
    env_params = SimpleNamespace(max_steps_in_episode=6)
    env_state = property(lambda self: SimpleNamespace(time=self.seen[:, 0].copy()))

    def step(self, actions):
        seen, rewards, terminated, truncated, _ = super().step(actions)
        return seen, rewards, terminated | truncated, terminated | truncated, {}


def test_gymnaxs_time_limit_is_no_termination():
    assert ends_of(partial(OldGymnax, declares=False)) == ({1, 2, 3, 4, 5}, {6})


class Concatenated(gym.vector.VectorEnv):
    """It has the spaces of one environment, a list of infos and no seed()."""

    __module__ = "supersuit.vector"
    observation_space, action_space, num_envs = SEEN, CHOICE, 4

    def __init__(self):
        self.inner = sync(4, "SameStep")

    def reset(self, seed=None):
        return self.inner.reset(seed=seed)[0], [{}] * 4

    def step(self, actions):
        *outcome, info = self.inner.step(actions)
        finals = info.get("final_obs", [None] * 4)
        return *outcome, [{} if e is None else {"terminal_observation": e} for e in finals]

    def step_async(self, actions):
        self.actions = actions

    def step_wait(self):
        return self.step(self.actions)


class ForSB3(VecEnvWrapper):
    def __init__(self):
        self.venv, self.num_envs, self.render_mode = Concatenated(), 4, None
        self.observation_space, self.action_space = SEEN, CHOICE

    def reset(self):
        return self.venv.reset()[0]

    def step_wait(self):
        seen, rewards, terminated, truncated, infos = self.venv.step_wait()
        return seen, rewards, terminated | truncated, infos

    def get_attr(self, *_):
        return [None] * 4

    def __getattr__(self, name):
        raise AttributeError(name)

    env_is_wrapped = get_attr


@pytest.mark.parametrize("make", [Concatenated, ForSB3, lambda: VecMonitor(ForSB3())])
def test_supersuits_vectors_are_seeded_and_keep_their_truncations(make):
    assert ends_of(make) == ({1, 3, 5}, {2, 4, 6})
    assert rows(train(make, "one"), "episodes") == rows(train(make, "other"), "episodes")


class Costly(Ladder):
    """Step t costs t, but the last costs nothing. Only the second reports a bump."""

    def reset(self, **arguments):
        return super().reset(**arguments)[0], {"cost": 1000.0}

    def step(self, action):
        *outcome, info = super().step(action)
        info["cost"] = float(self.t % self.length)
        return *outcome, info | ({"bump": np.True_} if self.t == 2 else {})


class CostlyTensors(Restorable):
    def step(self, actions):
        t, length = torch.from_numpy(self.seen.copy()).T
        *outcome, info = super().step(actions)
        own = {"cost": (t + 1) % length, "bump": torch.ones(4), "_bump": t == 1}
        if "final_info" not in info:
            return *outcome, info | own
        info["final_info"] |= own
        return *outcome, info | own | {"cost": torch.where(t + 1 == length, 1000, own["cost"])}


COSTLY = {
    **{mode: partial(sync, mode=mode, env=Costly) for mode in MODES},
    "idling": lambda: gym.wrappers.vector.RecordEpisodeStatistics(sync(4, env=Costly)),
    "listed": lambda: gym.wrappers.vector.DictInfoToList(sync(4, "SameStep", Costly)),
    "sb3": partial(sb3, env=Costly),
    "tensors": CostlyTensors,
}


@pytest.mark.parametrize("make", COSTLY.values(), ids=COSTLY)
def test_an_episode_has_the_last_value_and_the_sum_of_each_key_also_across_a_resume(make):
    train(make, "whole")
    for row in rows("whole", "episodes"):
        length = row["length"]
        assert row["cost"] == 0 and "is_success_sum" not in row
        assert row.get("cost_sum") == (length * (length - 1) / 2 or None)
        assert (row.get("bump"), row.get("bump_sum")) == (length == 2 or None, length > 2 or None)
    train(make, "parts", callback=lambda _: False)
    assert_same_run("whole", outrider.resume("parts", quiet=True))

"""One task with known values, in the shape of every kind of vector.

An observation is (t, length). An episode takes `length` steps, 1 to 6, and is terminated if that is
odd and else truncated. Step t pays t + 1, and 10 more for action 1. The last one succeeds.
"""

from functools import partial
from typing import ClassVar

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode

SEEN, CHOICE = spaces.Box(0, 6, (2,), np.float32), spaces.Discrete(2)


class Ladder(gym.Env):
    observation_space, action_space, prize = SEEN, CHOICE, 10.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.length = 0, int(self.np_random.integers(1, 7))
        return np.array([0, self.length], np.float32), {"is_success": False}

    def step(self, action):
        self.t += 1
        is_last, is_odd = self.t == self.length, self.length % 2 == 1
        seen, reward = np.array([self.t, self.length], np.float32), self.t + self.prize * action
        return seen, reward, is_last and is_odd, is_last and not is_odd, {"is_success": is_last}


class Ladders(gym.vector.VectorEnv):
    """It reuses its buffers, and only one may live at a time."""

    single_observation_space, single_action_space = SEEN, CHOICE
    alive: ClassVar = set()
    made, prize = 0, 10

    def __init__(self, num_envs=4, mode="SameStep", final="final_obs", declares=True):
        assert not Ladders.alive, "a second simulator"
        Ladders.alive.add(id(self))
        Ladders.made += 1
        self.num_envs, self.mode, self.final = num_envs, AutoresetMode(mode), final
        self.metadata = {"autoreset_mode": self.mode} if declares else {}
        self.seen = np.zeros((num_envs, 2), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        obeys = options and self.mode is AutoresetMode.DISABLED
        self.begin(options["reset_mask"] if obeys else np.ones(self.num_envs, bool))
        self.ended = np.zeros(self.num_envs, bool)
        return self.seen, {}

    def begin(self, rows):
        self.seen[rows, 0], self.seen[rows, 1] = 0, self.np_random.integers(1, 7, rows.sum())

    def step(self, actions):
        assert id(self) in Ladders.alive and actions.shape == (self.num_envs,)
        idle = self.ended & (self.mode is AutoresetMode.NEXT_STEP)
        self.seen[:, 0] += 1
        self.begin(idle)
        t, length = self.seen.T
        self.ended, is_odd, rewards = (
            t == length,
            length % 2 == 1,
            (t + self.prize * actions) * ~idle,
        )
        info = {"is_success": self.ended.copy()}
        if self.mode is AutoresetMode.SAME_STEP and self.ended.any():
            if self.final:
                now = {"is_success": np.zeros(self.num_envs, bool)}
                info = {self.final: self.seen.copy(), "final_info": info, **now}
            self.begin(self.ended)
        return self.seen, rewards, self.ended & is_odd, self.ended & ~is_odd, info

    def close(self):
        Ladders.alive.discard(id(self))


def as_tensors(value):
    if isinstance(value, dict):
        return {key: as_tensors(part) for key, part in value.items()}
    return torch.from_numpy(value)


class TorchLadders(Ladders):
    def reset(self, **arguments):
        return tuple(map(as_tensors, super().reset(**arguments)))

    def step(self, actions):
        assert actions.dtype == torch.int64
        return tuple(map(as_tensors, super().step(actions.numpy())))


class Restorable(TorchLadders):
    def state_dict(self):
        return {"seen": self.seen, "rng": self.np_random.bit_generator.state}

    def load_state_dict(self, state):
        self.seen[:], self.np_random.bit_generator.state = state["seen"], state["rng"]


class LikeIsaacLab(gym.Env):
    """No vector by its class, with a dict of observations and no final ones."""

    is_vector_env, single_action_space = True, CHOICE
    single_observation_space = spaces.Dict({"policy": SEEN})

    def __init__(self, num_envs=4):
        self.num_envs, self.inner = num_envs, TorchLadders(num_envs, final=None)
        self.close = self.inner.close

    def reset(self, *, seed=None, options=None):
        return {"policy": self.inner.reset(seed=seed)[0]}, {}

    def step(self, actions):
        seen, *outcome, info = self.inner.step(actions)
        return {"policy": seen}, *outcome, {"log": {"speed": torch.tensor(1.0)}, **info}


def sync(num_envs, mode="NextStep", env=Ladder):
    return gym.vector.SyncVectorEnv([env] * num_envs, autoreset_mode=mode)


def sb3(num_envs, env=Ladder):
    from stable_baselines3.common.vec_env import DummyVecEnv, VecMonitor

    return VecMonitor(DummyVecEnv([env] * num_envs))


MODES = [mode.value for mode in AutoresetMode]
KINDS = {
    **{f"sync {mode}": partial(sync, mode=mode) for mode in MODES},
    **{f"native {mode}": partial(Ladders, mode=mode) for mode in MODES},
    **{f"torch {mode}": partial(TorchLadders, mode=mode) for mode in MODES},
    "wrapped": lambda num_envs: gym.wrappers.vector.RecordEpisodeStatistics(sync(num_envs)),
    "undeclared": partial(Ladders, mode="NextStep", declares=False),
    "undeclared, with finals": partial(Ladders, declares=False),
    "like ManiSkill": partial(TorchLadders, final="final_observation", declares=False),
    "sb3": sb3,
}
WITHOUT_FINALS = {"native": partial(Ladders, final=None), "like Isaac Lab": LikeIsaacLab}

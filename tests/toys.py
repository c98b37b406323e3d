"""Tiny environments whose true values and best policies are known."""

import fcntl
import os
import time
from copy import deepcopy
from pathlib import Path
from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces


def one_hot(index, size):
    return np.eye(size, dtype=np.float32)[index]


class Toy(gym.Env):
    """Subclasses give `observe`, and `outcome` as (reward, terminated, truncated)."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float32)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        self.begin()
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.t += 1
        reward, terminated, truncated = self.outcome(action)
        return self.observe(), reward, terminated, truncated, self.info()

    def begin(self):
        pass

    def observe(self):
        return np.array([self.t], np.float32)

    def info(self):
        return {}


class Counting(Toy):
    """Shows the step number, pays `reward`, and ends after `length` steps with the given flags."""

    def __init__(self, length=5, terminated=False, truncated=True, reward=1.0):
        self.length, self.flags, self.reward = length, (terminated, truncated), reward

    def outcome(self, action):
        return self.reward, *(flag and self.t >= self.length for flag in self.flags)


class Forever(Counting):
    """Every observation is the same."""

    def observe(self):
        return np.ones(1, np.float32)


class Phases(Counting):
    """Each step of an episode, the final one too, has its own one-hot observation."""

    observation_space = spaces.Box(0, 1, (8,), np.float32)

    def observe(self):
        return one_hot(self.t, 8)


class Match(Toy):
    """Pays 1 for the action that the observation names. Eight steps, so the best return is 8."""

    action_space = spaces.Discrete(3)

    def __init__(self, offset=0.0):
        self.offset = offset
        self.observation_space = spaces.Box(-np.inf, np.inf, (3,), np.float32)

    def begin(self):
        self.target = self.np_random.integers(3)

    def observe(self):
        return one_hot(self.target, 3) + np.float32(self.offset)

    def outcome(self, action):
        reward = float(action == self.target)
        self.begin()
        return reward, self.t == 8, False


class Aim(Toy):
    """Pays minus the distance from the action to 10 + 4 × the observation."""

    action_space = spaces.Box(5, 15, (1,), np.float32)

    def begin(self):
        self.target = self.np_random.uniform(-1, 1, 1).astype(np.float32)

    def observe(self):
        return self.target

    def outcome(self, action):
        reward = -abs(float(action[0] - 10 - 4 * self.target[0]))
        self.begin()
        return reward, self.t == 4, False


class Recall(Toy):
    """A cue is shown once. Naming it four steps later pays 1; chance gets a half."""

    observation_space = spaces.Box(0, 1, (3,), np.float32)

    def begin(self):
        self.cue = self.np_random.integers(2)

    def observe(self):
        return one_hot(self.cue if self.t == 0 else 2, 3)

    def outcome(self, action):
        return float(self.t == 5 and action == self.cue), self.t == 5, False


class Masked(Match):
    """One wrong action is illegal. `home` says where the mask is given."""

    def __init__(self, home="info"):
        super().__init__()
        self.home = home
        if home == "observation":
            parts = {"seen": self.observation_space, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)
        if home == "method":
            self.action_masks = self.mask

    def mask(self):
        return 1 - one_hot((self.target + 1) % 3, 3).astype(np.int8)

    def observe(self):
        seen = super().observe()
        return {"seen": seen, "action_mask": self.mask()} if self.home == "observation" else seen

    def info(self):
        return {"action_mask": self.mask()} if self.home == "info" else {}

    def outcome(self, action):
        assert self.mask()[action], "an illegal action was sent"
        return super().outcome(action)


class Noise(Toy):
    """Random observations from any space, random rewards, and both kinds of ending."""

    def __init__(self, observation_space=None, action_space=None, options=0):
        self.observation_space = deepcopy(observation_space or self.observation_space)
        self.action_space = action_space or self.action_space
        self.options = options  # with any, there is a mask that forbids the first

    def begin(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))

    def observe(self):
        return self.observation_space.sample()

    def info(self):
        return {"action_mask": np.arange(self.options) > 0} if self.options else {}

    def outcome(self, action):
        return self.np_random.normal(), self.np_random.random() < 0.1, self.t == 6


class Sprite(Toy):
    """A bright square that wanders over a dark picture."""

    observation_space = spaces.Box(0, 255, (40, 40, 1), np.uint8)

    def begin(self):
        self.corner = self.np_random.integers(0, 34, 2)

    def observe(self):
        picture = np.zeros((40, 40, 1), np.uint8)
        picture[self.corner[0] : self.corner[0] + 6, self.corner[1] : self.corner[1] + 6] = 255
        return picture

    def outcome(self, action):
        reward = float(action == (self.corner[0] > 16))
        self.corner = np.clip(self.corner + self.np_random.integers(-3, 4, 2), 0, 33)
        return reward, False, self.t == 7


class Faulty(Match):
    """Goes wrong in the named way once it has been stepped `after` times."""

    def __init__(self, fault, after=40):
        super().__init__()
        self.fault, self.left = fault, after

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.left -= 1
        match self.fault if self.left < 0 else None:
            case "observation":
                observation[0] = np.nan
            case "reward":
                reward = np.inf
            case "huge":
                reward = 1e30
            case "raise":
                raise KeyError("my own bug")
            case "die":
                os._exit(3)
            case "hang":
                time.sleep(600)
        return observation, reward, *rest


class Unseeded(Match):
    def observe(self):
        return np.random.default_rng().random(3, np.float32)


class Reusing(Counting):
    def __init__(self):
        super().__init__()
        self.buffer = np.zeros(1, np.float32)

    def observe(self):
        self.buffer[:] = self.t
        return self.buffer


class OldAPI(Toy):
    def outcome(self, action):
        return 0.0, False, False

    def step(self, action):
        return super().step(action)[:4]


class OldReset(Match):
    def reset(self):
        return self.observation_space.sample()


class Stuck(Masked):
    outcome = Match.outcome

    def mask(self):
        return super().mask() * (self.t < 3)


class Licensed(Match):
    """There are `seats` on the machine. Every request for one more is noted."""

    def __init__(self, seats=1):
        super().__init__()
        for seat in range(seats):
            self.seat = Path(f"seat-{seat}").open("w")  # noqa: SIM115
            try:
                fcntl.flock(self.seat, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except OSError:
                self.seat.close()
        Path("refused").touch()
        raise RuntimeError("no licence is left")

    def close(self):
        self.seat.close()


class OneStart(Match):
    """An engine that cannot be started again in its process. Its mark outlives the class."""

    def __init__(self):
        super().__init__()
        Path(f"started-{os.getpid()}").touch(exist_ok=False)


class OneWorld(Match):
    world: ClassVar = {}
    target = property(lambda self: self.world["at"], lambda self, at: self.world.update(at=at))


class OneWindow(Match):
    """Closing any copy closes the window of all."""

    window: ClassVar = []

    def __init__(self):
        super().__init__()
        self.window[:] = ["open"]

    def outcome(self, action):
        assert self.window, "the window is closed"
        return super().outcome(action)

    def close(self):
        self.window.clear()


class Curriculum(Match):
    wins = 0

    def outcome(self, action):
        self.wins += self.t == 8
        return super().outcome(action)


if "Toy-Match-v0" not in gym.registry:  # this file is also imported by its path
    gym.register("Toy-Match-v0", Match)

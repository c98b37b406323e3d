"""A user's own parts. Stored fixtures name these classes, so add to them and change none."""

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import outrider


class Walk(gym.Env):
    """Reach either end of a line, by a choice of direction and a stride."""

    def __init__(self, length=2.0):
        self.length = length
        self.observation_space = spaces.Box(-9, 9, (2,), np.float32)
        self.action_space = spaces.Tuple((spaces.Discrete(2), spaces.Box(0, 1, (1,), np.float32)))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return self.place.copy(), {}

    def step(self, action):
        self.place[0] += (2 * action[0] - 1) * action[1][0]
        ended, success = bool(abs(self.place[0]) > self.length), bool(self.place[0] > self.length)
        return self.place.copy(), float(success), ended, False, {"is_success": success}


class Encoder(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = nn.Linear(observation_space.shape[0], 8)

    def forward(self, observations):
        return self.layer(observations).tanh()


class Surprise(outrider.Bonus):
    """Has each kind of state that a bonus may keep: parameters, a buffer and extra state."""

    def __init__(self, observation_space, action_space):
        super().__init__(observation_space, action_space)
        self.model, self.episodes = nn.Linear(2, 2), 0
        self.register_buffer("steps", torch.zeros(()))

    def observe(self, rollout):
        self.steps += rollout.size
        self.episodes += int(rollout.ended.sum())

    def score(self, rollout):
        return self.error(rollout, np.arange(rollout.size)) / self.steps.sqrt()

    def loss(self, rollout, steps):
        return self.error(rollout, steps).mean()

    def error(self, rollout, steps):
        guess = self.model(rollout.observations(steps)["observation"])
        return (guess - rollout.next_observations(steps)["observation"]).square().sum(1)

    def metrics(self):
        return {"episodes_seen": self.episodes}

    def get_extra_state(self):
        return {"episodes": self.episodes}

    def set_extra_state(self, state):
        self.episodes = state["episodes"]


class PredictReturn(outrider.Loss):
    def __init__(self, observation_space, action_space, features):
        super().__init__(observation_space, action_space, features)
        self.head = nn.Linear(features, 1)

    def forward(self, batch, outputs):
        error = (self.head(outputs.features) - batch.returns[:, :1]).square().mean()
        return 0.1 * error - 0.01 * outputs.policy.log_prob(batch.actions).mean()


def walks():
    return gym.vector.SyncVectorEnv([Walk, Walk])


class Shown(gym.Env):
    """Pays for saying which of two kinds of observation is shown."""

    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.draw(), {}

    def step(self, action):
        reward = float(action == self.kind)
        return self.draw(), reward, False, False, {}

    def draw(self):
        self.kind = int(self.np_random.integers(2))
        return self.show(self.kind, self.np_random)


class Desk(Shown):
    """A table with an image's shape, a dim board, a large reading and a part for the critic."""

    observation_space = spaces.Dict(
        table=spaces.Box(0, 1e4, (6, 5, 2), np.float32),
        board=spaces.Box(0, 255, (5, 5, 1), np.uint8),
        policy=spaces.Box(0, 1e10, (1,), np.float64),
        critic=spaces.Box(0, 1, (1,), np.float32),
    )

    def show(self, kind, rng):
        return {
            "table": rng.integers(500, 900, (6, 5, 2)).astype(np.float32),
            "board": rng.integers(2, size=(5, 5, 1), dtype=np.uint8),
            "policy": np.array([1e9 + 4096 * kind]),
            "critic": np.float32([kind]),
        }


class Orders(Shown):
    observation_space = spaces.Text(200, charset=" ,-3GLaefgot")

    def show(self, kind, rng):
        return ("Go to -3, Left", "go " * 64 + "left")[kind]


class Sloppy(Shown):
    """Its observations are fractions, where its space has bytes."""

    observation_space = spaces.Box(0, 255, (2, 2), np.uint8)

    def show(self, kind, rng):
        return rng.uniform(0, 100, (2, 2)) + 100 * kind


class Glance(nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = nn.Linear(3, 4)

    def forward(self, images):
        return self.layer(images.mean((2, 3))[:, :3])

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

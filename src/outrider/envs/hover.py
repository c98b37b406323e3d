"""A batched task in plain torch, with the conventions of GPU simulators."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

GRAVITY, TURNING, DRAG, SECONDS_A_STEP = 9.81, 30.0, 0.3, 0.04
REACH, NEAR, STEPS = 4.0, 0.15, 100
STARTS, STRIDE = 1 << 15, 7919  # how many starting states there are; a prime
SPREAD = (1.5, 1.5, 0.6, 1.0, 1.0, 1.0)


class Hover(gym.vector.VectorEnv[Any, Any, Any]):
    """A drone with two rotors flies in a plane, and should come to rest at the origin.

    Its state is x, y, tilt and their rates. A step pays exp(-distance). An episode terminates if
    the drone overturns or strays, and is truncated after 100 steps. It succeeds if it ends near.

    Args:
        num_envs: How many drones there are.
        device: Where they live. auto is CUDA if there is one, and otherwise the CPU.
    """

    metadata = {"autoreset_mode": gym.vector.AutoresetMode.SAME_STEP}  # noqa: RUF012 (Gymnasium's)

    def __init__(self, num_envs: int = 1024, device: str = "auto") -> None:
        best = "cuda" if torch.cuda.is_available() else "cpu"
        self.num_envs, self.device = num_envs, torch.device(best if device == "auto" else device)
        self.single_observation_space = gym.spaces.Box(-np.inf, np.inf, (6,), np.float32)
        self.single_action_space = gym.spaces.Box(-1, 1, (2,), np.float32)
        batch = gym.vector.utils.batch_space
        self.observation_space = batch(self.single_observation_space, num_envs)
        self.action_space = batch(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Tensor, dict[str, Any]]:
        super().reset(seed=seed)
        # Starts are drawn here, on the host, so that a seed means the same on every device.
        self.seed = int(self.np_random.integers(2**31))
        self._draw_starts()
        self.place = torch.arange(self.num_envs).to(self.device) % STARTS
        self.state, self.age = self.starts[self.place], torch.zeros_like(self.place)
        return self.state, {}

    def step(self, actions: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[str, Any]]:
        left, right = actions.clamp(-1, 1).unbind(1)
        pose, rates = self.state[:, :3], self.state[:, 3:]
        lift, tilt = GRAVITY * (1 + (left + right) / 2), pose[:, 2]
        accelerations = [
            -lift * tilt.sin(),
            lift * tilt.cos() - GRAVITY,
            TURNING * (right - left) / 2,
        ]
        rates = rates + SECONDS_A_STEP * (torch.stack(accelerations, 1) - DRAG * rates)
        pose = pose + SECONDS_A_STEP * rates
        final, age = torch.cat([pose, rates], 1), self.age + 1

        distance = pose[:, 0].hypot(pose[:, 1])
        terminated, truncated = (distance > REACH) | (pose[:, 2].abs() > np.pi / 2), age >= STEPS
        done = terminated | truncated
        self.place = (self.place + STRIDE * done) % STARTS
        self.state = torch.where(done[:, None], self.starts.index_select(0, self.place), final)
        self.age = age * ~done
        info = {"final_obs": final, "is_success": distance < NEAR}
        return self.state, (-distance).exp(), terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed, "place": self.place, "state": self.state, "age": self.age}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.seed = state["seed"]
        self._draw_starts()
        self.place, self.state, self.age = (
            state[name].to(self.device) for name in ("place", "state", "age")
        )

    def _draw_starts(self) -> None:
        starts = np.random.default_rng(self.seed).uniform(-1, 1, (STARTS, 6)) * SPREAD
        self.starts = torch.from_numpy(starts).float().to(self.device)

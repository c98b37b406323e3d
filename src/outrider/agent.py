"""A saved policy that acts on observations as an environment gives them."""

import warnings
from typing import Any

import numpy as np
import torch
from gymnasium import spaces as gym_spaces

from outrider.errors import UsageError
from outrider.nets.actor_critic import ActorCritic, Inputs
from outrider.spaces.fields import MASK
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import dig
from outrider.types import Array


class Agent:
    """Made by `outrider.load`. It applies the saved normalisation and action bounds itself."""

    def __init__(
        self, network: ActorCritic, spaces: Spaces, reward_unit: float, seed: int | None = None
    ) -> None:
        self.observation_space, self.action_space = spaces.observation, spaces.action
        self._network, self._spaces, self._reward_unit = network, spaces, reward_unit
        self._rng = np.random.default_rng(seed)

    @torch.no_grad()
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, tuple[Array] | None]:
        """The action for one observation or a batch, and the memory to pass in next time.

        Args:
            observation: As the environment gives it, or with a batch axis first in each part.
            state: What the last call gave. It is None without memory.
            episode_start: Clears the memory where it is true.
            deterministic: Take the most likely action rather than a sample.
            action_masks: True where an action is legal. One in a Dict observation is found anyway.
        """
        inputs, is_batch = self._inputs(observation, state, episode_start, action_masks)
        head = self._network.policy_head
        noise = head.draw_noise(self._rng, len(inputs.carry))
        scaled = [self._tensor(np.zeros_like(each) if deterministic else each) for each in noise]
        decision = self._network.decide(inputs.observations, inputs.starts[0], inputs.carry, scaled)
        rows, actions = decision.command.cpu().numpy(), self._spaces.actions
        memory = (decision.carry.cpu().numpy(),) if self._network.carry_size else None
        return actions.decode(rows) if is_batch else actions.decode_each(rows)[0], memory

    @torch.no_grad()
    def value(self, observation: Any, state: Any = None, episode_start: Any = None) -> Any:
        """The task's expected discounted return: a float, or an array for a batch.

        `observation`, `state` and `episode_start` are as for `predict`. Reward scaling is undone,
        except for `sign`, which cannot be.
        """
        inputs, is_batch = self._inputs(observation, state, episode_start, None, masked=False)
        values = self._network.values(inputs)[:, 0].cpu().numpy() * self._reward_unit
        return values if is_batch else float(values[0])

    def _inputs(
        self, observation: Any, state: Any, episode_start: Any, masks: Any, masked: bool = True
    ) -> tuple[Inputs, bool]:
        spaces, is_batch = self._spaces, self._is_batch(observation)
        arrays = spaces.read_batch(observation) if is_batch else spaces.read_one(observation)
        count = len(next(iter(arrays.values())))
        for name, values in arrays.items():
            if not np.isfinite(values).all():
                raise UsageError(f"{name} is not finite. Check the environment.")
        for field in spaces.fields:
            if field.kind == "category" and field.is_outside(arrays[field.name]).any():
                raise UsageError(f"{field.name} is outside its space. Check the environment.")
        if masks is None and spaces.masked and isinstance(observation, dict):
            masks = observation.get(MASK)
        if masks is None and spaces.masked and masked:
            warnings.warn("this agent was trained with masks; pass action_masks", stacklevel=4)
        if masks is not None and masked:
            arrays[MASK] = spaces.read_masks(masks, count)
            if len(spaces.actions.stuck(arrays[MASK])):
                raise UsageError("the action mask has no legal action. Always allow one.")
        starts = np.zeros((1, count), bool)
        starts[:] = False if episode_start is None else episode_start
        carry = np.zeros((count, self._network.carry_size), np.float32)
        if state is not None and carry.size:
            carry[:] = state[0]
        observations = {name: self._tensor(array) for name, array in arrays.items()}
        return Inputs(observations, self._tensor(starts), self._tensor(carry)), is_batch

    def _is_batch(self, observation: Any) -> bool:
        """Whether there is a batch axis. Refuses an observation that does not fit the space."""
        batch_shapes = set()
        for field in self._spaces.fields:
            space = dig(self.observation_space, field.path)
            try:
                shape = np.shape(dig(observation, field.path))
            except (KeyError, IndexError, TypeError):
                raise UsageError(f"the observation lacks {field.name!r}.") from None
            expected = () if isinstance(space, gym_spaces.Text) else space.shape
            if expected not in (shape, shape[1:]):
                raise UsageError(
                    f"{field.name} has shape {shape}, but the agent takes {expected} or a batch of"
                    " those. outrider.make_env(run) gives the environment as the agent knows it."
                )
            batch_shapes.add(shape[: len(shape) - len(expected)])
        if len(batch_shapes) > 1:
            raise UsageError("the parts of the observation are batches of different sizes.")
        return batch_shapes != {()}

    def _tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array).to(self._network.device)

"""A rollout: T steps of N environments, every one a real transition."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from outrider.core.episodes import Episode
from outrider.core.types import Array
from outrider.nets.actor_critic import Inputs
from outrider.nets.layers import Tensors
from outrider.nets.products import round_up
from outrider.rollout.pool import Pool


@dataclass
class Rollout:
    """Valid until the next one is collected. Step t of environment n has the number t·N + n."""

    pool: Pool
    stacks: Array  # [T + 1, N, frames]: what was acted on, then what the next rollout starts from
    next_stacks: Array  # [T, N, frames]: what followed; at an episode's end, the final observation
    starts: Array  # [T + 1, N]: whether an episode begins with this step
    carries: Tensor  # [T + 1, N, carry size]: the memory before each step
    actions: Tensor  # [T, N, width]: each sample as it was drawn
    log_probs: Tensor  # [T, N]
    values: Tensor  # [T, N, streams]
    rewards: Array  # [T, N]: the task's, raw
    terminated: Array  # [T, N]
    episodes: list[Episode]  # those that finished

    @property
    def shape(self) -> tuple[int, int]:
        return self.rewards.shape[0], self.rewards.shape[1]

    @property
    def size(self) -> int:
        return self.rewards.size

    @property
    def ended(self) -> Array:
        """[T, N]: whether the environment was reset after this step."""
        return self.starts[1:]

    def observations(self, steps: Array | slice = slice(None)) -> Tensors:
        """What was acted on at these steps, by field name."""
        return self.pool.observations(self.stacks[:-1].reshape(self.size, -1)[steps])

    def next_observations(self, steps: Array | slice = slice(None)) -> Tensors:
        """What followed these steps, by field name."""
        return self.pool.observations(self.next_stacks.reshape(self.size, -1)[steps])

    def actions_at(self, steps: Array) -> Tensor:
        """The samples of these steps, as flat rows."""
        return self.actions.flatten(0, 1).index_select(0, self.to_device(steps))

    def seen(self, chunk: int, newest_only: bool = False) -> Iterator[tuple[Tensors, Tensor]]:
        """The distinct next observations (or newest frames) in chunks, with how often each came."""
        stacks = self.next_stacks.reshape(self.size, -1)
        numbers = stacks[:, -1] if newest_only else _number_rows(stacks)
        _, steps, counts = np.unique(numbers, return_index=True, return_counts=True)
        for start in range(0, len(steps), chunk):
            part = steps[start : start + chunk]
            found = self.pool.frames(numbers[part]) if newest_only else self.next_observations(part)
            yield found, self.to_device(counts[start : start + chunk].astype(np.float32))

    @cached_property
    def observation_ids(self) -> Array:
        """[T·N]: equal for two steps if they acted on equal observations."""
        return _number_rows(self.stacks[:-1].reshape(self.size, -1))

    def inputs(self, steps: Array, distinct: bool = False) -> Inputs:
        """The network's inputs for [time, batch] step numbers, each column a run of steps."""
        chosen, rows = steps.ravel(), None
        if distinct:
            ids = self.observation_ids[chosen]
            _, first, places = np.unique(ids, return_index=True, return_inverse=True)
            # A few are repeated, since kernels are built and kept for each size of batch.
            chosen, rows = np.resize(chosen[first], round_up(len(first))), self.to_device(places)
        starts = self.to_device(self.starts.ravel()[steps])
        carry = self.carries.flatten(0, 1).index_select(0, self.to_device(steps[0]))
        return Inputs(self.observations(chosen), starts, carry, rows)

    def to_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self.pool.device)


def _number_rows(stacks: Array) -> Array:
    if stacks.shape[1] == 1:
        return stacks[:, 0]
    return np.unique(stacks, axis=0, return_inverse=True)[1].ravel()

"""A rollout: T steps of N environments, every one a real transition."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from torch import Tensor

from outrider.envs.episodes import Episode
from outrider.nets.actor_critic import Inputs
from outrider.nets.layers import Tensors
from outrider.rollout.frames import FrameBuffer
from outrider.types import Array


@dataclass
class Rollout:
    """T steps of N environments, as a `Bonus` is given them. Valid until the next is collected.

    Step t of environment n has the number t·N + n; `steps` below are arrays of such numbers.

    Attributes:
        pool: The frame buffer, which holds each distinct frame once, on the training device.
        stacks: [T + 1, N, frames]: the frame numbers of each observation that was acted on.
        next_stacks: [T, N, frames]: those of the next, or at an episode's end of the final one.
        starts: [T + 1, N]: whether an episode begins with this step.
        carries: [T + 1, N, hidden size]: the hidden state before each step.
        actions: [T, N, width]: each sample as it was drawn, with the discrete columns first.
        log_probs: [T, N]: of those samples.
        values: [T, N, streams]: the critic's, when acting.
        rewards: [T, N]: the task's, raw.
        terminated: [T, N]: whether the task ended, rather than was truncated.
        episodes: Those that finished, each with `env`, `step`, `score`, `length` and `success`.
        has_next: [T, N]: false where the task terminated without a valid observation. There s
            stands in for s', any bonus is 0, and `seen` and a bonus's `loss` pass the step over.
        costs: [T, N]: with `env.cost_limit`, each step's `info["cost"]`.
    """

    pool: FrameBuffer
    stacks: Array
    next_stacks: Array
    starts: Array
    carries: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    rewards: Array
    terminated: Array
    episodes: list[Episode]
    has_next: Array = field(default_factory=lambda: np.array(True))
    costs: Array = field(default_factory=lambda: np.array(0.0))

    def __post_init__(self) -> None:
        self.has_next = np.broadcast_to(self.has_next, self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        """(T, N)."""
        return self.rewards.shape[0], self.rewards.shape[1]

    @property
    def size(self) -> int:
        """T·N."""
        return self.rewards.size

    @property
    def ended(self) -> Array:
        """[T, N]: whether the environment was reset after this step."""
        return self.starts[1:]

    def observations(self, steps: Array | slice = slice(None)) -> Tensors:
        """Return s of these steps, as [steps, *shape] by field name, with channels first."""
        return self.pool.observations(self._acted_on[steps])

    def next_observations(self, steps: Array | slice = slice(None)) -> Tensors:
        """Return s' of these steps, which at an episode's end is its final observation."""
        return self.pool.observations(self.next_stacks.reshape(self.size, -1)[steps])

    def actions_at(self, steps: Array) -> Tensor:
        """Return a of these steps, as [steps, width]."""
        return self.actions.flatten(0, 1).index_select(0, self.to_device(steps))

    def seen(
        self, chunk: int, newest_only: bool = False, terminal: bool = True
    ) -> Iterator[tuple[Tensors, Tensor]]:
        """Yield the distinct observations, or their newest frames, in chunks with their counts.

        Without `terminal`, an episode's first observation takes the place of a terminated state.
        """
        following = _where(self.has_next if terminal else ~self.terminated, self.next_stacks)
        stacks = np.concatenate([following, _where(self.starts[:-1], self.stacks[:-1])])
        if not len(stacks):  # every worker must bring something to the statistics
            stacks = self.stacks[0]
        numbers = stacks[:, -1] if newest_only else _number_rows(stacks)
        counts = np.bincount(numbers)  # far quicker than `np.unique`, which sorts
        rows = np.empty_like(counts)
        rows[numbers] = np.arange(len(numbers))
        rows, counts = rows[counts > 0], counts[counts > 0]
        pool, chunks = self.pool, -(-len(rows) // chunk)
        for own, times in zip(*(np.array_split(a, chunks) for a in (rows, counts)), strict=True):
            part = stacks.take(own, axis=0)
            found = pool.frames(part[:, -1]) if newest_only else pool.observations(part)
            yield found, self.to_device(times.astype(np.float32))

    @cached_property
    def observation_ids(self) -> Array:
        """[T·N]: equal for two steps if they acted on equal observations."""
        return _number_rows(self._acted_on)

    def inputs(
        self, steps: Array, distinct: bool = False, pad: Callable[[int], int] = int
    ) -> Inputs:
        """Return the network's inputs for [time, batch] step numbers, a sequence in each column.

        With `distinct`, the n distinct observations are given once, and repeated to `pad(n)` rows.
        """
        chosen, rows = steps.ravel(), None
        if distinct:
            ids = self.observation_ids[chosen]
            _, first, places = np.unique(ids, return_index=True, return_inverse=True)
            chosen, rows = np.resize(chosen[first], pad(len(first))), self.to_device(places)
        own = self._acted_on[chosen]
        stacks, starts, firsts = self.pool.send(own, self.starts.ravel()[steps], steps[0])
        carry = self.carries.flatten(0, 1).index_select(0, firsts)
        return Inputs(self.pool.stacked(stacks), starts, carry, rows)

    def to_device(self, array: Array) -> Tensor:
        """Return an array as a tensor on the training device."""
        return self.pool.send(array)[0]

    @property
    def _acted_on(self) -> Array:
        """[T·N, frames]: the frame numbers of each step's observation."""
        return self.stacks[:-1].reshape(self.size, -1)


def _where(mask: Array, stacks: Array) -> Array:
    """Return `stacks[mask]`, which NumPy's own indexing does slowly for such short rows."""
    return stacks.reshape(mask.size, -1).compress(mask.ravel(), axis=0)


def _number_rows(stacks: Array) -> Array:
    if stacks.shape[1] == 1:
        return stacks[:, 0]
    return np.unique(stacks, axis=0, return_inverse=True)[1].ravel()

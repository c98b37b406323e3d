"""Compiled environments that can also take a whole rollout in one call, with a compiled actor."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from outrider.envs.contract import BlockActing, take
from outrider.envs.episodes import Episode
from outrider.envs.vector import VectorEnv
from outrider.spaces.fields import MASK
from outrider.system.watchdog import HangError
from outrider.types import Array, Arrays

if TYPE_CHECKING:  # numba is slow to import
    from outrider.envs.compiled_backend import CompiledBackend


class Outcomes(NamedTuple):
    """What T steps of N environments gave, as [T, N] arrays."""

    rewards: Array
    terminated: Array
    has_final_obs: Array  # where an episode ended in a valid observation
    final_obs: Arrays  # those observations
    episodes: list[Episode]


class CompiledVectorEnv(VectorEnv):
    backend: "CompiledBackend"

    @property
    def can_run(self) -> bool:
        """Whether all environments are playing, and `observe` writes just what the actor reads."""
        if self._unpaused is not None or self.spaces.frame_stack > 1:
            return False
        (field,), written = self.spaces.frames, self.backend.steps.observations
        is_converted = field.channels_last or field.starts or field.offset is not None
        return field.dtype == written.dtype and not is_converted

    def run(
        self, acting: BlockActing, into: Arrays, done: Array, numbers: range
    ) -> Outcomes | None:
        """Take the run's steps `numbers`, and write their [T·N] observations and [T, N] ends.

        If anything is amiss, it changes no environment and returns None. Taking the same steps one
        by one then finds the first fault, and names it.
        """
        backend, (field,) = self.backend, self.spaces.frames
        steps = backend.allocate(len(numbers))
        steps = steps._replace(
            actions=acting.actions,
            observations=into[field.name].reshape(steps.observations.shape),
            masks=into.get(MASK, steps.masks).reshape(steps.masks.shape),
            done=done,
        )
        undo = backend.undoing()
        try:
            with backend.watchdog:
                acting.run(partial(backend.play, steps, np.array(field.sizes, np.int64)))
        except HangError:
            raise
        except Exception:
            return undo()
        final_obs, has_final_obs = backend.read(steps.final_obs[done]), done.copy()
        if (valid := self.spaces.is_valid(final_obs, within_bounds=True)) is not None:
            has_final_obs[done] = kept = valid | ~steps.terminated[done]
            final_obs = take(final_obs, kept)
        if not (
            np.isfinite(steps.rewards).all()
            and np.isfinite(steps.actions).all()
            and all(field.is_invalid(batch[field.name]) is None for batch in (into, final_obs))
            and not (MASK in into and len(self.spaces.actions.stuck(into[MASK])))
        ):
            return undo()

        self.observations = backend.arrive(steps)
        self.scores, self.lengths, _ = backend.tallied(backend.batch.tallies)
        self._step, self.time = numbers[-1], self.time + len(numbers)
        times, envs = np.nonzero(done)
        columns = envs, np.array(numbers)[times], *backend.tallied(steps.tallies[done])
        episodes = [*map(Episode, *(column.tolist() for column in columns))]
        return Outcomes(steps.rewards, steps.terminated, has_final_obs, final_obs, episodes)

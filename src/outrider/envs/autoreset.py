"""Finding out by random play when a vector resets an environment whose episode has ended.

A second episode starts in the step that ends the first (same-step autoreset), or one step later
(next-step autoreset). Under the true mode, second episodes look like those that `reset` starts:
in their first observations, their first steps' outcomes and their lengths.
"""

from collections import defaultdict
from contextlib import closing, suppress

import numpy as np
from gymnasium.vector import AutoresetMode

from outrider.envs.contract import Step
from outrider.envs.simulator import DECLARE, Simulator
from outrider.envs.task import Task
from outrider.envs.vector_backend import VectorBackend
from outrider.spaces.fields import MASK
from outrider.system.seeds import Purpose, Seeds
from outrider.types import Array, Arrays

DELAYS = {AutoresetMode.SAME_STEP: 0, AutoresetMode.NEXT_STEP: 1}
MIN_STEPS, MAX_STEPS, MAX_STEPS_IF_DECLARED = 256, 10_000, 2_500
ENVS, NUMBERS = 16, 4096  # that are looked at: of a vector, and of each part of an observation
RESETS, MIN_BATCHES = 8, 4
UNLIKE = 6  # standard errors between two means
NEVER_RESETS = (
    "the vector does not reset an environment whose episode has ended. Reset it in step. Or obey"
    ' reset(options={"reset_mask": ...}), and add: ' + DECLARE.format("DISABLED")
)
DECLARE_IT = (
    "So the vector's autoreset mode is unknown. If the step that ends an episode also resets it,"
    f" add to its class: {DECLARE.format('SAME_STEP')}. Write NEXT_STEP if the step after that"
    " does, and DISABLED if only a reset_mask does."
)


def settle_mode(task: Task) -> None:
    """Set the `mode` of a task's vector, or its `doubt`. Only the first call plays."""
    simulator = task.simulator
    if simulator is None or simulator.is_mode_settled:
        return
    warn, simulator.warn = simulator.warn, lambda _: None
    with closing(VectorBackend(task, simulator, Seeds(0, Purpose.PROBE))) as backend:
        found = _Experiment(simulator, backend).run()
    simulator.warn, simulator.is_mode_settled = warn, True
    if isinstance(found, AutoresetMode):
        simulator.mode = found
    else:
        simulator.doubt = found


class _Moments:
    """Means and variances. A batch counts as one sample, since its rows may share a draw."""

    def __init__(self) -> None:
        self.batches, self.rows, self.sums = 0, 0, np.zeros((2, 1))

    def add(self, rows: Array) -> None:
        if len(rows):
            self.batches, self.rows = self.batches + 1, self.rows + len(rows)
            self.sums = self.sums + np.stack([rows.sum(0), np.square(rows).sum(0)])

    def distance(self, other: "_Moments") -> float:
        """Return the largest difference between the two's means, in standard errors."""
        if not (self.rows and other.rows):
            return 0.0
        means, squares = np.stack([side.sums / side.rows for side in (self, other)], axis=1)
        variance = (squares - means**2).max(0).clip(0) + 1e-10 * squares.max(0) + 1e-12
        error = np.sqrt(variance * (1 / self.batches + 1 / other.batches))
        return float((np.abs(means[0] - means[1]) / error).max(initial=0))


class _Experiment:
    """Random play in a back end that assumes same-step autoreset, and so alters no step."""

    def __init__(self, simulator: Simulator, backend: VectorBackend) -> None:
        self.backend, self.declared = backend, simulator.declared
        self.count, self.rng = min(ENVS, simulator.size), backend.seeds.generator()
        self.steps, self.budget = 0, MAX_STEPS_IF_DECLARED if self.declared else MAX_STEPS
        # By kind of feature, and by the delay of a second episode, which is None for a first.
        self.moments: dict[tuple[str, int | None], _Moments] = defaultdict(_Moments)
        self.after_ends: list[Array] = []  # the reward and the end flag of each step after an end
        self.first_lengths: list[int] = []
        self.has_second_end = False
        self.centre: Array | None = None

    def run(self) -> AutoresetMode | str:
        """Return the mode, or why the vector has to be refused."""
        while self.steps < self.budget:
            if self._play_two_episodes():
                return AutoresetMode.SAME_STEP
            is_enough = self.steps >= MIN_STEPS
            if is_enough and self._never_resets():
                return AutoresetMode.DISABLED if self._obeys_reset_mask() else NEVER_RESETS
            if is_enough and self.declared and self._distance(self.declared) < UNLIKE:
                return self.declared
            is_enough &= self.moments["observation", 1].batches >= MIN_BATCHES
            if (is_enough or self.steps >= self.budget) and (mode := self._best_fit()):
                return mode
        if not self.first_lengths:
            return self.declared or f"no episode ended in {self.steps:,} random steps. {DECLARE_IT}"
        return self.declared or f"random play does not show where episodes start. {DECLARE_IT}"

    def _play_two_episodes(self) -> bool:
        """Play from a reset. Return whether a final observation has settled the question."""
        starts = [self.backend.reset() for _ in range(RESETS)]
        for start in starts:
            self.moments["observation", None].add(self._features(start))
        seen, (first, second), t = starts[-1], np.zeros((2, self.count), int), 0
        while self.steps < self.budget and not (second.all() and t > first.max() + 1):
            step = self._step(seen)
            if self.backend.has_given_final and self.declared is not AutoresetMode.NEXT_STEP:
                return True
            seen, done, t = step.observations, step.done[: self.count], t + 1
            second[done & (first > 0) & (second == 0)] = t
            first[done & (first == 0)] = t
            self._note(step, t, first)
        self.first_lengths += first[first > 0].tolist()
        self.has_second_end |= bool(second.any())
        for end in np.unique(first) if second.all() else ():  # or else only short ones would count
            self.moments["length", None].add(first[first == end, None])
            for delay in DELAYS.values():
                self.moments["length", delay].add(second[first == end, None] - end - delay)
        return False

    def _step(self, seen: Arrays) -> Step:
        self.steps += 1
        actions = self.backend.spaces.actions.sample(self.rng, self.backend.size, seen.get(MASK))
        return self.backend.step(actions)

    def _note(self, step: Step, t: int, first: Array) -> None:
        """Note step `t`, where the `first` episodes have ended at these steps, or at 0 if not."""
        outcomes = np.nan_to_num(np.column_stack([step.rewards, step.done])[: self.count])
        since = np.where(first > 0, t - first, -1)
        if t == 1:
            self.moments["outcome", None].add(outcomes)
        self.after_ends.extend(outcomes[since == 1])
        for delay in DELAYS.values():
            self.moments["outcome", delay].add(outcomes[since == delay + 1])
            if (rows := since == delay).any():
                self.moments["observation", delay].add(self._features(step.observations)[rows])

    def _features(self, observations: Arrays) -> Array:
        """Return each number's difference from a usual start, and the size of that difference."""
        parts = [part[: self.count].reshape(self.count, -1) for part in observations.values()]
        numbers = np.hstack([part[:, :: 1 + part.shape[1] // NUMBERS] for part in parts])
        numbers = np.nan_to_num(numbers.astype(float), nan=1e30, posinf=1e30, neginf=-1e30)
        self.centre = np.median(numbers, axis=0) if self.centre is None else self.centre
        return np.hstack([numbers - self.centre, np.abs(numbers - self.centre)])

    def _distance(self, mode: AutoresetMode, *kinds: str) -> float:
        """Return how unlike first episodes the second ones are, if the vector has this mode."""
        if mode is AutoresetMode.NEXT_STEP and self.after_ends:
            rewards, ends = np.transpose(self.after_ends)
            # A step that only resets pays nothing, though a wrapper may have shifted that.
            if ends.any() or (rewards != (rewards[0] if self.declared else 0)).any():
                return np.inf
        return max(
            self.moments[kind, None].distance(self.moments[kind, DELAYS[mode]])
            for kind in kinds or ("observation", "outcome", "length")
        )

    def _best_fit(self) -> AutoresetMode | None:
        for kinds in ((), ("length",)):  # a reset may show other observations than an autoreset
            distances = {mode: self._distance(mode, *kinds) for mode in DELAYS}
            near, far = sorted(distances.values())
            if far > UNLIKE and near < min(far, UNLIKE) / (2 if kinds else 1.5):
                return min(distances, key=distances.__getitem__)
        return None

    def _never_resets(self) -> bool:
        """Return whether an episode that has ended goes on ending, or no other ever follows it."""
        if not self.after_ends:
            return False
        if not self.has_second_end:
            return self.steps > 4 * max(self.first_lengths)
        ends_again = np.transpose(self.after_ends)[1].mean()
        return bool(ends_again > np.mean(np.equal(self.first_lengths, 1)) + 0.5)

    def _obeys_reset_mask(self) -> bool:
        before = self._step(self.backend.reset()).observations
        with suppress(TypeError):  # its reset need not take options
            after = self.backend.reset_some(np.arange(self.backend.size) == 0)
            has_changed = (self._features(before) != self._features(after)).any(axis=1)
            return bool(has_changed[0] and not has_changed[1:].any())
        return False

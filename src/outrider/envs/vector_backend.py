"""A user's vector, in any autoreset mode, read into arrays on the host.

Its environments can seldom be seeded one by one, so the way back to a state is to repeat every
action since they were all reset. That log is bounded.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import deepcopy
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from gymnasium.vector import AutoresetMode

from outrider.envs.action_log import ActionLog
from outrider.envs.batches import copy_to_host, each_leaf, on_host, rows_of
from outrider.envs.calls import BEFORE_RESET, EnvCall
from outrider.envs.contract import Step, concatenate, put, take
from outrider.envs.episodes import COST
from outrider.envs.guard import watchdog_for
from outrider.envs.infos import InfoSums, columns_of, final_of, last_values
from outrider.envs.reading import UNREAD, cost_of
from outrider.envs.simulator import DECLARE, NO_FINAL, Simulator
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.reading import MisfitError
from outrider.system.generators import Generators, own_globals
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays, Progress, State

T = TypeVar("T")
MAX_REPLAY_STEPS = 500_000  # of all environments together
TOO_LONG = "the vector has too many steps behind it to replay, so its episodes start anew"
PLAYED_ON = (
    "the vector ended an episode in the step after another's end, which next-step autoreset spends"
    f" on the reset. If it resets at once, add to its class: {DECLARE.format('SAME_STEP')}"
)


class VectorBackend:
    """Under next-step autoreset, a row is inactive in the step that the vector resets it in.

    No row can be left out of a step. So a paused one plays on, and its episode is truncated by the
    first step after its pause, if the vector can reset one environment alone.
    """

    def __init__(self, task: Task, simulator: Simulator, seeds: Seeds) -> None:
        self.simulator, self.spaces, self.size = simulator, task.spaces(), simulator.size
        self.seeds, self.envs = seeds, list[Any]()
        self.limit = self._own_limit = task.settings.max_episode_steps
        self.watchdog = watchdog_for(task.settings)
        self.has_cost = task.settings.cost_limit is not None
        self.resets, self.has_given_final = 0, False
        with own_globals(seeds.integer(0)):
            self._generators = Generators()
        self.log = ActionLog((self.size, self.spaces.actions.width), MAX_REPLAY_STEPS // self.size)

    def reset(self) -> Arrays:
        self.resets += 1
        self.log.clear()
        self.lengths, self.sums = np.zeros(self.size, int), InfoSums(self.size)
        self.time, self.cuts = 0, np.zeros(self.size, int)  # the step that ends each one's pause
        self._resetting = np.zeros(self.size, bool)  # the rows that the next step only resets
        seed = self.seeds.integer(self.resets)
        self.watchdog.starting()
        self._last = self._read(*self._call(partial(self.simulator.reset, seed=seed), seed))
        return take(self._last, np.arange(self.size))

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        self.log.append(actions.astype(np.float32))
        self.time += 1
        if ids is not None and self.simulator.can_reset_some:
            self.cuts[np.setdiff1d(np.arange(self.size), ids)] = self.time + 1
        sent = self.to_simulator(self.spaces.actions.decode(actions))
        given, *outcome, info = self._call(partial(self.simulator.step, sent))
        rewards, terminated, truncated = map(self._column, outcome, (float, bool, bool))
        inactive = self._resetting
        if (inactive & (terminated | truncated)).any():
            raise UsageError(PLAYED_ON)
        rewards[inactive] = 0
        self.lengths += ~inactive
        has_ended = terminated | truncated
        done = has_ended | (self.lengths == self.limit) | (self.cuts == self.time)
        self.lengths[done] = 0

        self.sums.add(columns := columns_of(info, self.size), ~(done | inactive))
        was_reset = has_ended & (self.simulator.mode is AutoresetMode.SAME_STEP)
        given = each_leaf(on_host, given)
        step = Step(
            {}, rewards, terminated, done, {}, [], {}, active=~inactive if inactive.any() else None
        )
        if self.has_cost:
            step.signals[COST] = np.nan_to_num(columns.get(COST, np.zeros(self.size))) * ~inactive
        if done.any():
            final_obs = final_of(info := each_leaf(on_host, info))
            self.has_given_final |= final_obs is not None
            last_obs = rows_of(final_obs, was_reset) | rows_of(given, done & ~was_reset)
            rows = np.flatnonzero(done).tolist()
            step.final_obs = concatenate(
                [self.read_last(last_obs[i], i, terminated[i]) for i in rows]
            )
            infos = [last_values(info, i, self.size, was_reset[i]) for i in rows]
            if self.has_cost:  # `info` may be of the reset
                step.signals[COST][rows] = [*map(cost_of, infos)]
            step.infos = self.sums.finish(np.flatnonzero(done), infos)
        self._last = self._following(given, info, done & ~was_reset)
        step.observations = take(self._last, np.arange(self.size))
        return step

    def reset_some(self, which: Array, only: Array | None = None) -> Arrays:
        """Reset these environments, and return the observations of all, or of `only` some."""
        reset = partial(self.simulator.reset, options={"reset_mask": which.copy()})
        return self._read(*self._call(reset), only)

    def read_last(self, observation: Any, env: int, is_terminated: bool) -> Arrays:
        """Read an episode's final observation. If there is none, use the one before it."""
        arrays = None
        if observation is not None:
            try:
                arrays = self.spaces.read_one(observation)
            except MisfitError:
                if not is_terminated:
                    raise
        elif not is_terminated:
            self.simulator.warn(NO_FINAL)
        read = arrays or take(self._last, np.array([env]))
        masks = {MASK: np.ones((1, *self.spaces.mask.shape), bool)} if self.spaces.masked else {}
        return read | masks | {UNREAD: np.array([arrays is None and is_terminated])}

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        self.seeds, self.resets, self.limit = seeds, 0, limit or self._own_limit

    def call(self, request: EnvCall) -> list[Any]:
        return self._call(partial(self.simulator.call, deepcopy(request)))

    def state_dict(self) -> State:
        state = {"resets": self.resets, "autoreset_mode": self.simulator.mode.value}
        if self.resets and self.log.is_whole:
            return state | {"log": self.log.array(), "cuts": self.cuts.copy()}
        return state | {"why_not": TOO_LONG}

    def replay(self, state: State, report: Progress) -> Arrays | None:
        (due,), self.resets = state.get("calls", [{}]), state["resets"]
        reached = self._replay(state, due, report) if "log" in state else None
        for request in chain(*due.values()):  # if play went another way
            self.call(request)
        return reached

    def _replay(
        self, state: State, due: dict[int, list[EnvCall]], report: Progress
    ) -> Arrays | None:
        def catch_up(age: int) -> None:
            for request in due.pop(age, ()):
                self.call(request)

        self.resets -= 1
        catch_up(BEFORE_RESET)
        reached, actions, log = self.reset(), self.spaces.actions, state["log"]
        self.cuts[:] = state["cuts"]
        catch_up(0)
        for t, rows in enumerate(log):
            # A game that has gone another way may forbid the action.
            if self.spaces.masked and not actions.are_legal(rows, reached[MASK]).all():
                return None
            reached = self.step(rows).observations
            catch_up(t + 1)
            report(t + 1, len(log))
        return reached

    def close(self) -> None:
        """Stop the watchdog. The simulator stays open, since it belongs to the task."""
        self.watchdog.close()

    def _call(self, function: Callable[[], T], seed: int | None = None) -> T:
        """Call the simulator with its own state in the global generators, which `seed` begins."""
        with own_globals(seed):
            if seed is None:
                self._generators.install()
            with self.watchdog:
                result = function()
            self._generators = Generators()
        return result

    def _following(self, given: Any, info: State, waiting: Array) -> Arrays:
        """Return the observations to act on next. The `waiting` rows are done, and not reset."""
        if not waiting.any():
            self._resetting = waiting
            return self._read(given, info)
        observations, going = take(self._last, np.arange(self.size)), ~waiting
        if going.any():
            put(observations, going, self._read(given, info, going))
        if self.simulator.has_inactive_rows:  # the old observations stay, for an unused action
            self._resetting = waiting
        else:
            put(observations, waiting, self.reset_some(waiting, only=waiting))
        return observations

    def _read(self, given: Any, info: State, only: Array | None = None) -> Arrays:
        """Read a batch, or `only` some rows, since nothing is required of a terminated state."""
        spaces, rows = self.spaces, slice(None) if only is None else only

        def chosen(batch: Any) -> Any:
            if np.shape(batch := on_host(batch))[:1] != (self.size,):
                raise MisfitError(
                    f"the vector has {self.size} environments, but gave a batch of shape"
                    f" {np.shape(batch)}. Give one row for each."
                )
            return batch if only is None else np.asarray(batch)[rows]

        seen = (
            {key: given[key] for key in self._keys(given)} if isinstance(given, Mapping) else given
        )
        arrays = spaces.read_batch(each_leaf(chosen, seen))
        if spaces.masked:
            arrays[MASK] = self._read_masks(self.simulator.masks(given, info), rows)
        elif MASK in info and spaces.actions.sizes:
            raise UsageError(f"step gives an {MASK}, but reset does not. Give it in both.")
        return arrays

    def _keys(self, given: Mapping[str, Any]) -> set[Any]:
        return given.keys() & {field.path[0] for field in self.spaces.fields if field.path}

    def _read_masks(self, masks: Any, rows: Array | slice) -> Array:
        masks = each_leaf(on_host, masks)
        if isinstance(masks, list) or str(getattr(masks, "dtype", "")) == "object":  # one by one
            envs = np.arange(self.size)[rows]
            return np.concatenate([self.spaces.read_masks(masks[i], 1) for i in envs])
        if isinstance(masks, Mapping):
            masks = {key: mask for key, mask in masks.items() if not key.startswith("_")}
        return self.spaces.read_masks(masks, self.size)[rows]

    def _column(self, values: Any, dtype: type) -> Array:
        if np.size(values := on_host(values)) != self.size:
            raise UsageError(wrong_row_count(self.size, np.shape(values)))
        return np.array(values, dtype).reshape(self.size)

    def to_simulator(self, arrays: Any) -> Any:
        """Return arrays as the simulator takes them: as tensors, if it gives those."""
        if self.simulator.device is None:
            return arrays
        import torch

        return each_leaf(partial(torch.as_tensor, device=self.simulator.device), arrays)


class UserVectorEnv(VectorEnv):
    """The environments of a user's vector, which are replayed together from their last reset."""

    def __init__(self, task: Task, adapter: VectorBackend) -> None:
        super().__init__(task, adapter.size, start=lambda: adapter)
        self.adapter, self.simulator = adapter, adapter.simulator
        self.has_inactive_rows = self.simulator.has_inactive_rows
        self.start()

    @property
    def ages(self) -> Array:
        return np.array([len(self.adapter.log)])

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.adapter.log.data = bytearray(state["backend"].get("log", np.empty(0)).tobytes())

    def obstacle_to_restoring(self) -> str:
        return ""  # with `can_restore`, the simulator's own state holds everything

    def snapshot(self) -> Callable[[], str]:
        state = each_leaf(copy_to_host, self.simulator.env.state_dict())

        def restore() -> str:
            self.simulator.env.load_state_dict(state)
            return ""

        return restore

    @contextmanager
    def lend(self, task: Task, seeds: Seeds, limit: int | None) -> Iterator[VectorEnv]:
        with closing(type(self)(task, VectorBackend(task, self.simulator, seeds))) as envs:
            yield envs


def wrong_row_count(size: int, shape: tuple[int, ...]) -> str:
    return (
        f"the vector has {size} environments, but step gave rewards or ends of shape {(*shape,)}."
        " Give one value for each."
    )

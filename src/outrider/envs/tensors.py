"""A batched torch simulator, whose steps move nothing to or from the host.

Observations and actions never leave the device. Rewards and episode ends are read once a rollout,
and only then are they checked and the episodes scored.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from outrider.envs.batches import each_leaf, on_host
from outrider.envs.contract import SUCCESS_KEYS, DeviceOutcomes, DeviceSteps, Step
from outrider.envs.episodes import COST, Episode
from outrider.envs.infos import final_of, is_reported, log_of
from outrider.envs.simulator import NO_FINAL
from outrider.envs.task import Task
from outrider.envs.vector_backend import UserVectorEnv, VectorBackend, wrong_row_count
from outrider.errors import UsageError
from outrider.spaces.actions import Actions, ContinuousActions
from outrider.spaces.fields import Field
from outrider.spaces.reading import fits, part_of, wrong_shape
from outrider.spaces.trees import Path, assemble
from outrider.system.devices import upload
from outrider.types import Array, Progress, State

Tensors = dict[str, Tensor]
MAX_EXTRAS = 64  # entries of an `info` that are kept at each step
NO_STATE = "the simulator has no state_dict and load_state_dict, so its episodes start anew"


class _DeviceStep(NamedTuple):
    """A copy of what one step gave beside its observations, since buffers may be reused."""

    number: int  # the run's step
    columns: Tensor  # [rows, N]: rewards, terminated, truncated, and then entries of `info`
    running: dict[str, int]  # the row of each key of `info`, for the episodes that go on
    last: dict[str, int]  # and for those that ended
    log: dict[str, float]  # the numbers of Isaac Lab's log that are on the host
    log_keys: list[str]  # and those that are on the device
    log_values: Tensor | None
    final_obs: Tensors  # with a row for every environment, or for those that are done; or empty


class TensorEnv(UserVectorEnv):
    """Its `reset` and `step` go through the host, and its `advance` does not."""

    saved = ("scores", "lengths")  # type: ignore[assignment]

    def __init__(self, task: Task, adapter: VectorBackend) -> None:
        super().__init__(task, adapter)
        self.is_restorable = self.simulator.is_restorable  # a worker makes it now, on its device
        self.device = torch.device(str(self.simulator.device))
        self._actions = TensorActions(self.spaces.actions, self.device)

        self._steps: list[_DeviceStep] = []  # of the rollout in progress

    @property
    def on_device(self) -> DeviceSteps:
        return self

    def advance(self, t: int, actions: Tensor, number: int, into: Tensors) -> Tensor:
        with self.adapter.watchdog:
            outcome = self.simulator.step(self._actions.decode(actions.to(self.device)))
        observations, *given, info = outcome
        for field in self.spaces.frames:
            into[field.name].copy_(read(field, observations, self.num_envs))
        columns = [torch.as_tensor(column, device=self.device) for column in given]
        for column in columns:
            if column.numel() != self.num_envs:
                raise UsageError(wrong_row_count(self.num_envs, column.shape))
        running = last = self._add_extras(info, columns)
        if isinstance(final_info := info.get("final_info"), Mapping):
            last = self._add_extras(final_info, columns)
        table = torch.stack([column.reshape(-1).float() for column in columns])
        final_obs = self._read_final_obs(final_of(info))
        self._steps[t:] = [_DeviceStep(number, table, running, last, *self._log(info), final_obs)]
        return table[1:3].any(0)

    def settle(self, observations: Tensors) -> DeviceOutcomes:
        steps, self._steps = self._steps, []
        whole = torch.cat([step.columns for step in steps]).cpu().numpy()
        tables = np.split(whole, np.cumsum([len(step.columns) for step in steps[:-1]]))
        rewards, terminated, truncated = np.stack([table[:3] for table in tables], axis=1)
        rewards, terminated = rewards.astype(float), terminated != 0
        done, episodes = terminated | (truncated != 0), list[Episode]()
        is_valid = self._is_valid(observations).reshape(done.shape)
        costs = np.zeros(done.shape)
        for t, (step, table, log) in enumerate(zip(steps, tables, _read_logs(steps), strict=True)):
            self._step, self.time = step.number, self.time + 1
            if not is_valid[t].all():
                self._complain(observations, t * self.num_envs + self._everyone, self._everyone)
            self._check_rewards(rewards[t])
            self.adapter.sums.add({key: table[row] for key, row in step.running.items()}, ~done[t])
            for places, rows in ((step.running, ~done[t]), (step.last, done[t])):
                costs[t, rows] = np.nan_to_num(table[places[COST], rows]) if COST in places else 0
            envs, infos = np.flatnonzero(done[t]), []
            for values in table[[*step.last.values()]][:, envs].T.tolist():
                info = log | dict(zip(step.last, values, strict=True))
                infos.append({key: value for key, value in info.items() if math.isfinite(value)})
            infos = self.adapter.sums.finish(envs, infos)
            episodes += self._monitor(Step({}, rewards[t], terminated[t], done[t], {}, infos, {}))
        has_final_obs, final_obs = self._select_final_obs(steps, done, terminated)
        return DeviceOutcomes(rewards, costs, terminated, done, has_final_obs, final_obs, episodes)

    def state_dict(self) -> State:
        state = super().state_dict()
        state["backend"].pop("log", None)
        state["backend"]["why_not"] = NO_STATE
        if self.is_restorable:
            state |= {
                "own": self.simulator.env.state_dict(),
                "sums": self.adapter.sums.state_dict(),
            }
        return state

    def replay(self, state: State, report: Progress) -> bool:
        self.take_changes(state)
        if is_restored := "own" in state and self.is_restorable:
            self.backend.reset()
            self.simulator.env.load_state_dict(state["own"])
            self.adapter.sums.load_state_dict(state["sums"])
        self.backend.replay(state["backend"], report)
        return is_restored

    def _add_extras(self, info: Mapping[Any, Any], columns: list[Tensor]) -> dict[str, int]:
        """Append the entries with a number for each environment, and return their places."""
        keys = [key for key, value in info.items() if is_reported(key) and self._is_column(value)]
        keys, start = (
            sorted(keys, key=lambda k: k not in (*SUCCESS_KEYS, COST))[:MAX_EXTRAS],
            len(columns),
        )
        for key in keys:
            values = info[key].reshape(-1).float()
            if self._is_column(has_it := info.get(f"_{key}")):
                values = values.masked_fill(has_it == 0, math.nan)
            columns.append(values)
        return {str(key): start + i for i, key in enumerate(keys)}

    def _is_column(self, value: Any) -> bool:
        shapes = (self.num_envs,), (self.num_envs, 1)
        return isinstance(value, Tensor) and value.shape in shapes and value.device == self.device

    def _log(self, info: State) -> tuple[dict[str, float], list[str], Tensor | None]:
        log = log_of(info)
        keys = [k for k, v in log.items() if isinstance(v, Tensor) and v.device == self.device]
        numbers = torch.stack([log.pop(key).detach().float() for key in keys]) if keys else None
        return {key: float(value) for key, value in log.items()}, keys, numbers

    def _read_final_obs(self, given: Any) -> Tensors:
        if given is None:
            return {}
        if isinstance(given, list | np.ndarray):  # one for each environment that is done
            present = [row for row in given if row is not None]
            rows = [each_leaf(lambda leaf: torch.as_tensor(leaf)[None], row) for row in present]
            frames = self.spaces.frames if rows else ()
            return {f.name: torch.cat([read(f, row, 1) for row in rows]) for f in frames}
        return {field.name: read(field, given).clone() for field in self.spaces.frames}

    def _select_final_obs(
        self, steps: list[_DeviceStep], done: Array, terminated: Array
    ) -> tuple[Array, Tensors]:
        """Return where an episode ended in a valid observation, and those observations."""
        found, rows, offset, batches = np.zeros_like(done), [], 0, list[Tensors]()
        for t, step in enumerate(steps):
            if step.final_obs and len(envs := np.flatnonzero(done[t])):
                count = len(next(iter(step.final_obs.values())))
                if count != self.num_envs and count != len(envs):
                    raise UsageError(
                        f"{len(envs)} episodes ended, but the simulator gave {count} final"
                        " observations. Give a row for every environment."
                    )
                rows.append(offset + (envs if count == self.num_envs else np.arange(count)))
                batches.append(step.final_obs)
                found[t], offset = done[t], offset + count
        if (done & ~terminated & ~found).any():
            self.simulator.warn(NO_FINAL)
        if not batches:
            return found, {}
        joined = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        final_obs = _rows(joined, np.concatenate(rows))
        if not (is_valid := self._is_valid(final_obs)).all():  # only a truncated one is needed
            if (needed := ~is_valid & ~terminated[found]).any():
                self._complain(final_obs, np.flatnonzero(needed), np.nonzero(found)[1][needed])
            final_obs, found[found.copy()] = _rows(final_obs, np.flatnonzero(is_valid)), is_valid
        return found, final_obs

    def _is_valid(self, batch: Tensors) -> Array:
        valid = np.ones(len(next(iter(batch.values()))), bool)
        for field in self.spaces.frames:
            values = batch[field.name].flatten(1)
            if field.kind == "category":
                (sizes,) = upload([np.array(field.sizes)], values.device)
                valid &= (values < sizes).all(1).cpu().numpy()
            elif field.dtype == np.float32:
                valid &= values.isfinite().all(1).cpu().numpy()
        return valid

    def _complain(self, batch: Tensors, rows: Array, envs: Array) -> None:
        self._check_observations(each_leaf(on_host, _rows(batch, rows)), envs)


def read(field: Field, batch: Any, count: int | None = None) -> Tensor:
    """Read a field as `spaces.reading.read` does, if it loses nothing by a cast."""
    values: Tensor = torch.as_tensor(part_of(batch, field))
    if not fits(field, values.shape[1:]) or len(values) != (count or len(values)):
        raise wrong_shape(field, tuple(values.shape), "Give a row for each environment.")
    values = values.reshape(len(values), *field.declared)
    if field.channels_last:
        values = values.movedim(-1, -3)
    if field.kind == "category":  # the networks bear one that is too high, until it is refused
        values = values.masked_fill(values < 0, max(field.sizes))
    return values.reshape(len(values), *field.shape).to(getattr(torch, field.dtype.name))


def _read_logs(steps: list[_DeviceStep]) -> list[dict[str, float]]:
    """Return each step's whole log, with one transfer for them all."""
    tensors = [step.log_values for step in steps if step.log_values is not None]
    numbers = iter(torch.cat(tensors).cpu().tolist() if tensors else ())
    return [step.log | {key: next(numbers) for key in step.log_keys} for step in steps]


def _rows(batch: Tensors, rows: Array) -> Tensors:
    return {k: v.index_select(0, upload([rows], v.device)[0]) for k, v in batch.items()}


class TensorActions:
    """Decodes flat rows of actions on a device, as `Actions.decode` does on the host."""

    def __init__(self, actions: Actions, device: torch.device) -> None:
        self.actions, self.constants = actions, {}
        for path, part in actions.parts.items():
            if isinstance(part, ContinuousActions):
                with np.errstate(over="ignore"):
                    own = np.array([part.centre, part.scale, part.low, part.high], np.float32)
            else:
                own = part.start.astype(np.int64)
            self.constants[path] = torch.from_numpy(own).to(device)

    def decode(self, rows: Tensor) -> Any:
        def leaf(path: Path) -> Tensor:
            part, own = self.actions.parts[path], self.constants[path]
            if isinstance(part, ContinuousActions):
                values = torch.addcmul(own[0], own[1], rows[:, part.columns]).clamp_(own[2], own[3])
                values = values if part.dtype.kind == "f" else values.round()
            else:
                values = rows[:, part.columns].long() + own
            return values.to(getattr(torch, part.dtype.name)).reshape(part.shape)

        return assemble(self.actions.space, leaf)

"""A batched torch simulator, stepped without a word to the host.

Observations and actions never leave the device. Rewards and ends are read once a rollout, and only
then are they checked and the episodes scored.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from outrider.envs.batches import each_leaf
from outrider.envs.episodes import Episode
from outrider.envs.infos import final_of, is_reported, log_of
from outrider.envs.reading import ALWAYS_READ
from outrider.envs.simulator import NO_FINAL
from outrider.envs.task import Task
from outrider.envs.vector_backend import UserVectorEnv, VectorBackend, one_each
from outrider.errors import UsageError
from outrider.spaces.actions import Actions, ContinuousActions
from outrider.spaces.fields import Field
from outrider.spaces.reading import fits, part_of, wrong_shape
from outrider.spaces.trees import Path, assemble
from outrider.system.devices import upload
from outrider.types import Array, Progress, State

Tensors = dict[str, Tensor]
MAX_EXTRAS = 64  # entries of an `info` that are kept at each step


class Reported(NamedTuple):
    """What one step gave beside its observations, copied, since buffers may be reused."""

    outcomes: Tensor  # [rows, N]: rewards, terminated, truncated, and then entries of `info`
    running: dict[str, int]  # the row of each key, for the episodes that go on
    last: dict[str, int]  # and for those that ended
    log: dict[str, float]  # the numbers of Isaac Lab's log that are on the host
    log_keys: list[str]  # and those that are on the device
    log_values: Tensor | None
    finals: Tensors  # with a row for every environment, or for those that ended; or empty


class Settled(NamedTuple):
    rewards: Array  # [T, N]
    terminated: Array
    ended: Array
    has_final: Array  # where an episode ended in a valid observation
    finals: Tensors  # those observations
    episodes: list[Episode]


class TensorEnv(UserVectorEnv):
    """`reset` goes through the host, where the one rule reads the first observations."""

    saved = ("scores", "lengths")  # type: ignore[assignment]

    def __init__(self, task: Task, adapter: VectorBackend) -> None:
        super().__init__(task, adapter)
        self.is_restorable = self.simulator.is_restorable  # a worker makes it now, on its device
        self.device = torch.device(str(self.simulator.device))
        self._actions = TensorActions(self.spaces.actions, self.device)

    def advance(self, commands: Tensor, into: Tensors) -> Reported:
        """One step, whose observations are written `into` these tensors."""
        with self.adapter.watchdog:
            outcome = self.simulator.step(self._actions.decode(commands.to(self.device)))
        observations, *columns, info = outcome
        for field in self.spaces.frames:
            into[field.name].copy_(read(field, observations, self.num_envs))
        columns = [torch.as_tensor(each, device=self.device) for each in columns]
        for each in columns:
            if each.numel() != self.num_envs:
                raise UsageError(one_each(self.num_envs, each.shape))
        running = last = self._add_extras(info, columns)
        if isinstance(final := info.get("final_info"), Mapping):
            last = self._add_extras(final, columns)
        outcomes = torch.stack([each.reshape(-1).float() for each in columns])
        finals = self._finals(final_of(info))
        return Reported(outcomes, running, last, *self._log(info), finals)

    def settle(self, reports: list[Reported], seen: Tensors, start: int, stride: int) -> Settled:
        """`seen` has the observations of these steps, which follow the run's step `start`."""
        table = torch.cat([each.outcomes for each in reports]).cpu().numpy()
        rows = np.split(table, np.cumsum([len(each.outcomes) for each in reports[:-1]]))
        rewards, terminated, truncated = np.stack([each[:3] for each in rows], axis=1)
        rewards, terminated = rewards.astype(float), terminated != 0
        ended, episodes = terminated | (truncated != 0), list[Episode]()
        is_valid = self._is_valid(seen).reshape(ended.shape)
        logs, sums = _read_logs(reports), self.adapter.sums
        for t, report in enumerate(reports):
            self._step, self.time = start + (t + 1) * stride, self.time + 1
            if not is_valid[t].all():
                self._complain(seen, t * self.num_envs + self._everyone, self._everyone)
            self._check_rewards(rewards[t])
            self.scores += rewards[t]
            self.lengths += 1
            envs = np.flatnonzero(ended[t])
            sums.add({key: rows[t][row] for key, row in report.running.items()}, ~ended[t])
            keys, values = report.last, rows[t][[*report.last.values()]][:, envs].T.tolist()
            lasts = [logs[t] | dict(zip(keys, each, strict=True)) for each in values]
            lasts = [{k: e for k, e in each.items() if math.isfinite(e)} for each in lasts]
            episodes += map(self._finish, envs.tolist(), sums.finish(envs, lasts))
            self._clear(envs)
        return Settled(
            rewards, terminated, ended, *self._ends(reports, ended, terminated), episodes
        )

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
        keys = [key for key, each in info.items() if is_reported(key) and self._is_column(each)]
        keys, start = sorted(keys, key=lambda e: e not in ALWAYS_READ)[:MAX_EXTRAS], len(columns)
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
        keys = [k for k, e in log.items() if isinstance(e, Tensor) and e.device == self.device]
        numbers = torch.stack([log.pop(key).detach().float() for key in keys]) if keys else None
        return {key: float(each) for key, each in log.items()}, keys, numbers

    def _finals(self, given: Any) -> Tensors:
        if given is None:
            return {}
        if isinstance(given, list | np.ndarray):  # one for each environment that has just ended
            each = [
                each_leaf(lambda e: torch.as_tensor(e)[None], e) for e in given if e is not None
            ]
            frames = self.spaces.frames if each else ()
            return {f.name: torch.cat([read(f, one, 1) for one in each]) for f in frames}
        return {field.name: read(field, given).clone() for field in self.spaces.frames}

    def _ends(self, reports: list[Reported], ended: Array, over: Array) -> tuple[Array, Tensors]:
        """Where an episode ended in a valid observation, and those. `over` is `terminated`."""
        has_final, chosen, offset = np.zeros_like(ended), [], 0
        kept: list[Tensors] = []
        for t, report in enumerate(reports):
            if report.finals and len(envs := np.flatnonzero(ended[t])):
                count = len(next(iter(report.finals.values())))
                if count != self.num_envs and count != len(envs):
                    raise UsageError(
                        f"{len(envs)} episodes ended, but the simulator gave {count} final"
                        " observations. Give a row for every environment."
                    )
                chosen.append(offset + (envs if count == self.num_envs else np.arange(count)))
                has_final[t], offset, kept = ended[t], offset + count, [*kept, report.finals]
        if (ended & ~over & ~has_final).any():
            self.simulator.warn(NO_FINAL)
        if not kept:
            return has_final, {}
        finals = _rows(
            {k: torch.cat([e[k] for e in kept]) for k in kept[0]}, np.concatenate(chosen)
        )
        if not (is_valid := self._is_valid(finals)).all():  # only a truncated one is needed
            if (needed := ~is_valid & ~over[has_final]).any():
                self._complain(finals, np.flatnonzero(needed), np.nonzero(has_final)[1][needed])
            finals, has_final[has_final.copy()] = _rows(finals, np.flatnonzero(is_valid)), is_valid
        return has_final, finals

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
        self._check_observations({k: e.cpu().numpy() for k, e in _rows(batch, rows).items()}, envs)


NO_STATE = "the simulator has no state_dict and load_state_dict, so its episodes start anew"


def read(field: Field, batch: Any, count: int | None = None) -> Tensor:
    """`spaces.reading.read`, for the fields that lose nothing by a cast."""
    values: Tensor = torch.as_tensor(part_of(batch, field))
    if not fits(field, values.shape[1:]) or len(values) != (count or len(values)):
        raise wrong_shape(field, tuple(values.shape), "Give a row for each environment.")
    values = values.reshape(len(values), *field.declared)
    if field.channels_last:
        values = values.movedim(-1, -3)
    if field.kind == "category":  # the networks bear one that is too high, until it is refused
        values = values.masked_fill(values < 0, max(field.sizes))
    return values.reshape(len(values), *field.shape).to(getattr(torch, field.dtype.name))


def _read_logs(reports: list[Reported]) -> list[dict[str, float]]:
    """Return each step's whole log, with one transfer for them all."""
    tensors = [each.log_values for each in reports if each.log_values is not None]
    numbers = iter(torch.cat(tensors).cpu().tolist() if tensors else ())
    return [each.log | {key: next(numbers) for key in each.log_keys} for each in reports]


def _rows(batch: Tensors, rows: Array) -> Tensors:
    return {k: e.index_select(0, upload([rows], e.device)[0]) for k, e in batch.items()}


class TensorActions:
    """`Actions.decode`, on a device."""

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

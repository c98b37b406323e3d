"""Reading a vector's `info`: final observations, an episode's last values, and their sums."""

from collections.abc import Mapping, Sequence
from itertools import islice
from math import isnan
from typing import Any

import numpy as np

from outrider.envs.batches import each_leaf, on_host
from outrider.envs.reading import MAX_INFO, NUMBERS, scalars_of, with_sums
from outrider.spaces.fields import MASK
from outrider.types import Array, Arrays, State

# Gymnasium's, ManiSkill's and gymnax's, and Stable-Baselines3's and SuperSuit's.
FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")


def as_table(info: Any, size: int) -> State:
    """Return an `info` as one dict, also where it is a list with a dict for each environment."""
    if isinstance(info, Mapping):
        return dict(info)
    if info is None or len(info) != size:
        return {}
    rows = [row or {} for row in info]
    table: State = {"final_info": [row.get("final_info") or row for row in rows]}
    if any(final_of(row) is not None for row in rows):
        table["final_obs"] = [*map(final_of, rows)]
    if all(MASK in row for row in rows):
        table[MASK] = [row[MASK] for row in rows]
    return table


def final_of(info: State) -> Any:
    return next((info[key] for key in FINAL_KEYS if key in info), None)


def is_reported(key: object) -> bool:
    """Return whether a key holds the task's own values, and not masks or final observations."""
    return not str(key).startswith(("_", "final_")) and key not in FINAL_KEYS


def log_of(info: State) -> State:
    """Return Isaac Lab's `extras["log"]`: means over the episodes that have just ended."""
    log = info["log"] if isinstance(info.get("log"), Mapping) else {}
    is_number = {key: getattr(value, "shape", None) == () for key, value in log.items()}
    return {str(k): v for k, v in log.items() if is_number[k] or isinstance(v, int | float)}


def last_values(info: State, env: int, size: int, was_reset: bool) -> State:
    """Return the scalars that one environment reported on its episode's last step."""
    final = info.get("final_info")
    if final is not None and not isinstance(final, Mapping):
        return scalars_of(dict(final[env] or {}))
    table = final if was_reset and final is not None else info
    return scalars_of(log_of(info) | _row(table, env, size))


def columns_of(info: State, size: int) -> Arrays:
    """Return the numbers of a step that ended no episode, with NaN where one is not given."""
    columns: Arrays = {}
    for key, given in islice(info.items(), 2 * MAX_INFO):  # each may have a mask
        if is_reported(key) and getattr(given, "shape", None) in ((size,), (size, 1)):
            values = on_host(given).reshape(size)
            if values.dtype == object:  # as Gymnasium stores NumPy's booleans
                values = np.array([v if isinstance(v, NUMBERS) else np.nan for v in values], float)
            if values.dtype.kind in "biuf":
                columns[str(key)] = np.where(on_host(info.get(f"_{key}", True)), values, np.nan)
    for env, row in enumerate(rows if isinstance(rows := info.get("final_info"), list) else ()):
        for key, value in scalars_of(each_leaf(on_host, row)).items() if row else ():
            if not isinstance(value, dict):
                columns.setdefault(key, np.full(size, np.nan))[env] = value
    return columns


class InfoSums:
    """The sum of each numeric key over the steps so far, in the episode of each environment."""

    def __init__(self, size: int) -> None:
        self.rows: dict[str, int] = {}
        self.totals = np.zeros((0, size))  # NaN until the episode reports that key

    def add(self, columns: Arrays, going_on: Array) -> None:
        """Count a step of the environments whose episodes are `going_on` after it."""
        for key, values in columns.items():
            if key not in self.rows:
                if len(self.rows) == MAX_INFO:
                    continue
                self.rows[key] = len(self.rows)
                self.totals = np.vstack([self.totals, np.full(len(values), np.nan)])
            total, counts = self.totals[self.rows[key]], going_on & np.isfinite(values)
            total[counts] = np.where(np.isnan(total), 0, total)[counts] + values[counts]

    def finish(self, envs: Array, lasts: Sequence[State]) -> list[State]:
        """Return the last values of these environments' episodes with the sums, and start anew."""
        totals, self.totals[:, envs] = self.totals[:, envs].T.tolist(), np.nan
        return [
            with_sums(last, {k: v for k, v in zip(self.rows, own, strict=True) if not isnan(v)}, ())
            for last, own in zip(lasts, totals, strict=True)
        ]

    def state_dict(self) -> State:
        return {"keys": [*self.rows], "totals": self.totals}

    def load_state_dict(self, state: State) -> None:
        self.rows = {key: row for row, key in enumerate(state["keys"])}
        self.totals = np.array(state["totals"], float).reshape(-1, self.totals.shape[1])


def _row(table: Mapping[str, Any], env: int, size: int) -> State:
    row: State = {}
    for key, values in table.items():
        has_it = table.get(f"_{key}")
        if not is_reported(key) or (has_it is not None and not has_it[env]):
            continue
        if isinstance(values, Mapping):
            row[key] = _row(values, env, size)
        elif hasattr(values, "shape") and values.shape[:1] == (size,):
            row[key] = np.asarray(values)[env]
    return row

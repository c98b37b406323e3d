"""EnvPool, made to reset in the same step and to replay in bounded time.

EnvPool's simulators can be neither saved nor reseeded, so the only way back to a state is to
repeat every action since the pool was made. To keep that short, a fresh pool (a generation) is
made every `env.reseed_every` steps, and each environment moves to it when its episode ends.
"""

import warnings
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from outrider.envs.calls import NO_ATTRIBUTES, EnvCall
from outrider.envs.contract import TURN, Backend, Capabilities, Step, join_steps, put, take
from outrider.envs.envpool_games import GamePool, agents_of
from outrider.envs.families.base import Family, envpool, envpool_ids
from outrider.envs.making import Factory, bad_kwargs, similar
from outrider.envs.reading import with_sums
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.spaces.actions import Actions
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays, Progress, State

CAPABILITIES = Capabilities(has_env_objects=False, has_attributes=False, can_restore=False)


def find(family: Family, factory: Factory | None) -> Task | None:
    is_asked = family.settings.backend == "envpool"
    is_users = factory is not None or family.spec is not None
    if is_users and is_asked:
        raise UsageError(f"EnvPool cannot run {family.settings.id}. Use --backend gymnasium.")
    if family.wrappers and (is_asked or _has_it_alone(family)):
        raise UsageError(
            f"a wrapper needs {family.id} on Gymnasium, since EnvPool has no single environments."
            f" {'Use --backend gymnasium' if is_asked else 'Choose a task that Gymnasium has'}."
        )
    if (
        is_users
        or family.wrappers
        or family.settings.reward_weights
        or not (is_asked or _suits_auto(family))
    ):
        return None
    if family.pool_task()[0] in envpool_ids():
        return _task(family)
    if not is_asked:
        return None
    if envpool() is None:
        raise UsageError("EnvPool is not installed. Use --backend gymnasium.")
    hint = similar(family.id, envpool_ids())
    raise UsageError(f"EnvPool has no {family.id!r}.{hint} Or try --backend gymnasium.")


def start(task: Task, num_envs: int, seeds: Seeds, threads: int, processes: int) -> Backend:
    threads = min(threads, num_envs) if task.family.worth_threads else 1
    return EnvPoolBackend(task, num_envs, seeds, threads)


def _has_it_alone(family: Family) -> bool:
    return family.is_unknown_to_gymnasium and family.id in envpool_ids()


def _suits_auto(family: Family) -> bool:
    """Return whether EnvPool's task would be Gymnasium's, or Gymnasium has none."""
    if family.pool_flaw:
        return False
    portable = set(family.settings.kwargs) <= set(family.portable_kwargs)
    is_same = family.same_on_envpool and portable and not family.settings.processes
    return is_same or family.is_unknown_to_gymnasium


def _task(family: Family) -> Task:
    pool_id, options = family.pool_task()
    try:
        spec = envpool().make_spec(pool_id, **options)
        if family.is_atari and family.settings.kwargs:  # only a loaded game knows its modes
            envpool().make_gymnasium(pool_id, **options)
    except (TypeError, ValueError, AssertionError, RuntimeError) as error:
        raise bad_kwargs(family, error) from None
    except ImportError as error:
        raise UsageError(f"cannot make {family.id}: {error}") from None
    with warnings.catch_warnings(action="ignore"):  # about the precision of its own bounds
        observation, action = spec.gymnasium_observation_space, spec.gymnasium_action_space
    if isinstance(action, spaces.Box) and action.dtype == np.float64:  # float32 in Gymnasium
        action = spaces.Box(action.low.astype(np.float32), action.high.astype(np.float32))
    observation, action = family.pool_spaces(observation, action)
    agents = None
    if spec.config.max_num_players > 1:
        agents = agents_of(spec, family.id, observation, action)
        observation = agents.observation_space
    limit = None if family.ends_itself else spec.config.max_episode_steps // family.action_repeat
    return Task(
        family,
        None,
        "envpool",
        observation,
        action,
        masked=_has_mask(observation, action),
        registered_limit=limit,
        capabilities=CAPABILITIES,
        agents=agents,
    )


def _has_mask(observation: Space, action: Space) -> bool:
    """Return whether the observation has a mask with an entry for each option of each action."""
    if not isinstance(observation, spaces.Dict) or MASK not in observation.spaces:
        return False
    sizes = Actions(action).sizes
    by_action = (len(sizes), sizes[0]) if len(set(sizes)) == 1 else ()
    return bool(sizes) and observation[MASK].shape in ((sum(sizes),), by_action)


class EnvPoolBackend:
    def __init__(self, task: Task, num_envs: int, seeds: Seeds, threads: int) -> None:
        self.task, self.num_envs, self.seeds, self.threads = task, num_envs, seeds, threads
        self.everyone = np.arange(num_envs, dtype=np.int32)
        self.generations: list[_Generation] = []  # the newest, after the one that is emptying
        self.behind = np.zeros(num_envs, bool)  # which environments are still in the older one
        self.number = 0  # of the newest
        self.limit: int | None = None
        self.envs: list[Any] = []

    def call(self, request: EnvCall) -> list[Any]:
        raise UsageError(NO_ATTRIBUTES)

    def reset(self) -> Arrays:
        self.behind[:] = False
        self.generations.clear()
        return take(self._begin_generation().first, self.everyone)

    def step(self, actions: Array, ids: Array | None = None) -> Step:
        newest = self.generations[-1]
        ids, actions = (
            (self.everyone, actions) if ids is None else (self.everyone[ids], actions[ids])
        )
        if len(self.generations) == 1:
            if len(newest.log) // newest.entry.itemsize < self.task.settings.reseed_every:
                return newest.step(ids, actions)
            self.behind[:] = True
            newest = self._begin_generation()
        is_behind = self.behind[ids]
        behind, moved = ids[is_behind], ids[~is_behind]
        if not len(behind):
            return newest.step(ids, actions)
        step = self.generations[0].step(behind, actions[is_behind])
        moving = behind[step.done]
        put(step.observations, step.done, take(newest.first, moving))
        self.behind[moving] = False
        if not self.behind.any():
            del self.generations[0]
        if len(moved):
            step = _interleave(behind, step, moved, newest.step(moved, actions[~is_behind]))
        return step

    def restart(self, seeds: Seeds, limit: int | None = None) -> None:
        self.seeds, self.limit, self.number = seeds, limit, 0

    def state_dict(self) -> State:
        logs = [generation.state_dict() for generation in self.generations]
        return {"number": self.number, "behind": self.behind.copy(), "generations": logs}

    def replay(self, state: State, report: Progress) -> Arrays:
        logs = state["generations"]
        self.generations.clear()
        self.number, self.behind = state["number"] - len(logs), state["behind"]
        done, total, reached = 0, sum(len(log["envs"]) for log in logs), []
        for log in logs:
            generation = self._begin_generation()
            reached.append(take(generation.first, self.everyone))
            # Each call named its environments in rising order, and environments are independent.
            calls = np.flatnonzero(np.diff(log["envs"]) <= 0) + 1
            for rows in np.split(np.arange(len(log["envs"])), calls):
                if len(rows):
                    ids = log["envs"][rows]
                    put(reached[-1], ids, generation.step(ids, log["actions"][rows]).observations)
                    report(done := done + len(rows), total)
        put(reached[-1], self.behind, take(reached[0], self.behind))
        return reached[-1]

    def close(self) -> None:
        self.generations.clear()

    def _begin_generation(self) -> "_Generation":
        self.number += 1
        seeds = [self.seeds.integer(i, self.number) for i in range(self.num_envs)]
        self.generations.append(_Generation(self.task.with_limit(self.limit), seeds, self.threads))
        return self.generations[-1]


class _Generation:
    """One pool, with a log of every action that it was sent."""

    def __init__(self, task: Task, seeds: list[int], threads: int) -> None:
        self.family, self.spaces = task.family, task.spaces()
        self.limit = task.limit or np.inf
        pool_id, options = self.family.pool_task()
        adjustable = task.settings.max_episode_steps or self.family.same_on_envpool
        if task.limit and adjustable and not self.family.ends_itself:
            # EnvPool hides a termination on its last step, so truncate here, one step earlier.
            frames = task.limit * self.family.action_repeat + 1
            options["max_episode_steps"] = min(frames, 2**31 - 1)
        options |= {"num_envs": len(seeds), "seed": seeds, "num_threads": threads}
        with warnings.catch_warnings(action="ignore"):  # about the precision of its own bounds
            make = partial(envpool().make_gymnasium, pool_id)
            make = partial(task.shortcut, make) if task.shortcut else make
            make = partial(GamePool, make, task.agents) if task.agents else make
            self.pool: Any = make(**options)
            first, info = self.pool.reset(np.arange(len(seeds), dtype=np.int32))
        self.first = self._read(first)
        self.signals, self.lengths = self.family.signals, np.zeros(len(seeds), int)
        self.summed = [key for key in self.family.pool_info(info) if key not in self.signals]
        self.sums = np.zeros((len(seeds), len(self.summed)))  # over each episode's earlier steps
        self._unsummed: tuple[Array, Array, Any] | None = None  # the last step's ids, ends and info
        width = self.spaces.actions.width
        self.entry = np.dtype([("env", np.int32), ("action", np.float32, (width,))])
        self.log = bytearray()

    def step(self, ids: Array, actions: Array) -> Step:
        sent = self.family.pool_actions(self.spaces.actions.decode(actions))
        self.pool.send(sent, ids)
        # These few lines cost nothing, since the simulators are at work meanwhile.
        if self._unsummed:
            self._add_to_sums(*self._unsummed)
        entries = np.empty(len(ids), self.entry)
        entries["env"], entries["action"] = ids, actions
        self.log += entries.tobytes()
        self.lengths[ids] = lengths = self.lengths[ids] + 1
        done = lengths >= self.limit

        raw, rewards, terminated, truncated, info = self._repeat(self.pool.recv(), sent, ids)
        terminated = self.family.pool_terminated(terminated, truncated, rewards)
        done |= terminated | truncated
        (rows,) = done.nonzero()
        readings = self.family.pool_info(info) if self.signals or len(rows) else {}
        signals = {name: readings[name] for name in self.signals}
        if self.spaces.agents:
            signals = info[TURN]._asdict()
        step = Step(self._read(raw), rewards.astype(float), terminated, done, {}, [], signals)
        self._unsummed = (ids, rows, info) if self.summed else None
        if len(rows):
            step.final_obs = take(step.observations, rows)
            step.infos = [self._last_info(ids[row], readings, row) for row in rows]
            put(step.observations, rows, self._read(self.pool.reset(ids[rows])[0]))
            self.lengths[ids[rows]] = 0
        return step

    def state_dict(self) -> State:
        entries = np.frombuffer(bytes(self.log), self.entry)
        return {"envs": entries["env"], "actions": entries["action"]}

    def _add_to_sums(self, ids: Array, done: Array, info: Any) -> None:
        self.sums[ids] += np.array([info[key] for key in self.summed]).T
        self.sums[ids[done]] = 0

    def _last_info(self, env: int, readings: Arrays, row: Any) -> State:
        earlier = zip(self.summed, self.sums[env].tolist(), strict=True)
        last = {key: values[row].item() for key, values in readings.items()}
        return with_sums(last, dict(earlier) if self.lengths[env] > 1 else {}, self.signals)

    def _repeat(self, outcome: Any, actions: Any, ids: Array) -> Any:
        for _ in range(self.family.action_repeat - 1):
            frames, rewards, terminated, truncated, _ = outcome
            going = ~(terminated | truncated)
            if going.any():
                self.pool.send(actions[going], ids[going])
                more = self.pool.recv()
                rewards[going] += more[1]
                frames[going], terminated[going], truncated[going] = more[0], more[2], more[3]
        return outcome

    def _read(self, observations: Any) -> Arrays:
        arrays = self.spaces.read_batch(self.family.pool_observations(observations))
        if self.spaces.masked:
            masks = observations[MASK]
            arrays[MASK] = masks.reshape(len(masks), -1).astype(bool)
        return arrays


def _interleave(ids: Array, step: Step, other_ids: Array, other: Step) -> Step:
    """Join the steps of two disjoint sets of environments, in the environments' order."""
    order = np.argsort(np.concatenate([ids, other_ids]))
    ends = np.argsort(np.concatenate([ids[step.done], other_ids[other.done]]))
    both = join_steps([step, other])
    outcomes = both.rewards[order], both.terminated[order], both.done[order]
    last = take(both.final_obs, ends), [both.infos[i] for i in ends]
    return Step(take(both.observations, order), *outcomes, *last, take(both.signals, order))

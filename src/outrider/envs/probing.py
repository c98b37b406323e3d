"""Finding out whether several of a user's environments can run in one process."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from enum import Enum
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import gymnasium as gym
import numpy as np

from outrider.envs.contract import why_not_replayed
from outrider.envs.conventions import first_env
from outrider.envs.families.base import Env
from outrider.envs.guard import TooManyEnvsError
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.introspection.objects import GENERATORS, attributes, digest, users_layers
from outrider.envs.introspection.snapshots import SCALARS
from outrider.envs.introspection.variables import Variables
from outrider.envs.opening import open_envs
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.fingerprints import fingerprints
from outrider.system.child import obstacle_to_sending
from outrider.system.seeds import Purpose, Seeds
from outrider.system.watchdog import HangError
from outrider.types import State

if TYPE_CHECKING:  # numba is slow to import
    from outrider.envs.compiled_backend import CompiledBackend

STEPS, LONG_STEPS = 8, 1024
RESETS = 16  # of a second environment: one alone may happen to leave a shared world as it was
MAX_ISOLATED = 64  # processes
SEEDS, OTHER_SEEDS = Seeds(0, Purpose.PROBE), Seeds(1, Purpose.PROBE)
SEED_IT = "Call super().reset(seed=seed), and draw all random numbers from self.np_random."
ISOLATED = "Each gets a process of its own."


class Probe(NamedTuple):
    task: Task  # with its `sharing`, `shared` and `repeats` settled
    warnings: list[str]


class _Trial(NamedTuple):
    """What playing beside a second environment showed."""

    conflict: str  # empty if there was none
    shared: dict[str, Any]  # the variables that both environments change and read
    has_failed: bool = False
    is_seeded: bool = True  # the second one gave the same episode from the same seed
    changed: tuple[str, ...] = ()  # what their source says that they change, iterators included


class _FailsAloneError(Exception):
    """The environment raises even by itself. Training will meet that too, and save what it can."""


class _SameObjectError(UsageError):
    pass


def probe(task: Task, num_envs: int, may_isolate: bool = True) -> Probe:
    """Decide whether each environment needs a process. For one, no second is ever made.

    Without `may_isolate`, they get processes of their own only if they are seen to conflict.
    """
    if task.simulator:
        return Probe(replace(task, shared=_changed_by_code(first_env(task.simulator.env))), [])
    if task.backend == "compiled":  # so that what cannot compile is refused before the run begins
        with closing(open_envs(task, 1, SEEDS)) as envs:
            cast("CompiledBackend", envs.backend).compare_with_python()
    if not task.is_users:
        return Probe(task, [])
    if task.sharing == "isolated":
        name = f"the environments of {task.settings.id}"
        return Probe(task, [f"{name} can start only once in a process. {ISOLATED}"])
    try:
        if num_envs == 1:
            warnings = _probe_seeding(task)
            return Probe(replace(task, sharing="unknown", repeats=not warnings), warnings)
        return _probe_sharing(task, num_envs, may_isolate)
    except _FailsAloneError:
        return Probe(replace(task, sharing="independent"), [])


def obstacle_to_replay(task: Task, steps: int) -> str | None:
    """Return why a new environment cannot resume after so many random steps, if it cannot."""
    with suppress(_FailsAloneError):
        with closing(open_envs(task, 1, SEEDS)) as envs:
            _play_alone(envs, _second_episode(envs), steps)
            state, expected = envs.backend.state_dict(), fingerprints(envs.observations)
        with closing(open_envs(task, 1, SEEDS)) as envs:
            reached = envs.backend.replay(state, lambda *_: None)
        if reached is None or fingerprints(reached) != expected:
            return why_not_replayed(state)
    return None


def _probe_sharing(task: Task, num_envs: int, may_isolate: bool) -> Probe:
    wanted, obstacle = task.settings.processes, obstacle_to_sending(task)
    has_room = num_envs <= MAX_ISOLATED and (wanted is None or wanted >= num_envs)
    may_isolate = may_isolate and has_room and not obstacle
    trial = _try_together(task, processes=0, steps_if_shared=STEPS if may_isolate else LONG_STEPS)
    independent = replace(task, sharing="independent", shared=trial.changed or (*trial.shared,))
    isolated = replace(task, sharing="isolated")
    name, variables = f"the environments of {task.settings.id}", ", ".join([*trial.shared][:5])
    sharing = f"{name} share state in one process" + (trial.conflict and f": {trial.conflict}")
    sharing += f", probably through {variables}." if variables else "."

    if not trial.conflict:
        with suppress(_FailsAloneError):  # what they share may show at any later step
            if trial.shared and may_isolate and not _try_together(task, processes=1).has_failed:
                return Probe(isolated, [f"{sharing} {ISOLATED}"])
        unseeded = f"{name} give different episodes from one seed, so the run may not repeat."
        warnings = [] if trial.is_seeded else [f"{unseeded} {SEED_IT}"]
        if trial.shared:
            warnings += [f"{sharing} No harm showed. If each needs its own, set it in __init__."]
        return Probe(replace(independent, repeats=trial.is_seeded), warnings)

    if trial.shared and not may_isolate and {*map(type, trial.shared.values())} <= {*GENERATORS}:
        text = f"{name} all draw from {variables}, so the run may not repeat after a resume."
        # Each episode is still a true one.
        return Probe(replace(independent, repeats=False), [f"{text} {SEED_IT}"])
    warnings = _probe_seeding(task, repeats=RESETS)  # rare chance could pass for a conflict
    if warnings and not (trial.has_failed or trial.shared):
        hint = f" If the environments share a world, also use --env.processes {num_envs}."
        return Probe(replace(independent, repeats=False), [warnings[0] + hint])
    if obstacle:
        raise TooManyEnvsError(
            f"{sharing} They cannot use subprocesses: {obstacle}. Use --num-envs 1."
        )
    if (apart := _try_together(task, processes=1)).conflict and (apart.has_failed or not warnings):
        raise TooManyEnvsError(
            f"{name} share state, even in separate processes: {apart.conflict}. Use --num-envs 1."
        )
    if not has_room:
        raise TooManyEnvsError(
            f"{sharing} Each needs a process of its own: leave --env.processes at auto, with"
            f" --num-envs {MAX_ISOLATED} at most."
        )
    return Probe(replace(isolated, repeats=not warnings), [f"{sharing} {ISOLATED}", *warnings])


def _try_together(task: Task, processes: int, steps_if_shared: int = STEPS) -> _Trial:
    """Play an environment alone, and then again while a second one opens, plays and closes."""
    with closing(open_envs(task, 1, SEEDS, processes=processes)) as first:
        env = _in_process(first)
        shared, own = _changed_by_play(first, env) if env else ({}, {})
        start = _second_episode(first)
        alone = _play_alone(first, start, steps_if_shared if shared else STEPS)
        player = _play(first, start)
        try:
            beside = [next(player)]
            with closing(open_envs(task, 1, SEEDS, processes=processes)) as second:
                if env and (other := _in_process(second)):
                    shared |= _held_by_both(own, env, other)
                twin = [*islice(_play(second, start), STEPS + 1)]
                rival = _play(second, start, OTHER_SEEDS)
                next(rival)
                for i in range(len(alone) - 2):
                    if i < RESETS:
                        second.reset()
                    next(rival)
                    beside.append(next(player))
            beside.append(next(player))
        except _SameObjectError:
            raise
        except Exception as error:
            text = str(error) if isinstance(error, UsageError | RunError) else repr(error)
            cause = text.strip().splitlines()[-1].rstrip(".")[:200]
            return _Trial(f"beside a second one, {cause}", shared, has_failed=True)
    changed = _changed_by_code(env)
    if beside != alone:
        return _Trial(
            "an episode goes differently while a second one plays", shared, changed=changed
        )
    return _Trial("", shared, is_seeded=twin == alone[: len(twin)], changed=changed)


def _changed_by_code(env: object) -> tuple[str, ...]:
    """Return the shared variables that playing may write, or draw from."""
    if not isinstance(env, gym.Env):
        return ()
    variables = Variables(env)
    drawn = (name for name, value in variables.shared().items() if isinstance(value, Iterator))
    return (*variables.changing(), *drawn)


def _changed_by_play(envs: VectorEnv, env: Env) -> tuple[State, State]:
    """Return the shared variables, and the attributes, that the code both changes and reads."""
    variables = Variables(env)
    read = variables.uses["read"] - variables.uses["assign"]  # what is assigned anew is not shared
    own = {name: value for name, value in _attributes(env).items() if name in read}

    def digests() -> set[tuple[str, str]]:
        values = own | variables.shared()
        return {(name, digest(values[name])) for name in read.intersection(values)}

    as_made, start = digests(), _second_episode(envs)
    first, filled = _play_alone(envs, start, STEPS), digests()
    second, seen = [], set()
    with _alone():
        for outcome in islice(_play(envs, start), STEPS + 1):
            second.append(outcome)
            seen |= digests()  # at each step, since a value may change back
    # A cache is harmless: the same episode, played again, goes the same way and adds nothing to it.
    changed = {name for name, _ in seen - (filled if first == second else as_made)}
    changed.update(variables.changing())
    moved = changed | variables.uses["write"] | {name for name, _ in seen - as_made}
    # A shared iterator deals out items, such as ports, and is meant to be shared.
    shared = {k: v for k, v in variables.shared().items() if not isinstance(v, Iterator)}
    return {k: shared[k] for k in shared if k in changed}, {k: own[k] for k in own if k in moved}


def _held_by_both(values: State, env: Env, other: Env) -> State:
    """Return those attributes of an environment whose mutable values another one has too."""
    if env.unwrapped is other.unwrapped:
        raise _SameObjectError(
            "the factory returns the same environment each time. Make a new one."
        )
    theirs, harmless = _attributes(other), (*SCALARS, tuple, bytes, Enum, np.generic, Iterator)
    return {k: v for k, v in values.items() if v is theirs.get(k) and not isinstance(v, harmless)}


def _attributes(env: Env) -> State:
    pairs = (pair for layer in users_layers(env) for pair in attributes(layer).items())
    return {name: value for name, value in pairs if not isinstance(value, gym.Env)}


def _probe_seeding(task: Task, repeats: int = 1) -> list[str]:
    """Return a warning if one environment does not repeat itself from a seed."""
    with closing(open_envs(task, 1, SEEDS)) as envs:
        first = _play_alone(envs, start := _second_episode(envs), STEPS)
        if all(_play_alone(envs, start, STEPS) == first for _ in range(repeats)):
            return []
    text = "the same seed and actions give another episode, so the run may not repeat, and a resume"
    return [f"{text} restarts episodes. {SEED_IT}"]


def _second_episode(envs: VectorEnv) -> State:
    """Return the state at the second reset, since the first may do what is done only once."""
    with _alone():
        envs.reset()
        envs.reset()
    return envs.backend.state_dict()


def _play(envs: VectorEnv, start: State, seeds: Seeds = SEEDS) -> Iterator[object]:
    """Go back to `start` and take random actions. Yield all that the reset and each step show."""
    envs.backend.restart(seeds)
    envs.observations = envs.backend.replay(start, lambda *_: None) or envs.reset()
    yield fingerprints(envs.observations)
    rng = seeds.generator()
    while True:
        step, _ = envs.step(envs.spaces.actions.sample(rng, 1, envs.observations.get(MASK)))
        yield fingerprints(step.observations), step.rewards.item(), step.done.item()


def _play_alone(envs: VectorEnv, start: State, steps: int) -> list[object]:
    with _alone():
        return [*islice(_play(envs, start), steps + 1)]


@contextmanager
def _alone() -> Iterator[None]:
    try:
        yield
    except (HangError, UsageError):
        raise
    except Exception as error:
        raise _FailsAloneError from error


def _in_process(envs: VectorEnv) -> Env | None:
    return envs.backend.envs[0] if isinstance(envs.backend, GymnasiumBackend) else None

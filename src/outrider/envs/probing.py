"""Finding out, in a few steps, whether copies of a user's environment can live side by side."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from outrider.envs.carried import common_attributes, differing
from outrider.envs.copies import CannotCopyError
from outrider.envs.families.base import Env
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.opening import open_envs
from outrider.envs.replaying import carried_between
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.fingerprints import fingerprints
from outrider.system.child import obstacle_to_sending
from outrider.system.seeds import Purpose, Seeds
from outrider.system.watchdog import HangError

STEPS, MORE_STEPS, MAX_SECONDS = 8, 64, 2.0
RESETS = 16  # of a second copy: one alone may happen to leave a shared world as it was
MAX_ISOLATED = 64  # processes
SEEDS, OTHER_SEEDS = Seeds(0, Purpose.PROBE), Seeds(1, Purpose.PROBE)
SEED_IT = "Call super().reset(seed=seed), and draw all random numbers from self.np_random."


class Probe(NamedTuple):
    task: Task  # with its `copies` settled
    warnings: list[str]


def probe(task: Task, num_envs: int) -> Probe:
    """With one environment, no second copy is ever made."""
    if not task.is_users or task.simulator:
        return Probe(task, [])
    if task.copies == "isolated":
        text = f"{task.settings.id} can be made only once in a process. Each copy gets its own."
        return Probe(task, [text])
    try:
        if num_envs == 1:
            return Probe(replace(task, copies="unknown"), _of_seeding(task)[0])
        return _of_sharing(task, num_envs)
    except _FailsAloneError:  # training will meet that too, and save what it can
        return Probe(replace(task, copies="independent"), [])


def kept_across_episodes(task: Task, steps: int) -> list[str]:
    """The attributes that differ when an episode is begun again, after up to so many steps."""
    with suppress(_FailsAloneError), closing(open_envs(task, 1, SEEDS)) as envs:
        first, before = _alone(envs, STEPS, _for_a_while()), envs.backend.state_dict()
        _alone(envs, steps, _for_a_while())
        _alone(envs, len(first) - 1, _always)
        return carried_between(before, envs.backend.state_dict())
    return []


class _FailsAloneError(Exception):
    pass


def _of_sharing(task: Task, num_envs: int) -> Probe:
    if (conflict := _conflict(task, 0)) is None:
        return Probe(replace(task, copies="independent"), [])
    if not conflict.cause:
        text = "two copies give different episodes from one seed, so the run may not repeat."
        return Probe(replace(task, copies="independent"), [f"{text} {SEED_IT}"])
    warnings, common = _of_seeding(task, RESETS)  # rare chance could pass for another copy's doing
    cause = conflict.cause + (f", probably through {', '.join(common[:5])}" if common else "")
    if warnings and not (conflict.has_failed or common):
        hint = f" If copies share a world, also use --env.processes {num_envs}."
        return Probe(replace(task, copies="independent"), [warnings[0] + hint])

    name, wanted = f"copies of {task.settings.id}", task.settings.processes
    apart = obstacle_to_sending(task) or _conflict(task, 1)
    if isinstance(apart, str):
        raise CannotCopyError(
            f"{name} share state in one process ({cause}), and cannot use subprocesses: {apart}."
            " Use --num-envs 1."
        )
    if apart and apart.cause and (apart.has_failed or not warnings):
        raise CannotCopyError(
            f"{name} share state, even in separate processes: {apart.cause}. Use --num-envs 1."
        )
    if num_envs > MAX_ISOLATED or (wanted is not None and wanted < num_envs):
        raise CannotCopyError(
            f"{name} share state in one process: {cause}. Each needs its own: leave --env.processes"
            f" at auto, with --num-envs {MAX_ISOLATED} at most."
        )
    text = f"{name} share state in one process: {cause}. Each gets a process of its own."
    return Probe(replace(task, copies="isolated"), [text, *warnings])


class _Conflict(NamedTuple):
    cause: str  # empty if the copies merely differ
    has_failed: bool = False


def _conflict(task: Task, processes: int) -> _Conflict | None:
    """Play an episode alone, and then again while another copy opens, plays and closes."""
    with closing(open_envs(task, 1, SEEDS, processes=processes)) as first:
        alone, common = _watched_alone(first)
        if common:  # the effect may take a while to show
            alone = _alone(first, MORE_STEPS, _for_a_while())
        player, beside = _Player(first, SEEDS), []
        try:
            beside.append(player.reset())
            with closing(open_envs(task, 1, SEEDS, processes=processes)) as second:
                twin = _play(second, min(len(alone) - 1, STEPS), _always)
                _refuse_one_object(first, second)
                other, has_time = _Player(second, OTHER_SEEDS), _for_a_while()
                other.reset()
                for i in range(len(alone) - 2):
                    if 0 < i < RESETS and has_time():
                        other.reset()
                    other.step()
                    beside.append(player.step())
            beside.append(player.step())
        except Exception as error:
            if isinstance(error, _OneObjectError):
                raise
            return _Conflict(f"beside a second one, {_last_line(error)}", has_failed=True)
    if beside != alone:
        return _Conflict("an episode goes differently while a second copy plays")
    return None if twin == alone[: len(twin)] else _Conflict("")


def _of_seeding(task: Task, repeats: int = 1) -> tuple[list[str], list[str]]:
    """Warnings if one copy does not repeat itself, and the common attributes that it changes."""
    with closing(open_envs(task, 1, SEEDS)) as envs:
        (first, common), own = _watched_alone(envs), envs.backend.state_dict()
        has_time = _for_a_while()
        again = (
            _alone(envs, len(first) - 1, _always) for i in range(repeats) if not i or has_time()
        )
        if all(each == first for each in again):
            return [], common
        kept = ", ".join(carried_between(own, envs.backend.state_dict())[:5])
    text = "the same seed and actions give another episode, so the run may not repeat, and a resume"
    hint = f" It keeps {kept} across episodes." if kept else ""
    return [f"{text} restarts episodes.{hint} {SEED_IT}"], common


class _Player:
    """Random actions from the start of the episodes of `seeds`. Gives all that each step shows."""

    def __init__(self, envs: VectorEnv, seeds: Seeds) -> None:
        self.envs, self.rng = envs, seeds.generator()
        envs.backend.restart(seeds)

    def reset(self) -> Any:
        return fingerprints(self.envs.reset())

    def step(self) -> Any:
        masks = self.envs.observations.get(MASK)
        step, _ = self.envs.step(self.envs.spaces.actions.sample(self.rng, 1, masks))
        return fingerprints(step.observations), step.rewards.item(), step.ended.item()


def _play(envs: VectorEnv, steps: int, go_on: Callable[[], bool]) -> list[Any]:
    player = _Player(envs, SEEDS)
    seen = [player.reset(), player.step()]
    while len(seen) <= steps and go_on():
        seen.append(player.step())
    return seen


def _always() -> bool:
    return True


def _for_a_while() -> Callable[[], bool]:
    deadline = time.monotonic() + MAX_SECONDS
    return lambda: time.monotonic() < deadline


def _watched_alone(envs: VectorEnv) -> tuple[list[Any], list[str]]:
    """Also gives the common attributes that changed at any step. They may change back."""
    before, changed, has_time = _common(envs), set[str](), _for_a_while()

    def look() -> bool:
        changed.update(differing(before, _common(envs)))
        return has_time()

    return _alone(envs, STEPS, look), sorted(changed)


def _alone(envs: VectorEnv, steps: int, go_on: Callable[[], bool]) -> list[Any]:
    try:
        return _play(envs, steps, go_on)
    except (HangError, UsageError):
        raise
    except Exception as error:
        raise _FailsAloneError from error


class _OneObjectError(UsageError):
    pass


def _refuse_one_object(first: VectorEnv, second: VectorEnv) -> None:
    ones = [_in_process(each) for each in (first, second)]
    if ones[0] and ones[1] and ones[0].unwrapped is ones[1].unwrapped:
        raise _OneObjectError("the factory returns the same environment each time. Make a new one.")


def _common(envs: VectorEnv) -> dict[str, str]:
    return common_attributes(env) if (env := _in_process(envs)) else {}


def _in_process(envs: VectorEnv) -> Env | None:
    return envs.backend.envs[0] if isinstance(envs.backend, GymnasiumBackend) else None


def _last_line(error: Exception) -> str:
    text = str(error) if isinstance(error, UsageError | RunError) else repr(error)
    return text.strip().splitlines()[-1].rstrip(".")[:200]

"""Finding out whether copies of a user's environment can live side by side."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple

from outrider.envs.contract import why_not_replayed
from outrider.envs.copies import CannotCopyError
from outrider.envs.families.base import Env
from outrider.envs.gymnasium_backend import GymnasiumBackend
from outrider.envs.opening import open_envs
from outrider.envs.sharing import Watch
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.spaces.fingerprints import fingerprints
from outrider.system.child import obstacle_to_sending
from outrider.system.seeds import Purpose, Seeds
from outrider.system.watchdog import HangError
from outrider.types import State

STEPS, MORE_STEPS, MOST_STEPS = 8, 64, 1024
RESETS = 16  # of a second copy: one alone may happen to leave a shared world as it was
MAX_ISOLATED = 64  # processes
SEEDS, OTHER_SEEDS = Seeds(0, Purpose.PROBE), Seeds(1, Purpose.PROBE)
SEED_IT = "Call super().reset(seed=seed), and draw all random numbers from self.np_random."


class Probe(NamedTuple):
    task: Task  # with its `copies` settled
    warnings: list[str]


def probe(task: Task, num_envs: int, may_isolate: bool = True) -> Probe:
    """Settle where the copies run. With one environment, no second copy is ever made.

    Without `may_isolate`, they get processes of their own only if they are seen to conflict.
    """
    if not task.is_users or task.capabilities.is_vector:
        return Probe(task, [])
    if task.copies == "isolated":
        text = f"{task.settings.id} can be made only once in a process. Each copy gets its own."
        return Probe(task, [text])
    try:
        if num_envs == 1:
            return Probe(replace(task, copies="unknown"), _of_seeding(task))
        return _of_sharing(task, num_envs, may_isolate)
    except _FailsAloneError:  # training will meet that too, and save what it can
        return Probe(replace(task, copies="independent"), [])


def obstacle_to_replay(task: Task, steps: int) -> str | None:
    """Return why a new copy cannot resume after so many random steps, if it cannot."""
    with suppress(_FailsAloneError):
        with closing(open_envs(task, 1, SEEDS)) as envs:
            _alone(envs, _opening(envs), steps)
            state, expected = envs.backend.state_dict(), fingerprints(envs.observations)
        with closing(open_envs(task, 1, SEEDS)) as envs:
            reached = envs.backend.replay(state, lambda *_: None)
        if reached is None or fingerprints(reached) != expected:
            return why_not_replayed(state)
    return None


class _FailsAloneError(Exception):
    pass


class _Trial(NamedTuple):
    """What playing beside a second copy showed."""

    cause: str  # of a conflict, if there was one
    shared: list[str]  # the variables that the copies both change and read
    has_failed: bool = False
    is_twin: bool = True  # the second copy gave the same episode from the same seed
    is_chance: bool = False  # all that they share is random number generators


def _of_sharing(task: Task, num_envs: int, may_isolate: bool) -> Probe:
    independent, isolated = replace(task, copies="independent"), replace(task, copies="isolated")
    name, wanted = f"copies of {task.settings.id}", task.settings.processes
    has_room = num_envs <= MAX_ISOLATED and (wanted is None or wanted >= num_envs)
    obstacle = obstacle_to_sending(task)
    may_isolate = may_isolate and has_room and not obstacle
    trial = _try_together(task, 0, may_isolate)
    through = ", ".join(trial.shared[:5])
    if not trial.cause and trial.shared and may_isolate:  # it may show at any later step
        text = f"{name} share state in one process, probably through {through}."
        with suppress(_FailsAloneError):
            if not _try_together(task, 1).has_failed:
                return Probe(isolated, [f"{text} Each gets a process of its own."])
    if not trial.cause:
        unseeded = "two copies give different episodes from one seed, so the run may not repeat."
        warnings = [] if trial.is_twin else [f"{unseeded} {SEED_IT}"]
        if trial.shared:
            text = f"{name} change and read {through} in one process, though no harm showed."
            warnings.append(f"{text} If each needs its own, set it in __init__.")
        return Probe(independent, warnings)

    if trial.is_chance and not may_isolate:  # each episode is still a true one
        text = f"{name} all draw from {through}, so the run may not repeat after a resume."
        return Probe(independent, [f"{text} {SEED_IT}"])
    warnings = _of_seeding(task, RESETS)  # rare chance could pass for another copy's doing
    cause = trial.cause + (f", probably through {through}" if through else "")
    if warnings and not (trial.has_failed or trial.shared):
        hint = f" If copies share a world, also use --env.processes {num_envs}."
        return Probe(independent, [warnings[0] + hint])
    if obstacle:
        raise CannotCopyError(
            f"{name} share state in one process ({cause}), and cannot use subprocesses:"
            f" {obstacle}. Use --num-envs 1."
        )
    if (apart := _try_together(task, 1)).cause and (apart.has_failed or not warnings):
        raise CannotCopyError(
            f"{name} share state, even in separate processes: {apart.cause}. Use --num-envs 1."
        )
    if not has_room:
        raise CannotCopyError(
            f"{name} share state in one process: {cause}. Each needs its own: leave --env.processes"
            f" at auto, with --num-envs {MAX_ISOLATED} at most."
        )
    text = f"{name} share state in one process: {cause}. Each gets a process of its own."
    return Probe(isolated, [text, *warnings])


def _try_together(task: Task, processes: int, may_isolate: bool = True) -> _Trial:
    """Play alone, and then again while another copy opens, plays and closes.

    The play is long if only it can tell whether what the copies share does harm.
    """
    with closing(open_envs(task, 1, SEEDS, processes=processes)) as first:
        watch, start = Watch(_in_process(first)), _opening(first)
        alone = _alone(first, start, STEPS, watch.look)
        if watch.shared(with_caches=True):
            steps = MORE_STEPS if may_isolate and watch.shared() else MOST_STEPS
            alone = _alone(first, start, steps)
        player, beside = _Player(first, SEEDS), []
        try:
            beside.append(player.rewind(start))
            with closing(open_envs(task, 1, SEEDS, processes=processes)) as second:
                watch.meet(_in_process(second))
                twin = _play(second, start, STEPS)
                _refuse_one_object(first, second)
                other = _Player(second, OTHER_SEEDS)
                for i in range(len(alone) - 2):
                    if i < RESETS:
                        second.reset()
                    other.step()
                    beside.append(player.step())
            beside.append(player.step())
        except Exception as error:
            if isinstance(error, _OneObjectError):
                raise
            return _Trial(f"beside a second one, {_last_line(error)}", watch.shared(), True)
    if beside != alone:
        shared, cause = watch.shared(with_caches=True), "an episode goes differently"
        is_chance = bool(shared) and all(map(watch.is_generator, shared))
        return _Trial(f"{cause} while a second copy plays", shared, is_chance=is_chance)
    return _Trial("", watch.shared(), is_twin=twin == alone[: len(twin)])


def _of_seeding(task: Task, repeats: int = 1) -> list[str]:
    """Return a warning if one copy does not repeat itself."""
    with closing(open_envs(task, 1, SEEDS)) as envs:
        first = _alone(envs, start := _opening(envs), STEPS)
        if all(_alone(envs, start, STEPS) == first for _ in range(repeats)):
            return []
    text = "the same seed and actions give another episode, so the run may not repeat, and a resume"
    return [f"{text} restarts episodes. {SEED_IT}"]


class _Player:
    """Random actions in the episodes of `seeds`. Its methods return all that a step shows."""

    def __init__(self, envs: VectorEnv, seeds: Seeds) -> None:
        self.envs, self.rng = envs, seeds.generator()
        envs.backend.restart(seeds)

    def rewind(self, start: State) -> Any:
        reached = self.envs.backend.replay(start, lambda *_: None)
        self.envs.observations = reached or self.envs.reset()
        return fingerprints(self.envs.observations)

    def step(self) -> Any:
        masks = self.envs.observations.get(MASK)
        step, _ = self.envs.step(self.envs.spaces.actions.sample(self.rng, 1, masks))
        return fingerprints(step.observations), step.rewards.item(), step.done.item()


def _opening(envs: VectorEnv) -> State:
    """Return the start of the second episode: the first reset may do what is done only once."""
    with _by_itself():
        envs.reset()
        envs.reset()
    return envs.backend.state_dict()


def _play(envs: VectorEnv, start: State, steps: int, look: Callable[[], Any] = list) -> list[Any]:
    player = _Player(envs, SEEDS)
    seen = [player.rewind(start)]
    for _ in range(steps):
        seen.append(player.step())
        look()
    return seen


def _alone(envs: VectorEnv, start: State, steps: int, look: Callable[[], Any] = list) -> list[Any]:
    with _by_itself():
        return _play(envs, start, steps, look)


@contextmanager
def _by_itself() -> Iterator[None]:
    try:
        yield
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


def _in_process(envs: VectorEnv) -> Env | None:
    return envs.backend.envs[0] if isinstance(envs.backend, GymnasiumBackend) else None


def _last_line(error: Exception) -> str:
    text = str(error) if isinstance(error, UsageError | RunError) else repr(error)
    return text.strip().splitlines()[-1].rstrip(".")[:200]

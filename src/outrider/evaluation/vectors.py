"""Playing whole episodes in a user's vector, which steps and resets all environments together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from outrider.envs.episodes import Episode
from outrider.envs.tensors import TensorEnv
from outrider.evaluation.borrowing import LostCopiesError
from outrider.rollout.collector import Collector
from outrider.runs.console import Advance
from outrider.runs.encoding import on_host
from outrider.system.watchdog import HangError
from outrider.types import State


def play_vector(
    collector: Collector, episodes: int, limit: int | None, report: Advance
) -> list[tuple[Episode, bool]]:
    """Each episode, and whether the task itself ended it.

    Only an environment's first after a reset counts: the first to finish would be the short ones.
    """
    played: list[tuple[Episode, bool]] = []
    envs, chunk = collector.envs, collector.num_steps
    while len(played) < episodes:
        waiting, length = set(range(min(episodes - len(played), envs.num_envs))), 0
        collector.reset()
        while waiting and length != limit:
            collector.num_steps = min(chunk, limit - length) if limit else chunk
            rollout, length = collector.collect(collector.step), length + collector.num_steps
            for each, ended in zip(
                rollout.episodes, rollout.terminated[rollout.ended], strict=True
            ):
                if each.env in waiting:
                    waiting.remove(each.env)
                    played.append((each, bool(ended)))
            report(len(played), episodes, f"{len(played)} of {episodes} episodes, step {length:,}")
        for env in sorted(waiting):
            played.append((Episode(env, collector.step, float(envs.scores[env]), length), False))
    return played


@contextmanager
def lent_by(training: Collector, say: Callable[[str], None]) -> Iterator[None]:
    """Afterwards training's episodes go on if the simulator's state can be restored."""
    envs = training.envs
    is_kept = isinstance(envs, TensorEnv) and envs.is_restorable
    state = on_host(envs.state_dict()) if is_kept else None
    try:
        yield
    except HangError as error:
        raise LostCopiesError(str(error)) from None
    except Exception:
        _give_back(training, state, say)
        raise
    _give_back(training, state, say)


def _give_back(training: Collector, state: State | None, say: Callable[[str], None]) -> None:
    try:
        if state and training.envs.replay(state, lambda *_: None):
            return
        training.reset()
    except Exception as error:
        raise LostCopiesError(f"the simulator failed after an evaluation: {error!r}") from error
    say(
        "each evaluation plays in training's simulator, whose episodes then start anew. If a second"
        " one can be made, use --eval.copies separate; or evaluate less often, with --eval-every."
    )

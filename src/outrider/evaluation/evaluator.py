"""Putting a network into environments, to score it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache

from outrider.config.keys import replace as replace_settings
from outrider.config.schema import Config
from outrider.envs.copies import CannotCopyError, watchdog_for
from outrider.envs.episodes import Episode, achievement_scores, summarize, unlocked
from outrider.envs.families.base import Env
from outrider.envs.finding import on_gymnasium
from outrider.envs.opening import open_envs
from outrider.envs.probing import probe
from outrider.envs.simulator import Simulator
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.evaluation.borrowing import Lender, TaskFor
from outrider.evaluation.playing import play, play_vector, shares_of
from outrider.learn.engine import Engine
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.choosing import collector_for
from outrider.rollout.collector import Collector
from outrider.runs.console import Advance, Console
from outrider.settings.values import resolved
from outrider.system.seeds import Seeds
from outrider.types import Metrics

MAX_ENVS = 64
STEPS_BETWEEN_LOOKS = 16
NO_REAL_LIMIT = 1_000_000


@dataclass
class Evaluator:
    """Plays in new copies, or in those that `training` lends.

    Where either would change what training sees, it raises an `InUseError`.
    """

    network: ActorCritic
    task: Task
    config: Config
    seeds: Seeds
    engine: Engine
    console: Console = field(default_factory=Console)
    training: Lender | None = None
    is_training_over: bool = False

    def __post_init__(self) -> None:
        self._warn_once = cache(self.console.warn)

    def score(self, processes: int = 0) -> Metrics:
        """Play `config.eval.episodes`."""
        with self.console.bar("Evaluating", if_slow=True) as report:
            return self._score(lambda _: self.task, MAX_ENVS, processes, report)

    def score_wrapped(
        self, wrap: Callable[[Env, int], Env], max_envs: int, report: Advance
    ) -> Metrics:
        """As `score`, but on Gymnasium in this process, with a wrapper around each environment.

        `wrap` is given an environment, and how many of its first episodes count in the scores.
        """
        task = on_gymnasium(self.task)

        def task_for(count: int) -> Task:
            shares = iter(shares_of(self.config.eval.episodes, count))
            return replace(task, wrap=lambda env: wrap(env, next(shares)))

        most = 1 if self._probed().copies == "isolated" else max_envs
        return self._score(task_for, most, 0, report)

    def wrapped(self, wrap: Callable[[Env], Env]) -> AbstractContextManager[Collector]:
        """Open a collector that plays on Gymnasium in this process, inside the wrapper `wrap`."""
        task = replace(on_gymnasium(self.task), wrap=wrap)
        return self._collector(lambda _: task, 1, 0)

    def _score(self, task_for: TaskFor, most: int, processes: int, report: Advance) -> Metrics:
        if self.task.simulator:
            played = self._play_vector(self.task.simulator, report)
        else:
            with self._collector(task_for, self._num_envs(most), processes) as collector:
                played = play(collector, self.config.eval.episodes, report)
        episodes = [episode for episode, _ in played]
        achievements = achievement_scores(unlocked(episodes), len(episodes))
        scores = {"episodes": len(episodes), **summarize(episodes), **achievements}
        if cut := sum(each.length == self._limit and not is_over for each, is_over in played):
            scores["episodes_cut"] = cut
            self._warn_once(
                f"{cut} of {len(episodes)} evaluation episodes were cut short at {self._limit:,}"
                " steps, so their returns are partial. Raise --eval.max-episode-steps in training,"
                " or --max-episode-steps afterwards."
            )
        return scores | {f"used_{aid}": True for aid in self.config.aids}

    def _play_vector(self, simulator: Simulator, report: Advance) -> list[tuple[Episode, bool]]:
        actor = self.engine.actor(self.network, self.seeds.generator(), self.config.eval.greedy)
        with ExitStack() as stack:
            if self.training and (second := self._second(simulator)):
                simulator = stack.enter_context(closing(second))
            elif self.training and not self.is_training_over:
                stack.enter_context(self.training.vector(simulator))
            task = replace(self.task, simulator=simulator)
            envs = stack.enter_context(closing(open_envs(task, simulator.size, self.seeds)))
            kind = collector_for(envs, first_episodes_only=True)
            collector = kind(envs, actor, STEPS_BETWEEN_LOOKS, self.network.device)
            return play_vector(collector, self.config.eval.episodes, self._limit, report)

    def _second(self, simulator: Simulator) -> Simulator | None:
        """Make a second vector if that is asked for, or is known to be safe."""
        wanted = self.config.eval.copies
        if wanted == "training" or (wanted == "auto" and not simulator.allows_a_second):
            return None
        try:
            with closing(watchdog_for(self.task.settings)) as watchdog, watchdog.starting():
                return simulator.second()
        except Exception as error:
            if wanted == "separate":
                raise
            self._do_without_copies(error)
        return None

    @property
    def _limit(self) -> int | None:
        """Where episodes are cut that might never end."""
        has_own = self.task.family.ends_itself or (self.task.limit or NO_REAL_LIMIT) < NO_REAL_LIMIT
        return None if has_own else self.config.eval.max_episode_steps

    @property
    def _is_sparing(self) -> bool:
        """Whether to do without more copies than training had."""
        if self.task.size:
            return True
        if self.config.eval.copies == "auto":
            return self.task.is_users and self.config.rollout.num_envs == 1
        return self.config.eval.copies == "training" and self.task.backend == "gymnasium"

    def _probed(self) -> Task:
        if self.task.copies == "unknown" and not (self._is_sparing or self.training):
            try:
                self.task = probe(self.task, 2).task
            except CannotCopyError as error:
                self._do_without_copies(error)
        return self.task

    def _num_envs(self, most: int) -> int:
        count = self.config.rollout.num_envs
        if self._probed().copies != "isolated" and not self._is_sparing:
            count = max(count, 8)  # with few, more of them still make a batch worth its cost
        elif not self.training and self.task.copies != "isolated":
            count = 1
        return min(self.config.eval.episodes, count, most)

    @contextmanager
    def _collector(self, task_for: TaskFor, count: int, processes: int) -> Iterator[Collector]:
        actor = self.engine.actor(self.network, self.seeds.generator(), self.config.eval.greedy)
        with ExitStack() as stack:
            envs = None
            if not (self.training and self._is_sparing):
                try:
                    envs = stack.enter_context(
                        closing(self._open(task_for(count), count, processes))
                    )
                except Exception as error:
                    if not self.task.is_users or (count == 1 and not self.training):
                        raise
                    self._do_without_copies(error)
            if envs is None and self.training:
                lending = self.seeds, self._limit, self.is_training_over
                envs = stack.enter_context(self.training.copies(task_for, *lending))
            envs = envs or stack.enter_context(closing(self._open(task_for(1), 1, 0)))
            yield Collector(envs, actor, STEPS_BETWEEN_LOOKS, self.network.device)

    def _open(self, task: Task, count: int, processes: int) -> VectorEnv:
        if self._limit:
            cut = {"max_episode_steps": self._limit}
            task = task.with_settings(task.settings.model_copy(update=cut))
        task = replace(task, copies=self.task.copies)
        return open_envs(task, count, self.seeds, resolved(self.config.run.threads), processes)

    def _do_without_copies(self, error: Exception) -> None:
        self.config = replace_settings(self.config, {"eval.copies": "training"})
        cause = error.__cause__ or error
        self._warn_once(
            f"could not create evaluation environments ({cause!s:.300}), so evaluation does"
            " without more copies."
        )

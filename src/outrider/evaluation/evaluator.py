"""The evaluator finds environments for a network to play in, and scores its episodes."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np

from outrider.config.schema import Config
from outrider.envs.episodes import Episode, achievement_scores, summarize, unlocked
from outrider.envs.families.base import Env
from outrider.envs.finding import on_gymnasium
from outrider.envs.guard import TooManyEnvsError
from outrider.envs.opening import open_envs
from outrider.envs.probing import probe
from outrider.envs.task import Task
from outrider.envs.vector import VectorEnv
from outrider.envs.vectors import with_second_vector
from outrider.evaluation.placement import InUseError, choose_placement, restoring
from outrider.evaluation.playing import STEPS_BETWEEN_LOOKS, evaluate, shares_of
from outrider.evaluation.rating import Ladder, for_side, results
from outrider.learn.engine import Engine
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.actors import Actor, RandomActor
from outrider.rollout.collector import Collector
from outrider.rollout.players import Players
from outrider.runs.console import Advance, Console
from outrider.settings.values import resolved
from outrider.system.seeds import Seeds
from outrider.types import Metrics

MIN_ENVS, MAX_ENVS = 8, 64  # a batch of fewer than the minimum costs about as much
NO_REAL_LIMIT = 1_000_000

TaskFor = Callable[[int], Task]  # is given the number of environments


@dataclass
class Evaluator:
    """Plays where `choose_placement` says, and raises `InUseError` if that is nowhere.

    Attributes:
        training: The collector that is using this task's environments, if one is.
        obstacle_to_replay: Why their episodes would not replay, if that is known.
        is_training_over: Whether they may be played in without being restored.
        opponent: In a competitive game, who plays the other sides. None plays at random.
        ladder: The earlier selves against which it is also rated there.
    """

    network: ActorCritic
    task: Task
    config: Config
    seeds: Seeds
    engine: Engine
    console: Console = field(default_factory=Console)
    training: Collector | None = None
    obstacle_to_replay: str = ""
    is_training_over: bool = False
    opponent: ActorCritic | None = None
    ladder: Ladder | None = None

    def __post_init__(self) -> None:
        self._warn_once = cache(self.console.warn)
        placement = choose_placement(self.config, self.task, self.obstacle_to_replay)
        self._is_separate, self._obstacle = placement
        has_limit = (
            self.task.family.ends_itself or (self.task.limit or NO_REAL_LIMIT) < NO_REAL_LIMIT
        )
        self._limit = None if has_limit else self.config.eval.max_episode_steps
        # Single environments truncate their own episodes. A vector's are truncated all at once.
        is_vector = self.task.capabilities.is_vector
        self._env_limit = None if is_vector else self._limit
        self._round_limit = self._limit if is_vector else None

    def score(self, processes: int = 0) -> Metrics:
        """Play `config.eval.episodes`, and return their scores."""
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

        self._probe()
        return self._score(task_for, 1 if self.task.sharing == "isolated" else max_envs, 0, report)

    @contextmanager
    def wrapped(self, wrap: Callable[[Env], Env]) -> Iterator[Collector]:
        """Open a collector that plays on Gymnasium in this process, inside the wrapper `wrap`."""
        task = replace(on_gymnasium(self.task), wrap=wrap)
        with self._envs(lambda _: task, count=1, processes=0) as envs:
            yield Collector(
                envs,
                self._actor(self._sides()[0], self.opponent),
                STEPS_BETWEEN_LOOKS,
                self.network.device,
            )

    def _sides(self) -> list[list[bool]]:
        """Return the agents that the network plays, in each part of an evaluation."""
        sides = self.config.agents.sides or (0,)
        return [[own == side for own in sides] for side in sorted({*sides})]

    def _actor(self, own: list[bool], opponent: ActorCritic | None) -> Actor:
        rng = self.seeds.generator()
        actor = self.engine.actor(self.network, rng, self.config.eval.greedy)
        if not self.task.agents:
            return actor
        rival: Actor | None = None
        if opponent:
            rival = self.engine.actor(opponent, rng)
        elif not all(own):
            rival = RandomActor(self.task.spaces().actions, rng)
        return Players(actor, np.array([own]), rival)

    def _play(
        self, envs: VectorEnv, report: Advance, opponent: ActorCritic | None
    ) -> list[tuple[Episode, bool]]:
        """Play `config.eval.episodes`. In a competitive game each side has an equal share."""
        sides, device, played = self._sides(), self.network.device, []
        count = math.ceil(self.config.eval.episodes / len(sides))
        for own in sides:
            actor = self._actor(own, opponent)
            games = evaluate(actor, envs, count, device, self._round_limit, report)
            if self.task.agents and not all(own):
                games = [(for_side(game, self.task.agents.names, own), end) for game, end in games]
            played += games
        return played

    def _score(self, task_for: TaskFor, max_envs: int, processes: int, report: Advance) -> Metrics:
        count = self.config.eval.episodes
        with self._envs(task_for, min(self._num_envs(), count, max_envs), processes) as envs:
            played = self._play(envs, report, self.opponent)
            episodes = [episode for episode, _ in played]
            contest = results(episodes) if self.config.agents.compete else {}
            if self.ladder:
                play = partial(self._play, envs, report)
                contest |= self.ladder.rate(self.network, episodes, play)
        count = len(episodes)
        achievements = achievement_scores(unlocked(episodes), count)
        scores = {"episodes": count, **summarize(episodes), **achievements, **contest}
        limit = self._limit or math.inf  # where agents act at once, each adds to the length
        if cut := sum(game.length >= limit and not terminated for game, terminated in played):
            scores["episodes_cut"] = cut
            self._warn_once(
                f"{cut} of {count} evaluation episodes were truncated at {self._limit:,}"
                " steps, so their returns are partial. Raise --eval.max-episode-steps in training,"
                " or --max-episode-steps afterwards."
            )
        return scores | {f"used_{aid}": True for aid in self.config.aids}

    def _probe(self) -> None:
        """Find out whether two of the environments can live together, unless training has."""
        if self.task.sharing == "unknown" and self._is_separate and not self.training:
            try:
                self.task = probe(self.task, 2).task
            except TooManyEnvsError as error:
                self._make_no_more_envs(error)

    def _num_envs(self) -> int:
        self._probe()
        if self.task.sharing == "isolated":  # each needs a process
            return self.config.rollout.num_envs
        return max(self.config.rollout.num_envs, MIN_ENVS) if self._is_separate else 1

    @contextmanager
    def _envs(self, task_for: TaskFor, count: int, processes: int) -> Iterator[VectorEnv]:
        """Open `count` environments. If a user's cannot be made, fall back on training's or one."""
        with ExitStack() as stack:
            envs = None
            if self._is_separate or not self.training:
                try:
                    envs = self._open(task_for(count), count, processes, stack)
                except Exception as error:
                    if not self._can_do_without(count):
                        raise
                    self._make_no_more_envs(error)
            if envs is None and self.training:
                envs = self._borrow(self.training, task_for(self.training.envs.num_envs), stack)
            yield envs or self._open(task_for(1), 1, 0, stack)

    def _open(self, task: Task, count: int, processes: int, stack: ExitStack) -> VectorEnv:
        if self.training:
            task = stack.enter_context(closing(with_second_vector(task)))
        task = replace(task.with_limit(self._env_limit), sharing=self.task.sharing)
        envs = open_envs(task, count, self.seeds, resolved(self.config.run.threads), processes)
        return stack.enter_context(closing(envs))

    def _borrow(self, training: Collector, task: Task, stack: ExitStack) -> VectorEnv:
        if not self.is_training_over:
            if obstacle := self._obstacle or training.envs.obstacle_to_restoring():
                raise InUseError(obstacle)
            stack.enter_context(
                restoring(partial(self._restore, training, training.envs.snapshot()))
            )
        return stack.enter_context(training.envs.lend(task, self.seeds, self._env_limit))

    def _restore(self, training: Collector, restore: Callable[[], str]) -> None:
        if obstacle := restore():
            training.reset()
            self._obstacle = obstacle
            self.console.warn(
                f"an evaluation has changed training, since {obstacle}. No other will."
            )

    def _can_do_without(self, count: int) -> bool:
        if self.task.capabilities.is_vector:
            return bool(self.training) and self.config.eval.copies == "auto"
        return self.task.is_users and (bool(self.training) or count > 1)

    def _make_no_more_envs(self, error: Exception) -> None:
        self._is_separate = False
        instead = "the training environments" if self.training else "one environment"
        self._warn_once(
            f"could not create evaluation environments ({error.__cause__ or error!s:.300})."
            f" Evaluating in {instead} instead."
        )

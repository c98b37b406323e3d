"""Putting a network into new environments: to score it, record it or film it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from outrider.bonuses.base import Bonus
from outrider.config.schema import Config
from outrider.envs.episodes import achievement_scores, summarize, unlocked
from outrider.envs.families.base import Env
from outrider.envs.opening import on_gymnasium, open_envs
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.evaluation import video
from outrider.evaluation.camera import Camera
from outrider.evaluation.dataset import Dataset, Recorder, import_minari
from outrider.evaluation.playing import play, shares_of
from outrider.nets.actor_critic import ActorCritic
from outrider.rollout.actors import NetworkActor
from outrider.rollout.collector import Collector
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.settings.values import resolved
from outrider.system.atomic import staged
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Trainer
from outrider.types import Metrics, Progress, State

MAX_ENVS, MAX_RECORDED_ENVS = 64, 8  # each recorded one holds its episode in memory
STEPS_BETWEEN_LOOKS = 16
NO_REAL_LIMIT = 1_000_000
MAX_FPS = 50  # what a GIF can show


@dataclass
class Evaluator:
    """Nothing of training's is touched."""

    network: ActorCritic
    task: Task
    config: Config
    seeds: Seeds

    def score(self, processes: int = 0) -> Metrics:
        """Play `config.eval.episodes`."""
        return self._score(self.task, self._num_envs(MAX_ENVS), processes, lambda *_: None)

    def record(
        self, folder: Path, dataset_id: str, metadata: State, report: Progress = lambda *_: None
    ) -> Metrics:
        """As `score`, but on Gymnasium and into a Minari dataset."""
        task, count = on_gymnasium(self.task), self._num_envs(MAX_RECORDED_ENVS)
        about = {"algorithm_name": f"Outrider {self.config.algo.upper()}", "env": task.family.id}
        metadata = {**about, "seed": self.seeds.seed, "greedy": self.config.eval.greedy, **metadata}
        dataset = Dataset(folder, dataset_id, task, metadata)
        shares = iter(shares_of(self.config.eval.episodes, count))
        task = replace(task, wrap=lambda env: Recorder(env, dataset, next(shares)))
        return self._score(task, count, 0, report)

    def film(
        self,
        path: Path | None,
        in_window: bool = False,
        overlay: tuple[float, Bonus | None] | None = None,
        max_frames: int | None = None,
    ) -> None:
        """One episode on Gymnasium. `overlay` holds the reward's unit and any bonus to draw."""
        task, cameras = on_gymnasium(self.task), []

        def mount(env: Env) -> Env:
            cameras.append(Camera(env, task.spaces()))
            return cameras[0]

        with self._collector(replace(task, wrap=mount), 1, 0) as collector:
            rate = (cameras[0].metadata or {}).get("render_fps") or 10
            fps = min(rate / task.family.action_repeat, MAX_FPS)
            film = video.moments(collector, cameras[0], *(overlay or (1, None)))
            pictures = video.pictures(islice(film, max_frames), overlay is not None)
            video.show(pictures, path, task.family.id if in_window else None, fps)

    def _score(self, task: Task, count: int, processes: int, report: Progress) -> Metrics:
        with self._collector(task, count, processes) as collector:
            episodes = play(collector, self.config.eval.episodes, report)
        achievements = achievement_scores(unlocked(episodes), len(episodes))
        return {"episodes": len(episodes), **summarize(episodes), **achievements}

    def _num_envs(self, most: int) -> int:
        # With few training environments, more of them still make a batch worth its cost.
        return min(self.config.eval.episodes, max(self.config.rollout.num_envs, 8), most)

    @contextmanager
    def _collector(self, task: Task, count: int, processes: int) -> Iterator[Collector]:
        settings, threads = self.config.eval, resolved(self.config.run.threads)
        if not task.family.ends_itself and (task.limit or NO_REAL_LIMIT) >= NO_REAL_LIMIT:
            cut = {"max_episode_steps": settings.max_episode_steps}
            task = task.with_settings(task.settings.model_copy(update=cut))
        actor = NetworkActor(self.network, self.seeds.generator(), settings.greedy)
        with closing(open_envs(task, count, self.seeds, threads, processes)) as envs:
            yield Collector(envs, actor, STEPS_BETWEEN_LOOKS, self.network.device)


def periodic_evaluation(
    trainer: Trainer, config: Config, processes: int, directory: RunDirectory, console: Console
) -> Callable[[int], Metrics]:
    """What a run calls with its step, every `eval.every`. A video that fails does not stop it."""
    settings, task = config.eval, trainer.collector.envs.task
    evaluator = Evaluator(trainer.network, task, config, Seeds(config.run.seed, Purpose.VALIDATION))
    if settings.every and (settings.dataset or settings.video):
        on_gymnasium(task)  # so that what is missing is reported now
    if settings.every and settings.dataset:
        import_minari()

    def evaluate(step: int) -> Metrics:
        name = f"step-{step}"
        if settings.video:
            try:
                with staged(directory.videos / f"{name}.mp4", replace=True) as file:
                    evaluator.film(file)
            except Exception as error:
                console.warn(f"no video: {error if isinstance(error, UsageError) else repr(error)}")
        if not settings.dataset:
            return evaluator.score(processes)
        with staged(directory.datasets / f"{name}-v0", replace=True) as folder:
            return evaluator.record(folder, f"{name}-v0", {"checkpoint_step": step})

    return evaluate

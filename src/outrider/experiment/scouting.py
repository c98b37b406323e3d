"""A run with `--scout`: Go-Explore's search comes first, and then the usual loop."""

from dataclasses import replace

import numpy as np

from outrider.config.schema import Config
from outrider.envs.calls import EnvCall
from outrider.errors import UsageError
from outrider.experiment.exploring import conflicts_of_scouting
from outrider.explore.go_explore import paths
from outrider.explore.go_explore.exploration import Exploration
from outrider.explore.go_explore.restore_check import choose_restore_method
from outrider.explore.go_explore.robustification import PRACTICE, RobustificationBackend
from outrider.explore.go_explore.search_env import SearchEnv
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Learner, Outcome, Trainer, TrainerState
from outrider.types import Metrics, Progress, Warn

SEARCH_STREAM = 1  # that of one more worker, since a scouting run has no other


class ScoutingLearner(Learner):
    """Searches until `trainer.first_step`, clones the paths, and then trains along them."""

    def __init__(self, trainer: Trainer, config: Config, warn: Warn) -> None:
        assert trainer.imitation
        self.trainer, self.imitation, self.warn = trainer, trainer.imitation, warn
        envs, seeds = trainer.collector.envs, Seeds(config.run.seed, Purpose.TRAINING)
        for conflict in conflicts_of_scouting(config, envs.task):  # now that it has been probed
            raise UsageError(conflict)
        envs.close()
        search_seeds = replace(seeds, worker=SEARCH_STREAM)
        env = SearchEnv(envs.task, search_seeds, config.scout.megabytes)
        envs.backend = env.backend  # so that it is closed, whatever fails
        choose_restore_method(env, config.scout.restore)
        envs.backend = self.backend = RobustificationBackend(envs.task, envs.num_envs, seeds, env)
        self.exploration = Exploration(config.scout, env, search_seeds)
        trainer.first_step = config.scout.steps

    @property
    def replayed_steps(self) -> int:
        return self.exploration.env.replayed

    def update(self, step: int, total_steps: int) -> Outcome:
        if not self.exploration.is_done:
            return self._search()
        self.backend.schedule(self.trainer.progress(step, total_steps))
        steps, metrics, episodes = self.trainer.update(step, total_steps)
        metrics |= self.exploration.metrics() | self.backend.metrics()
        return Outcome(steps, metrics, [e for e in episodes if PRACTICE not in e.extras])

    def begin(self) -> None:
        self.trainer.begin()

    def call(self, request: EnvCall) -> list[object]:
        return self.trainer.call(request)

    def hold(self, values: Metrics) -> None:
        self.trainer.hold(values)

    def capture(self) -> TrainerState:
        own = self.exploration.state_dict() | {"chances": self.backend.success_rates}
        return self.trainer.capture() | {"scout": own}

    def restore(self, state: TrainerState, report: Progress) -> str | None:
        self.exploration.load_state_dict(state["scout"])
        if self.exploration.is_done:
            self._follow_paths()
            self.backend.success_rates = [rates.copy() for rates in state["scout"]["chances"]]
        return self.trainer.restore(state, report)

    def _search(self) -> Outcome:
        collector = self.trainer.collector
        steps = self.exploration.run(collector.num_steps * collector.envs.num_envs)
        if self.exploration.is_done:
            self._follow_paths()
            self._clone_paths()
            if not self.exploration.paths:
                self.warn("the search found no reward, so training goes on without paths.")
        collector.clock.lap("scouting")
        return Outcome(steps, self.exploration.metrics(), [])

    def _follow_paths(self) -> None:
        self.backend.follow(self.exploration.paths)
        largest = (float(np.diff(path.collected).max()) for path in self.exploration.paths)
        self.imitation.stream.largest_reward = max(largest, default=0.0)

    def _clone_paths(self) -> None:
        """Give the paths to self-imitation, as far as its buffer has room."""
        buffer, episodes = self.imitation.buffer, []
        room = buffer.room - sum(map(len, buffer.given))
        for path, visited in self.exploration.replays() if room > 0 else ():
            rewards = np.array([step.reward for step in visited[1:]])
            frames, terminated = paths.frames_of(visited), visited[-1].terminated
            episode = buffer.episode(frames, path.actions, rewards, terminated)
            episodes.append(episode.part(0, min(room, len(path))))
            if (room := room - len(path)) <= 0:
                break
        self.imitation.learn_from(episodes)

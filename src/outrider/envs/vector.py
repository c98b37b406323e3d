"""A back end with its inputs and outputs checked, and its games scored."""

import math
from typing import Any

import numpy as np

from outrider.envs.contract import Backend, Step
from outrider.envs.episodes import MAP_SIDE, Episode
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.state import Stateful
from outrider.types import Array, Arrays, Progress, State

PLACES = {"room": 256, "cell": MAP_SIDE**2}  # the signals that say where, and their ranges


class VectorEnv(Stateful):
    saved = ("observations", "scores", "lengths", "lives", "visited")

    def __init__(self, task: Task, backend: Backend, num_envs: int) -> None:
        self.task, self.backend, self.num_envs = task, backend, num_envs
        self.spaces = task.spaces()
        self._step = 0  # as last told, to date episodes and errors
        self.observations: Arrays = {}
        self.scores = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, int)
        self.lives = np.zeros(num_envs, int)
        self._place = next((name for name in PLACES if name in task.family.signals), "")
        self.visited = np.zeros((num_envs, PLACES.get(self._place, 0)), bool)
        self._everyone = np.arange(num_envs)
        sizes, numbers = self.spaces.actions.sizes, self.spaces.actions.num_continuous
        self._above = np.array([-1] * len(sizes) + [-np.inf] * numbers, np.float32)
        self._below = np.array(sizes + [np.inf] * numbers, np.float32)

    def reset(self) -> Arrays:
        self.observations = self.backend.reset()
        self._check_observations(self.observations, self._everyone)
        self._clear(self._everyone)
        return self.observations

    def step(self, actions: Array, number: int = 0) -> tuple[Step, list[Episode]]:
        """Gives the transitions, and the games that they finished. `number` is the run's step."""
        self._step = number
        self._check_actions(actions)
        step = self.backend.step(actions)
        self.observations = step.observations
        self._check_finite("reward", step.rewards, self._everyone)
        self._check_observations(step.observations, self._everyone)
        self.scores += step.rewards
        self.lengths += 1
        if self._place:
            self.visited[self._everyone, step.signals[self._place]] = True
        if "lives" in step.signals and self.task.settings.life_loss_ends_episode:
            step.terminated = step.terminated | (step.signals["lives"] < self.lives)
            self.lives = step.signals["lives"].astype(int)
        if not step.infos:
            return step, []
        ended = np.flatnonzero(step.ended)
        self._check_observations(step.finals, ended)
        episodes = [self._finish(int(i), info) for i, info in zip(ended, step.infos, strict=True)]
        self._clear(ended)
        return step, episodes

    def state_dict(self) -> State:
        return {**super().state_dict(), "backend": self.backend.state_dict()}

    def replay(self, state: State, report: Progress) -> bool:
        """Bring the simulators back to a loaded state, and tell whether they arrived."""
        reached = self.backend.replay(state["backend"], report)
        return reached is not None and all(
            np.array_equal(reached[name], saved) for name, saved in self.observations.items()
        )

    def close(self) -> None:
        self.backend.close()

    def _finish(self, env: int, info: dict[str, Any]) -> Episode:
        family, score = self.task.family, float(self.scores[env])
        extras = {
            key: value
            for key, value in info.items()
            if key not in ("success", "is_success", *family.signals)
            and (not isinstance(value, float) or math.isfinite(value))
        }
        visited = np.flatnonzero(self.visited[env]).tolist()
        if self._place == "room":
            extras |= {"rooms": len(visited), "room_ids": visited}
        success, cells = family.success(score, info), visited if self._place == "cell" else []
        return Episode(env, self._step, score, int(self.lengths[env]), success, extras, cells)

    def _clear(self, envs: Array) -> None:
        self.scores[envs] = self.lengths[envs] = self.lives[envs] = self.visited[envs] = 0

    def _check_actions(self, actions: Array) -> None:
        """EnvPool checks nothing: a bad action aborts the process, or is played."""
        if actions.shape != (self.num_envs, len(self._above)):
            raise RunError(f"actions have shape {actions.shape} for {self.num_envs} environments.")
        valid = (self._above < actions) & (actions < self._below)
        if not valid.all():
            env = int(np.argmin(valid.all(axis=1)))
            raise RunError(f"non-finite or out-of-range action {actions[env]} {self._where(env)}.")

    def _check_observations(self, observations: Arrays, envs: Array) -> None:
        for field in self.spaces.fields:
            values = observations[field.name]
            name = field.name if not field.path else f"observation {field.name!r}"
            if field.dtype == np.float32:
                self._check_finite(name, values, envs)
            elif field.kind == "category" and (outside := field.is_outside(values)).any():
                where = self._where(envs[np.argmax(outside)])
                raise UsageError(f"{name} is outside its space {where}. Correct the space.")
        if self.spaces.masked and observations is self.observations:  # no one acts on a final one
            for env in self.spaces.actions.stuck(observations[MASK]):
                raise UsageError(
                    f"the action mask has no legal action {self._where(env)}. Always allow one,"
                    " or end the episode."
                )

    def _check_finite(self, name: str, values: Array, envs: Array) -> None:
        finite = np.isfinite(values)
        if not finite.all():
            env = envs[np.argmin(finite.reshape(len(values), -1).all(axis=1))]
            raise RunError(
                f"non-finite {name} {self._where(env)}. `outrider check` can help to find why."
            )

    def _where(self, env: int) -> str:
        return f"in environment {env} of {self.task.settings.id} at step {self._step}"

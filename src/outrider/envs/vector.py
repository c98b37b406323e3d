"""A back end with its inputs and outputs checked, and its games scored."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np

from outrider.envs.changes import BEFORE_RESET, Changes, Order, by_episode_step
from outrider.envs.contract import Backend, Step, put, take
from outrider.envs.episodes import MAP_SIDE, Episode
from outrider.envs.reading import UNREAD
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.spaces.fields import MASK
from outrider.state import Stateful
from outrider.types import Array, Arrays, Progress, State

PLACES = {"room": 256, "cell": MAP_SIDE**2}  # the signals that say where, and their ranges
NO_LEGAL_ACTION = "the action mask has no legal action{}. Always allow one, or end the episode."


class VectorEnv(Stateful):
    saved = ("observations", "scores", "lengths", "lives", "visited")

    def __init__(self, task: Task, num_envs: int, start: Callable[[], Backend]) -> None:
        self.task, self.num_envs, self._start = task, num_envs, start
        self.spaces = task.spaces()
        self._step = 0  # as last told, to date episodes and errors
        self.changes, self.time = Changes(), BEFORE_RESET  # which counts each one's steps
        self.observations: Arrays = {}
        self.without_final: Array | None = None  # those that just terminated in no valid state
        self.scores = np.zeros(num_envs)
        self.lengths = np.zeros(num_envs, int)
        self.lives = np.zeros(num_envs, int)
        self._place = next((name for name in PLACES if name in task.family.signals), "")
        self.visited = np.zeros((num_envs, PLACES.get(self._place, 0)), bool)
        self._everyone = np.arange(num_envs)
        sizes, numbers = self.spaces.actions.sizes, self.spaces.actions.num_continuous
        self._above = np.array([-1] * len(sizes) + [-np.inf] * numbers, np.float32)
        self._below = np.array(sizes + [np.inf] * numbers, np.float32)

    @cached_property
    def backend(self) -> Backend:
        """The back end, which starts at its first use: a warm-up's may have to close before."""
        return self._start()

    def start(self) -> Self:
        """Start the back end now, so that any failure to make it shows here."""
        _ = self.backend
        return self

    @property
    def ages(self) -> Array:
        """The steps that a replay would repeat, for each part that is replayed on its own."""
        return self.lengths

    def reset(self) -> Arrays:
        self.observations, self.time = self.backend.reset(), self.time + 1
        self._check_observations(self.observations, self._everyone)
        self._check_masks()
        self._clear(self._everyone)
        return self.observations

    def step(self, actions: Array, number: int = 0) -> tuple[Step, list[Episode]]:
        """Gives the transitions, and the games that they finished. `number` is the run's step."""
        self._step, self.time = number, self.time + 1
        self._check_actions(actions)
        step = self.backend.step(actions)
        before, self.observations, self.without_final = self.observations, step.observations, None
        self._check_rewards(step.rewards)
        self._check_observations(step.observations, self._everyone)
        self._check_masks()
        self.scores += step.rewards
        self.lengths += 1
        if self._place:
            self.visited[self._everyone, step.signals[self._place]] = True
        if "lives" in step.signals and self.task.settings.life_loss_ends_episode:
            step.terminated = step.terminated | (step.signals["lives"] < self.lives)
            self.lives = step.signals["lives"].astype(int)
        if not step.infos:
            return step, []
        ended = np.flatnonzero(step.done)
        self._settle_finals(step, ended, before)
        episodes = [self._finish(int(i), info) for i, info in zip(ended, step.infos, strict=True)]
        self._clear(ended)
        return step, episodes

    def ask(self, order: Order) -> list[Any]:
        """Each environment's answer. What may change them is kept for a replay."""
        answers = self.backend.ask(order)
        self.note(order)
        return answers

    def note(self, order: Order) -> None:
        self.changes.note(order, self.time, oldest_start=self.time - int(self.ages.max()))

    def state_dict(self) -> State:
        return {
            **super().state_dict(),
            "backend": self.backend.state_dict(),
            **self.changes_state(),
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._load_changes(state)

    def changes_state(self) -> State:
        changes = {"changes": self.changes.state_dict()} if self.changes else {}
        return {"time": self.time, **changes}

    def take_changes(self, state: State) -> None:
        """Have all the changes that other environments have had, without waiting for a moment."""
        if "changes" in state:
            self._load_changes(state)
        for _, order in self._missed():
            self.backend.ask(order)

    def replay(self, state: State, report: Progress) -> bool:
        """Bring the simulators back to a loaded state, and tell whether they arrived."""
        own = state["backend"]
        if missed := self._missed():
            own = {**own, "orders": by_episode_step(missed, self.time - self.ages)}
        reached = self.backend.replay(own, report)
        return reached is not None and all(
            np.array_equal(reached[name], saved) for name, saved in self.observations.items()
        )

    def close(self) -> None:
        if "backend" in vars(self):
            self.backend.close()

    def _load_changes(self, state: State) -> None:
        if "changes" in state:
            self.changes.load_state_dict(state["changes"])
        self.time = state["time"]

    def _missed(self) -> list[tuple[int, Order]]:
        missed = self.changes.catch_up()
        if any(order.kind == "call" and time != BEFORE_RESET for time, order in missed):
            self.backend.reset()  # a method may rely on there having been an episode
        return missed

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
        is_free = not self.spaces.actions.sizes
        valid = (
            np.isfinite(actions) if is_free else (self._above < actions) & (actions < self._below)
        )
        if np.count_nonzero(valid) < valid.size:
            env = int(np.argmin(valid.all(axis=1)))
            raise RunError(f"non-finite or out-of-range action {actions[env]} {self._where(env)}.")

    def _settle_finals(self, step: Step, ended: Array, before: Arrays) -> None:
        """Where a task terminated in no valid state, the one before stands in for it."""
        unread = step.final_obs.pop(UNREAD, None)
        valid = self.spaces.is_valid(step.final_obs, within_bounds=True)
        if unread is not None and unread.any():
            valid = ~unread if valid is None else valid & ~unread
        if valid is None:
            return
        if (rows := ~valid & step.terminated[ended]).any():
            self.without_final = ended[rows]
            put(step.final_obs, rows, take(before, self.without_final))
        self._check_observations(step.final_obs, ended)  # those that were cut short

    def _check_observations(self, observations: Arrays, envs: Array) -> None:
        for field in self.spaces.frames:
            if (invalid := field.is_invalid(observations[field.name])) is not None:
                row = np.argmax(invalid)
                text = field.complaint(observations[field.name][row], f" {self._where(envs[row])}")
                if field.kind == "category":
                    raise UsageError(text)
                raise RunError(f"{text} `outrider check` can help to find why.")

    def _check_masks(self) -> None:
        if self.spaces.masked:
            for env in self.spaces.actions.stuck(self.observations[MASK]):
                raise UsageError(NO_LEGAL_ACTION.format(f" {self._where(env)}"))

    def _check_rewards(self, rewards: Array) -> None:
        if np.count_nonzero(finite := np.isfinite(rewards)) < len(rewards):
            where = self._where(int(np.argmin(finite)))
            raise RunError(f"non-finite reward {where}. `outrider check` can help to find why.")

    def _where(self, env: int) -> str:
        return f"in environment {env} of {self.task.settings.id} at step {self._step}"

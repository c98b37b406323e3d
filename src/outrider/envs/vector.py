"""A batch of environments as the rest of Outrider sees it, whatever its back end."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import numpy as np

from outrider.envs.calls import BEFORE_RESET, CallLog, EnvCall, by_episode_step
from outrider.envs.contract import Backend, DeviceSteps, Step, put, take, why_not_replayed
from outrider.envs.episodes import MAP_SIDE, Episode, return_key
from outrider.envs.reading import UNREAD
from outrider.envs.task import Task
from outrider.errors import RunError, UsageError
from outrider.spaces.agents import AGENT
from outrider.spaces.fields import MASK
from outrider.state import Stateful
from outrider.system.seeds import Seeds
from outrider.types import Array, Arrays, Progress, State

PLACES = {"room": 256, "cell": MAP_SIDE**2}  # the signals that give a position, and their ranges
NO_LEGAL_ACTION = "the action mask has no legal action{}. Always allow one, or end the episode."


class VectorEnv(Stateful):
    """Checks what goes into and comes out of a back end, and monitors its episodes."""

    saved = ("observations", "scores", "lengths", "lives", "visited")
    has_inactive_rows = False  # whether an environment that is not paused may be inactive

    def __init__(self, task: Task, num_envs: int, start: Callable[[], Backend]) -> None:
        self.task, self.num_envs, self._start, self.spaces = task, num_envs, start, task.spaces()
        self._step = 0  # the run's, to date episodes and errors
        self.changes, self.time = CallLog(), BEFORE_RESET  # time counts this batch's own steps
        self.observations: Arrays = {}
        self.scores = np.zeros(num_envs)
        self.agents = task.agents.names if task.agents else ()
        self.returns = np.zeros((num_envs, len(self.agents)))  # in a game, each agent's score
        self.lengths = np.zeros(num_envs, int)
        self.lives = np.zeros(num_envs, int)
        self._place = next((name for name in PLACES if name in task.family.signals), "")
        self.visited = np.zeros((num_envs, PLACES.get(self._place, 0)), bool)
        self._everyone = np.arange(num_envs)
        self._unpaused: Array | None = None
        sizes, continuous = self.spaces.actions.sizes, self.spaces.actions.num_continuous
        self._above = np.array([-1] * len(sizes) + [-np.inf] * continuous, np.float32)
        self._below = np.array(sizes + [np.inf] * continuous, np.float32)

    @cached_property
    def backend(self) -> Backend:
        """The back end, which starts at its first use: a warm-up's may have to close before."""
        return self._start()

    def start(self) -> Self:
        """Start the back end now, so that any failure to make it shows here."""
        _ = self.backend
        return self

    @property
    def on_device(self) -> DeviceSteps | None:
        """A way to step these environments without the host, if they have one."""
        return None

    @property
    def ages(self) -> Array:
        """The steps that a replay would repeat, for each part that is replayed on its own."""
        return self.lengths

    def reset(self) -> Arrays:
        self.observations, self.time, self._unpaused = self.backend.reset(), self.time + 1, None
        self._check_observations(self.observations, self._everyone)
        self._check_masks()
        self._clear(self._everyone)
        return self.observations

    def step(self, actions: Array, number: int = 0) -> tuple[Step, list[Episode]]:
        """Take the run's step `number`. Return it, and the episodes that it ended."""
        self._step, self.time = number, self.time + 1
        self._check_actions(actions)
        if self._unpaused is None:
            step = self.backend.step(actions)
        else:
            step = self._step_some(actions, self._unpaused)
        before, self.observations = self.observations, step.observations
        self._check_rewards(step.rewards)
        self._check_observations(step.observations, self._everyone)
        self._check_masks()
        if step.infos:
            self._check_final_obs(step, before)
        return step, self._monitor(step)

    def pause(self, paused: Array) -> None:
        """Let the back end leave these environments inactive until the next reset."""
        self._unpaused = np.flatnonzero(~paused) if paused.any() else None

    def call(self, request: EnvCall) -> list[Any]:
        """Return each environment's answer, and note the call in case it changes them."""
        answers = self.backend.call(request)
        self.note(request)
        return answers

    def note(self, request: EnvCall) -> None:
        """Keep a call, so that a replay repeats it."""
        self.changes.note(request, self.time, oldest_start=self.time - int(self.ages.max()))

    def state_dict(self) -> State:
        state = super().state_dict() | {"backend": self.backend.state_dict()} | self.changes_state()
        return state | {"returns": self.returns} if self.agents else state

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._load_changes(state)
        self.returns = state.get("returns", self.returns)

    def changes_state(self) -> State:
        changes = {"changes": self.changes.state_dict()} if self.changes else {}
        return {"time": self.time, **changes}

    def take_changes(self, state: State) -> None:
        """Apply now all the changes that the environments of another state have had."""
        if "changes" in state:
            self._load_changes(state)
        for _, request in self._missed_changes():
            self.backend.call(request)

    def replay(self, state: State, report: Progress) -> bool:
        """Bring the simulators back to a loaded state, and return whether they arrived."""
        own = state["backend"]
        if missed := self._missed_changes():
            own = {**own, "calls": by_episode_step(missed, self.time - self.ages)}
        reached = self.backend.replay(own, report)
        return reached is not None and all(
            np.array_equal(reached[name], saved) for name, saved in self.observations.items()
        )

    def obstacle_to_restoring(self) -> str:
        """Return why a `snapshot` of this moment could not be restored, or "" if it could."""
        if self.changes:
            return "a callback has changed the environment"
        state = self.backend.state_dict()
        return "" if state["lengths"] == [*map(len, state["actions"])] else why_not_replayed(state)

    def snapshot(self) -> Callable[[], str]:
        """Return a function that restores this moment after `lend`, and returns any failure."""
        state, seeds = self.state_dict(), self.backend.seeds

        def restore() -> str:
            self.backend.restart(seeds)
            return "" if self.replay(state, lambda *_: None) else why_not_replayed(state["backend"])

        return restore

    @contextmanager
    def lend(self, task: Task, seeds: Seeds, limit: int | None) -> Iterator["VectorEnv"]:
        """Yield the same simulators, to play other seeds' episodes inside any `task.wrap`."""
        backend, bare = self.backend, list(self.backend.envs)
        if task.wrap and not bare:
            raise UsageError("training uses subprocesses. Use --eval.copies separate.")
        try:
            if task.wrap:
                backend.envs[:] = map(task.wrap, bare)
            backend.restart(seeds, limit)
            yield VectorEnv(task, self.num_envs, start=lambda: backend)
        finally:
            backend.envs[:] = bare

    def close(self) -> None:
        if "backend" in vars(self):
            self.backend.close()

    def _load_changes(self, state: State) -> None:
        if "changes" in state:
            self.changes.load_state_dict(state["changes"])
        self.time = state["time"]

    def _missed_changes(self) -> list[tuple[int, EnvCall]]:
        missed = self.changes.catch_up()
        if any(request.kind == "call" and time != BEFORE_RESET for time, request in missed):
            self.backend.reset()  # a method may rely on there having been an episode
        return missed

    def _step_some(self, actions: Array, ids: Array) -> Step:
        """Return a step of every environment, in which those outside `ids` may be inactive."""
        step = self.backend.step(actions, ids)
        if len(step.rewards) == self.num_envs:
            return step

        def padded(values: Array) -> Array:
            whole = np.zeros((self.num_envs, *values.shape[1:]), values.dtype)
            whole[ids] = values
            return whole

        observations = take(self.observations, self._everyone)
        put(observations, ids, step.observations)
        step.observations, step.active = observations, padded(np.ones(len(ids), bool))
        step.rewards, step.terminated = padded(step.rewards), padded(step.terminated)
        step.done = padded(step.done)
        step.signals = {name: padded(values) for name, values in step.signals.items()}
        return step

    def _monitor(self, step: Step) -> list[Episode]:
        """Add a step to the episodes in progress, and return those that it ended."""
        self.scores += step.rewards
        self.lengths += 1 if step.active is None else step.active
        if self.agents:
            self.returns += step.signals["rewards"]
        if self._place:
            self.visited[self._everyone, step.signals[self._place]] = True
        if "lives" in step.signals and self.task.settings.life_loss_ends_episode:
            step.terminated = step.terminated | (step.signals["lives"] < self.lives)
            self.lives = step.signals["lives"].astype(int)
        if not step.infos:
            return []
        done = np.flatnonzero(step.done)
        episodes = [*map(self._episode, done.tolist(), step.infos)]
        self._clear(done)
        return episodes

    def _episode(self, env: int, info: dict[str, Any]) -> Episode:
        family, score, length = self.task.family, float(self.scores[env]), int(self.lengths[env])
        extras = {
            key: value
            for key, value in info.items()
            if key not in ("success", "is_success", *family.signals)
            and (not isinstance(value, float) or math.isfinite(value))
        }
        if self.agents:
            extras |= zip(map(return_key, self.agents), self.returns[env].tolist(), strict=True)
        visited = np.flatnonzero(self.visited[env]).tolist() if self._place else []
        if self._place == "room":
            extras |= {"rooms": len(visited), "room_ids": visited}
        success, cells = family.success(score, info), visited if self._place == "cell" else []
        return Episode(env, self._step, score, length, success, extras, cells)

    def _clear(self, envs: Array) -> None:
        self.scores[envs] = self.lengths[envs] = self.lives[envs] = self.visited[envs] = 0
        if self.agents:
            self.returns[envs] = 0

    def _check_actions(self, actions: Array) -> None:
        """Refuse a bad action, which EnvPool would play, or abort the process for."""
        if actions.shape != (self.num_envs, len(self._above)):
            raise RunError(f"actions have shape {actions.shape} for {self.num_envs} environments.")
        if self.spaces.actions.sizes:
            valid = (self._above < actions) & (actions < self._below)
        else:
            valid = np.isfinite(actions)
        if np.count_nonzero(valid) < valid.size:
            env = int(np.argmin(valid.all(axis=1)))
            raise RunError(f"non-finite or out-of-range action {actions[env]} {self._where(env)}.")

    def _check_final_obs(self, step: Step, before: Arrays) -> None:
        """Replace an invalid terminal observation by the one before. Refuse a truncated one."""
        unread = step.final_obs.pop(UNREAD, None)
        valid = self.spaces.is_valid(step.final_obs, within_bounds=True)
        if unread is not None and unread.any():
            valid = ~unread if valid is None else valid & ~unread
        if valid is None:
            return
        done = np.flatnonzero(step.done)
        if (rows := ~valid & step.terminated[done]).any():
            step.without_final_obs = done[rows]
            put(step.final_obs, rows, take(before, done[rows]))
        self._check_observations(step.final_obs, done)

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
        place = f"in environment {env} of {self.task.settings.id} at step {self._step}"
        if not self.agents:
            return place
        return f"for the agent {self.agents[self.observations[AGENT][env, 0]]!r} {place}"

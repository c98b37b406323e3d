"""A PettingZoo game as one Gymnasium environment, whose step is one decision of one agent.

Each observation is that of the agent whose turn it is. Agents that act at once are asked one after
another, and none sees another's choice. What a step means for each of them is its `Turn`.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from itertools import chain
from numbers import Real
from typing import Any

import gymnasium as gym
import numpy as np

from outrider.envs.contract import SUCCESS_KEYS, TERMINATED, TRUNCATED, TURN, Turn
from outrider.errors import RunError, UsageError
from outrider.spaces.agents import STATE, Agents
from outrider.spaces.fields import MASK
from outrider.spaces.trees import Space, refuse_sprawling
from outrider.types import State

MAX_STATE = 10_000  # numbers. A larger state is a picture, and would cost more than it tells


def is_game(env: Any) -> bool:
    """Return whether it has PettingZoo's interface, in which the spaces are methods."""
    names = set(dir(env))  # a property may raise before the first reset
    has_agents = bool(names & {"possible_agents", "agents", "num_agents"})
    is_other = isinstance(env, gym.Env) or "step_env" in names  # JAX's simulators have that
    return has_agents and not is_other and callable(getattr(env, "action_space", None))


def adapt(game: Any, limit: int | None) -> "GameEnv":
    """Return the adapter for a game, which is truncated after `limit` calls of its `step`."""
    return (TurnBasedGame if hasattr(game, "agent_iter") else ParallelGame)(game, limit)


class GameEnv(gym.Env[Any, Any], ABC):
    """Shows each agent its own view in turn, and checks PettingZoo's contract."""

    def __init__(self, game: Any, limit: int | None) -> None:
        self.game, self.limit, self.raw = game, limit, getattr(game, "unwrapped", game)
        self.metadata = getattr(game, "metadata", {})
        self.views: dict[Any, tuple[Any, Any]] = {}  # the observation and info of those to act
        self.finished: set[Any] = set()
        self.indices: dict[Any, int] = {}
        self._begin(seed=0)  # spaces, agents and a state need not exist before a reset
        self.ids = self._possible_agents()
        self.indices = {agent: i for i, agent in enumerate(self.ids)}
        seen, done = (self._spaces(name) for name in ("observation_space", "action_space"))
        infos = game.infos.values() if isinstance(self, TurnBasedGame) else ()  # of all agents
        parts = [*seen, *chain(*self.views.values()), *infos]
        has_masks = any(isinstance(part, Mapping) and MASK in [*part] for part in parts)
        self.agents = Agents(tuple(map(str, self.ids)), seen, done, None, has_masks)
        self.agents = replace(self.agents, state=self._state_space())
        self.observation_space = self.agents.observation_space
        self.action_space = self.agents.action_space

    def reset(self, *, seed: int | None = None, options: State | None = None) -> tuple[Any, State]:
        self.steps, self.finished = 0, set()
        self.players: set[Any] = set()  # those that have been in this episode
        self._state: Any = None
        self._begin(seed)
        self._shown = self._observation(self._mover(), *self.views[self._mover()])
        return self._shown, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, State]:
        self.turn, agent = Turn.of(len(self.ids)), self._mover()
        self.infos: list[Mapping[Any, Any]] = []  # of the agents that this step pays
        self.players.add(agent)
        del self.views[agent]
        self._move(agent, self.agents.action(self.indices[agent], action))
        info = _merged(self.infos) | {TURN: self.turn}
        if self.views:
            self._shown = self._observation(self._mover(), *self.views[self._mover()])
        else:
            for agent in self.players - self.finished:
                raise broken(agent, "left the game, and was neither terminated nor truncated")
        is_truncated = not self.views and TRUNCATED in self.turn.endings
        is_terminated = not self.views and not is_truncated
        return self._shown, float(self.turn.rewards.mean()), is_terminated, is_truncated, info

    @property
    def render_mode(self) -> str | None:
        return getattr(self.raw, "render_mode", None)

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self.raw.render_mode = mode

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.raw, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self.raw, name)

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        setattr(self.raw, name, value)
        return True

    @abstractmethod
    def _begin(self, seed: int | None) -> None:
        """Reset the game, and fill `views`."""

    @abstractmethod
    def _move(self, agent: Any, action: Any) -> None:
        """Take an agent's decision, report what came of it, and leave `views` empty at the end."""

    def _stepped(self) -> bool:
        """Count a step of the game, and return whether it has reached its limit."""
        self.steps, self._state = self.steps + 1, None
        return self.steps == self.limit

    def _pay(self, agent: Any, reward: Any, info: Any) -> None:
        try:
            number = float(reward.item() if isinstance(reward, np.ndarray) else reward)
        except (TypeError, ValueError):
            number = math.nan
        if not math.isfinite(number):
            raise broken(agent, f"got the reward {reward!r:.80}, which must be one finite number")
        self.turn.rewards[self._index(agent)] += number
        if isinstance(info, Mapping):
            self.infos.append(info)

    def _finish(self, agent: Any, terminated: bool, observation: Any) -> None:
        self.finished.add(agent)
        self.turn.endings[index := self._index(agent)] = TERMINATED if terminated else TRUNCATED
        if not terminated and observation is not None:
            self.turn.final_obs[index] = deepcopy(self._observation(agent, observation, None))

    def _mover(self) -> Any:
        for agent in self.views:
            if agent in self.finished:
                raise broken(agent, "is to act after it has finished, and may never come back")
            return agent
        raise RunError("the game has no agents after its reset. List them in `agents`.")

    def _index(self, agent: Any) -> int:
        if agent not in self.indices:
            raise broken(agent, "is not in `possible_agents`, which must list all that may join")
        return self.indices[agent]

    def _observation(self, agent: Any, own: Any, info: Any) -> State:
        mask = info.get(MASK) if isinstance(info, Mapping) else None
        has_mask = mask is not None or (isinstance(own, Mapping) and MASK in own)
        if has_mask and not self.agents.has_masks:
            raise broken(agent, f"has an {MASK}, though none came with the reset. Give it there")
        joint = self.agents.observation(self._index(agent), own, mask)
        if self.agents.state is not None:
            joint[STATE] = self._state = self.game.state() if self._state is None else self._state
        return joint

    def _possible_agents(self) -> list[Any]:
        return [*getattr(self.game, "possible_agents", self.game.agents)]

    def _spaces(self, name: str) -> tuple[Space, ...]:
        found = tuple(map(getattr(self.game, name), self.ids))
        for agent, space in zip(self.ids, found, strict=True):
            if not isinstance(space, gym.Space):
                raise UsageError(f"{name}({agent!r}) gave {space!r:.80}. Return a Gymnasium space.")
            refuse_sprawling(space, name)
        return found

    def _state_space(self) -> Space | None:
        # state() is optional, and some games have a variable of that name.
        with suppress(NotImplementedError, AttributeError, TypeError):
            state = np.asarray(self.game.state())
            if state.dtype.kind in "biuf" and 0 < state.size <= MAX_STATE:
                return gym.spaces.Box(-np.inf, np.inf, state.shape, np.float32)
        return None


class TurnBasedGame(GameEnv):
    """An `AECEnv`. An agent is paid when its turn comes again, as `last` has it."""

    def _begin(self, seed: int | None) -> None:
        self.game.reset(seed=seed)
        self.views, self.owed = {}, Counter[Any]()  # the sum of `rewards` since each agent's move
        if self.game.agents:
            agent, *_, info = self._selected()
            self.views[agent] = self.game.observe(agent), info

    def _move(self, agent: Any, action: Any) -> None:
        game = self.game
        game.step(action)
        del self.owed[agent]
        self.owed.update(getattr(game, "rewards", {}))
        is_late = self._stepped()
        while game.agents:
            agent, reward, terminated, truncated, info = self._selected()
            if not (terminated or truncated):
                break
            self._pay(agent, reward, info)
            self._finish(agent, terminated, None if terminated else game.observe(agent))
            game.step(None)
        if is_late:
            for agent in game.agents:
                self._pay(agent, game._cumulative_rewards[agent], game.infos[agent])
                self._finish(agent, game.terminations[agent], game.observe(agent))
        elif game.agents:
            self._pay(agent, reward, info)
            self.views[agent] = game.observe(agent), info

    def _pay(self, agent: Any, reward: Any, info: Any) -> None:
        super()._pay(agent, reward, info)
        if (owed := self.owed[agent]) and abs(reward - owed) > 1e-3 * (1 + abs(owed)):
            raise broken(
                agent,
                f"has earned {owed} since its last move, but last() gives {reward}. In step, zero"
                " the mover's `_cumulative_rewards`, fill `rewards`, and call _accumulate_rewards",
            )

    def _selected(self) -> tuple[Any, ...]:
        """Return the agent whose turn it is, and its reward, termination, truncation and info."""
        if (agent := self.game.agent_selection) not in self.game.agents or agent in self.finished:
            raise broken(agent, "is selected, though it has finished or is not in `agents`")
        try:
            return agent, *self.game.last(observe=False)[1:]
        except KeyError:
            for name in ("_cumulative_rewards", "terminations", "truncations", "infos"):
                if agent not in getattr(self.game, name):
                    raise broken(agent, f"is in `agents`, so it must be in `{name}`") from None
            raise


class ParallelGame(GameEnv):
    """A `ParallelEnv`, which steps once every agent has chosen."""

    def _begin(self, seed: int | None) -> None:
        first = self.game.reset(seed=seed)
        if not (isinstance(first, tuple) and len(first) == 2 and _are_dicts(first)):
            raise UsageError("reset must return (observations, infos), each a dict by agent.")
        self._ask(*first)

    def _move(self, agent: Any, action: Any) -> None:
        self.chosen[agent] = action
        if self.views:
            return
        outcome, is_late = self.game.step(self.chosen), self._stepped()
        if not (isinstance(outcome, tuple) and len(outcome) == 5 and _are_dicts(outcome)):
            raise UsageError(
                "step must return (observations, rewards, terminations, truncations, infos), each a"
                " dict by agent."
            )
        observations, rewards, terminations, truncations, infos = outcome
        for agent in self.chosen:
            if not (agent in rewards and agent in terminations and agent in truncations):
                raise broken(agent, "acted, so step must give its reward, termination, truncation")
        for agent in [agent for agent in rewards if agent not in self.finished]:
            self._pay(agent, rewards[agent], infos.get(agent))
            if truncations.get(agent) and not terminations.get(agent) and agent not in observations:
                raise broken(agent, "was truncated, so it needs a last observation, for its value")
            if terminations.get(agent) or truncations.get(agent) or is_late:
                self._finish(agent, terminations.get(agent), observations.get(agent))
        for agent in self.chosen.keys() - self.finished - {*self.game.agents}:
            raise broken(agent, "left `agents`, and was neither terminated nor truncated")
        if not is_late:
            self._ask(observations, infos)

    def _ask(self, observations: Mapping[Any, Any], infos: Mapping[Any, Any]) -> None:
        for agent in self.game.agents:
            if agent not in observations:
                raise broken(agent, "is in `agents`, so it needs an observation")
            if agent in self.finished:
                raise broken(agent, "has finished, so it must leave `agents` and never come back")
        self.views = {agent: (observations[agent], infos.get(agent)) for agent in self.game.agents}
        self.chosen: dict[Any, Any] = {}


def broken(agent: Any, rule: str) -> RunError:
    return RunError(f"the environment breaks PettingZoo's contract: the agent {agent!r} {rule}.")


def _merged(infos: list[Mapping[Any, Any]]) -> State:
    """Merge the agents' infos: a number is their mean, and success needs all of them."""
    merged = {key: value for info in infos for key, value in info.items() if key != MASK}
    for key in merged:
        values = [info[key] for info in infos if key in info]
        if len(values) > 1 and all(isinstance(value, Real | np.bool_) for value in values):
            mean = sum(map(float, values)) / len(values)
            merged[key] = all(values) if key in SUCCESS_KEYS else mean
    return merged


def _are_dicts(parts: tuple[Any, ...]) -> bool:
    return all(isinstance(part, Mapping) for part in parts)

"""A `CompiledEnv` with several agents, as Python."""

from typing import Any

import gymnasium as gym
import numpy as np

from outrider.envs.compiled.env import CompiledEnv
from outrider.envs.pettingzoo import GameEnv
from outrider.errors import RunError
from outrider.spaces.trees import Space

NO_SUCH_AGENT = "current_agent gave {}. Return an index into possible_agents, which has {}."


def is_compiled_game(env: Any) -> bool:
    inner = env.unwrapped if isinstance(env, gym.Env) else None
    return isinstance(inner, CompiledEnv) and bool(inner.possible_agents)


class CompiledGame(GameEnv):
    """All its agents play until the episode ends."""

    def _possible_agents(self) -> list[Any]:
        return [*self.raw.possible_agents]

    def _spaces(self, name: str) -> tuple[Space, ...]:
        return (getattr(self.game, name),) * len(self.ids)

    def _state_space(self) -> None:
        return None

    def _begin(self, seed: int | None) -> None:
        self._ask(*self.game.reset(seed=seed))

    def _move(self, agent: Any, action: Any) -> None:
        observation, reward, terminated, truncated, info = self.game.step(action)
        rewards = np.where(np.arange(len(self.ids)) == self.indices[agent], reward, 0.0)
        self.raw.share_reward(self.raw.state, rewards)
        for agent, share in zip(self.ids, rewards, strict=True):
            self._pay(agent, share, info)
            if terminated or truncated:
                self._finish(agent, terminated, None)
        if not (terminated or truncated):
            self._ask(observation, info)

    def _ask(self, observation: Any, info: Any) -> None:
        index, names = int(self.raw.current_agent(self.raw.state)), self.raw.possible_agents
        if not 0 <= index < len(names):
            raise RunError(NO_SUCH_AGENT.format(index, len(names)))
        self.views = {names[index]: (observation, info)}

"""Observations in plain English, of only what the agent can see."""

import string
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from outrider.envs.families.base import Env
from outrider.envs.families.crafter import CrafterEnv
from outrider.envs.families.minigrid import is_minigrid
from outrider.errors import UsageError
from outrider.spaces.trees import Space
from outrider.tools.captions.crafter import describe_game
from outrider.tools.captions.minigrid import describe_view

DESCRIPTION = spaces.Text(100_000, charset=string.printable)


class Captions(gym.ObservationWrapper[Any, Any, Any]):
    """Adds `description` to each observation of a MiniGrid, BabyAI or Crafter environment.

    An observation that is no dict moves to the key `image`. `env` may also be a `crafter.Env`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(CrafterEnv(env) if hasattr(env, "_local_view") else env)
        if (describe := captioner(self.env)) is None:
            raise UsageError("only MiniGrid, BabyAI and Crafter environments have captions.")
        self._describe = describe
        self.observation_space = with_description_space(self.env.observation_space)

    def observation(self, observation: Any) -> dict[str, Any]:
        return with_description(observation, self._describe())


def captioner(env: Env) -> Callable[[], str] | None:
    """What describes the observation that `env` has just given, if anything can."""
    inner: Any = env.unwrapped
    if isinstance(inner, CrafterEnv):
        return lambda: describe_game(inner.game)
    if not is_minigrid(env):
        return None

    def describe() -> str:
        # Not from the observation, which a wrapper may have turned into pixels.
        grid, is_visible = inner.gen_obs_grid(env.get_wrapper_attr("agent_view_size"))
        return describe_view(grid.encode(is_visible))

    return describe


def with_description(observation: Any, description: Any) -> dict[str, Any]:
    parts = observation if isinstance(observation, dict) else {"image": observation}
    return {**parts, "description": description}


def with_description_space(space: Space) -> Space:
    parts = space.spaces if isinstance(space, spaces.Dict) else space
    return spaces.Dict(with_description(parts, DESCRIPTION))

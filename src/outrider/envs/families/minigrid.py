"""MiniGrid and BabyAI: a view of cells, a direction and a mission."""

import io
import re
import string
from contextlib import redirect_stdout
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from outrider.envs.episodes import MAP_SIDE
from outrider.envs.families.base import Env, Family
from outrider.errors import UsageError
from outrider.spaces.trees import Space
from outrider.types import Array, Arrays

MISSION = spaces.Text(512, min_length=0, charset=string.printable)
BOX, GREY = 7, 5  # MiniGrid's codes


def is_minigrid(env: Env) -> bool:
    return _descends_from(env.unwrapped, "MiniGridEnv")


def mission_tokens(env_id: str) -> int:
    """Return the most words and symbols of a mission. Some levels give up to four instructions."""
    return 64 if re.fullmatch("MiniGrid-.+|BabyAI-(?!.*(Boss|Seq)).+", env_id) else 80


def is_mission(space: Space) -> bool:
    return _descends_from(space, "MissionSpace")


def _descends_from(value: object, name: str) -> bool:
    """Return what `isinstance` would, without importing MiniGrid."""
    return any(base.__name__ == name for base in type(value).__mro__)


class MiniGrid(Family):
    ids = r"(MiniGrid|BabyAI)-.+"
    needs: ClassVar = {"minigrid": "minigrid"}
    default_preset = "minigrid"
    layout = "grid"
    same_on_envpool = True
    pool_flaws: ClassVar = {
        "MiniGrid-ObstructedMaze-1Dl.*": "its grid is 16×16, not 11×6",
        "BabyAI-(SynthS5R2|MiniBossLevel)-v0": "a reset never ends if the agent's room is crowded",
    }
    ends_itself = True

    @property
    def signals(self) -> tuple[str, ...]:
        return ("cell",)

    def success(self, score: float, info: dict[str, Any]) -> bool:
        return score > 0

    def make(self) -> Env:
        return _QuietReset(super().make())

    def read_signals(self, env: Env, info: dict[str, Any]) -> list[Any]:
        return [_cell(np.asarray(env.get_wrapper_attr("agent_pos")))]

    def pool_spaces(self, observation: Space, action: Space) -> tuple[Space, Space]:
        assert isinstance(observation, spaces.Dict)
        return spaces.Dict({**observation.spaces, "mission": MISSION}), action

    def pool_observations(self, observations: Any) -> Any:
        padded = np.ascontiguousarray(observations["mission"])
        return {**observations, "mission": padded.view(f"S{padded.shape[1]}").ravel().tolist()}

    def pool_terminated(self, terminated: Array, truncated: Array, rewards: Array) -> Array:
        # EnvPool calls an end on the last allowed step a truncation. Only an end pays.
        ended_by_task: Array = terminated | (truncated & (rewards != 0))
        return ended_by_task

    def pool_info(self, info: dict[str, Any]) -> Arrays:
        return {"cell": _cell(info["agent_pos"])}


class ObstructedMaze(MiniGrid):
    """EnvPool's, corrected: it paints the grey boxes blue, and starts Full in a side room."""

    ids = r"MiniGrid-ObstructedMaze-.+"

    def pool_task(self) -> tuple[str, dict[str, Any]]:
        pool_id, options = super().pool_task()
        if "-Full-" in self.id:
            options = {"agent_room": (1, 1), **options}
        return pool_id, options

    def pool_observations(self, observations: Any) -> Any:
        cells = observations["image"]
        np.copyto(cells[..., 1], GREY, where=cells[..., 0] == BOX)
        return super().pool_observations(observations)


class MiniGridOnPython(MiniGrid):
    """Tasks whose layouts EnvPool gets wrong, so that many cannot be solved."""

    ids = r"MiniGrid-MultiRoom-.+|BabyAI-ActionObjDoor-.+"
    same_on_envpool = False
    pool_flaws: ClassVar = {
        "MiniGrid-MultiRoom-.+": "many of its doors open onto walls",
        "BabyAI-ActionObjDoor-.+": "it locks doors",
    }


def _cell(positions: Array) -> Array:
    cells: Array = np.minimum(positions, MAP_SIDE - 1) @ (MAP_SIDE, 1)
    return cells


class _QuietReset(gym.Wrapper[Any, Any, Any, Any]):
    """Silences a reset, since BabyAI prints every layout that it rejects."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        try:
            with redirect_stdout(io.StringIO()):
                return self.env.reset(**kwargs)
        except FileNotFoundError as error:  # minigrid 3.3 lacks the patterns of its WFC tasks
            raise UsageError(
                f"the minigrid package lacks its file {error.filename}. Install minigrid from its"
                " source, or train with --backend envpool."
            ) from None

"""Atari: 84×84 grey frames, four to a step and four to a stack, scored by the whole game."""

import re
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces

from outrider.envs.families.base import Env, Family, envpool
from outrider.settings.task import EnvSettings
from outrider.spaces.trees import Space
from outrider.types import Arrays

ID = re.compile(r"(?P<ale>ALE/)?(?P<game>[A-Za-z0-9]+?)(?P<raw>NoFrameskip)?-v(?P<version>[045])")
# The games on which reward is sparse and exploration hard (Bellemare et al. 2016).
HARD_EXPLORATION = "Freeway Gravitar MontezumaRevenge Pitfall PrivateEye Solaris Venture"
ROOM_ADDRESS = 3  # in Montezuma's RAM
NOOP_MAX = 30


class Atari(Family):
    needs: ClassVar = {"ale_py": "ale-py", "cv2": "opencv-python-headless"}
    layout = "chw"
    frame_stack = 4
    same_on_envpool = True
    portable_kwargs = ("repeat_action_probability", "full_action_space", "mode", "difficulty")
    bytes_per_env = 1_500_000
    ends_itself = is_atari = True

    def __init__(self, settings: EnvSettings) -> None:
        super().__init__(settings)
        parts = ID.fullmatch(self.id)
        assert parts
        self.game = parts["game"]
        # `Pong-v4` and `Pong-v0` skip a random number of frames themselves.
        self.random_skip = not parts["raw"] and parts["version"] != "5"
        sticky = settings.sticky_actions
        if sticky is None:
            sticky = 0.25 if parts["ale"] or parts["version"] == "0" else 0.0
        self.kwargs = {"repeat_action_probability": sticky, **settings.kwargs}

    @classmethod
    def has(cls, env_id: str) -> bool:
        parts = ID.fullmatch(env_id)
        if not parts or (parts["version"] == "5" and parts["raw"]):
            return False
        if parts["ale"]:
            return parts["version"] == "5"
        if env_id in gym.registry:
            return "ale_py" in str(gym.registry[env_id].entry_point)
        pool = envpool()
        if pool is None:
            return bool(parts["raw"])
        entry = pool.registration.registry.specs.get(f"{parts['game']}-v5")
        return bool(entry) and entry[0] == "envpool.atari"

    @property
    def preset(self) -> str:
        return "atari-explore" if self.game in HARD_EXPLORATION.split() else "atari"

    @property
    def signals(self) -> tuple[str, ...]:
        return ("lives", "room") if self.game == "MontezumaRevenge" else ("lives",)

    def make(self) -> Env:
        if self.random_skip:
            env, skip = self._make(self.id, self.kwargs), 1
        else:
            env, skip = self._make(f"ALE/{self.game}-v5", {**self.kwargs, "frameskip": 1}), 4
        return _Readings(gym.wrappers.AtariPreprocessing(env, NOOP_MAX, skip), self.signals)

    def pool_task(self) -> tuple[str, dict[str, Any]]:
        options = {"stack_num": 1, "noop_max": NOOP_MAX, "use_fire_reset": False, **self.kwargs}
        return self.id if self.random_skip else f"{self.game}-v5", options

    def pool_spaces(self, observation: Space, action: Space) -> tuple[Space, Space]:
        assert isinstance(observation, spaces.Box)
        return spaces.Box(0, 255, observation.shape[1:], observation.low.dtype), action

    def pool_info(self, info: dict[str, Any]) -> Arrays:
        readings = {"lives": info["lives"], "room": info["ram"][:, ROOM_ADDRESS]}
        return {name: readings[name] for name in self.signals}


class _Readings(gym.Wrapper[Any, Any, Any, Any]):
    """Gives the same `info` as EnvPool does."""

    def __init__(self, env: Env, signals: tuple[str, ...]) -> None:
        super().__init__(env)
        self._signals = signals
        self._ale = env.get_wrapper_attr("ale")

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        frame, reward, terminated, truncated, _ = self.env.step(action)
        readings = {"lives": self._ale.lives(), "room": int(self._ale.getRAM()[ROOM_ADDRESS])}
        info = {name: readings[name] for name in self._signals}
        return frame, reward, terminated, truncated, info

"""Atari: 84×84 grey frames, four to a step and four to a stack, scored by the whole game."""

import re
from collections.abc import Iterator
from typing import Any, ClassVar

import gymnasium as gym
from gymnasium import spaces

from outrider.envs.families.base import Env, Family, envpool
from outrider.errors import UsageError
from outrider.spaces.fields import Layout
from outrider.spaces.trees import Space
from outrider.types import Arrays

ID = re.compile(r"(?P<ale>ALE/)?(?P<game>[A-Za-z0-9]+?)(?P<raw>NoFrameskip)?-v(?P<version>[045])")
# The games on which reward is sparse and exploration hard (Bellemare et al. 2016).
HARD_EXPLORATION = "Freeway Gravitar MontezumaRevenge Pitfall PrivateEye Solaris Venture"
# The games whose screens have more than 210 rows.
TALL = (
    "Adventure|AirRaid|Carnival|JourneyEscape|KeystoneKapers|KingKong|Klax|LaserGates|MrDo|Pacman"
    "|Pooyan|SirLancelot|SpaceWar"
)
ROOM_ADDRESS = 3  # in Montezuma's RAM
NOOP_MAX = 30
FRAME_SKIP = 4


class Atari(Family):
    needs: ClassVar = {"ale_py": "ale-py", "cv2": "opencv-python-headless"}
    layout: Layout = "chw"
    frame_stack = 4
    same_on_envpool = True
    pool_flaws: ClassVar = {f"(ALE/)?({TALL})(NoFrameskip)?-v.": "it cuts off the screen's foot"}
    portable_kwargs = ("repeat_action_probability", "full_action_space", "mode", "difficulty")
    bytes_per_env = 1_500_000
    ends_itself = is_atari = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        settings, parts = self.settings, ID.fullmatch(self.id)
        assert parts
        self.game = parts["game"]
        # `Pong-v4` and `Pong-v0` skip a random number of frames themselves.
        self.random_skip = not parts["raw"] and parts["version"] != "5"
        sticky = settings.sticky_actions
        if sticky is None:
            sticky = 0.25 if parts["ale"] or parts["version"] == "0" else 0.0
        self.kwargs = {"repeat_action_probability": sticky, **settings.kwargs}
        self.reads_ram = self.kwargs.get("obs_type") == "ram"
        if self.reads_ram:
            self.layout, self.frame_stack = "auto", 1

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
        if self.reads_ram:
            return self.default_preset
        return "atari-explore" if self.game in HARD_EXPLORATION.split() else "atari"

    @property
    def scouting_preset(self) -> str | None:
        return None if self.reads_ram else "atari-scout"

    @property
    def signals(self) -> tuple[str, ...]:
        return ("lives", "room") if self.game == "MontezumaRevenge" else ("lives",)

    def notices(self) -> Iterator[str]:
        yield from super().notices()
        if self.kwargs.get("obs_type") == "rgb":
            yield "The agent still sees 84×84 grey frames. For colour, name a factory of your own."
        if self.settings.sticky_actions not in (None, self.kwargs["repeat_action_probability"]):
            yield "repeat_action_probability in --env-kwargs replaces env.sticky_actions."

    def make(self) -> Env:
        if self.kwargs.get("sound_obs"):
            raise UsageError(
                f"{self.id} is preprocessed as frames, without sound. Remove sound_obs from"
                " --env-kwargs, or name a factory of your own."
            )
        env_id, skip = self.id, self.kwargs.get("frameskip")
        if not self.random_skip:
            env_id = f"ALE/{self.game}-v5"
            skip = FRAME_SKIP if skip is None else skip
        # The wrapper repeats actions where it can, since it also merges the last two frames.
        repeats = 1
        if isinstance(skip, int) and not (self.random_skip or self.reads_ram):
            repeats, skip = skip, 1
        own = {} if skip is None else {"frameskip": tuple(skip) if isinstance(skip, list) else skip}
        # The wrapper reads the screen itself, so the emulator's own observation is the cheapest.
        env = self._make(env_id, {**self.kwargs, **own, "obs_type": "ram"})
        if not self.reads_ram:
            env = gym.Wrapper(env)
            env.observation_space = spaces.Box(0, 255, env.get_wrapper_attr("ale").getScreenDims())
            first = env.get_wrapper_attr("get_action_meanings")()[0]
            if first == "NOOP" and not self.kwargs.get("continuous"):
                env = gym.wrappers.AtariPreprocessing(env, NOOP_MAX, repeats)
            else:
                env = gym.wrappers.AtariPreprocessing(_Noops(env), 0, repeats)
        return _Readings(env, self.signals)

    def pool_task(self) -> tuple[str, dict[str, Any]]:
        if self.kwargs.get("stack_num", 1) != 1 or not self.kwargs.get("gray_scale", True):
            raise UsageError(
                f"{self.id} is always a stack of four grey frames. Remove stack_num and gray_scale"
                " from --env-kwargs."
            )
        options = {"stack_num": 1, "noop_max": NOOP_MAX, "use_fire_reset": False, **self.kwargs}
        return self.id if self.random_skip else f"{self.game}-v5", options

    def pool_spaces(self, observation: Space, action: Space) -> tuple[Space, Space]:
        assert isinstance(observation, spaces.Box)
        return spaces.Box(0, 255, observation.shape[1:], observation.low.dtype), action

    def pool_info(self, info: dict[str, Any]) -> Arrays:
        readings = {"lives": info["lives"], "room": info["ram"][:, ROOM_ADDRESS]}
        return {name: readings[name] for name in self.signals}


class _Noops(gym.Wrapper[Any, Any, Any, Any]):
    """Starts episodes with the emulator's own no-ops, for a game whose action 0 is not one."""

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        first, ale = self.env.reset(**kwargs), self.get_wrapper_attr("ale")
        for _ in range(self.np_random.integers(1, NOOP_MAX + 1)):
            ale.act(0)
        return first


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

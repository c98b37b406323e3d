"""The family of an environment that nothing more is known about."""

import importlib
import importlib.util
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Self

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from outrider.errors import require
from outrider.settings.task import EnvSettings
from outrider.spaces.fields import Layout
from outrider.spaces.trees import Space
from outrider.types import Array, Arrays

Env = gym.Env[Any, Any]


def envpool() -> Any:
    """Return EnvPool's module, or None on a platform that lacks it."""
    return importlib.import_module("envpool") if importlib.util.find_spec("envpool") else None


def envpool_ids() -> list[str]:
    pool = envpool()
    return list(pool.list_all_envs()) if pool else []


class Family:
    """How one task is made and read on each back end."""

    ids: ClassVar[str] = "(?!)"  # a regular expression
    needs: ClassVar[dict[str, str]] = {}  # Gymnasium's version imports these modules' packages
    default_preset: ClassVar[str] = "default"
    layout: Layout = "auto"
    frame_stack: int = 1
    action_repeat: ClassVar[int] = 1
    same_on_envpool: ClassVar[bool] = False  # known to be the task that Gymnasium has
    # Except for the ids that match these, each with what differs. `make bench-backends` finds them.
    pool_flaws: ClassVar[dict[str, str]] = {"Taxi-v3": "it gives no action mask"}
    portable_kwargs: ClassVar[tuple[str, ...]] = ()  # those that both back ends understand
    worth_threads: ClassVar[bool] = True  # a step costs more than waking a thread
    bytes_per_env: ClassVar[int] = 50_000
    is_atari: ClassVar[bool] = False
    ends_itself: ClassVar[bool] = False  # the simulator has a step limit of its own

    def __init__(
        self, settings: EnvSettings, env_id: str | None = None, spec: EnvSpec | None = None
    ) -> None:
        self.settings = settings
        self.id = env_id or settings.id or ""  # however the settings spell it
        self.spec = spec  # its registration, if a user's module may have changed it
        self.wrappers: Sequence[Callable[[Env], Any]] = ()  # those that the settings name

    def with_settings(self, settings: EnvSettings) -> Self:
        family = type(self)(settings, self.id, self.spec)
        family.wrappers = self.wrappers
        return family

    @classmethod
    def has(cls, env_id: str) -> bool:
        return bool(re.fullmatch(cls.ids, env_id))

    @property
    def is_unknown_to_gymnasium(self) -> bool:
        """Whether Gymnasium lacks this id, so that only EnvPool can have it."""
        return type(self) is Family and self.id not in gym.registry

    @property
    def preset(self) -> str:
        return self.default_preset

    @property
    def scouting_preset(self) -> str | None:
        """The preset for a run with --scout, if it differs."""
        return None

    @property
    def signals(self) -> tuple[str, ...]:
        """The names of what is read at every step, for reports and never for the agent."""
        return ()

    def success(self, score: float, info: dict[str, Any]) -> bool | None:
        flag = info.get("is_success", info.get("success"))
        return None if flag is None else bool(flag)

    def notices(self) -> Iterator[str]:
        """Yield a notice for each keyword that does not do what it seems to."""
        if self.settings.max_episode_steps and "max_episode_steps" in self.settings.kwargs:
            yield "--max-episode-steps replaces the max_episode_steps in --env-kwargs."

    # Gymnasium

    def import_simulator(self) -> None:
        for module, package in self.needs.items():
            require(module, package, f"{self.id} on Gymnasium")

    def make(self) -> Env:
        """Return one environment. If frames are stacked, it gives only the newest."""
        return self._make(self.id, self.settings.kwargs)

    def read_signals(self, env: Env, info: dict[str, Any]) -> list[Any]:
        return [info[name] for name in self.signals]

    def _make(self, env_id: str, kwargs: dict[str, Any]) -> Env:
        self.import_simulator()
        replaced = {"max_episode_steps": -1} if self.settings.max_episode_steps else {}
        return gym.make(self.spec or env_id, **{"disable_env_checker": True, **kwargs, **replaced})

    # EnvPool

    @property
    def pool_flaw(self) -> str | None:
        """How EnvPool's task is known to differ from Gymnasium's, after any correction."""
        flaws = self.pool_flaws.items()
        return next((flaw for ids, flaw in flaws if re.fullmatch(ids, self.id)), None)

    def pool_task(self) -> tuple[str, dict[str, Any]]:
        """Return EnvPool's id and options for this task."""
        return self.id, dict(self.settings.kwargs)

    def pool_spaces(self, observation: Space, action: Space) -> tuple[Space, Space]:
        """Return EnvPool's spaces as Gymnasium's version has them."""
        return observation, action

    def pool_observations(self, observations: Any) -> Any:
        return observations

    def pool_actions(self, actions: Any) -> Any:
        return actions

    def pool_terminated(self, terminated: Array, truncated: Array, rewards: Array) -> Array:
        return terminated

    def pool_info(self, info: dict[str, Any]) -> Arrays:
        """Return the signals, and the scalars that are worth logging at an episode's end."""
        return {
            key: value
            for key, value in info.items()
            if key not in ("env_id", "elapsed_step") and getattr(value, "ndim", 0) == 1
        }

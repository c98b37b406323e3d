"""Outrider trains on-policy agents: PPO and VPG, with exploration bonuses."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outrider.agent import Agent
    from outrider.api.saved import evaluate, load, make_env
    from outrider.api.training import Run, resume, train
    from outrider.config.settings import Config
    from outrider.core.errors import RunError, UsageError
    from outrider.evaluation.captions import Captions
    from outrider.learn.extra_losses import Loss
    from outrider.rewards.bonus import Bonus

__all__ = [
    "Agent",
    "Bonus",
    "Captions",
    "Config",
    "Loss",
    "Run",
    "RunError",
    "UsageError",
    "evaluate",
    "load",
    "make_env",
    "resume",
    "train",
]

# By default torch's idle threads spin for milliseconds, on the cores that the simulators need.
# Much less, and they sleep between two operations. OpenMP reads this when torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "50000")

# Imported on first use: `outrider --help` and environment subprocesses need no torch.
_HOMES = {
    "agent": ("Agent",),
    "api.saved": ("evaluate", "load", "make_env"),
    "api.training": ("Run", "resume", "train"),
    "config.settings": ("Config",),
    "core.errors": ("RunError", "UsageError"),
    "evaluation.captions": ("Captions",),
    "learn.extra_losses": ("Loss",),
    "rewards.bonus": ("Bonus",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

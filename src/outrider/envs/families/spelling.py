"""The plain id behind a spelling such as `ale_py:ALE/Pong-v5` or `CartPole`."""

import importlib
import importlib.util
import re

import gymnasium as gym

from outrider.settings.task import EnvSettings

HOMES = ("gymnasium", "minigrid", "ale_py", "crafter", "envpool")  # of the known families' ids
VERSION = re.compile(r"-v\d+$")
# Gymnasium dropped these ids and kept their tasks. EnvPool's tasks of these names are others.
RENAMED = {"Taxi-v3": "Taxi-v4"}


def plain_id(settings: EnvSettings) -> str:
    """Return the id with its version and without its module, which must have been imported."""
    name = (settings.id or "").rpartition(":")[2]
    if name in gym.registry:
        return name
    if not VERSION.search(name):
        register_families()
        return newest(name)
    return name if settings.backend == "envpool" else RENAMED.get(name, name)


def is_home(where: object) -> bool:
    """Return whether a module or an entry point is in one of the known families' packages."""
    return not str(where).endswith(".py") and re.split(r"[.:]", str(where))[0] in HOMES


def newest(env_id: str) -> str:
    """Return the highest registered version of an id, or the id itself if there is none."""
    name = VERSION.sub("", env_id)
    specs = [spec for key, spec in gym.registry.items() if VERSION.sub("", key) == name]
    return max(specs, key=lambda spec: spec.version or 0).id if specs else env_id


def register_families() -> None:
    for module in ("minigrid", "ale_py"):
        if importlib.util.find_spec(module):
            importlib.import_module(module)

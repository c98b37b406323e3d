"""Settings by dotted key, and the short names that stand for them."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic.fields import FieldInfo

from outrider.config.settings import Config
from outrider.config.values import Section
from outrider.core.errors import UsageError, suggest

ALGORITHM = "ALGO"  # stands for the section of whichever algorithm is chosen

SHORT_NAMES = {
    "env": "env.id",
    "bonus": "bonus.name",
    "total_steps": "run.total_steps",
    "seed": "run.seed",
    "device": "run.device",
    "threads": "run.threads",
    "backend": "env.backend",
    "env_kwargs": "env.kwargs",
    "max_episode_steps": "env.max_episode_steps",
    "num_envs": "rollout.num_envs",
    "num_steps": "rollout.num_steps",
    "minibatch_size": f"{ALGORITHM}.minibatch_size",
    "epochs": f"{ALGORITHM}.epochs",
    "learning_rate": f"{ALGORITHM}.learning_rate",
    "ent_coef": f"{ALGORITHM}.ent_coef",
    "recompute_advantages": f"{ALGORITHM}.recompute_advantages",
    "extra_loss": f"{ALGORITHM}.extra_loss",
    "gamma": "reward.gamma",
    "encoder": "network.encoder",
    "memory": "network.memory",
    "init_from": "run.init_from",
    "eval_every": "eval.every",
    "checkpoint_every": "checkpoint.every",
    "stop_at_return": "run.stop_at_return",
    "stop_at_success": "run.stop_at_success",
    "time_limit": "run.time_limit",
    "workers": "parallel.workers",
    "worker_mode": "parallel.mode",
    "wandb": "wandb.enabled",
}


def _all_fields() -> dict[str, FieldInfo]:
    fields: dict[str, FieldInfo] = {}
    for name, info in Config.model_fields.items():
        if isinstance(info.default, Section):
            inner = type(info.default).model_fields
            fields |= {f"{name}.{key}": field for key, field in inner.items()}
        else:
            fields[name] = info
    return fields


FIELDS = _all_fields()
SECTIONS = {key.partition(".")[0] for key in FIELDS if "." in key}


def for_algorithm(key: str, algo: str) -> str:
    return key.replace(ALGORITHM, algo)


def short_name(key: str) -> str:
    """The name that users know a setting by."""
    general = re.sub(r"^(ppo|vpg)\.", f"{ALGORITHM}.", key)
    return next((name for name, full in SHORT_NAMES.items() if full == general), key)


def spell(name: str) -> str:
    """Dashes, underscores and letter case do not matter in a name."""
    return name.strip().lower().replace("-", "_")


def flatten(settings: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Values by full key, from any mix of sections, dotted keys and short names."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, Section):
            value = value.model_dump(exclude_unset=True)
        is_section = isinstance(value, Mapping) and spell(name) in SECTIONS
        pairs = {f"{name}.{key}": value[key] for key in value} if is_section else {name: value}
        for spelling, item in pairs.items():
            key = _full_key(spelling, source)
            if key in flat:
                raise UsageError(f"{source} sets {key} twice. Keep one of them.")
            flat[key] = item
    return flat


def nest(flat: Mapping[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def values_of(config: Config) -> dict[str, Any]:
    """Every setting by full key, as it is written in a file."""
    return flatten(config.model_dump(), "the config")


def replace(config: Config, changes: Mapping[str, Any]) -> Config:
    return Config.model_validate(nest({**values_of(config), **changes}))


def _full_key(name: str, source: str) -> str:
    key = name if name.startswith(ALGORITHM) else SHORT_NAMES.get(spell(name), spell(name))
    if key in FIELDS or key in SHORT_NAMES.values():
        return key
    # A right name in the wrong section is nearer than any similar spelling.
    moved = [known for known in FIELDS if known.endswith("." + key.rpartition(".")[2])]
    names = moved or [*SHORT_NAMES, *FIELDS]
    if "-" in name:
        names = [known.replace("_", "-") for known in names]
    hint = suggest(name, names) or (f" Did you mean {names[0]}?" if moved else "")
    raise UsageError(
        f"unknown setting {name!r} in {source}.{hint or ' `outrider train --help` lists them.'}"
    )

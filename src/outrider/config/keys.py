"""Settings by dotted key, such as ppo.clip, with their descriptions and traits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from outrider.config.schema import ALGORITHMS, Config
from outrider.errors import UsageError, suggest
from outrider.settings.learning import UpdateSettings
from outrider.settings.traits import Needs, Short, Trait
from outrider.settings.values import OneOf, Section
from outrider.types import Values

ALGORITHM = "ALGO"  # stands for the section of whichever algorithm is chosen
ELSEWHERE = {  # what Stable-Baselines3, CleanRL and rsl_rl call a setting
    "total_timesteps": "total_steps",
    "n_timesteps": "total_steps",
    "n_envs": "num_envs",
    "n_steps": "num_steps",
    "num_steps_per_env": "num_steps",
    "batch_size": "minibatch_size",
    "num_minibatches": "minibatch_size",
    "num_mini_batches": "minibatch_size",
    "n_epochs": "epochs",
    "update_epochs": "epochs",
    "num_learning_epochs": "epochs",
    "lr": "learning_rate",
    "anneal_lr": "ppo.learning_rate_schedule",
    "clip_range": "ppo.clip",
    "clip_coef": "ppo.clip",
    "clip_param": "ppo.clip",
    "clip_range_vf": "ppo.value_clip",
    "clip_vloss": "ppo.value_clip",
    "vf_coef": "ppo.value_coef",
    "value_loss_coef": "ppo.value_coef",
    "entropy_coef": "ent_coef",
    "lam": "reward.gae_lambda",
    "normalize_advantage": "ppo.advantages",
    "norm_adv": "ppo.advantages",
    "use_sde": "policy.deviation",
    "sde_sample_freq": "policy.resample_every",
    "log_std_init": "policy.initial_std",
    "squash_output": "policy.squash",
    "policy_kwargs": "network.hidden",
    "net_arch": "network.hidden",
    "hidden_dims": "network.hidden",
    "activation_fn": "network.activation",
    "features_extractor_class": "encoder",
    "share_features_extractor": "ppo.shared_network",
    "normalize": "network.normalize_observations",
    "norm_obs": "network.normalize_observations",
    "norm_reward": "reward.scaling",
    "n_stack": "frame_stack",
    "eval_freq": "eval_every",
    "n_eval_episodes": "eval.episodes",
    "save_freq": "checkpoint_every",
    "wrapper_class": "wrappers",
    "tensorboard_log": "run_dir",
    "verbose": "quiet",
}


@dataclass(frozen=True)
class Setting:
    key: str
    field: FieldInfo
    traits: tuple[object, ...]

    @property
    def short_names(self) -> list[str]:
        own = self.key.rpartition(".")[2]
        return [trait.name or own for trait in self.traits if isinstance(trait, Short)]

    @property
    def short(self) -> str:
        """The name that users know it by."""
        return next(iter(self.short_names), self.key)

    @property
    def is_list_of_code(self) -> bool:
        return Trait.CODE in self.traits and isinstance(self.field.default, tuple)

    @property
    def choices(self) -> list[str]:
        for trait in self.traits:
            if isinstance(trait, OneOf):
                return [*trait.names, trait.form] if trait.or_class else [*trait.names]
        return [*get_args(kind)] if get_origin(kind := self.field.annotation) is Literal else []

    @property
    def text(self) -> str:
        return " ".join((self.field.description or "").split())


def settings_of(section: type[Section], prefix: str = "", *shared: object) -> Iterator[Setting]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            chosen = Needs(f"--algo {name}", lambda c, name=name: c.algo == name)  # type: ignore[misc]
            needs = [chosen] if name in ALGORITHMS else []
            yield from settings_of(type(field.default), f"{name}.", *needs)
        else:  # a field that is declared again keeps its traits
            fields = [getattr(base, "model_fields", {}).get(name) for base in section.__mro__]
            own = [trait for info in fields if info for trait in info.metadata]
            yield Setting(prefix + name, field, (*shared, *section.traits, *own))


def general(key: str) -> str:
    """Return ALGO.name for a key that every algorithm has, and any other key unchanged."""
    section, _, name = key.partition(".")
    is_common = section in ALGORITHMS and name in UpdateSettings.model_fields
    return f"{ALGORITHM}.{name}" if is_common else key


SETTINGS = {setting.key: setting for setting in settings_of(Config)}
SECTIONS = {key.partition(".")[0] for key in SETTINGS if "." in key}
SHORT_NAMES = {name: general(key) for key in SETTINGS for name in SETTINGS[key].short_names}


def setting_at(key: str) -> Setting:
    return SETTINGS.get(key) or next(SETTINGS[full] for full in SETTINGS if general(full) == key)


def has(key: str, trait: Trait) -> bool:
    return trait in setting_at(key).traits


def keys_with(trait: Trait) -> list[str]:
    return [key for key in SETTINGS if has(key, trait)]


def defaults_with(trait: Trait) -> Values:
    return {key: value for key, value in values_of(Config()).items() if has(key, trait)}


def for_algorithm(key: str, algo: str) -> str:
    return key.replace(ALGORITHM, algo)


def spell(name: str) -> str:
    """Normalise a name, in which dashes, underscores and letter case do not matter."""
    return name.strip().lower().replace("-", "_")


def is_section(name: str, value: Any) -> bool:
    return isinstance(value, Mapping | Section) and spell(name) in SECTIONS


def flatten(settings: Mapping[str, Any], source: str) -> Values:
    """Return values by full key, from any mix of sections, dotted keys and short names."""
    flat: Values = {}
    for name, value in settings.items():
        if isinstance(value, Section):
            value = value.model_dump(exclude_unset=True)
        pairs = {name: value}
        if is_section(name, value):
            pairs = {f"{name}.{key}": value[key] for key in value}
        for spelling, item in pairs.items():
            key = full_key(spelling, source)
            if key in flat:
                raise UsageError(f"{source} sets {key} twice. Keep one of them.")
            flat[key] = item
    return flat


def nest(flat: Values) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested


def values_of(config: Config) -> Values:
    """Return every setting by full key, as it is written in a file."""
    flat: Values = {}
    for name, value in config.model_dump().items():
        flat |= (
            {f"{name}.{key}": value[key] for key in value} if name in SECTIONS else {name: value}
        )
    return flat


def replace(config: Config, changes: Values) -> Config:
    return Config.model_validate(nest({**values_of(config), **changes}))


def fill(config: Config, choices: Values) -> Config:
    """Return the config with these values wherever it says auto."""
    values = values_of(config)
    return replace(config, {key: value for key, value in choices.items() if values[key] == "auto"})


def full_key(name: str, source: str) -> str:
    key = name if name.startswith(ALGORITHM) else SHORT_NAMES.get(spell(name), spell(name))
    if key in SETTINGS or key in SHORT_NAMES.values():
        return key
    if own := ELSEWHERE.get(key.rpartition(".")[2]):
        own = own.replace("_", "-") if "-" in name else own
        raise UsageError(f"unknown setting {name!r} in {source}. Did you mean {own}?")
    # A right name in the wrong section is nearer than any similar spelling.
    moved = [known for known in SETTINGS if known.endswith("." + key.rpartition(".")[2])]
    names = moved or [*SHORT_NAMES, *SETTINGS]
    if "-" in name:
        names = [known.replace("_", "-") for known in names]
    hint = suggest(name, names) or (f" Did you mean {names[0]}?" if moved else "")
    raise UsageError(
        f"unknown setting {name!r} in {source}.{hint or ' `outrider train --help` lists them.'}"
    )

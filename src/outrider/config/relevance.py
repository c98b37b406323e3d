"""Which settings matter for a run. One that would be ignored is refused, and none is saved."""

from collections.abc import Callable, Collection, Sequence

import tomli_w

from outrider.config.keys import FIELDS, for_algorithm, nest, values_of
from outrider.config.layers import Layer, merge
from outrider.config.settings import BONUSES, ENCODERS, FORMAT, Config
from outrider.core.errors import UsageError

SWITCHES = ("bonus.name", "wandb.enabled")  # each turns on the rest of its section


def _has_bonus(config: Config) -> bool:
    return config.bonus.name != "none"


def _own_critic_optimizer(config: Config) -> bool:
    return config.algo == "vpg" or config.ppo.separate_optimizers


# (keys or whole sections, what they need, whether the config has it)
NEEDS_SETTING: list[tuple[str, str, Callable[[Config], bool]]] = [
    ("ppo", "--algo ppo", lambda c: c.algo == "ppo"),
    ("vpg", "--algo vpg", lambda c: c.algo == "vpg"),
    ("bonus", "a --bonus", _has_bonus),
    ("bonus.observation_keys", "a built-in bonus", lambda c: c.bonus.name in BONUSES),
    (
        "bonus.input_clip",
        "--bonus rnd, noveld or count",
        lambda c: c.bonus.name in ("rnd", "noveld", "count"),
    ),
    (
        "network.hidden network.activation network.layer_norm network.vocabulary_size",
        "a built-in encoder",
        lambda c: c.network.encoder in ENCODERS,
    ),
    (
        "network.memory_size network.sequence_length",
        "--memory gru or lstm",
        lambda c: c.network.memory != "none",
    ),
    ("policy.resample_every", "--policy.deviation gsde", lambda c: c.policy.deviation == "gsde"),
    (
        "ALGO.learning_rate_end",
        "a learning_rate_schedule",
        lambda c: c.update.learning_rate_schedule != "constant",
    ),
    (
        "ALGO.ent_coef_end",
        "an ent_coef_schedule",
        lambda c: c.update.ent_coef_schedule != "constant",
    ),
    ("ppo.clip_end", "a clip_schedule", lambda c: c.ppo.clip_schedule != "constant"),
    ("ALGO.value_learning_rate", "--ppo.separate-optimizers true", _own_critic_optimizer),
    ("ppo.drac_coef", "--ppo.augmentation drac", lambda c: c.ppo.augmentation == "drac"),
    ("env.processes env.timeout", "--backend gymnasium", lambda c: c.env.backend != "envpool"),
    ("env.reseed_every", "--backend envpool", lambda c: c.env.backend != "gymnasium"),
    ("speed.compile_after", "--speed.compile true", lambda c: c.speed.compile is not False),
    (
        "eval.stop_at_return eval.video eval.dataset",
        "--eval-every above 0",
        lambda c: c.eval.every > 0,
    ),
    ("parallel.timeout", "--workers above 1", lambda c: not c.parallel.is_alone),
    ("wandb", "--wandb", lambda c: c.wandb.enabled),
    ("checkpoint.keep", "--checkpoint-every above 0", lambda c: c.checkpoint.every > 0),
]

# What a task may lack, and the keys that need it.
NEEDS_TASK = {
    "an Atari game": "env.sticky_actions env.life_loss_ends_episode",
    "continuous actions": "policy",
    "text observations": "network.vocabulary_size",
    "vector or float observations": "network.normalize_observations",
    "a Box observation of 2 or 3 axes": "env.image_layout",
    "a normaliser, text or a bonus": "rollout.warmup_steps",
}


def unmet_needs(config: Config, lacking: Collection[str] = ()) -> dict[str, str]:
    """The keys that have no effect, each with what it needs. `lacking` draws on NEEDS_TASK."""
    unmet = [(keys, need) for keys, need, is_met in NEEDS_SETTING if not is_met(config)]
    unmet += [(NEEDS_TASK[need], need) for need in lacking]
    needs: dict[str, str] = {}
    for keys, need in unmet:
        names = for_algorithm(keys, config.algo).split()
        for key in values_of(config):
            if key not in SWITCHES and (key in names or key.partition(".")[0] in names):
                needs.setdefault(key, need)
    return needs


def refuse_ignored(config: Config, layers: Sequence[Layer], lacking: Collection[str] = ()) -> None:
    """Raise if the user gave a setting that has no effect. The first layer is the preset.

    A file may hold settings that a later layer turns off, or that only repeat the value beneath.
    """
    needs, values = unmet_needs(config, lacking), values_of(config)
    for depth, layer in enumerate(layers[1:], start=1):
        beneath = values_of(merge(layers[:depth]))
        so_far = merge(layers[: depth + 1])
        unmet_in_layer = unmet_needs(so_far, lacking)
        for key, value in layer.for_algorithm(config.algo).items():
            switched_off = value is False or str(value).lower() in ("false", "none", "auto")
            in_vain = layer.typed or (key in unmet_in_layer and values[key] != beneath[key])
            if key in needs and in_vain and not switched_off:
                raise UsageError(
                    f"{key} in {layer.source} would have no effect: it needs {needs[key]}."
                    " Remove it, or change that."
                )
            if key.endswith(".minibatch_size") and not switched_off:
                wanted = so_far.update.minibatch_size or 0
                if wanted > max(so_far.rollout_size, config.rollout_size) and (
                    layer.typed or wanted != beneath[key]
                ):
                    raise UsageError(
                        f"{key} is {wanted} in {layer.source}, but a rollout has only"
                        f" {config.rollout_size} steps. Lower it, or raise --num-steps."
                    )


def to_toml(config: Config, lacking: Collection[str] = (), only: Collection[str] = FIELDS) -> str:
    """Every setting that has an effect."""
    keys = set(only) - set(unmet_needs(config, lacking))
    values = {key: value for key, value in values_of(config).items() if key in keys}
    return tomli_w.dumps({"format": FORMAT, **nest(values)})

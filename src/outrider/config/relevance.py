"""Which settings matter for a run. One that would be ignored is refused, and none is saved."""

from collections.abc import Collection, Sequence

import tomli_w

from outrider.config.keys import SETTINGS, nest, values_of
from outrider.config.layers import Layer, merge
from outrider.config.migrate import FORMAT
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.settings.traits import Needs, NeedsTask, Trait


def unmet_needs(config: Config, task: object = None) -> dict[str, str]:
    """Return what each setting that has no effect would need. Without a task, any is assumed."""
    needs: dict[str, str] = {}
    for key, setting in SETTINGS.items():
        for need in () if Trait.SWITCH in setting.traits else setting.traits:
            if (isinstance(need, Needs) and not need.holds(config)) or (
                isinstance(need, NeedsTask) and task and not need.holds(task, config)
            ):
                needs.setdefault(key, need.what)
    return needs


def refuse_ignored(config: Config, layers: Sequence[Layer], task: object) -> None:
    """Raise if the user gave a setting that has no effect. The first layer is the preset.

    A file may hold settings that a later layer turns off, or that only repeat the value beneath.
    """
    needs, values = unmet_needs(config, task), values_of(config)
    for depth, layer in enumerate(layers[1:], start=1):
        beneath, so_far = values_of(merge(layers[:depth])), merge(layers[: depth + 1])
        unmet_in_layer, size = unmet_needs(so_far, task), so_far.update.minibatch_size or 0
        for key, value in layer.for_algorithm(config.algo).items():
            if str(value).lower() in ("false", "none", "auto"):
                continue
            is_deliberate = layer.typed or (key in unmet_in_layer and values[key] != beneath[key])
            if key in needs and is_deliberate:
                raise UsageError(
                    f"{key} in {layer.source} would have no effect: it needs {needs[key]}."
                    " Remove it, or change that."
                )
            is_asked = key.endswith(".minibatch_size") and (layer.typed or size != beneath[key])
            if is_asked and size > max(so_far.rollout_size, config.rollout_size):
                raise UsageError(
                    f"{key} is {size} in {layer.source}, but a rollout has only"
                    f" {config.rollout_size} steps. Lower it, or raise --num-steps."
                )


def to_toml(config: Config, task: object = None, only: Collection[str] = SETTINGS) -> str:
    """Return a config file with every setting that has an effect."""
    keys = set(only) - set(unmet_needs(config, task))
    values = {key: value for key, value in values_of(config).items() if key in keys}
    return tomli_w.dumps({"format": FORMAT, **nest(values)})

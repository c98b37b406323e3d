"""Which runs the compiled kernels serve. It is decided without importing them."""

from outrider.config.schema import Config
from outrider.nets.convolutions import is_picture
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces

LANES, MAX_WIDTH = 2, 256  # for a larger network, more threads than lanes make torch quicker


def obstacle_to_kernels(config: Config, spaces: Spaces) -> str | None:
    """What they cannot do. It finishes the sentence "kernels do not serve"."""
    network, planes = config.network, [each for each in spaces.fields if each.is_spatial]
    has_others = any(each.kind != "image" for each in spaces.stored_fields)
    encoders = ("grid", "nature") if planes else ("mlp",)
    obstacles = {
        "a GPU": config.run.device != "cpu",
        f"the algorithm {config.algo}": config.algo not in ("ppo", "vpg"),
        f"the encoder {network.encoder}": network.encoder not in encoders,
        "images of floats": any(each.is_normalizable for each in planes),
        "so narrow an image": any(min(each.shape[1:]) < 3 for each in planes),
        "stacks of anything but images": spaces.frame_stack > 1 and has_others,
        "augmentation": config.update.augments(),
        "memory": network.memory != "none",
        "a loss of your own": config.update.runs_users_code(),
        f"policy.deviation {config.policy.deviation}": config.policy.deviation != "learned",
        "bfloat16": config.speed.bfloat16,
    }
    return next((what for what, holds in obstacles.items() if holds), None)


def reason_for_torch(config: Config, spaces: Spaces) -> str | None:
    """Why `auto` passes over kernels that could serve."""
    is_wide = max(resolved(config.network.hidden), default=0) > MAX_WIDTH
    if (is_wide or any(map(is_picture, spaces.fields))) and resolved(config.run.threads) > LANES:
        return f"it is large enough to use more than {LANES} threads"
    return "a trace is asked for" if config.speed.trace or config.speed.compile else None

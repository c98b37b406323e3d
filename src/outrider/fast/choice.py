"""Choosing a run's engine. numba is slow to import, so that happens only once it is chosen."""

from outrider.config.keys import fill
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.fast.torch_engine import SERVED_ALGORITHMS, FastTorchEngine
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces

# Up to these sizes, an update on the CPU takes less time than sending its operations to a GPU.
SMALL_WIDTH, SMALL_ROLLOUT = 128, 4096


def prefers_cpu(config: Config, spaces: Spaces) -> bool:
    """Return whether `--device auto` should pass over a GPU."""
    speed, network = config.speed, config.network
    if speed.kernels is not None or speed.bfloat16:
        return bool(speed.kernels)
    memory = 0 if network.memory == "none" else network.memory_size
    widest = max([memory, *resolved(network.hidden), *(network.critic_hidden or ())])
    is_small = widest <= SMALL_WIDTH and config.rollout_size <= SMALL_ROLLOUT
    return is_small and not spaces.has("image") and not obstacle_to_kernels(config, spaces)


def resolve_speed(config: Config, spaces: Spaces) -> Config:
    """Settle `speed.kernels`, and refuse it where they do not serve."""
    speed, obstacle = config.speed, obstacle_to_kernels(config, spaces)
    if speed.kernels and obstacle:
        raise UsageError(f"kernels do not serve {obstacle}. Use --speed.kernels auto.")
    return fill(config, {"speed.kernels": not obstacle})


def fast_engine(config: Config, spaces: Spaces) -> FastTorchEngine:
    """Return the engine that a resolved config asks for."""
    if config.speed.kernels:
        from outrider.fast.kernel_engine import KernelEngine

        return KernelEngine(config, spaces)
    return FastTorchEngine(config, spaces)


def describe_engine(config: Config, spaces: Spaces) -> str:
    """Return a line that tells the user which engine runs on the CPU, and why."""
    if config.speed.kernels:
        from outrider.fast.kernels.compiling import compile_notice

        return f"The network runs in compiled kernels. {compile_notice()}".strip()
    obstacle = obstacle_to_kernels(config, spaces)
    why = f"kernels do not serve {obstacle}" if obstacle else "speed.kernels is false"
    return f"The network runs in torch: {why}."


def obstacle_to_kernels(config: Config, spaces: Spaces) -> str | None:
    """Return what the kernels cannot do, as the end of the sentence "kernels do not serve"."""
    network, images = config.network, [field for field in spaces.fields if field.is_spatial]
    has_others = any(field.kind != "image" for field in spaces.stored_fields)
    encoders = ("grid", "nature") if images else ("mlp",)
    obstacles = {
        "a GPU": config.run.device not in ("cpu", "auto"),
        f"the algorithm {config.algo}": config.algo not in SERVED_ALGORITHMS,
        f"the encoder {network.encoder}": network.encoder not in encoders,
        "several policies": spaces.agents and any(spaces.agents.policies(config.agents.sharing)),
        "images of floats": any(image.is_normalizable for image in images),
        "so narrow an image": any(min(image.shape[1:]) < 3 for image in images),
        "stacks of anything but images": spaces.frame_stack > 1 and has_others,
        "network.image_features": network.image_features,
        "augmentation": config.update.augments(),
        "a loss of your own": config.update.runs_users_code(),
        f"policy.deviation {config.policy.deviation}": config.policy.deviation != "learned",
    }
    return next((what for what, holds in obstacles.items() if holds), None)

"""Choosing a run's engine. numba is slow to import, so that happens only once it is chosen."""

from collections.abc import Callable

from outrider.config.keys import fill
from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.fast.torch_engine import FastTorchEngine
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.devices import kind_of

CALLS_TO_REPAY_A_TRACE = 2_500  # tracing takes 2 s, and saves 0.8 ms on each gradient step


def resolve_speed(config: Config, spaces: Spaces) -> Config:
    """Settle each `auto` under [speed], and refuse settings that cannot go together."""
    speed, obstacle = config.speed, obstacle_to_kernels(config, spaces)
    if speed.kernels and obstacle:
        raise UsageError(f"kernels do not serve {obstacle}. Use --speed.kernels auto.")
    if speed.cuda_graphs and (kind_of(config.run.device) != "cuda" or speed.compile is False):
        raise UsageError("speed.cuda_graphs needs --device cuda and --speed.compile true.")
    config = fill(config, {"speed.kernels": not (obstacle or reason_for_torch(config, spaces))})
    trace = not config.speed.kernels and _is_worth_tracing(config, spaces)
    return fill(config, {"speed.trace": trace, "speed.compile": speed.cuda_graphs})


def fast_engine(config: Config, spaces: Spaces, say: Callable[[str], None]) -> FastTorchEngine:
    """Return the engine that a resolved config asks for."""
    if config.speed.kernels:
        from outrider.fast.kernel_engine import KernelEngine

        return KernelEngine(config, spaces, say)
    return FastTorchEngine(config, spaces, say)


def describe_engine(config: Config, spaces: Spaces) -> str:
    """Return a line that tells the user which engine runs on the CPU, and why."""
    if config.speed.kernels:
        from outrider.fast.kernels.compiling import compile_notice

        return f"The network runs in compiled kernels. {compile_notice()}".strip()
    obstacle = obstacle_to_kernels(config, spaces)
    why = f"kernels do not serve {obstacle}" if obstacle else reason_for_torch(config, spaces)
    return f"The network runs in torch: {why or 'speed.kernels is false'}."


def obstacle_to_kernels(config: Config, spaces: Spaces) -> str | None:
    """Return what the kernels cannot do, as the end of the sentence "kernels do not serve"."""
    network, images = config.network, [field for field in spaces.fields if field.is_spatial]
    has_others = any(field.kind != "image" for field in spaces.stored_fields)
    encoders = ("grid", "nature") if images else ("mlp",)
    obstacles = {
        "a GPU": config.run.device != "cpu",
        f"the algorithm {config.algo}": config.algo not in ("ppo", "vpg"),
        f"the encoder {network.encoder}": network.encoder not in encoders,
        "images of floats": any(image.is_normalizable for image in images),
        "so narrow an image": any(min(image.shape[1:]) < 3 for image in images),
        "stacks of anything but images": spaces.frame_stack > 1 and has_others,
        "augmentation": config.update.augments(),
        "a loss of your own": config.update.runs_users_code(),
        f"policy.deviation {config.policy.deviation}": config.policy.deviation != "learned",
    }
    return next((what for what, holds in obstacles.items() if holds), None)


def reason_for_torch(config: Config, spaces: Spaces) -> str | None:
    """Return why `auto` prefers torch where the kernels could serve."""
    return "a trace is asked for" if config.speed.trace else None


def _is_worth_tracing(config: Config, spaces: Spaces) -> bool:
    if config.run.device != "cpu" or config.network.encoder != "mlp":
        return False
    # A trace cannot follow texts, whose length varies, or whatever a user's class does in Python.
    if spaces.has("text") or config.update.runs_users_code():
        return False
    steps = config.run.total_steps / resolved(config.parallel.workers)
    gradient_steps = steps * config.update.epochs / resolved(config.update.minibatch_size)
    calls = gradient_steps + steps / config.rollout.num_envs / 4  # acting saves a quarter as much
    return calls * resolved(config.network.sequence_length) >= CALLS_TO_REPAY_A_TRACE

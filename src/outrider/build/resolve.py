"""Choosing every `auto` setting, and refusing combinations that cannot work.

No choice depends on a timing, and each is saved, so that a run repeats and resumes exactly.
"""

from collections.abc import Iterator
from typing import Any

import torch
from gymnasium.spaces import Box

from outrider.config.keys import replace
from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.core.errors import UsageError
from outrider.core.launcher import launched_place, local_workers
from outrider.core.machine import usable_cpus
from outrider.core.spaces import Spaces
from outrider.core.trees import leaves
from outrider.envs.families.atari import Atari
from outrider.envs.task import Task
from outrider.nets.actor_critic import is_normalizable
from outrider.nets.convolutions import NATURE_MIN_SIDE, is_picture
from outrider.nets.encoder import encoder_for
from outrider.nets.products import is_onednn_quicker

HIDDEN = {"mlp": (64, 64), "nature": (512,), "impala": (256,), "grid": (128,)}
MAX_THREADS = 16  # more rarely help networks of this size
MAX_SEQUENCE = 32
CHANGING_SHAPES = ("shared_patches", "distinct_observations", "skip_zeros")
# In gradient steps. A trace takes 2 s and saves 0.8 ms on each; compiling 35 s and 0.3 ms more.
REPAY_TRACING, REPAY_COMPILING, BEFORE_COMPILING = 2_500, 100_000, 20_000


def resolve(config: Config, task: Task) -> Config:
    spaces, workers = task.spaces(), _workers(config)
    cpus = usable_cpus() // local_workers(workers)
    config = replace(
        config,
        {
            "run.device": choose_device(config.run.device),
            "run.threads": config.run.threads or min(max(cpus, 1), MAX_THREADS),
            "parallel.workers": workers,
            "env.backend": task.backend,
            **_network(config, spaces),
        },
    )
    config = replace(config, _batches(config))
    config = replace(config, _speed(config, spaces))
    for problem in _impossibilities(config, spaces):
        raise UsageError(problem)
    return config


def choose_device(name: str) -> str:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    if name == "auto":
        return next(device for device, is_present in present.items() if is_present)
    if not present.get(name):
        raise UsageError(f"the device {name} is not available on this machine. Use --device cpu.")
    return name


def lacking(config: Config, task: Task) -> list[str]:
    """What this task lacks, in the words of `relevance.NEEDS_TASK`."""
    spaces = task.spaces()
    has_text = any(field.kind == "text" for field in spaces.fields)
    has_floats = any(map(is_normalizable, spaces.fields))
    boxes = [leaf for _, leaf in leaves(spaces.observation) if isinstance(leaf, Box)]
    has = {
        "an Atari game": isinstance(task.family, Atari),
        "continuous actions": spaces.actions.num_continuous > 0,
        "text observations": has_text,
        "vector or float observations": has_floats,
        "a Box observation of 2 or 3 axes": any(len(box.shape) in (2, 3) for box in boxes),
        "a normaliser, text or a bonus": has_text
        or (has_floats and config.network.normalize_observations)
        or config.bonus.name != "none",
    }
    return [need for need, is_there in has.items() if not is_there]


def _workers(config: Config) -> int:
    workers = config.parallel.workers
    if (place := launched_place()) is None:
        return workers or 1
    if config.parallel.mode == "async":
        raise UsageError("asynchronous workers share one machine. Start them without torchrun.")
    if workers not in (None, place.size):
        raise UsageError(f"--workers is {workers}, but torchrun started {place.size}. Use auto.")
    return place.size


def _network(config: Config, spaces: Spaces) -> dict[str, Any]:
    network, encoder = config.network, config.network.encoder
    if encoder == "auto":
        encoder = encoder_for(spaces.fields)
    activation = network.activation
    if activation == "auto":
        activation = "tanh" if encoder == "mlp" else "relu"
    shared = config.ppo.shared_network
    if shared is None:
        shared = encoder != "mlp" and not config.ppo.separate_optimizers
    return {
        "network.encoder": encoder,
        "network.hidden": HIDDEN.get(encoder, ()) if network.hidden is None else network.hidden,
        "network.activation": activation,
        "ppo.shared_network": shared,
    }


def _batches(config: Config) -> dict[str, Any]:
    """A preset's minibatch shrinks to a smaller rollout."""
    size = min(config.update.minibatch_size or config.rollout_size, config.rollout_size)
    length = config.network.sequence_length
    if config.network.memory == "none":
        length = 1
    elif length is None:
        fitting = range(1, MAX_SEQUENCE + 1)
        length = max(n for n in fitting if config.rollout.num_steps % n == 0 and n <= size)
    return {f"{config.algo}.minibatch_size": size, "network.sequence_length": length}


def _speed(config: Config, spaces: Spaces) -> dict[str, Any]:
    encoder, on_cpu = config.network.encoder, config.run.device == "cpu"
    has_text = any(field.kind == "text" for field in spaces.fields)
    has_pictures = any(map(is_picture, spaces.fields))
    is_convolved = encoder in ("nature", "impala", "grid")
    is_augmented = config.algo == "ppo" and config.ppo.augmentation != "none"
    steps_a_gradient = resolved(config.update.minibatch_size) / config.update.epochs
    own_steps = config.run.total_steps / resolved(config.parallel.workers)
    gradients = own_steps / steps_a_gradient
    # A trace cannot follow texts, whose length varies, or whatever a user's class does in Python.
    is_small = on_cpu and encoder == "mlp" and not (has_text or config.update.extra_loss)
    is_small &= not any(getattr(config.speed, name) for name in CHANGING_SHAPES)
    calls = gradients + own_steps / config.rollout.num_envs / 4
    traced, compiled = config.speed.trace, config.speed.compile
    if traced is None:
        traced = is_small and calls * resolved(config.network.sequence_length) >= REPAY_TRACING
    waits = compiled is None and not config.speed.cuda_graphs
    if compiled is None:
        repays = is_small and config.network.memory == "none" and gradients >= REPAY_COMPILING
        compiled = repays or config.speed.cuda_graphs
    changing_shapes = on_cpu and not (traced or compiled)
    slice_size = 128 if encoder == "impala" else 256 if has_pictures else 4096
    chosen = {
        "trace": traced,
        "compile": compiled,
        "compile_after": round(BEFORE_COMPILING * steps_a_gradient) if waits else 0,
        "distinct_observations": changing_shapes and is_convolved and not is_augmented,
        "shared_patches": changing_shapes and is_convolved and not config.speed.bfloat16,
        "skip_zeros": changing_shapes and is_convolved and has_pictures,
        "onednn": changing_shapes and is_onednn_quicker() and not config.speed.bfloat16,
        "slice_size": slice_size if on_cpu else 8192,
    }
    return {f"speed.{k}": v for k, v in chosen.items() if getattr(config.speed, k) is None}


def _impossibilities(config: Config, spaces: Spaces) -> Iterator[str]:
    network, speed, ppo, fields = config.network, config.speed, config.ppo, spaces.fields
    length, num_steps = resolved(network.sequence_length), config.rollout.num_steps
    if config.policy.deviation == "gsde" and spaces.actions.sizes:
        yield "gSDE cannot have discrete actions. Use --policy.deviation learned."
    if network.encoder == "nature" and not any(map(is_picture, fields)):
        yield f"the nature encoder needs images {NATURE_MIN_SIDE} pixels wide. Use --encoder auto."
    if network.encoder in ("impala", "grid") and not any(field.is_spatial for field in fields):
        yield f"the {network.encoder} encoder needs an image or a grid. Use --encoder auto."
    if config.algo == "ppo":
        if ppo.augmentation != "none" and all(field.kind != "image" for field in fields):
            yield "ppo.augmentation needs image observations. Set it to none."
        if ppo.separate_optimizers and ppo.shared_network:
            yield "ppo.separate_optimizers needs separate networks. Use --ppo.shared-network false."
    if num_steps % length or length > resolved(config.update.minibatch_size):
        yield f"network.sequence_length must divide num_steps ({num_steps}) and fit in a minibatch."
    for name in CHANGING_SHAPES:
        if (speed.trace or speed.compile) and getattr(speed, name):
            yield f"a trace needs fixed shapes. Turn off speed.{name}."
    if speed.cuda_graphs and not (config.run.device == "cuda" and speed.compile):
        yield "speed.cuda_graphs needs --device cuda and --speed.compile true."
    if speed.bfloat16 and speed.shared_patches:
        yield "speed.shared_patches works in float32 only. Turn it or speed.bfloat16 off."
    if spaces.frame_stack > 1 and spaces.layout != "chw":
        yield "stacked frames are channels-first images. Leave env.image_layout at auto."

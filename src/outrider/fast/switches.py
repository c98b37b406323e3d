"""Choosing the fast paths of a run, and putting them in the place of the plain ones."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from outrider.bonuses.rnd import RND
from outrider.config.keys import fill, keys_with, values_of
from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.fast import distinct, products, tracing, zeros
from outrider.fast.adam import fused_descend
from outrider.fast.envpool import collect_on_one_cpu, direct
from outrider.fast.moments import measure_on_host
from outrider.fast.served import obstacle_to_kernels, reason_for_torch
from outrider.learn.minibatches import Minibatches
from outrider.nets.actor_critic import Trunk
from outrider.nets.convolutions import ConvStack, is_picture
from outrider.nets.encoder import Encoder
from outrider.nets.layers import Linear, Tensors
from outrider.nets.normalizer import Normalizer
from outrider.nets.words import Vocabulary, WordEncoder
from outrider.rollout.actors import NetworkActor
from outrider.rollout.collector import Collector
from outrider.rollout.tensors import TensorCollector
from outrider.settings.running import SpeedSettings
from outrider.settings.traits import Trait
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.devices import kind_of
from outrider.trainer import Trainer

Part = nn.Module | Trainer | Collector | Task
# In gradient steps. A trace takes 2 s and saves 0.8 ms on each; compiling 35 s and 0.3 ms more.
REPAY_TRACING, REPAY_COMPILING, BEFORE_COMPILING = 2_500, 100_000, 20_000


def choose(config: Config, spaces: Spaces) -> Config:
    """Settle each `auto` under [speed], and refuse paths that cannot go together."""
    speed, network, on_cpu = config.speed, config.network, config.run.device == "cpu"
    reshaping = [key for key in keys_with(Trait.RESHAPING) if values_of(config)[key] is True]
    steps_a_gradient = resolved(config.update.minibatch_size) / config.update.epochs
    own_steps = config.run.total_steps / resolved(config.parallel.workers)
    gradients = own_steps / steps_a_gradient
    calls = (gradients + own_steps / config.rollout.num_envs / 4) * resolved(
        network.sequence_length
    )
    kernels = _choose_kernels(config, spaces)
    # A trace cannot follow texts, whose length varies, or whatever a user's class does in Python.
    is_small = on_cpu and network.encoder == "mlp" and not kernels
    is_small &= not (spaces.has("text") or config.update.runs_users_code() or reshaping)
    repays = is_small and network.memory == "none" and gradients >= REPAY_COMPILING
    traced = is_small and calls >= REPAY_TRACING if speed.trace is None else speed.trace
    compiled = repays or speed.cuda_graphs if speed.compile is None else speed.compile
    waits = speed.compile is None and not speed.cuda_graphs
    is_eager = on_cpu and not (traced or compiled)
    convolves = is_eager and network.encoder in ("nature", "impala", "grid")

    if reshaping and (traced or compiled):
        raise UsageError(f"a trace needs fixed shapes. Turn off {reshaping[0]}.")
    if speed.cuda_graphs and not (kind_of(config.run.device) == "cuda" and compiled):
        raise UsageError("speed.cuda_graphs needs --device cuda and --speed.compile true.")
    if speed.bfloat16 and speed.shared_patches:
        raise UsageError("speed.shared_patches works in float32 only. Turn it or bfloat16 off.")
    choices = {
        "speed.kernels": kernels,
        "speed.trace": traced,
        "speed.compile": compiled,
        "speed.compile_after": round(BEFORE_COMPILING * steps_a_gradient) if waits else 0,
        "speed.distinct_observations": convolves and not config.update.augments(),
        "speed.shared_patches": convolves and not speed.bfloat16,
        "speed.skip_zeros": convolves and any(map(is_picture, spaces.fields)),
        "speed.onednn": is_eager and products.is_onednn_quicker() and not speed.bfloat16,
    }
    return fill(config, choices)


def _choose_kernels(config: Config, spaces: Spaces) -> bool:
    if config.speed.kernels is None:
        return not (obstacle_to_kernels(config, spaces) or reason_for_torch(config, spaces))
    if config.speed.kernels and (obstacle := obstacle_to_kernels(config, spaces)):
        raise UsageError(f"kernels do not serve {obstacle}. Use --speed.kernels auto.")
    return config.speed.kernels


def accelerate(made: Part, config: Config, say: Callable[[str], None]) -> Part:
    if isinstance(made, Task):
        return replace(made, shortcut=direct)
    if isinstance(made, Collector):  # an evaluation's
        if config.speed.kernels and not config.eval.greedy:
            _act_in_kernels(made, resolved(config.run.threads))
        return made
    if isinstance(made, Trainer):
        _accelerate_trainer(made, config, cache(say))
        return made
    for part in made.modules():
        if isinstance(part, Trunk) and config.speed.bfloat16:
            _override(part.encoder, "forward", _in_bfloat16, kind_of(config.run.device))
    if config.run.device == "cpu":  # elsewhere, shapes stay fixed
        _accelerate_on_cpu(made, config.speed)
    return made


def _accelerate_on_cpu(module: nn.Module, speed: SpeedSettings) -> None:
    onednn, rectified = bool(speed.onednn), []
    for part in module.modules():  # an encoder comes before its layers
        if isinstance(part, Encoder) and speed.skip_zeros:
            rectified.append(zeros.rectified_layer(part))
        elif part in rectified:
            _override(part, "forward", zeros.multiply_active, onednn)
        elif isinstance(part, Linear) and onednn:
            _override(
                part, "forward", lambda own, x: products.affine(x, own.weight, own.bias, True)
            )
        elif isinstance(part, ConvStack) and speed.shared_patches:
            from outrider.fast.patches import convolve_shared  # numba is slow to import

            _override(part, "forward", convolve_shared, speed.skip_zeros and not part.leak, onednn)
        elif isinstance(part, WordEncoder) and speed.distinct_observations:
            _override(part, "forward", distinct.read_distinct_texts)
        elif isinstance(part, Vocabulary):
            _override(part, "forward", distinct.look_up_without_padding)


def _accelerate_trainer(trainer: Trainer, config: Config, say: Callable[[str], None]) -> None:
    speed, collector = config.speed, trainer.collector
    compiler = partial(tracing.compile_for_gpu, speed.cuda_graphs)
    if config.run.device == "cpu":
        compiler = partial(tracing.compile_for_cpu, say)

    def is_due() -> bool:
        return collector.step >= resolved(speed.compile_after)

    def traced(function: Callable[..., Any], state: list[Tensor]) -> Callable[..., Any]:
        best = function
        if speed.trace:
            best = tracing.Traced(function, state, tracing.interpret, say, best)
        if speed.compile:
            best = tracing.Traced(function, state, compiler, say, best, is_due)
        return best

    network = [*trainer.network.parameters(), *trainer.network.buffers()]
    add_ons = [*trainer.add_ons.parameters(), *trainer.add_ons.buffers()]
    schedules = [schedule.value for schedule in trainer.schedules.values()]
    assert isinstance(collector.actor, NetworkActor)
    collector.actor.decide = traced(collector.actor.decide, network)
    if config.run.device != "mps":  # there, torch 2.11 and 2.12 would leave the clipping out
        for optimizer in trainer.optimizers.values():
            _override(optimizer, "descend", fused_descend)
    for phase in trainer.phases:
        if isinstance(phase.minibatches, Minibatches):  # a bonus's batches change shape
            phase.gradient = traced(phase.gradient, network + add_ons + schedules)
            if speed.distinct_observations:
                _override(phase.minibatches, "slices", distinct.sorted_slices)
                _override(phase.minibatches, "inputs", distinct.distinct_inputs)
    if speed.kernels and collector.envs.task.backend == "envpool":
        _override(collector, "collect", collect_on_one_cpu)
    if speed.kernels:
        _use_kernels(trainer, resolved(config.run.threads), say)
    elif config.run.device == "cpu":
        spaces = collector.envs.spaces
        why = obstacle_to_kernels(config, spaces)
        why = f"kernels do not serve {why}" if why else reason_for_torch(config, spaces)
        say(f"The network runs in torch: {why or 'speed.kernels is false'}.")


def _use_kernels(trainer: Trainer, threads: int, say: Callable[[str], None]) -> None:
    from outrider.fast.kernels import acting, compiling, epochs, novelty  # numba is slow to import

    collector, network, spaces = trainer.collector, trainer.network, trainer.collector.envs.spaces
    say(f"The network runs in compiled kernels. {compiling.compile_notice()}".strip())
    _act_in_kernels(collector, threads)
    _replace(trainer.estimator, "values", acting.CompiledValues(network, spaces))
    for layer in network.statistics.layers:
        if isinstance(layer, Normalizer):
            _replace(layer, "measure", measure_on_host)
    ent_coef = trainer.schedules["ent_coef"].value
    for phase in trainer.phases:
        if epochs.terms_of(phase.loss):
            epoch = epochs.CompiledEpoch(phase, network, spaces, ent_coef, threads)
            _replace(phase, "descend_epoch", epoch)
        elif phase.prefix == "bonus/" and isinstance(bonus := trainer.bonuses[0], RND):
            if spaces.has("image") or type(bonus).loss is not RND.loss:
                continue
            compiled, phase.term_names = novelty.CompiledRND(bonus), ["loss"]
            phase.gradient = compiled.gradient
            _replace(bonus, "errors", compiled.errors)
            _replace(phase.optimizers[0], "step", epochs.CompiledAdam(phase.optimizers[0]))


def _act_in_kernels(collector: Collector, threads: int) -> None:
    from outrider.fast.kernels.acting import CompiledActing

    if not isinstance(collector, TensorCollector) or collector.pool.frame_stack == 1:
        _replace(collector, "acting", CompiledActing(collector, threads))


def _in_bfloat16(encoder: nn.Module, device: str, observations: Tensors) -> Tensor:
    with torch.autocast(device, torch.bfloat16):
        features: Tensor = type(encoder).forward(encoder, observations)
    return features.float()


def _override(owner: object, method: str, function: Callable[..., Any], *options: object) -> None:
    _replace(owner, method, partial(function, owner, *options))


_replace = setattr

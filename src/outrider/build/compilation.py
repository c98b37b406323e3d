"""Putting traced or compiled versions in place of a trainer's hot functions."""

from collections.abc import Callable
from functools import cache, partial

from torch import Tensor

from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.learn.compiled import P, R, Traced, compile_for_cpu, compile_for_gpu, interpret
from outrider.learn.minibatches import Minibatches
from outrider.rollout.actors import NetworkActor
from outrider.trainer import Trainer


def compile_trainer(trainer: Trainer, config: Config, say: Callable[[str], None]) -> None:
    speed, say_once = config.speed, cache(say)
    compiler = partial(compile_for_gpu, speed.cuda_graphs)
    if config.run.device == "cpu":
        compiler = partial(compile_for_cpu, say_once)

    def is_due() -> bool:
        return trainer.steps >= resolved(speed.compile_after)

    def quicker(function: Callable[P, R], state: list[Tensor]) -> Callable[P, R]:
        best = function
        if speed.trace:
            best = Traced(function, state, interpret, say_once, fallback=best)
        if speed.compile:
            best = Traced(function, state, compiler, say_once, fallback=best, is_due=is_due)
        return best

    network, actor = trainer.network, trainer.collector.actor
    own = [*network.parameters(), *network.buffers()]
    add_ons = [*trainer.add_ons.parameters(), *trainer.add_ons.buffers()]
    schedules = [schedule.value for schedule in trainer.schedules.values()]
    assert isinstance(actor, NetworkActor)
    actor.decide = quicker(actor.decide, own)
    for phase in trainer.phases:
        if isinstance(phase.minibatches, Minibatches):  # a bonus's batches change shape
            phase.gradient = quicker(phase.gradient, own + add_ons + schedules)

"""Putting compiled versions in place of a trainer's three hot functions."""

from collections.abc import Callable
from functools import cache

from outrider.config.settings import Config
from outrider.learn.compiled import Compiled
from outrider.learn.minibatches import Minibatches
from outrider.rollout.actors import NetworkActor
from outrider.trainer import Trainer


def compile_trainer(trainer: Trainer, config: Config, say: Callable[[str], None]) -> None:
    if not config.speed.compile:
        return
    say_once, graphs = cache(say), config.speed.cuda_graphs
    network, actor = trainer.network, trainer.collector.actor
    own = [*network.parameters(), *network.buffers()]
    add_ons = [*trainer.add_ons.parameters(), *trainer.add_ons.buffers()]
    schedules = [schedule.value for schedule in trainer.schedules.values()]
    assert isinstance(actor, NetworkActor)
    actor.decide = Compiled(actor.decide, own, say_once, graphs)
    for phase in trainer.phases:
        if isinstance(phase.minibatches, Minibatches):  # a bonus's batches change shape
            phase.gradient = Compiled(phase.gradient, own + add_ons + schedules, say_once, graphs)
            optimizers = [tensor for each in phase.optimizers for tensor in each.tensors]
            phase.descend = Compiled(phase.descend, optimizers, say_once)

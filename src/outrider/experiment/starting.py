"""How a new run starts: with random play for its statistics, or from another run's weights."""

import math
from contextlib import closing
from pathlib import Path

import torch

from outrider.config.schema import Config
from outrider.envs.opening import open_envs
from outrider.evaluation.demonstrations import read_demonstrations
from outrider.experiment.transfer import weights_from
from outrider.explore.imitation.replay_buffer import Segment
from outrider.rollout.actors import RandomActor
from outrider.rollout.collector import Collector
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console
from outrider.settings.values import resolved
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Trainer

WARM_UP_ENVS, WARM_UP_STEPS = 32, 64  # at most this many environments, in rollouts of this length
STAGGERED_ENVS = 4  # few and long, to see the later phases at which staggered episodes begin


@torch.no_grad()
def warm_up(trainer: Trainer, config: Config, processes: int, console: Console) -> None:
    """Start the running statistics by random play, in separate environments that are not scored."""
    total = config.rollout.warmup_steps * config.rollout.num_envs
    if not total or not (trainer.bonuses or trainer.network.statistics.names):
        return
    task, seeds = trainer.collector.envs.task, Seeds(config.run.seed, Purpose.WARM_UP)
    most = STAGGERED_ENVS if config.rollout.stagger else WARM_UP_ENVS
    if task.backend == "compiled":  # a step of many costs little more than one of a few
        most = max(most, config.rollout.num_envs // 8)
    count = task.size or min(config.rollout.num_envs, most)
    with (
        closing(open_envs(task, count, seeds, resolved(config.run.threads), processes)) as envs,
        console.bar("Warm-up") as advance,
    ):
        actor = RandomActor(envs.spaces.actions, seeds.generator())
        collector = Collector(envs, actor, WARM_UP_STEPS, trainer.network.device)
        collector.reset()
        while (done := collector.step) < total:
            collector.num_steps = min(WARM_UP_STEPS, math.ceil((total - done) / count))
            rollout = collector.collect(done)
            trainer.observe(rollout)
            for bonus in trainer.bonuses:
                bonus.observe(rollout)
            advance(collector.step, total, f"{collector.step:,} random steps")


def demonstrations_for(trainer: Trainer, config: Config, console: Console) -> list[Segment]:
    if not (trainer.imitation and config.imitation.demonstrations):
        return []
    folder, spaces = Path(config.imitation.demonstrations), trainer.collector.envs.spaces
    return read_demonstrations(folder, spaces, trainer.imitation.buffer, console.warn)


def learn_from(demonstrations: list[Segment], trainer: Trainer, console: Console) -> None:
    if trainer.imitation and demonstrations:
        with console.bar("Cloning") as advance:
            trainer.imitation.learn_from(demonstrations, advance)


def start_from(trainer: Trainer, source: Checkpoint, config: Config) -> None:
    """Take another run's weights and normalisers. Optimisers, schedules and a bonus start anew."""
    network, moments = trainer.network, source.trainer["streams"]["reward"]["moments"]
    network.load_state_dict(weights_from(source, network, trainer.collector.envs.spaces, config))
    trainer.streams["reward"].moments.load_state_dict(moments)

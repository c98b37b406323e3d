"""How a new run starts: with random play for its statistics, or from another run's weights."""

import math
from contextlib import closing
from pathlib import Path

import torch

from outrider.config.schema import Config
from outrider.envs.opening import open_envs
from outrider.errors import UsageError
from outrider.evaluation.demonstrations import read_demonstrations
from outrider.explore.imitation.replay_buffer import Segment
from outrider.rollout.actors import RandomActor
from outrider.rollout.collector import Collector
from outrider.runs.console import Console
from outrider.settings.values import resolved
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Trainer, TrainerState
from outrider.types import State

WARM_UP_ENVS, WARM_UP_STEPS = 32, 64  # at most this many environments, in rollouts of this length
STAGGERED_ENVS = 4  # few and long, to see the later phases at which staggered episodes begin


@torch.no_grad()
def warm_up(
    trainer: Trainer, config: Config, processes: int, console: Console, network_too: bool
) -> None:
    """Start the running statistics by random play, in separate environments that are not scored."""
    total = config.rollout.warmup_steps * config.rollout.num_envs
    if not total or not (trainer.bonuses or (network_too and trainer.network.statistics.names)):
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
            if network_too:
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


def start_from(trainer: Trainer, source: TrainerState, config: Config) -> None:
    """Take another run's weights and normalisers. Optimisers, schedules and a bonus start anew."""
    saved, own = dict(source["network"]), trainer.network.state_dict()
    for name, value in own.items():
        if name.startswith("critic_trunk.") and name not in saved:  # the source shared one trunk
            saved[name] = saved.get(name.removeprefix("critic_"))
        elif name.endswith(".log_std") and config.policy.initial_std and name in saved:
            saved[name] = torch.full_like(saved[name], math.log(config.policy.initial_std))
        elif ".numbers.shift." in name and config.policy.initial_std and name in saved:
            saved[name] = value  # the state-dependent part of the standard deviation
        elif name.startswith("value_head."):
            saved[name] = _first_stream(saved[name], value)
    # A normaliser without its statistics, or a layer too many, would silently be another policy.
    unused = [name for name in saved if name not in own and not name.startswith("critic_trunk.")]
    for name in [*unused, *own]:
        shapes = [getattr(net.get(name), "shape", net.get(name) is None) for net in (saved, own)]
        if shapes[0] != shapes[1]:
            raise UsageError(
                f"the network of --init-from does not fit this run's, at {name}. Leave the network"
                " settings out, and they are taken from that run."
            )
    trainer.network.load_state_dict({name: saved[name] for name in own})
    trainer.streams["reward"].moments.load_state_dict(source["streams"]["reward"]["moments"])


def _first_stream(saved: State | torch.Tensor, own: State | torch.Tensor) -> State | torch.Tensor:
    """Return the value head with the task's column from `saved`, and new ones for the others."""
    if isinstance(own, dict):
        return own
    assert isinstance(saved, torch.Tensor)
    fits = saved.shape[:-1] == own.shape[:-1]
    return torch.cat([saved[..., :1], own[..., 1:].cpu()], -1) if fits else saved

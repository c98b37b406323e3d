"""The trainer that a resolved config describes, and its start: warm-up or saved weights."""

import math
from contextlib import closing

import torch
from torch import nn

from outrider.build.network import build_network, build_users_class, deploy
from outrider.build.phases import PhaseBuilder
from outrider.build.rewards import build_bonus, build_streams
from outrider.config.code import Code
from outrider.config.settings import Config
from outrider.config.values import resolved
from outrider.core.errors import UsageError
from outrider.core.seeds import Seeds, Use
from outrider.core.types import State
from outrider.envs.opening import open_envs
from outrider.envs.vector import VectorEnv
from outrider.learn.advantages import Discounting, Estimator
from outrider.learn.extra_losses import Loss
from outrider.rollout.actors import NetworkActor, RandomActor
from outrider.rollout.collector import Collector
from outrider.runs.view import View
from outrider.trainer import Trainer

WARM_UP_ENVS, WARM_UP_STEPS = 32, 64  # at most this many environments, in rollouts of this length


def build_trainer(config: Config, envs: VectorEnv, code: Code, worker: int = 0) -> Trainer:
    spaces, seed = envs.spaces, config.run.seed
    network = build_network(config, spaces, code)
    bonus, extra_loss = build_bonus(config, spaces, code), None
    if reference := config.update.extra_loss:
        arguments = spaces.observation, spaces.action, network.trunk.width
        extra_loss = deploy(
            build_users_class(code, "extra_loss", reference, Loss, *arguments), config
        )
    streams = build_streams(config, bonus)
    estimator = Estimator(
        network,
        [Discounting(s.settings.gamma, s.settings.weight, s.episodic) for s in streams.values()],
        config.reward.gae_lambda,
        config.update.advantages,
        config.reward.normalize_values,
        resolved(config.speed.slice_size),
    )
    rng = Seeds(seed, Use.MINIBATCHES, worker).generator()
    builder = PhaseBuilder(config, spaces, estimator, extra_loss, rng)
    phases = builder.algorithm() + builder.for_bonus(bonus)
    actor = NetworkActor(network, Seeds(seed, Use.TRAINING, worker).generator())
    add_ons = {"bonus": bonus, "extra_loss": extra_loss}
    return Trainer(
        network=network,
        add_ons=nn.ModuleDict({name: each for name, each in add_ons.items() if each is not None}),
        collector=Collector(envs, actor, config.rollout.num_steps, network.device),
        streams=streams,
        estimator=estimator,
        schedules=builder.schedules,
        optimizers=builder.optimizers,
        phases=phases,
        rng=rng,
    )


@torch.no_grad()
def warm_up(
    trainer: Trainer, config: Config, processes: int, view: View, network_too: bool
) -> None:
    """Seed statistics by random play, in environments of its own that count in no score."""
    total = config.rollout.warmup_steps * config.rollout.num_envs
    if not total or not (trainer.bonuses or (network_too and trainer.network.statistics.names)):
        return
    task, seeds = trainer.collector.envs.task, Seeds(config.run.seed, Use.WARM_UP)
    count = min(config.rollout.num_envs, WARM_UP_ENVS)
    with (
        closing(open_envs(task, count, seeds, resolved(config.run.threads), processes)) as envs,
        view.bar("Warm-up") as advance,
    ):
        actor = RandomActor(envs.spaces.actions, seeds.generator())
        collector = Collector(envs, actor, WARM_UP_STEPS, trainer.network.device)
        collector.reset()
        while envs.steps < total:
            collector.num_steps = min(WARM_UP_STEPS, math.ceil((total - envs.steps) / count))
            rollout = collector.collect()
            if network_too:
                trainer.observe(rollout)
            for bonus in trainer.bonuses:
                bonus.observe(rollout)
            advance(envs.steps, total, f"{envs.steps:,} random steps")


def start_from(trainer: Trainer, source: State) -> None:
    """Take another run's weights and normalisers. Optimisers, schedules and a bonus start anew."""
    saved, own = dict(source["network"]), trainer.network.state_dict()
    for name, value in own.items():
        if name.startswith("critic_trunk.") and name not in saved:  # the source shared one trunk
            saved[name] = saved.get(name.removeprefix("critic_"))
        elif name.startswith("value_head."):
            saved[name] = _first_stream(saved[name], value)
    # A normaliser without its statistics, or a layer too many, would silently be another policy.
    unused = [name for name in saved if name not in own and not name.startswith("critic_trunk.")]
    for name in [*unused, *own]:
        shapes = [getattr(each.get(name), "shape", each.get(name) is None) for each in (saved, own)]
        if shapes[0] != shapes[1]:
            raise UsageError(
                f"the network of --init-from does not fit this run's, at {name}. Leave the network"
                " settings out, and they are taken from that run."
            )
    trainer.network.load_state_dict({name: saved[name] for name in own})
    trainer.streams["reward"].moments.load_state_dict(source["streams"]["reward"]["moments"])


def _first_stream(saved: State | torch.Tensor, own: State | torch.Tensor) -> State | torch.Tensor:
    """The value head with the task's column from `saved`. A bonus's column stays fresh."""
    if isinstance(own, dict):
        return own
    assert isinstance(saved, torch.Tensor)
    fits = saved.shape[:-1] == own.shape[:-1]
    return torch.cat([saved[..., :1], own[..., 1:].cpu()], -1) if fits else saved

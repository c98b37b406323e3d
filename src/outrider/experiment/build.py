"""The only place where settings become objects."""

import importlib
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from outrider.callbacks import Callback, is_callback
from outrider.config.code import Code
from outrider.config.keys import replace
from outrider.config.schema import Config
from outrider.envs.envpool_direct import on_one_cpu
from outrider.envs.vector import VectorEnv
from outrider.errors import UsageError
from outrider.experiment.exploring import add_imitation
from outrider.experiment.games import has_pool
from outrider.explore.bonuses import BONUSES
from outrider.explore.bonuses.base import Bonus, BonusLoss, bonus_reward
from outrider.learn.advantages import AdvantageEstimator
from outrider.learn.builder import PhaseBuilder
from outrider.learn.cost import CostStream
from outrider.learn.engine import Engine, TorchEngine
from outrider.learn.extra_loss import Loss
from outrider.learn.fading import BonusStream, FadingStream
from outrider.learn.magnet import MagnetStream
from outrider.learn.minibatches import Minibatches, MinibatchShares
from outrider.learn.phase import Phase
from outrider.learn.streams import Stream, task_reward
from outrider.nets.actor_critic import ActorCritic, Statistics, Trunk, Trunks
from outrider.nets.custom import CustomEncoder
from outrider.nets.encoder import Encoder
from outrider.nets.heads import PolicyHead, ValueHead
from outrider.rollout.actors import NetworkActor
from outrider.rollout.collector import Collector
from outrider.rollout.players import Players, SelfPlay
from outrider.rollout.transitions import TransitionQueue
from outrider.settings.learning import NetworkSettings
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.references import is_reference, refuse_unfit
from outrider.system.seeds import Purpose, Seeds
from outrider.trainer import Trainer

M = TypeVar("M", bound=nn.Module)
PARAMETERS = ("observation_space", "action_space", "features")  # a user's class takes the first few
MAX_HEAD_START = 4096  # steps. Episodes that never end would otherwise delay a long run's start


def build_engine(config: Config, spaces: Spaces) -> Engine:
    """Return the engine that [speed] asks for."""
    if not config.speed.fast_paths:
        return TorchEngine(resolved(config.speed.slice_size))
    from outrider.fast.choice import fast_engine

    return fast_engine(config, spaces)


def build_evaluation_engine(config: Config, spaces: Spaces) -> Engine:
    """Return the engine without CUDA graphs.

    Each evaluation would record a graph and then free it. That also frees cuBLAS's scratch memory,
    which a graph of training may still be using.
    """
    return build_engine(replace(config, {"speed.cuda_graphs": False}), spaces)


def build_trainer(
    config: Config, envs: VectorEnv, code: Code, worker: int = 0, say: Callable[[str], None] = print
) -> Trainer:
    spaces, update = envs.spaces, config.update
    if config.speed.fast_paths and config.run.device == "cpu":  # before kernels are compiled
        from outrider.fast.choice import describe_engine

        say(describe_engine(config, spaces))
    engine = build_engine(config, spaces)
    network = build_network(config, spaces, code, engine)
    bonus, extra_loss = build_bonus(config, spaces, code, engine), None
    if update.extra_loss:
        arguments = spaces.for_modules(), spaces.action, network.trunk.width
        extra_loss = _users_class(code, "extra_loss", update.extra_loss, Loss, *arguments)
        extra_loss = _deploy(extra_loss, config)

    streams = [Stream("reward", task_reward, config.reward)]
    if config.agents.compete and (pull := config.agents.magnet):
        magnet = build_network(config, spaces, code, engine)
        streams = [MagnetStream(config.reward, network, magnet, pull, engine.slice_size)]
    if bonus is not None:
        streams.append(bonus_stream := _bonus_stream(config, bonus))
    if config.env.cost_limit is not None:
        streams.append(CostStream(config.env.cost_limit, config.reward.gamma))
    critic = engine.critic(network)
    estimator = AdvantageEstimator(network, critic, streams, config.reward, update.advantages)

    rng = Seeds(config.run.seed, Purpose.MINIBATCHES, worker).generator()
    whole = engine.variant(Minibatches)(
        size=config.rollout_size,
        length=resolved(config.network.sequence_length),
        slice_size=engine.slice_size,
        rng=rng,
        standardize_advantages=update.advantages == "minibatch",
    )
    builder = PhaseBuilder(update, spaces, engine, estimator, whole, extra_loss, code.get)
    phases = update.phases(builder)
    if bonus is not None and any(weight.requires_grad for weight in bonus.parameters()):
        epochs, size = update.bonus_batches()
        rate, loss = config.bonus.learning_rate, BonusLoss(bonus)
        optimizer = builder.optimizer("bonus", [*bonus.parameters()], "bonus_", rate)
        shares = MinibatchShares(size, config.bonus.share, engine.slice_size, rng)
        bonus_phase = Phase(
            "bonus/",
            loss,
            [optimizer],
            shares,
            epochs,
            make_epoch=engine.epoch,
            is_idle=lambda: bonus_stream.is_over,  # it then scores no rollout, which its loss needs
        )
        phases.append(bonus_phase)

    actor = engine.actor(network, Seeds(config.run.seed, Purpose.TRAINING, worker).generator())
    add_ons = {"bonus": bonus, "extra_loss": extra_loss}
    trainer = Trainer(
        network=network,
        add_ons=nn.ModuleDict({name: part for name, part in add_ons.items() if part is not None}),
        collector=_collector(config, envs, actor, code, engine, worker),
        streams={stream.name: stream for stream in streams},
        estimator=estimator,
        schedules=builder.schedules,
        optimizers=builder.optimizers,
        phases=phases,
        rng=rng,
        stagger=_stagger(config, envs),
    )
    if config.imitation_weight:
        optimizers = [
            optimizer for name, optimizer in builder.optimizers.items() if name != "bonus"
        ]
        add_imitation(trainer, config, optimizers, engine)
    return trainer


def build_network(config: Config, spaces: Spaces, code: Code, engine: Engine) -> ActorCritic:
    policies = spaces.agents.policies(config.agents.sharing) if spaces.agents else [0]

    def trunks(settings: NetworkSettings, without: tuple[str, ...] = ()) -> Trunk | Trunks:
        made = [_trunk(settings, spaces, code, engine, without) for _ in {*policies}]
        return Trunks(made, policies) if any(policies) else made[0]

    own = config.network
    trunk, critic_trunk = trunks(own, without=spaces.critic_keys), None
    if not config.update.shares_trunk():
        hidden = own.hidden if own.critic_hidden is None else own.critic_hidden
        critic_trunk = trunks(own.model_copy(update={"hidden": hidden}))
    heads = 1 + (config.bonus.name != "none") + (config.reward.gamma is None)
    heads += config.env.cost_limit is not None
    network = ActorCritic(
        Statistics(spaces.fields, config.network, engine.variant),
        trunk,
        critic_trunk,
        PolicyHead(trunk.width, spaces.actions, config.policy),
        # `recent` would remember a random critic's noise, and the policy would follow it.
        ValueHead((critic_trunk or trunk).width, heads, config.update.advantages != "recent"),
    )
    return _deploy(network, config)


def build_bonus(config: Config, spaces: Spaces, code: Code, engine: Engine) -> Bonus | None:
    if (name := config.bonus.name) == "none":
        return None
    if name in BONUSES:
        kind = getattr(importlib.import_module(f"outrider.explore.bonuses.{name}"), BONUSES[name])
        bonus: Bonus = engine.variant(kind)(spaces, config.bonus, engine)
    else:
        bonus = _users_class(code, "bonus", name, Bonus, spaces.for_modules(), spaces.action)
    return _deploy(bonus, config)


def build_callbacks(config: Config, code: Code) -> list[Callback]:
    made, references = [], config.run.callbacks
    for reference, given in zip(references, code.get_all("callbacks", references), strict=True):
        if not is_callback(given):
            raise UsageError(f"the callback {reference} is not a subclass of outrider.Callback.")
        if not isinstance(given, Callback):
            refuse_unfit(f"the callback {reference}", given)
        made.append(given if isinstance(given, Callback) else given())
    return made


def _bonus_stream(config: Config, bonus: Bonus) -> Stream:
    own, source = config.bonus, partial(bonus_reward, bonus)
    kinds = {"episodic": own.episodic, "centered": own.centered}
    if own.fade_above is None or own.name != "tiling":
        return BonusStream(source, own, own.until, **kinds)
    return FadingStream(source, own, own.until, own.fade_above, config.run.total_steps, **kinds)


def _collector(
    config: Config, envs: VectorEnv, actor: NetworkActor, code: Code, engine: Engine, worker: int
) -> Collector:
    is_pinned, spaces = config.speed.fast_paths and config.speed.kernels, envs.spaces
    pinned = partial(on_one_cpu, envs) if is_pinned else nullcontext
    num_steps, device = config.rollout.num_steps, actor.network.device
    if not spaces.agents:
        return Collector(envs, actor, num_steps, device, pinned)
    players = Players(actor, np.ones((envs.num_envs, len(spaces.agents.names)), bool))
    if has_pool(config):
        rng = Seeds(config.run.seed, Purpose.OPPONENTS, worker).generator()
        frozen = engine.actor(build_network(config, spaces, code, engine), rng)
        players = SelfPlay(actor, frozen, resolved(config.agents.sides), envs.num_envs, rng)
    length = resolved(config.network.sequence_length)
    queue = TransitionQueue(players.own, num_steps, length)
    return Collector(envs, players, num_steps, device, pinned, queue)


def _stagger(config: Config, envs: VectorEnv) -> int:
    """Return the largest head start. On average it adds a twentieth to the budget, at most."""
    if not config.rollout.stagger or not envs.task.capabilities.can_truncate or config.scout.steps:
        return 0
    each = config.run.total_steps // (envs.num_envs * resolved(config.parallel.workers))
    return min(each // 10, MAX_HEAD_START)


def _deploy(module: M, config: Config) -> M:
    # Always evaluation mode: dropout or batch statistics would make acting and learning disagree.
    return module.to(config.run.device).eval()


def _users_class(code: Code, key: str, reference: str, base: type[M], *arguments: Any) -> M:
    if not is_reference(reference):
        raise UsageError(f"{key} cannot be {reference!r}. Name a class, as module:Class.")
    maker = code.get(key, reference)
    if not isinstance(maker, nn.Module):
        refuse_unfit(f"{key} {reference}", maker, *PARAMETERS[: len(arguments)])
    made = None if isinstance(maker, nn.Module) else maker(*arguments)
    if not isinstance(made, base):
        name = "torch.nn.Module" if base is nn.Module else f"outrider.{base.__name__}"
        raise UsageError(f"{key} is {reference}. Give a subclass of {name}, not an instance.")
    return made


def _trunk(
    settings: NetworkSettings,
    spaces: Spaces,
    code: Code,
    engine: Engine,
    without: tuple[str, ...] = (),
) -> Trunk:
    fields = [f for f in spaces.fields if f.name not in without]
    encoder: nn.Module
    if is_reference(settings.encoder):
        module = _users_class(
            code, "encoder", settings.encoder, nn.Module, spaces.for_modules(without)
        )
        encoder = CustomEncoder(fields, module).eval()
    else:
        encoder = Encoder(fields, settings, engine.variant)
    blank = {f.name: torch.as_tensor(np.zeros((2, *f.shape), f.dtype)) for f in fields}
    with torch.no_grad():
        features = encoder(blank)
    if not isinstance(features, torch.Tensor) or features.shape[:-1] != (2,):
        raise UsageError(f"the encoder {settings.encoder} must return a [batch, features] tensor.")
    return engine.variant(Trunk)(encoder, features.shape[1], settings)

"""Self-imitation, demonstrations and scouting: what they rule out, and building them."""

from collections.abc import Iterator, Sequence

from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.explore.imitation.phase import Imitation
from outrider.explore.imitation.replay_buffer import ReplayBuffer
from outrider.learn.engine import Engine
from outrider.learn.optimizer import Optimizer
from outrider.rollout.frames import FrameBuffer
from outrider.settings.exploring import WEIGHT
from outrider.settings.values import resolved
from outrider.trainer import Trainer
from outrider.types import Values


def may_explore(config: Config, task: Task) -> bool:
    """Return whether `--bonus auto` may add a bonus, given the observations and the options."""
    is_readable = any(field.kind != "text" for field in task.spaces().fields)
    return is_readable and not (
        task.agents or config.scout.steps or config.imitation.demonstrations
    )


def imitation_for_bonus(config: Config, task: Task) -> Values:
    """Give `patches` self-imitation where it can run, to repeat the few rewarded episodes."""
    can_run = config.parallel.is_alone and not task.capabilities.has_inactive_rows
    return {"imitation.weight": WEIGHT} if config.bonus.name == "patches" and can_run else {}


def conflicts(config: Config, task: Task) -> Iterator[str]:
    """Why these options cannot work here, each with its remedy."""
    on = {"--scout": config.scout.steps, "--demonstrations": config.imitation.demonstrations}
    option = next((name for name, is_on in on.items() if is_on), "--self-imitation")
    if any(on.values()) and not config.imitation_weight:
        yield f"{option} teaches by self-imitation, which is 0. Use --self-imitation auto."
    if config.scout.steps:
        yield from conflicts_of_scouting(config, task)
    if config.imitation_weight and not config.parallel.is_alone:
        yield f"{option} keeps its episodes in one process. Use --workers 1 --worker-mode sync."
    if config.imitation_weight and task.capabilities.has_inactive_rows:
        yield (
            f"{option} needs unbroken episodes, and rollouts leave out steps of a vector that"
            " spends one on each reset. Give it the autoreset mode SAME_STEP."
        )


def conflicts_of_scouting(config: Config, task: Task) -> Iterator[str]:
    if task.size:
        yield "--scout restores single environments. Name a factory that makes one."
    if task.sharing == "isolated" or config.env.processes:
        yield (
            "--scout restores environments within this process, so they cannot run in subprocesses."
            " Use --env.processes 0 if they allow it, or else --self-imitation."
        )
    if config.scout.steps >= config.run.total_steps:
        yield (
            f"--scout {config.scout.steps:,} counts in --total-steps {config.run.total_steps:,},"
            " and leaves none to learn in. Raise --total-steps."
        )


def add_imitation(
    trainer: Trainer, config: Config, optimizers: Sequence[Optimizer], engine: Engine
) -> None:
    own, network, spaces = config.imitation, trainer.network, trainer.collector.envs.spaces
    stream = trainer.streams["reward"]
    returns = stream.gamma, stream.clip
    trainer.imitation = Imitation(
        own,
        config.imitation_weight,
        network,
        optimizers,
        ReplayBuffer(spaces, config.rollout.num_envs, own.steps, own.megabytes, *returns),
        stream,
        FrameBuffer(spaces.stored_fields, spaces.frame_stack, own.batch_size, network.device),
        resolved(config.network.sequence_length),
        trainer.rng,
        engine.epoch,
    )
    trainer.phases = [*trainer.phases, trainer.imitation]

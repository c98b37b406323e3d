"""Choosing every `auto` setting, and refusing combinations that cannot work.

No choice depends on a timing, and each is saved, so that a run repeats and resumes exactly.
"""

from collections.abc import Iterator

from gymnasium.spaces import Box

from outrider.config.keys import fill, replace
from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.experiment import exploring, games
from outrider.experiment.machine import Machine
from outrider.nets.convolutions import NATURE_MIN_SIDE, TILES_READ, is_picture
from outrider.nets.encoder import encoder_for
from outrider.settings.running import DEVICES
from outrider.settings.values import resolved
from outrider.spaces.fields import by_shape
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import dig
from outrider.system.devices import kind_of
from outrider.system.references import is_reference
from outrider.types import Values

HIDDEN = {"mlp": (64, 64), "nature": (512,), "impala": (256,), "grid": (128,)}
MAX_THREADS = 16  # more rarely help networks of this size
MAX_SEQUENCE = 32


def with_images(config: Config, task: Task) -> Task:
    """Read each Box that has an image's shape as one, if the network or the loss asks for that."""
    encoder, spaces = config.network.encoder, task.spaces()
    lacks_picture = encoder == "nature" and not any(map(is_picture, spaces.fields))
    convolves = encoder in ("impala", "grid") or config.update.augments()
    lacks_image = convolves and not any(field.is_spatial for field in spaces.fields)
    if (
        not (is_reference(encoder) or lacks_picture or lacks_image)
        or config.env.image_layout != "auto"
    ):
        return task
    boxes = {f.name: dig(spaces.observation, f.path) for f in spaces.frames if f.kind != "grid"}
    boxes = {k: box for k, box in boxes.items() if isinstance(box, Box) and spaces.layout != "chw"}
    return task.reading({name: {"layout": by_shape(box)} for name, box in boxes.items()})


def resolve(config: Config, task: Task, machine: Machine) -> Config:
    """Return the config with each `auto` chosen. Raise if its settings conflict."""
    spaces, workers = task.spaces(), _workers(config, machine)
    threads = min(max(machine.cpus // machine.local_workers(workers), 1), MAX_THREADS)
    config = replace(config, {"env.backend": task.backend})
    config = fill(config, {"run.threads": threads, "parallel.workers": workers})
    config = fill(config, {"network.encoder": encoder_for(spaces.fields)})
    config = fill(config, {"env.critic_keys": spaces.critic_keys})
    config = fill(config, {"env.action_scale": spaces.action_scale or "auto"})
    config = replace(fill(config, _for_encoder(config, spaces)), _batches(config))
    config = replace(config, {"run.device": _device(config, task, machine)})
    config = fill(config, {"env.processes": 0} if config.scout.steps else {})
    config = fill(config, exploring.imitation_for_bonus(config, task))
    conflicts = *_conflicts(config, spaces), *config.update.conflicts(spaces)
    for conflict in (
        *games.conflicts(config, task),
        *conflicts,
        *_conflicts_of_cost(config, task),
        *exploring.conflicts(config, task),
    ):
        raise UsageError(conflict)
    return choose_speed(config, spaces)


def choose_speed(config: Config, spaces: Spaces) -> Config:
    """Settle what is left at auto under [speed], for this machine."""
    has_pictures = any(map(is_picture, spaces.fields))
    on_cpu = 128 if config.network.encoder == "impala" else 256 if has_pictures else 4096
    config = fill(config, {"speed.slice_size": on_cpu if config.run.device == "cpu" else 8192})
    if config.speed.fast_paths:
        from outrider.fast.choice import resolve_speed

        return resolve_speed(config, spaces)
    return config


def _device(config: Config, task: Task, machine: Machine) -> str:
    """Choose the device: a simulator's own, with cuda:0 as cuda so that workers take turns."""
    asked, own = config.run.device, task.capabilities.device
    if asked == "auto" and own and kind_of(own) in DEVICES:
        return own if kind_of(own) == "cuda" and own != "cuda:0" else kind_of(own)
    if asked == "auto" and config.speed.fast_paths:
        from outrider.fast.choice import prefers_cpu

        asked = "cpu" if prefers_cpu(config, task.spaces()) else asked
    return machine.device(asked)


def _workers(config: Config, machine: Machine) -> int:
    workers = config.parallel.workers
    if (rank := machine.rank) is None:
        return workers or 1
    if config.parallel.mode == "async":
        raise UsageError("asynchronous workers share one machine. Start them without torchrun.")
    if workers not in (None, rank.size):
        raise UsageError(f"--workers is {workers}, but torchrun started {rank.size}. Use auto.")
    return rank.size


def _for_encoder(config: Config, spaces: Spaces) -> Values:
    encoder, own = config.network.encoder, config.update.choose(config.network, spaces)
    return {
        "network.hidden": HIDDEN.get(encoder, ()),
        "network.activation": "tanh" if encoder == "mlp" else "relu",
        **{f"{config.algo}.{key}": value for key, value in own.items()},
    }


def _batches(config: Config) -> Values:
    """Choose the sequence length, and shrink a preset's minibatch to fit a smaller rollout."""
    size = min(config.update.minibatch_size or config.rollout_size, config.rollout_size)
    length = config.network.sequence_length
    if config.network.memory == "none":
        length = 1
    elif length is None:
        fitting = range(1, MAX_SEQUENCE + 1)
        length = max(n for n in fitting if config.rollout.num_steps % n == 0 and n <= size)
    return {f"{config.algo}.minibatch_size": size, "network.sequence_length": length}


def _conflicts_of_cost(config: Config, task: Task) -> Iterator[str]:
    if config.env.cost_limit is not None and task.backend == "compiled":
        yield (
            '--cost-limit reads info["cost"], and a compiled step has no info. Give the class a'
            " step() that calls super().step() and adds the cost to its info. It then runs as"
            " Python."
        )


def _conflicts(config: Config, spaces: Spaces) -> Iterator[str]:
    network, fields = config.network, spaces.fields
    length, num_steps = resolved(network.sequence_length), config.rollout.num_steps
    if config.policy.deviation == "gsde" and spaces.actions.sizes:
        yield "gSDE cannot have discrete actions. Use --policy.deviation learned."
    if network.encoder == "nature" and not any(map(is_picture, fields)):
        yield f"the nature encoder needs images {NATURE_MIN_SIDE} pixels wide. Use --encoder auto."
    side = min((min(field.shape[1:]) for field in fields if is_picture(field)), default=0)
    if network.encoder == "nature" and network.tile * TILES_READ > side:
        yield f"an image must be {TILES_READ} tiles wide. Lower network.tile, or set it to 0."
    if network.encoder in ("impala", "grid") and not any(field.is_spatial for field in fields):
        yield f"the {network.encoder} encoder needs an image or a grid. Use --encoder auto."
    if network.critic_hidden is not None and config.update.shares_trunk():
        yield "network.critic_hidden needs separate networks. Use --ppo.shared-network false."
    if num_steps % length or length > resolved(config.update.minibatch_size):
        yield f"network.sequence_length must divide num_steps ({num_steps}) and fit in a minibatch."
    if config.update.follows_kl() and config.parallel.mode == "async":
        yield "an asynchronous worker's KL includes the others' steps. Use --worker-mode sync."
    if config.eval.copies == "training" and (config.eval.env or config.eval.env_kwargs):
        yield "another task cannot be played in training's environments. Use --eval.copies auto."
    if spaces.frame_stack > 1 and not spaces.keeps_frames and spaces.layout != "chw":
        yield "stacked frames are channels-first images. Leave env.image_layout at auto."

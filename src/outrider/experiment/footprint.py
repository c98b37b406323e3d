"""How much memory a run will take, known before any of it is taken."""

import math
from collections import Counter
from typing import NamedTuple

import torch
from torch import Tensor

from outrider.config.code import Code
from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.experiment.build import build_bonus, build_network
from outrider.learn.engine import TorchEngine
from outrider.rollout.kept import MAX_WINDOW
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.devices import kind_of
from outrider.system.references import is_reference

# Fitted to measured peaks, which docs/performance.md lists.
BASE_BYTES = 400_000_000  # Python, torch and the simulators' libraries
STATE_BYTES = 12  # of a weight: itself and Adam's two means
GRADIENT_BYTES = 12  # of a weight: its gradient in parts, flat, and summed over slices
KEPT_BYTES = 8  # of a number that the backward pass needs: itself and its gradient
LOGIT_BYTES = 20
STEPS, ENVS, SLICES = "--num-envs or --num-steps", "--num-envs", "--speed.slice-size"
WEIGHTS = "--network.hidden or --network.memory-size, or the size of observations or actions"


class Size(NamedTuple):
    """Of all the networks of a run, in numbers."""

    weights: int
    kept: int  # for the backward pass, of each step in a batch


class Needs(NamedTuple):
    """One worker's bytes at its peak, by the settings that would lower them."""

    host: Counter[str]
    gpu: Counter[str]


def needs_of(config: Config, task: Task, size: Size) -> Needs:
    spaces, network, rollout = task.spaces(), config.network, config.rollout
    stack = sum(math.prod(f.shape) * f.dtype.itemsize for f in spaces.stored_fields)
    frame, memory = stack // spaces.frame_stack, network.memory_size * (network.memory != "none")
    step, outputs = 250 + 8 * spaces.actions.width + 32 * memory, _outputs(spaces)
    rows = min(resolved(config.speed.slice_size), resolved(config.update.minibatch_size))
    state = size.weights * STATE_BYTES
    held = Counter({STEPS: config.rollout_size * frame, WEIGHTS: state})
    learning = Counter({WEIGHTS: size.weights * GRADIENT_BYTES})
    learning[SLICES] = rows * (stack + size.kept * KEPT_BYTES + outputs * LOGIT_BYTES)
    saving = Counter({WEIGHTS: 2 * state})  # a checkpoint is encoded in memory
    host = Counter({STEPS: config.rollout_size * step + rollout.num_steps * 5000})
    host[ENVS] = rollout.num_envs * (task.family.bytes_per_env + 4 * frame + 12 * outputs)
    if config.imitation_weight:  # the agent's own and the unfinished, and their checkpoint
        steps = config.imitation.steps, rollout.num_envs * MAX_WINDOW
        kept = sum(min(each * frame, int(config.imitation.megabytes * 2**20)) for each in steps)
        host["--imitation.megabytes"] = 3 * kept
    host["--scout.megabytes"] = int(config.scout.megabytes * 2**20) * bool(config.scout.steps)
    if kind_of(config.run.device) == "cuda":  # MPS has no memory of its own
        return Needs(host + saving + Counter({WEIGHTS: state}), held + learning)
    return Needs(host + held + max(learning, saving, key=Counter.total), Counter())


def size_at_most(config: Config, spaces: Spaces) -> Size:
    """Far too high, but instant, whereas the first use of the meta device takes two seconds."""
    network, hidden = config.network, resolved(config.network.hidden)
    units = _inputs(spaces) + _outputs(spaces) + sum(hidden) + 8 * network.memory_size
    units += sum(8192 if field.is_spatial else 0 for field in spaces.fields)
    units += network.vocabulary_size * spaces.has("text")
    widest = max(512, network.memory_size, *hidden or [_outputs(spaces)])
    return Size(4 * units * widest, 64 * units)


def size_of(config: Config, spaces: Spaces) -> Size:
    """Of the real networks, built without storage. A user's class is not run, so it is left out."""
    is_own_encoder = is_reference(config.network.encoder)
    bare = config.model_copy(update={"run": config.run.model_copy(update={"device": "meta"})})
    given = bare, spaces, Code(), TorchEngine(resolved(config.speed.slice_size))
    weights, kept = 0, {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.grad_fn or not tensor.requires_grad:  # no weight
            kept[id(tensor)] = tensor
        return tensor

    with torch.device("meta"), torch.enable_grad():
        if not is_reference(config.bonus.name) and (bonus := build_bonus(*given)):
            weights += sum(each.numel() for each in bonus.parameters() if each.requires_grad)
        if is_own_encoder:
            return Size(weights, _inputs(spaces))
        network = build_network(*given)
        weights += sum(each.numel() for each in network.parameters())
        step = {
            field.name: torch.zeros(1, *field.shape, dtype=getattr(torch, field.dtype.name))
            for field in spaces.fields
        }
        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            for trunk in filter(None, (network.trunk, network.critic_trunk)):
                trunk.encoder(step)
    return Size(weights, sum(each.numel() for each in kept.values()) + 8 * network.carry_size)


def _inputs(spaces: Spaces) -> int:
    """With categories and cells one-hot."""
    return sum(math.prod(f.shape[1:]) * (sum(f.sizes) or f.shape[0]) for f in spaces.fields)


def _outputs(spaces: Spaces) -> int:
    """Choices are padded to the largest of them."""
    actions = spaces.actions
    return len(actions.sizes) * max(actions.sizes, default=0) + actions.num_continuous

"""A rough estimate of a run's memory, made before any of it is allocated."""

import math
from collections import Counter
from itertools import pairwise

from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.explore.imitation.replay_buffer import MAX_WINDOW
from outrider.nets.convolutions import is_picture
from outrider.nets.words import WordEncoder
from outrider.settings.values import resolved
from outrider.spaces.spaces import Spaces
from outrider.system.references import is_reference

BASE_BYTES = 400_000_000  # Python, torch and the simulators' libraries
WEIGHT_BYTES = 32  # a weight, Adam's two moments, and five copies of its gradient or step
ACTIVATION_BYTES = 8  # a float and its gradient
STEPS = "--num-envs or --num-steps"
WEIGHTS = "--network.hidden or --network.memory-size, or the size of observations or actions"


def device_bytes(config: Config, spaces: Spaces, weights: int = 0) -> Counter[str]:
    """Return one worker's bytes on the training device, by the settings that lower them.

    `weights` is their true number, once the networks have been built.
    """
    estimated_weights, activations = network_size(config, spaces)
    rows = min(resolved(config.speed.slice_size), resolved(config.update.minibatch_size))
    needs = Counter({STEPS: config.rollout_size * _frame_bytes(spaces)})
    needs[WEIGHTS] = (weights or estimated_weights) * WEIGHT_BYTES
    needs["--speed.slice-size"] = rows * activations * ACTIVATION_BYTES
    return needs


def host_bytes(config: Config, task: Task) -> Counter[str]:
    """Return the bytes that stay on the host with any device, in the same form."""
    spaces, num_envs = task.spaces(), config.rollout.num_envs
    frame, step = _frame_bytes(spaces), 250 + 8 * spaces.actions.width
    if config.network.memory != "none":
        step += 32 * config.network.memory_size
    needs = Counter({STEPS: config.rollout_size * step})
    needs["--num-envs"] = num_envs * (task.family.bytes_per_env + 4 * frame + 12 * _outputs(spaces))
    if config.imitation_weight:  # finished and unfinished episodes, and their checkpoint
        for steps in (config.imitation.steps, num_envs * MAX_WINDOW):
            most = int(config.imitation.megabytes * 2**20)
            needs["--imitation.megabytes"] += 3 * min(steps * frame, most)
    if config.scout.steps:
        needs["--scout.megabytes"] = int(config.scout.megabytes * 2**20)
    return needs


def network_size(config: Config, spaces: Spaces) -> tuple[int, int]:
    """Estimate the weights of the large layers, and one step's activations."""
    network, inputs, activations = config.network, 0, 3 * _outputs(spaces)
    for field in spaces.fields:
        pixels = math.prod(field.shape[1:])
        width = pixels * (sum(field.sizes) or field.shape[0])  # with categories one-hot
        activations += width
        # The features that convolutions leave, and their activations, as measured.
        if field.is_spatial and network.encoder == "impala":
            width, activations = pixels // 2, activations + 65 * pixels
        elif is_picture(field) and network.encoder == "nature":
            width = 64 * network.conv_scale * math.prod(side // 8 - 3 for side in field.shape[1:])
            activations += 4 * network.conv_scale * pixels
        elif field.is_spatial and network.encoder == "grid":
            width = min(32 * pixels, 4096)
        inputs += width
    widths = [0 if is_reference(network.encoder) else inputs, *resolved(network.hidden)]
    memory = 0 if network.memory == "none" else network.memory_size
    trunk = sum(a * b for a, b in pairwise(widths)) + 4 * memory * (widths[-1] + memory)
    trunk += network.vocabulary_size * WordEncoder.width if spaces.has("text") else 0
    trunks = 1 if config.update.shares_trunk() else 2
    weights = trunks * trunk + (widths[-1] + memory) * _outputs(spaces)
    return weights, activations + trunks * (sum(widths[1:]) + 8 * memory)


def _frame_bytes(spaces: Spaces) -> int:
    stack = sum(math.prod(field.shape) * field.dtype.itemsize for field in spaces.stored_fields)
    return stack // spaces.frame_stack


def _outputs(spaces: Spaces) -> int:
    """Return the policy head's width, with discrete actions padded to the largest."""
    actions = spaces.actions
    return len(actions.sizes) * max(actions.sizes, default=0) + actions.num_continuous

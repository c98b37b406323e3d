"""A Stable-Baselines3 PPO or A2C agent, as an Outrider agent that takes the same actions."""

import math
import re
import shlex
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from outrider.config.keys import values_of
from outrider.config.layers import Layer, merge
from outrider.config.relevance import to_toml
from outrider.config.schema import Config
from outrider.envs.task import Task
from outrider.errors import UsageError
from outrider.experiment.build import build_network
from outrider.experiment.draft import IMPORTED, draft_new
from outrider.experiment.machine import Machine
from outrider.experiment.request import Request
from outrider.experiment.resolve import resolve
from outrider.experiment.resources import torch_fitted_to
from outrider.experiment.tasks import open_task
from outrider.experiment.transfer import in_units
from outrider.learn.engine import TorchEngine
from outrider.learn.streams import Stream, task_reward
from outrider.nets.actor_critic import ActorCritic
from outrider.nets.convolutions import is_picture
from outrider.nets.encoder import ACTIVATIONS, Encoder, ImageEncoder
from outrider.nets.heads import PolicyHead
from outrider.nets.layers import Linear
from outrider.nets.moments import Moments
from outrider.runs.checkpoint import Checkpoint
from outrider.runs.console import Console
from outrider.runs.directory import RunDirectory
from outrider.settings.learning import GAMMA, StreamSettings
from outrider.settings.values import resolved
from outrider.spaces.fields import MASK, Field, Reading
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import Space, dig, leaves, name_of
from outrider.system.atomic import staged
from outrider.tools.sb3_archive import OTHER_ENV, Archive
from outrider.trainer import TrainerState
from outrider.types import Values

Dense = tuple[Tensor, Tensor]  # weights as [outputs, inputs], and biases
NATURE_CONVS = (0, 2, 4)  # their places in NatureCNN's sequence


def import_archive(
    archive: Archive, normalizer: Any, request: Request, folder: Path, console: Console
) -> None:
    """Write the agent and its settings into a new folder."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise UsageError(f"{folder} is in use. Choose a new --run-dir.")
    config, checkpoint = _convert(archive, normalizer, request)
    with staged(folder, replace=True) as draft:
        draft.mkdir()
        RunDirectory(draft).published.write_bytes(checkpoint.encode())
        RunDirectory(draft).config.write_text(to_toml(config), "utf-8")
    request.keep_callables(folder)
    console.say(f"Imported. Next:\n  outrider eval {shlex.quote(str(folder))} --greedy")


def _convert(archive: Archive, normalizer: Any, request: Request) -> tuple[Config, Checkpoint]:
    asked = merge(request.layers)
    with closing(open_task(asked, request.code, request.layers)) as opened:
        layers = [*request.layers, Layer(str(archive.path), _settings(archive, normalizer))]
        config = draft_new(layers, opened, merge(layers), None).config
        task = _read_alike(archive, opened.with_settings(config.env))
        config = resolve(config, task, Machine.here())
        own = task.with_settings(config.env).spaces()
    with torch_fitted_to(config), torch.no_grad():
        engine = TorchEngine(resolved(config.speed.slice_size))
        network = build_network(config, own, request.code, engine).cpu()
        _Copier(archive, own).copy_into(network)
        if config.network.normalize_observations:
            _copy_statistics(archive, normalizer, network, own)
    weights, count = network.state_dict(), own.actions.num_continuous
    if count and not config.policy.squash:  # it acted in the task's units, and not from -1 to 1
        weights = in_units(weights, np.zeros(count), np.ones(count), own)
    streams = {"reward": _stream(archive, normalizer).state_dict()}
    trainer = TrainerState(network=weights, add_ons={}, streams=streams)
    return config, Checkpoint(
        archive.number("num_timesteps", 0), values_of(config), own, trainer, {}
    )


def _settings(archive: Archive, normalizer: Any) -> Values:
    """Return the settings of a network like the archive's."""
    printed = str(archive.option("activation_fn", nn.Tanh))
    names = {str(kind): name for name, kind in ACTIVATIONS.items()}
    actor, critic = (_widths(archive, f"mlp_extractor.{net}_net") for net in ("policy", "value"))
    if printed not in names and (actor or critic):
        archive.refuse(f"its activation is {printed!r:.80}, and not one of {[*ACTIVATIONS]}")
    if archive.option("use_expln", False):
        archive.refuse("its noise has use_expln")
    features = {len(bias) for name, bias in archive.weights.items() if "linear.0.bias" in name}
    is_shared = bool(archive.option("share_features_extractor", True)) and not (actor or critic)
    settings: Values = {
        "preset": IMPORTED,
        "env.critic_keys": (),
        "network.encoder": "nature" if features else "mlp",
        "network.hidden": actor,
        "network.critic_hidden": "auto" if critic == actor else critic,
        "network.activation": names.get(printed, "relu"),
        "network.image_features": max(features, default=0),
        "network.layer_norm": False,
        "network.conv_scale": 1,
        "network.tile": 0,
        "network.memory": "none",
        "network.normalize_observations": bool(normalizer and normalizer.norm_obs),
        "policy.deviation": "gsde" if archive.number("use_sde", False) else "learned",
        "policy.squash": bool(archive.option("squash_output", False)),
        "reward.gamma": archive.number("gamma", GAMMA),
        "reward.scaling": "running" if normalizer and normalizer.norm_reward else "none",
        "bonus.name": "none",
        "ppo.shared_network": is_shared,
    }
    if archive.number("use_sde", False):  # by default it draws the noise once a rollout
        every = archive.number("sde_sample_freq", -1)
        settings["policy.resample_every"] = every if every > 0 else archive.number("n_steps", 2048)
    if "log_std" in archive.weights and not settings["policy.squash"]:
        settings["env.action_scale"] = 1  # or with wide bounds, fine-tuning's steps would be huge
    if is_shared and "features_extractor.cnn.0.bias" in archive.weights:  # Nature's own network
        own = {"hidden": [*features], "activation": "relu", "image_features": 0}
        settings |= {f"network.{name}": value for name, value in own.items()}
    return settings


def _widths(archive: Archive, prefix: str) -> list[int]:
    return [len(bias) for _, bias in _sequence(archive, prefix)]


def _sequence(archive: Archive, prefix: str) -> list[Dense]:
    names = [name for name in archive.weights if re.fullmatch(rf"{prefix}\.\d+\.weight", name)]
    return [_dense(archive, name.removesuffix(".weight")) for name in names]


def _dense(archive: Archive, name: str) -> Dense:
    if f"{name}.weight" not in archive.weights:
        archive.refuse(f"it has no layer {name}. {OTHER_ENV}")
    return archive.weights[f"{name}.weight"], archive.weights[f"{name}.bias"]


def _read_alike(archive: Archive, task: Task) -> Task:
    """Return the task with each part of its observation read as Stable-Baselines3 reads it."""
    own = task.spaces()
    archive.refuse_other_spaces(own.observation, own.action)
    parts = [*leaves(own.observation), *leaves(own.action)]
    if any(np.any(getattr(space, "start", 0)) for _, space in parts):
        archive.refuse("Stable-Baselines3 misreads a space whose start is not 0")
    if any(path[:1] == (MASK,) for path, _ in parts):
        archive.refuse(f"it reads {MASK} as an input, and Outrider would obey it as a mask")
    is_scaled = bool(archive.option("normalize_images", True))
    convolves = any(".cnn.0." in name for name in archive.weights)

    def reading(space: Space) -> Reading:
        if not isinstance(space, spaces.Box):
            return {}
        is_bytes = space.dtype == np.uint8 and not space.low.any() and (space.high == 255).all()
        if len(space.shape) == 3 and is_bytes:
            layout: Any = "chw" if np.argmin(space.shape) == 0 else "hwc"
            return {"layout": layout, "peak": 255 if is_scaled else 1}
        is_image = len(space.shape) == 3 and convolves and not is_scaled
        return {"layout": "chw" if is_image else "flat", "peak": 1}

    found = {name_of(path, "observation"): reading(leaf) for path, leaf in leaves(own.observation)}
    task = replace(task.reading(found), masked=False)
    if convolves and not any(map(is_picture, task.spaces().fields)):
        archive.refuse(f"it reads images, and the task has {own.describe()}. {OTHER_ENV}")
    return task


class _Copier:
    """Copies weights, and refuses any of another shape."""

    def __init__(self, archive: Archive, spaces: Spaces) -> None:
        self.archive, self.spaces = archive, spaces

    def copy_into(self, network: ActorCritic) -> None:
        order = self._trunk(network.trunk, "pi", "policy")
        self._policy(network.policy_head, order)
        if network.critic_trunk:
            order = self._trunk(network.critic_trunk, "vf", "value")
        self._linear(network.value_head.linear, _dense(self.archive, "value_net"), order)

    def _trunk(self, trunk: nn.Module, side: str, net: str) -> Tensor | None:
        """Copy an encoder. If it has no dense layer, return where each of its outputs was."""
        encoder = trunk.get_submodule("encoder")
        assert isinstance(encoder, Encoder)
        root, places = f"{side}_features_extractor", list[Tensor]()
        root = root if any(name.startswith(root) for name in self.archive.weights) else root[3:]
        layers = _sequence(self.archive, f"mlp_extractor.{net}_net")
        for field, part in zip(self.spaces.fields, encoder.parts, strict=True):
            prefix = f"{root}.extractors.{field.name}" if field.path else root
            own = torch.arange(encoder.widths[field.name])
            if isinstance(part, ImageEncoder):
                own, last = self._convs(part, prefix), _dense(self.archive, f"{prefix}.linear.0")
                if part.dense:
                    self._linear(part.dense[0], last, own)
                    own = torch.arange(part.width)
                else:
                    layers = [last]
            elif field.is_spatial:
                own = _channels_last(own, field.shape[0])
            places.append(own + sum(map(len, places)))
        order: Tensor | None = torch.cat(places)
        linears = [layer for layer in encoder.dense if isinstance(layer, Linear)]
        for linear, theirs in zip(linears, layers, strict=True):
            self._linear(linear, theirs, order)
            order = None
        return order

    def _convs(self, image: ImageEncoder, prefix: str) -> Tensor:
        """Copy the convolutions, and return where each of their outputs was."""
        convs = [module for module in image.stack.modules() if isinstance(module, nn.Conv2d)]
        for conv, place in zip(convs, NATURE_CONVS, strict=False):
            weight, bias = _dense(self.archive, f"{prefix}.cnn.{place}")
            self._copy(conv.weight, weight)
            self._copy(conv.get_parameter("bias"), bias)
        return _channels_last(torch.arange(image.convolved), convs[-1].out_channels)

    def _policy(self, head: PolicyHead, order: Tensor | None) -> None:
        weight, bias = _dense(self.archive, "action_net")
        if isinstance(self.spaces.action, spaces.MultiBinary):  # a logit of 0 for "off"
            weight, bias = (torch.stack([0 * x, x], 1).flatten(0, 1) for x in (weight, bias))
        if head.choices:
            self._linear(head.choices.logits, (weight, bias), order)
        if head.numbers:
            self._linear(head.numbers.mean, (weight, bias), order)
            log_std = self.archive.weights["log_std"]
            if head.numbers.is_gsde:
                log_std = log_std + 0.5 * math.log(len(log_std))
                log_std = log_std if order is None else log_std[order]
            head.numbers.log_std.copy_(log_std)

    def _linear(self, own: nn.Module, theirs: Dense, order: Tensor | None) -> None:
        weight, bias = theirs
        fits = order is not None and len(order) == weight.shape[1]
        self._copy(own.get_parameter("weight"), (weight[:, order] if fits else weight).T)
        self._copy(own.get_parameter("bias"), bias)

    def _copy(self, own: Tensor, theirs: Tensor) -> None:
        if own.shape != theirs.shape:
            cause = f"its weights do not fit {self.spaces.describe()}"
            self.archive.refuse(f"{cause}. {OTHER_ENV}, such as a frame stack")
        if not theirs.isfinite().all():
            self.archive.refuse("its weights are not finite")
        own.copy_(theirs)


def _channels_last(places: Tensor, channels: int) -> Tensor:
    return places.view(channels, -1).T.flatten()


def _copy_statistics(archive: Archive, theirs: Any, network: ActorCritic, own: Spaces) -> None:
    by_name = (
        theirs.obs_rms if isinstance(theirs.obs_rms, dict) else {"observation": theirs.obs_rms}
    )
    layers: dict[str, Any] = dict(
        zip(network.statistics.names, network.statistics.layers, strict=True)
    )
    for field in own.fields:
        layer, moments = layers.get(field.name), by_name.get(field.name)
        if moments and layer and not field.is_spatial and layer.clip == theirs.clip_obs:
            if moments.mean.size != layer.mean.numel():
                archive.refuse(f"its VecNormalize is of another {field.title}")
            mean, variance = moments.mean, moments.var + theirs.epsilon
        elif layer and not moments and _is_within(own, field, layer.clip):
            mean, variance = np.zeros(layer.mean.shape), np.ones(layer.mean.shape)
        elif layer or moments:
            archive.refuse(
                f"Outrider normalises every vector, no image of bytes, and with a clip of 10."
                f" Its VecNormalize treats {field.title} otherwise"
            )
        else:
            continue
        shape, count = layer.mean.shape, max(archive.number("num_timesteps", 0), 1)
        layer.moments.update(Moments(count, mean.reshape(shape), variance.reshape(shape)))
        layer.mean.copy_(torch.tensor(layer.moments.mean))
        layer.scale.copy_(torch.tensor(1 / layer.moments.std))


def _is_within(own: Spaces, field: Field, clip: float) -> bool:
    space = dig(own.observation, field.path)
    return not isinstance(space, spaces.Box) or bool(np.abs([space.low, space.high]).max() <= clip)


def _stream(archive: Archive, normalizer: Any) -> Stream:
    """Return the task's stream, in the unit of reward that the archive's critic learned."""
    is_scaled = normalizer and normalizer.norm_reward
    variance = normalizer.ret_rms.var + normalizer.epsilon if is_scaled else 1.0
    stream = Stream("reward", task_reward, StreamSettings(scaling="running"))
    count = max(archive.number("num_timesteps", 0), 1)
    stream.moments.update(Moments(count, np.zeros(()), np.array(variance)))
    return stream

"""`init_from`: another run's weights, fitted to this run's network and task.

The task may have gained or lost parts of its observation, and options of a discrete action. A new
input starts with weights of 0, and a new option as an unlikely one, so the agent acts as it did.
"""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from outrider.config.schema import Config
from outrider.errors import UsageError
from outrider.nets.actor_critic import ActorCritic, Statistics
from outrider.nets.encoder import Encoder
from outrider.runs.checkpoint import Checkpoint
from outrider.spaces.actions import DiscreteActions
from outrider.spaces.fields import Field
from outrider.spaces.spaces import Spaces
from outrider.spaces.trees import dig
from outrider.system.references import is_reference
from outrider.types import Array, State

UNLIKELY = -2.0  # a new option's logit, over the mean of the others


def describe_changes(old: Spaces, new: Spaces, config: Config) -> str:
    """Return what an agent keeps in other spaces, or "" if they are equal. Raise if it cannot."""
    if _starts(old) == _starts(new) and old.signature() == new.signature():
        return f"From --init-from: {_describe_bounds(config)}." if _has_moved(old, new) else ""
    was, now = ({field.name: field for field in each.fields} for each in (old, new))
    kept, before, after = was.keys() & now.keys(), old.actions.sizes, new.actions.sizes
    texts = [[field.name for field in each.fields if field.kind == "text"] for each in (old, new)]
    obstacles = {
        "no part of the observation has its old name": not kept,
        "the number of actions has changed": len(before) != len(after)
        or old.actions.num_continuous != new.actions.num_continuous,
        "an action has lost options": any(map(int.__gt__, before, after)),
        "an action's options start at another number": _starts(old) != _starts(new),
        "the texts have changed": texts[0] != texts[1],
        "an encoder of your own reads them": is_reference(config.network.encoder) and was != now,
    }
    for name in kept:
        obstacles[f"{name} has changed"] = not _begins_alike(old, was[name], new, now[name])
    for cause in filter(obstacles.get, obstacles):
        raise UsageError(
            f"{config.env.id} has other spaces than the saved agent, and {cause}: {new.describe()}"
            f" against {old.describe()}. --init-from allows new or lost parts of a Dict, new or"
            " lost entries at the end of a vector, and new options of a discrete action."
        )
    changes = [
        *_changes(was, now, before, after),
        *[_describe_bounds(config)] * _has_moved(old, new),
    ]
    return f"From --init-from: {'; '.join(changes)}."


def _starts(spaces: Spaces) -> list[int]:
    """Return the number of each discrete action's first option."""
    parts = [part for part in spaces.actions.parts.values() if isinstance(part, DiscreteActions)]
    return [int(start) for part in parts for start in np.resize(part.start, len(part.sizes))]


def _units(spaces: Spaces) -> Array:
    """Return the centre and the scale of each continuous action, as [2, actions]."""
    parts = [np.stack([part.centre, part.scale]) for part in spaces.actions.continuous]
    return np.hstack([np.empty((2, 0)), *parts])


def _has_moved(old: Spaces, new: Spaces) -> bool:
    return not np.array_equal(_units(old), _units(new))


def _describe_bounds(config: Config) -> str:
    what = "are stretched to them" if config.policy.squash else "keep their values"
    return f"the actions have other bounds or scales, and {what}"


def _changes(
    was: dict[str, Field], now: dict[str, Field], before: list[int], after: list[int]
) -> Iterator[str]:
    for name, field in (now | was).items():
        if name not in was:
            yield f"{field.title} is new, and starts without effect"
        elif name not in now:
            yield f"{field.title} is gone, so the agent may act differently"
        elif field.shape != now[name].shape:
            sizes = field.shape[0], now[name].shape[0]
            yield f"{field.title} had {sizes[0]} entries, and its first {min(sizes)} are kept"
        else:
            yield f"{field.title} is kept"
    if before != after:
        yield f"the actions' {before} options are kept, and the rest of {after} start as unlikely"


def _begins_alike(old: Spaces, was: Field, new: Spaces, now: Field) -> bool:
    """Return whether a field is the same, or a vector whose first entries have their old bounds."""
    if (was.kind, was.shape, was.sizes) == (now.kind, now.shape, now.sizes):
        return True
    boxes = dig(old.observation, was.path), dig(new.observation, now.path)
    if not all(isinstance(box, Box) and len(box.shape) == 1 for box in boxes):
        return False
    bounds = [np.stack([box.low, box.high])[:, : min(*was.shape, *now.shape)] for box in boxes]
    return new.frame_stack == 1 and was.offset is None and np.array_equal(bounds[0], bounds[1])


def weights_from(source: Checkpoint, network: ActorCritic, spaces: Spaces, config: Config) -> State:
    """Return the network's state with all that `source` has for it. Raise if that does not fit."""
    saved, own = dict(source.trainer["network"]), network.state_dict()
    has_critic = any(name.startswith("critic_trunk.") for name in saved)
    if not network.critic_trunk:
        saved = {name: saved[name] for name in saved if not name.startswith("critic_trunk.")}
    elif not has_critic:  # the source shared one trunk
        saved |= {f"critic_{name}": saved[name] for name in saved if name.startswith("trunk.")}
    if source.spaces.signature()[0] != spaces.signature()[0]:
        saved = _for_inputs(saved, own, source.spaces, spaces, config)
    if _has_moved(source.spaces, spaces) and not config.policy.squash:
        centre, scale = _units(source.spaces)
        saved = in_units(saved, centre, scale, spaces)
    for name, value in own.items():
        if name.endswith(".log_std") and config.policy.initial_std and name in saved:
            saved[name] = torch.full_like(saved[name], math.log(config.policy.initial_std))
        elif ".numbers.shift." in name and config.policy.initial_std and name in saved:
            saved[name] = value  # the state-dependent part of the standard deviation
        elif ".choices.logits." in name:
            saved[name] = _for_options(saved[name], source.spaces.actions.sizes, spaces)
        elif name.startswith("value_head."):
            saved[name] = _first_stream(saved[name], value)
    # A normaliser without its statistics, or a layer too many, would silently be another policy.
    for name in saved | own:
        shapes = [getattr(net.get(name), "shape", net.get(name) is None) for net in (saved, own)]
        if shapes[0] != shapes[1]:
            raise UsageError(
                f"the network of --init-from does not fit this run's, at {name}. Leave the network"
                " settings out, and they are taken from that run."
            )
    return saved


def in_units(state: State, centre: Array, scale: Array, spaces: Spaces) -> State:
    """Return a network whose actions were `centre + scale·x`, with the same ones in `spaces`."""
    new_centre, new_scale = _units(spaces)
    scale, new_scale = (np.where(row, row, 1) for row in (scale, new_scale))  # equal bounds give 0
    ratio, shift = torch.tensor(np.stack([scale, centre - new_centre]) / new_scale).float()
    weight, bias, log_std = (
        f"policy_head.numbers.{n}" for n in ("mean.weight", "mean.bias", "log_std")
    )
    return state | {
        weight: state[weight] * ratio,
        bias: state[bias] * ratio + shift,
        log_std: state[log_std] + ratio.log(),
    }


def _for_inputs(saved: State, own: State, old: Spaces, new: Spaces, config: Config) -> State:
    """Move each field's normaliser, convolutions and rows of the first dense layer to its place."""
    saved, pair = dict(saved), (old, new)
    was, now = (Statistics(each.fields, config.network).names for each in pair)
    _renumber(saved, own, "statistics.layers", was, now)
    for trunk, seen in {"trunk": "actor_fields", "critic_trunk": "fields"}.items():
        if (first := f"{trunk}.encoder.dense.0.weight") not in saved.keys() & own.keys():
            continue
        with torch.random.fork_rng(devices=[]):
            encoders = [Encoder(getattr(each, seen), config.network, lambda c: c) for each in pair]
        _renumber(saved, own, f"{trunk}.encoder.parts", *(each.names for each in encoders))
        widths = [encoder.widths for encoder in encoders]
        if sum(widths[0].values()) == len(weight := saved[first]):
            rows = dict(zip(widths[0], weight.split([*widths[0].values()]), strict=True))
            blank = [weight.new_zeros(width, weight.shape[1]) for width in widths[1].values()]
            saved[first] = torch.cat([*map(_overlaid, blank, map(rows.get, widths[1]))])
    return saved


def _renumber(saved: State, own: State, prefix: str, was: list[str], now: list[str]) -> None:
    """Give a list of modules, one for each field, the order of `now`. A new one stays as it is."""
    before = {name: saved.pop(name) for name in [*saved] if name.startswith(prefix)}
    for name, value in own.items():
        if found := re.fullmatch(rf"{prefix}\.(\d+)(\..*)", name):
            field = now[int(found[1])]
            kept = before.get(f"{prefix}.{was.index(field)}{found[2]}") if field in was else value
            saved[name] = _overlaid(value, kept) if kept is not None else None


def _overlaid(own: Any, kept: Any) -> Any:
    """Return `own`, with its first rows from `kept`."""
    if isinstance(own, dict):
        return {key: _overlaid(own[key], kept[key]) for key in own}
    if kept is None or np.shape(kept) == np.shape(own):
        return own if kept is None else kept
    rest = own[len(kept) :]
    if isinstance(own, Tensor):
        return torch.cat([kept[: len(own)], rest.cpu()])
    return np.concatenate([kept[: len(own)], rest])


def _for_options(saved: Tensor, before: list[int], spaces: Spaces) -> Tensor:
    """Return the weights or the bias of the logits, with columns for any new options."""
    parts = []
    for old, size in zip(saved.split(before, -1), spaces.actions.sizes, strict=True):  # type: ignore[no-untyped-call]
        column = old.mean(-1, keepdim=True) + UNLIKELY * (saved.ndim == 1)
        parts += [old, *[column] * (size - old.shape[-1])]
    return torch.cat(parts, -1)


def _first_stream(saved: State | Tensor, own: State | Tensor) -> State | Tensor:
    """Return the value head with the task's column from `saved`, and new ones for the others."""
    if isinstance(own, dict):
        return own
    assert isinstance(saved, Tensor)
    fits = saved.shape[:-1] == own.shape[:-1]
    return torch.cat([saved[..., :1], own[..., 1:].cpu()], -1) if fits else saved

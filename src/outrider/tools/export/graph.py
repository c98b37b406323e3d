"""An agent in tensor operations alone, which an exporter can trace."""

import numpy as np
import torch
from torch import Tensor, nn

from outrider.experiment.saved import SavedRun
from outrider.nets.actor_critic import Inputs
from outrider.nets.distributions import Categoricals, Gaussian
from outrider.nets.words import Vocabulary
from outrider.spaces.actions import ContinuousActions, DiscreteActions
from outrider.spaces.fields import MASK, Field
from outrider.spaces.trees import dig
from outrider.tools.export.inputs import read


class Graph(nn.Module):
    """`Agent.predict` and `Agent.value`, from a list of inputs to a list of `outputs`."""

    def __init__(self, saved: SavedRun, greedy: bool) -> None:
        super().__init__()
        self.network, self.spaces = saved.network(), saved.checkpoint.spaces
        self.unit, self.greedy = saved.checkpoint.reward_unit, greedy
        layers = self.network.statistics.layers
        for i, layer in enumerate(layers):
            if isinstance(layer, Vocabulary):
                layers[i] = _Lookup(layer.hashes)
        actions = [".".join(map(str, ("action", *path))) for path in self.spaces.actions.parts]
        critics = self.spaces.critic_keys  # a runtime would demand them, so the value is left out
        self.fields = [field for field in self.spaces.given_fields if field.name not in critics]
        self.kept = [field.name for field in self.fields if self.spaces.keeps_frames]
        self.outputs = [*actions, *["value"] * (not critics)]
        self.outputs += ["next_memory"] * bool(self.network.carry_size)
        self.outputs += [f"next_frames.{name}" for name in self.kept]
        self.outputs += ["probabilities"] * bool(self.spaces.actions.sizes)
        self.outputs += ["mean", "std"] * bool(self.spaces.actions.num_continuous)

    def examples(self) -> dict[str, Tensor]:
        """A batch of two of each input."""
        examples = {}
        for field in self.fields:
            space = dig(self.spaces.observation, field.path)
            shape, dtype = ((7,), np.uint8) if field.kind == "text" else (space.shape, space.dtype)
            if field.offset is not None and space.dtype.itemsize < 8:
                dtype = np.float64  # the declared dtype would round the signal away
            examples[field.name] = torch.from_numpy(np.zeros((2, *shape), dtype))
        more = {}
        if self.spaces.masked:
            more[MASK] = torch.ones(2, *self.spaces.mask.shape, dtype=torch.bool)
        if self.network.carry_size:
            more["memory"] = torch.zeros(2, self.network.carry_size)
        for field in self.spaces.actor_fields if self.kept else ():
            more[f"frames.{field.name}"] = _blank(field, 2)
        if self.network.carry_size or self.kept:
            more["episode_start"] = torch.zeros(2, dtype=torch.bool)
        return examples | {f"{k}_in" if k in examples else k: value for k, value in more.items()}

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        given, count = iter(inputs), inputs[0].shape[0]
        observations = {field.name: read(field, next(given)) for field in self.fields}
        if self.spaces.masked:
            observations[MASK] = next(given)
        carry = next(given) if self.network.carry_size else torch.zeros(count, 0)
        before = {name: next(given) for name in self.kept}
        starts = next(given, torch.zeros(count, dtype=torch.bool))
        for name, stack in before.items():
            observations[name] = _pushed(stack, observations[name], starts)
        kept = [observations[name] for name in self.kept]
        for field in self.spaces.fields:
            if field.name not in observations:
                observations[field.name] = _blank(field, count)
        policy, values, _, carry = self.network.forward(Inputs(observations, starts[None], carry))
        rows = self.network.policy_head.command(torch.cat([*map(self._choose, policy.parts)], 1))
        actions = [_decode(part, rows) for part in self.spaces.actions.parts.values()]
        value = [values[:, 0] * self.unit] * (not self.spaces.critic_keys)
        distribution = [each for part in policy.parts for each in self._describe(part)]
        return [*actions, *value, *[carry] * bool(self.network.carry_size), *kept, *distribution]

    def _choose(self, part: Categoricals | Gaussian) -> Tensor:
        if isinstance(part, Gaussian):  # gSDE's noise too is drawn anew at each call
            return part.mean if self.greedy else Gaussian.sample(part, torch.randn_like(part.mean))
        if self.greedy:
            return part.log_probs.argmax(-1).float()
        uniform = torch.rand_like(part.log_probs).clamp(1e-20, 1 - 1e-7)
        return part.sample(-(-uniform.log()).log())

    def _describe(self, part: Categoricals | Gaussian) -> list[Tensor]:
        """Return each option's probability, laid out like a mask; or a mean and a deviation."""
        if isinstance(part, Gaussian):
            return [part.mean, part.log_std.exp().expand_as(part.mean)]
        sizes = enumerate(self.spaces.actions.sizes)
        return [torch.cat([part.log_probs[:, i, :size] for i, size in sizes], 1).exp()]


class _Lookup(nn.Module):
    """`Vocabulary` by comparison, since ONNX has no sorted search."""

    def __init__(self, hashes: Tensor) -> None:
        super().__init__()
        self.hashes = hashes.long()

    def forward(self, words: Tensor) -> Tensor:
        numbers = torch.arange(1, len(self.hashes) + 1)
        return ((words[..., None] == self.hashes).long() * numbers).sum(-1)


def _blank(field: Field, count: int) -> Tensor:
    dtype = torch.long if field.sizes or field.kind == "text" else torch.float32  # as `_read` gives
    return torch.zeros(count, *field.shape, dtype=dtype)


def _pushed(stack: Tensor, frame: Tensor, starts: Tensor) -> Tensor:
    """`Agent._stacks` of one field."""
    anew = torch.cat([frame] * (stack.shape[1] // frame.shape[1]), 1)
    moved = torch.cat([stack[:, frame.shape[1] :], frame], 1)
    return torch.where(starts.reshape(-1, *[1] * (frame.ndim - 1)), anew, moved)


def _decode(part: DiscreteActions | ContinuousActions, rows: Tensor) -> Tensor:
    """`Actions.decode` of one leaf."""
    values = rows[:, part.columns]
    if isinstance(part, DiscreteActions):
        values = values.long() + torch.tensor(part.start.tolist())
    else:
        centre, scale, low, high = map(torch.tensor, (part.centre, part.scale, part.low, part.high))
        values = (centre + scale * values.double()).maximum(low).minimum(high)
        values = values if part.dtype.kind == "f" else values.round()
    return values.reshape(part.shape).to(getattr(torch, part.dtype.name))

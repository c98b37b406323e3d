"""An agent as one ONNX file: raw observations in, ready actions out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from outrider.errors import UsageError
from outrider.experiment.saved import SavedRun
from outrider.nets.actor_critic import Inputs
from outrider.nets.distributions import Categoricals, Gaussian
from outrider.nets.words import Vocabulary
from outrider.spaces.actions import ContinuousActions, DiscreteActions
from outrider.spaces.fields import MASK, Field
from outrider.spaces.trees import dig
from outrider.spaces.words import BYTE_WEIGHTS, HASHES, PATTERNS, Split
from outrider.types import Values

FORMAT = 1


def write_onnx(saved: SavedRun, greedy: bool, file: Path) -> tuple[list[str], list[str]]:
    """Write the file, and return the names of its inputs and of its outputs."""
    graph = ExportedPolicy(saved, greedy).eval()
    with _quietly():
        examples, batch = graph.examples(), torch.export.Dim("batch")
        texts = [field.name for field in graph.fields if field.kind == "text"]
        lengths = {name: {1: torch.export.Dim(f"bytes_{i}")} for i, name in enumerate(texts)}
        # An observation may itself have a part that is called state or action.
        outputs = [f"{name}_out" if name in examples else name for name in graph.outputs]
        try:
            program = torch.onnx.export(
                graph,
                (list(examples.values()),),
                input_names=list(examples),
                output_names=outputs,
                dynamic_shapes=([{0: batch, **lengths.get(name, {})} for name in examples],),
                dynamo=True,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
            raise UsageError(
                f"ONNX cannot express this network ({cause}). Use only exportable operations in"
                " an encoder of your own."
            ) from None
        assert program
        program.model.metadata_props["outrider_format"] = str(FORMAT)
        program.model.metadata_props["greedy"] = str(graph.greedy).lower()
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with the paths of this machine
            for value in node.outputs:
                if value.name in examples:  # a part may be called view or select, as operations are
                    value.name = f"{node.name}/{value.name}"
        program.save(file, external_data=False)
    return list(examples), outputs


@contextmanager
def _quietly() -> Iterator[Any]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(before)


class ExportedPolicy(nn.Module):
    """`Agent.predict` and `Agent.value` in tensor operations alone, which an exporter can trace."""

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
        self.stacked = [field.name for field in self.fields if self.spaces.keeps_frames]
        is_discrete, is_continuous = self.spaces.actions.sizes, self.spaces.actions.num_continuous
        optional: Values = {"value": not critics, "next_memory": self.network.carry_size}
        optional |= {f"next_frames.{name}": True for name in self.stacked}
        optional |= {"probabilities": is_discrete, "mean": is_continuous, "std": is_continuous}
        self.outputs = [*actions, *(name for name, is_present in optional.items() if is_present)]

    def examples(self) -> dict[str, Tensor]:
        """Return an example of each input, with a batch size of two."""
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
        for field in self.spaces.actor_fields if self.stacked else ():
            more[f"frames.{field.name}"] = _blank(field, 2)
        if self.network.carry_size or self.stacked:
            more["episode_start"] = torch.zeros(2, dtype=torch.bool)
        return examples | {f"{k}_in" if k in examples else k: value for k, value in more.items()}

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        given, count = iter(inputs), inputs[0].shape[0]
        observations = {field.name: _read(field, next(given)) for field in self.fields}
        if self.spaces.masked:
            observations[MASK] = next(given)
        carry = next(given) if self.network.carry_size else torch.zeros(count, 0)
        before = {name: next(given) for name in self.stacked}
        starts = next(given, torch.zeros(count, dtype=torch.bool))
        for name, stack in before.items():
            observations[name] = _push_frame(stack, observations[name], starts)
        stacked = [observations[name] for name in self.stacked]
        for field in self.spaces.fields:
            if field.name not in observations:
                observations[field.name] = _blank(field, count)
        policy, values, _, carry = self.network.forward(Inputs(observations, starts[None], carry))
        rows = self.network.policy_head.command(torch.cat([*map(self._choose, policy.parts)], 1))
        actions = [_decode(part, rows) for part in self.spaces.actions.parts.values()]
        value = [] if self.spaces.critic_keys else [values[:, 0] * self.unit]
        memory = [carry] if self.network.carry_size else []
        distribution = [tensor for part in policy.parts for tensor in self._describe(part)]
        return [*actions, *value, *memory, *stacked, *distribution]

    def _choose(self, part: Categoricals | Gaussian) -> Tensor:
        if isinstance(part, Gaussian):  # gSDE's noise too is drawn anew at each call
            return part.mean if self.greedy else Gaussian.sample(part, torch.randn_like(part.mean))
        if self.greedy:
            return part.log_probs.argmax(-1).float()
        uniform = torch.rand_like(part.log_probs).clamp(1e-20, 1 - 1e-7)
        return part.sample(-(-uniform.log()).log())

    def _describe(self, part: Categoricals | Gaussian) -> list[Tensor]:
        """Return each action's probability, laid out like a mask, or a mean and a std."""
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
        ids = torch.arange(1, len(self.hashes) + 1)
        return ((words[..., None] == self.hashes).long() * ids).sum(-1)


def _blank(field: Field, count: int) -> Tensor:
    dtype = torch.long if field.sizes or field.kind == "text" else torch.float32  # as `_read` gives
    return torch.zeros(count, *field.shape, dtype=dtype)


def _push_frame(stack: Tensor, frame: Tensor, starts: Tensor) -> Tensor:
    """Return a frame stack with `frame` added, as `Agent.predict` keeps it."""
    anew = torch.cat([frame] * (stack.shape[1] // frame.shape[1]), 1)
    moved = torch.cat([stack[:, frame.shape[1] :], frame], 1)
    return torch.where(starts.reshape(-1, *[1] * (frame.ndim - 1)), anew, moved)


def _decode(part: DiscreteActions | ContinuousActions, rows: Tensor) -> Tensor:
    """Return one part of the action in its space's own units, as `Actions.decode` does."""
    values = rows[:, part.columns]
    if isinstance(part, DiscreteActions):
        values = values.long() + torch.tensor(part.start.tolist())
    else:
        centre, scale, low, high = map(torch.tensor, (part.centre, part.scale, part.low, part.high))
        values = (centre + scale * values.double()).maximum(low).minimum(high)
        values = values if part.dtype.kind == "f" else values.round()
    return values.reshape(part.shape).to(getattr(torch, part.dtype.name))


def _read(field: Field, values: Tensor) -> Tensor:
    """Read and validate an observation, as `spaces.reading` does. The runtime checks its shape."""
    if field.kind == "text":
        values = values.long()
        if field.ignores_case:
            values = torch.tensor([*bytes(range(256)).lower()])[values]
        hashes = hash_tokens(values, field.split, field.shape[0] + 1)
        is_too_long = hashes[:, -1:] * (field.split != "words") > 0
        return _fail_if(hashes[:, :-1], is_too_long)
    if field.channels_last:
        values = values.movedim(-1, -3)
    values = values.reshape(-1, *field.shape)
    if field.offset is not None:
        values = values if values.is_floating_point() else values.long()
        values = values - torch.from_numpy(field.offset).to(values.dtype)
    values = values.long() if field.sizes else values.float()
    if field.kind == "category":
        values = values - torch.tensor(field.starts or 0)
        return _fail_if(values, (values < 0) | (values >= torch.tensor(field.sizes)))
    return _fail_if(values, ~values.isfinite()) if field.dtype == np.float32 else values


def hash_tokens(text: Tensor, split: Split, length: int) -> Tensor:
    """Return the hashes of the first `length` tokens of zero-padded UTF-8 bytes."""
    text, begins = _tokenize(text, split)
    is_kept = (text > 0).long()
    token, place = (begins.cumsum(1) * is_kept).clamp(max=length + 1), is_kept.cumsum(1)
    blank = text.new_zeros(text.shape[0], length + 2)  # also for the gaps, and the tokens too many
    in_its_token = place - blank.scatter_add(1, token, place * begins).gather(1, token)
    terms = text * torch.tensor(BYTE_WEIGHTS)[in_its_token % len(BYTE_WEIGHTS)]
    sums = blank.scatter_add(1, token, terms)[:, 1:-1]
    return torch.where(sums > 0, 1 + sums % HASHES, 0)


def _tokenize(text: Tensor, split: Split) -> tuple[Tensor, Tensor]:
    """Return the bytes, with 0 for those in no token, and a 1 where each token begins."""
    every = [bytes([byte]) for byte in range(256)]
    if split == "words":
        letters = torch.tensor([int(bool(PATTERNS[split].match(char))) for char in every])[text]
        text = text * letters
    else:
        letters = torch.tensor([int(split == "tokens" and char.isalpha()) for char in every])[text]
    padded = functional.pad(letters, (1, 1))
    before, after = padded[:, :-2], padded[:, 2:]
    text = text * (1 - (text == ord(" ")).long() * before * after)
    continues = (text // 64 == 2).long() * (split != "words")  # a later byte of a character
    return text, (text > 0).long() * (1 - letters * before) * (1 - continues)


def _fail_if(values: Tensor, invalid: Tensor) -> Tensor:
    """Return `values`, but fail if any is invalid, by asking TopK for the top two of one number.

    ONNX cannot raise an error, and an index that is out of bounds would pass on CUDA.
    """
    count = 1 + invalid.any().long().reshape(1)
    zero, _ = torch.onnx.ops.symbolic_multi_out(
        "TopK", (torch.zeros(1), count), dtypes=(torch.float32, torch.long), shapes=((1,), (1,))
    )
    return values + zero.to(values.dtype)

"""An agent as one ONNX graph: raw observations in, the most likely action out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from outrider.errors import UsageError, require
from outrider.experiment.saved import SavedRun
from outrider.nets.actor_critic import Inputs
from outrider.nets.distributions import Categoricals
from outrider.nets.words import Vocabulary
from outrider.spaces.actions import ContinuousActions, DiscreteActions
from outrider.spaces.fields import MASK, Field
from outrider.spaces.trees import dig
from outrider.spaces.words import BYTE_WEIGHTS, HASHES, WORD
from outrider.system.atomic import staged

FORMAT = 1


def write_onnx(saved: SavedRun, out: Path, force: bool) -> tuple[list[str], list[str]]:
    """`saved` must be without fast paths. Gives the names of the inputs and of the outputs."""
    for package in ("onnx", "onnxscript"):
        require(package, package, "ONNX export")
    with staged(out, force) as file, _quietly():
        graph = _Graph(saved).eval()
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
        for node in program.model.graph:
            node.metadata_props.clear()  # stack traces, with the paths of this machine
            for value in node.outputs:
                if value.name in examples:  # a part may be called view or select, as operations are
                    value.name = f"{node.name}/{value.name}"
        program.save(file, external_data=False)
    return list(examples), outputs


class _Graph(nn.Module):
    """`Agent.predict` and `Agent.value` in tensor operations alone."""

    def __init__(self, saved: SavedRun) -> None:
        super().__init__()
        self.network, self.spaces = saved.network(), saved.checkpoint.spaces
        self.unit = saved.checkpoint.reward_unit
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

    def examples(self) -> dict[str, Tensor]:
        """A batch of two of each input."""
        examples = {}
        for field in self.fields:
            space = dig(self.spaces.observation, field.path)
            shape, dtype = ((7,), np.uint8) if field.kind == "text" else (space.shape, space.dtype)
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
        observations = {field.name: _read(field, next(given)) for field in self.fields}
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
        modes = [
            part.log_probs.argmax(-1).float() if isinstance(part, Categoricals) else part.mean
            for part in policy.parts
        ]
        rows = self.network.policy_head.command(torch.cat(modes, 1))
        actions = [_decode(part, rows) for part in self.spaces.actions.parts.values()]
        value = [values[:, 0] * self.unit] * (not self.spaces.critic_keys)
        return [*actions, *value, *[carry] * bool(self.network.carry_size), *kept]


class _Lookup(nn.Module):
    """`Vocabulary` by comparison, since ONNX has no sorted search."""

    def __init__(self, hashes: Tensor) -> None:
        super().__init__()
        self.hashes = hashes.long()

    def forward(self, words: Tensor) -> Tensor:
        numbers = torch.arange(1, len(self.hashes) + 1)
        return ((words[..., None] == self.hashes).long() * numbers).sum(-1)


def _read(field: Field, values: Tensor) -> Tensor:
    """`reading.read` and `Field.is_invalid`. The runtime itself refuses other shapes and dtypes."""
    if field.kind == "text":
        return _hash_words(values.long(), field.shape[0])
    values = values.long() if field.sizes else values.float()
    if field.channels_last:
        values = values.movedim(-1, -3)
    values = values.reshape(-1, *field.shape)
    if field.kind == "category":
        values = values - torch.tensor(field.starts or 0)
        return _refusing(values, (values < 0) | (values >= torch.tensor(field.sizes)))
    return _refusing(values, ~values.isfinite()) if field.dtype == np.float32 else values


def _blank(field: Field, count: int) -> Tensor:
    dtype = torch.long if field.sizes or field.kind == "text" else torch.float32  # as `_read` gives
    return torch.zeros(count, *field.shape, dtype=dtype)


def _pushed(stack: Tensor, frame: Tensor, starts: Tensor) -> Tensor:
    """`Agent._stacks` of one field."""
    anew = torch.cat([frame] * (stack.shape[1] // frame.shape[1]), 1)
    moved = torch.cat([stack[:, frame.shape[1] :], frame], 1)
    return torch.where(starts.reshape(-1, *[1] * (frame.ndim - 1)), anew, moved)


def _refusing(values: Tensor, invalid: Tensor) -> Tensor:
    """ONNX cannot raise an error, but a runtime refuses an index that is out of bounds."""
    index = invalid.flatten(1).long().sum(1)
    zeros = torch.zeros(1, dtype=values.dtype).index_select(0, index)
    return values + zeros.reshape(-1, *[1] * (values.ndim - 1))


def _hash_words(text: Tensor, length: int) -> Tensor:
    """From zero-padded UTF-8 bytes to the hashes of the first `length` words."""
    lowered = [bytes([byte]).lower() for byte in range(256)]
    letters = torch.tensor([each[0] if WORD.match(each) else 0 for each in lowered])[text]
    in_word = (letters > 0).long()
    begins = in_word * (1 - nn.functional.pad(in_word, (1, 0))[:, :-1])
    word, place = (begins.cumsum(1) * in_word).clamp(max=length + 1), in_word.cumsum(1)
    blank = text.new_zeros(text.shape[0], length + 2)  # also for the gaps, and the words too many
    in_its_word = place - blank.scatter_add(1, word, place * begins).gather(1, word)
    terms = letters * torch.tensor(BYTE_WEIGHTS)[in_its_word % len(BYTE_WEIGHTS)]
    sums = blank.scatter_add(1, word, terms)[:, 1:-1]
    return torch.where(sums > 0, 1 + sums % HASHES, 0)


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


@contextmanager
def _quietly() -> Iterator[Any]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            yield
    finally:
        logging.disable(before)

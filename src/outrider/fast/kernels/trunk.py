"""A network's trunk, added to a graph."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from outrider.fast.kernels import inputs, layers
from outrider.fast.kernels.convolutions import convolved
from outrider.fast.kernels.graph import Graph, Matrix, longs
from outrider.fast.kernels.memory import remembered
from outrider.fast.kernels.program import Cell
from outrider.nets.actor_critic import ActorCritic, Statistics, Trunk, Trunks
from outrider.nets.encoder import ImageEncoder
from outrider.nets.layers import Linear
from outrider.nets.words import WordEncoder


def features_of(
    graph: Graph, network: ActorCritic, trunk: Trunk | Trunks, next_hidden: Cell | None = None
) -> list[Matrix]:
    """Return the features of each step, as blocks of columns. See `remembered` for the rest."""
    assert isinstance(trunk, Trunk)  # several policies are an obstacle to kernels
    blocks = _encoded(graph, network.statistics, trunk.encoder)
    if trunk.memory is None:
        return blocks
    column = 0 if trunk is network.trunk else trunk.carry_size
    output = remembered(graph, blocks, trunk.memory, column, network.carry_size, next_hidden)
    return [*blocks, output]


def _encoded(graph: Graph, statistics: Statistics, encoder: Any) -> list[Matrix]:
    fitted = dict(zip(statistics.names, statistics.layers, strict=True))
    rows, frames, places = graph.rows, graph.frames, None
    if graph.source.recurs:
        rows, frames, places = Cell(), longs(len(frames)), longs(len(frames))
        graph.forward.add(inputs.drop_repeats, graph.rows, graph.frames, frames, places, rows.place)
    texts = [
        _text(graph, name, rows, frames, fitted[name], reader)
        for name, reader in zip(encoder.text_names, encoder.readers, strict=True)
    ]
    blocks = [
        _gated(graph, convolved(graph, name, rows, frames, part.stack), part.gate, texts)  # type: ignore[arg-type]
        if isinstance(part, ImageEncoder)
        else graph.flat(name, rows, frames, part.width, fitted.get(name))
        for name, part in zip(encoder.names, encoder.parts, strict=True)
    ]
    blocks = graph.dense(blocks + texts, encoder.dense)
    return (
        blocks if places is None else [graph.gather(block, graph.rows, places) for block in blocks]
    )


def _text(
    graph: Graph, name: str, rows: Cell, frames: Tensor, vocabulary: Any, reader: WordEncoder
) -> Matrix:
    (length,), stored = graph.source.fields[name].shape, graph.source.stored[name]
    texts, known = torch.empty(len(frames), length + 1, dtype=torch.int32), vocabulary.hashes
    graph.forward.add(inputs.number_words, rows, length, stored, frames, known, len(known), texts)
    out = graph.zeros(rows, reader.width, is_input=False)
    tables = reader.words.weight, reader.positions.weight
    read = rows, out.width, length, texts, *tables
    graph.forward.add(inputs.read_words, *read, out.values)
    graph.back(inputs.read_words_backward, *read, out.grad, *map(graph.gradient, tables))
    return out


def _gated(graph: Graph, x: Matrix, gate: Linear | None, texts: list[Matrix]) -> Matrix:
    if gate is None:
        return x
    gates = graph.linear(texts, gate.weight, gate.bias)
    out = replace(x, values=torch.empty_like(x.values))
    given = x.rows, x.width, gates.width, x.values, gates.values
    graph.forward.add(layers.film, *given, out.values)
    graph.back(layers.film_backward, *given, x.grad, gates.grad)
    return out

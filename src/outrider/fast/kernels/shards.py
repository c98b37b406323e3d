"""Splitting a network's work into shards, by its shapes alone.

So a result does not depend on how many threads there are to run them.
"""

from collections.abc import Callable, Sequence

from outrider.fast.kernels.graph import Graph, Source
from outrider.fast.kernels.program import Cell, Part, Program
from outrider.fast.kernels.team import ALONE, Team
from outrider.fast.kernels.weights import MOST_SHARDS, Weights

# The fewest steps that are worth a shard: when so many weights learn, and otherwise.
MANY_WEIGHTS, HEAVY_ROWS, LIGHT_ROWS = 2**14, 64, 128
MOST_GRADIENTS = 2**25  # numbers, in all the shards' gradients


def in_shards(
    builders: Sequence[Callable[[Graph], None]],
    source: Source,
    weights: Weights,
    team: Team,
    begin: Cell,
    total: Cell,
    most: int | None = None,
) -> Program:
    """Return the program that runs each builder's graph on `total` steps, of at most `most`.

    A shard is a graph of its own, on some of the steps. But pictures stay in one graph, where they
    share more windows, and each of its layers is split instead.
    """
    least = max(HEAVY_ROWS if len(weights.gradient) >= MANY_WEIGHTS else LIGHT_ROWS, source.length)
    fitting = max(2, MOST_GRADIENTS // max(1, len(weights.gradient)))
    count = max(1, min(MOST_SHARDS, fitting, most // least if most else MOST_SHARDS))
    outer, inner, count = (ALONE, team, 1) if source.has_pictures else (team, ALONE, count)
    shards = []
    for build in builders:
        for shard in Part.split(begin, total, count, least, source.length):
            build(graph := Graph(source, weights, inner))
            shards.append(shard.then(graph.in_slices(shard.start, shard.count)))
    return outer.each(shards)

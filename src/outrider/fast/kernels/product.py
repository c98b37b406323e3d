"""The matrix product. It uses no BLAS, whose calls are slow for small matrices and bring threads.

Each result is summed in one order, whatever the other rows are.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from outrider.fast.kernels.compiling import Floats, Kernel, at, helper, llvm
from outrider.fast.kernels.layers import ZERO

LANES = 16 if binding.get_host_cpu_features().get("avx512f") else 8
TILE_ROWS, TILE_WIDTH = 6, 2 * LANES  # twelve sums, which stay in registers
DEPTH = 4096 // TILE_WIDTH  # of a panel of B, which stays in the first cache
FLOAT, LONG, INT = ir.FloatType(), ir.IntType(64), ir.IntType(32)
VECTOR = ir.VectorType(FLOAT, LANES)


@Kernel
def multiply(
    m: int,
    n: int,
    k: int,
    a: Floats,
    a_down: int,
    a_on: int,
    b: Floats,
    b_down: int,
    b_on: int,
    start: Floats,
    ahead: int,
    c: Floats,
) -> None:
    """C = start + A·B for A [m, k] and B [k, n], each with its strides down and on.

    `start` may be C itself, or a bias whose stride `ahead` is 0.
    """
    if n == 1 and (a_on == 1 or a_down == 1) and b_down == 1:  # a tile would be nearly empty
        for i in range(m):
            c[i] = start[i * ahead] + (_dot(k, at(a, i * a_down), b) if a_on == 1 else ZERO)
        for j in range(0 if a_on == 1 else k):
            column, factor = at(a, j * a_on), b[j]
            for i in range(m):
                c[i] += column[i] * factor
        return
    panel = _stack_panel()
    for top in range(0, k, DEPTH):
        depth = min(DEPTH, k - top)
        for left in range(0, n, TILE_WIDTH):
            width = min(TILE_WIDTH, n - left)
            _pack(at(b, top * b_down + left * b_on), b_down, b_on, depth, width, panel)
            for i in range(0, m, TILE_ROWS):
                rows, own = min(TILE_ROWS, m - i), at(a, i * a_down + top * a_on)
                old, new = at(start, i * ahead + left), at(c, i * n + left)
                if width == TILE_WIDTH:
                    _wide(rows, width, depth, own, a_down, a_on, panel, old, ahead, new, n)
                    continue
                for j in range(0, width, LANES):
                    b_part, was, to = at(panel, j), at(old, j), at(new, j)
                    _narrow(rows, width - j, depth, own, a_down, a_on, b_part, was, ahead, to, n)
        start, ahead = c, n


@helper
def _dot(count: int, one: Floats, other: Floats) -> Any:
    total = ZERO
    for i in range(count):
        total += one[i] * other[i]
    return total


@helper
def _pack(b: Floats, down: int, across: int, depth: int, width: int, panel: Floats) -> None:
    if width == TILE_WIDTH and across == 1:
        for row in range(depth):
            _copy_row(at(b, row * down), at(panel, row * TILE_WIDTH))
    elif width == TILE_WIDTH:
        for row in range(depth):
            for j in range(TILE_WIDTH):
                panel[row * TILE_WIDTH + j] = b[row * down + j * across]
    else:
        for i in range(depth * TILE_WIDTH):
            panel[i] = 0
        for j in range(width):
            for row in range(depth):
                panel[row * TILE_WIDTH + j] = b[row * down + j * across]


@llvm
def _stack_panel(_: Any) -> Any:
    def emit(_: Any, build: Any, *__: Any) -> Any:
        vectors = cgutils.alloca_once(build, VECTOR, DEPTH * TILE_WIDTH // LANES)
        return build.bitcast(vectors, FLOAT.as_pointer())

    return types.CPointer(types.float32)(), emit


@llvm
def _copy_row(_: Any, source: Any, target: Any) -> Any:
    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        row = ir.VectorType(FLOAT, TILE_WIDTH).as_pointer()
        source, target = (build.bitcast(pointer, row) for pointer in given)
        build.store(build.load(source, align=4), target, align=4)

    return types.void(source, target), emit


def _tile(vectors: int) -> Any:
    """new = old + a·panel, for up to TILE_ROWS rows. A lone vector is cut to `width`."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        rows, width, depth, a, a_down, a_on, panel, old, old_down, new, new_down = given

        def call(name: str, kind: Any, *arguments: Any) -> Any:
            signature = ir.FunctionType(kind, [argument.type for argument in arguments])
            declared = cgutils.get_or_insert_function(build.module, signature, f"llvm.{name}")
            return build.call(declared, arguments)

        def splat(value: Any) -> Any:
            one = build.insert_element(ir.VectorType(value.type, LANES)(None), value, INT(0))
            return build.shuffle_vector(one, one, ir.VectorType(INT, LANES)(None))

        def place(base: Any, row: Any, down: Any, vector: int) -> Any:
            offset = build.add(build.mul(row, down), LONG(vector * LANES))
            return build.bitcast(build.gep(base, [offset]), VECTOR.as_pointer())

        # Beyond the last row, the last is computed again, and stored over itself.
        last = build.sub(rows, LONG(1))
        own = [call("smin.i64", LONG, LONG(i), last) for i in range(TILE_ROWS)]
        lanes = ir.VectorType(INT, LANES)([*range(LANES)])
        inside = build.icmp_signed("<", lanes, splat(build.trunc(width, INT)))
        sums, shape = {}, f"v{LANES}f32"
        for i in range(TILE_ROWS):
            for v in range(vectors):
                source = place(old, own[i], old_down, v)
                if vectors > 1:
                    first = build.load(source, align=4)
                else:
                    masked = source, INT(4), inside, VECTOR(None)
                    first = call(f"masked.load.{shape}.p0", VECTOR, *masked)
                sums[i, v] = cgutils.alloca_once_value(build, first)
        starts = [build.gep(a, [build.mul(row, a_down)]) for row in own]
        with cgutils.for_range(build, depth) as loop:
            down = LONG(TILE_WIDTH)
            bs = [build.load(place(panel, loop.index, down, v), align=4) for v in range(vectors)]
            for i, start in enumerate(starts):
                x = splat(build.load(build.gep(start, [build.mul(loop.index, a_on)])))
                for v, b in enumerate(bs):
                    more = call(f"fmuladd.{shape}", VECTOR, x, b, build.load(sums[i, v]))
                    build.store(more, sums[i, v])
        for (i, v), total in sums.items():
            target = place(new, own[i], new_down, v)
            if vectors > 1:
                build.store(build.load(total), target, align=4)
            else:
                masked = build.load(total), target, INT(4), inside
                call(f"masked.store.{shape}.p0", ir.VoidType(), *masked)

    @llvm
    def tile(_, rows, width, depth, a, down, across, panel, old, old_down, new, new_down):  # type: ignore[no-untyped-def]
        long = types.int64
        return types.void(long, long, long, a, long, long, panel, old, long, new, long), emit

    return tile


_narrow, _wide = _tile(1), _tile(2)

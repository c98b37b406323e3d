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
SHORT_ROWS = 2  # of the tile for the rows that are left over
FEW_ROWS = 2 * TILE_ROWS  # too few to repay copying B into panels
THIN = 4  # the most columns of a product that would leave a tile nearly empty
PANEL = 4096  # numbers of B, which stay in the first cache
DEPTH = PANEL // TILE_WIDTH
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
    packed = _stack_panel()
    if n <= THIN and a_on == 1 and k <= PANEL:
        for j in range(n):
            for i in range(k):
                packed[i] = b[i * b_down + j * b_on]
            for i in range(m):
                c[i * n + j] = start[i * ahead + j] + _dot(k, at(a, i * a_down), packed)
        return
    done = m // TILE_WIDTH * TILE_WIDTH if n <= THIN and a_down == 1 else 0
    for i in range(0, done, TILE_WIDTH):  # Cᵀ = Bᵀ·Aᵀ fills a short tile
        for j in range(0, n, SHORT_ROWS):
            rows, own, tile = min(SHORT_ROWS, n - j), at(b, j * b_on), TILE_WIDTH
            for place in range(rows * tile):
                packed[place] = start[(i + place % tile) * ahead + j + place // tile]
            _short(rows, tile, k, own, b_on, b_down, at(a, i), a_on, packed, tile, packed, tile)
            for place in range(rows * tile):
                c[(i + place % tile) * n + j + place // tile] = packed[place]
    for top in range(0, max(k, 1) if done < m else 0, DEPTH):  # with k = 0, C is `start`
        depth = min(DEPTH, k - top)
        for left in range(0, n, TILE_WIDTH):
            width = min(TILE_WIDTH, n - left)
            panel, down = at(b, top * b_down + left * b_on), b_down
            if m > FEW_ROWS or b_on != 1 or width < TILE_WIDTH:
                _pack(panel, b_down, b_on, depth, width, packed)
                panel, down = packed, TILE_WIDTH
            for i in range(done, m, TILE_ROWS):
                rows, own = min(TILE_ROWS, m - i), at(a, i * a_down + top * a_on)
                old, new = at(start, i * ahead + left), at(c, i * n + left)
                if width < TILE_WIDTH:
                    for j in range(0, width, LANES):
                        part, was, to, w = at(panel, j), at(old, j), at(new, j), width - j
                        _narrow(rows, w, depth, own, a_down, a_on, part, down, was, ahead, to, n)
                elif rows > SHORT_ROWS:
                    _wide(rows, width, depth, own, a_down, a_on, panel, down, old, ahead, new, n)
                else:
                    _short(rows, width, depth, own, a_down, a_on, panel, down, old, ahead, new, n)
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
        return
    done = depth // 4 * 4 if width == TILE_WIDTH and down == 1 else 0
    for j in range(0, width, 4):
        for row in range(0, done, 4):
            _transpose(at(b, row + j * across), across, at(panel, row * TILE_WIDTH + j))
    for i in range(done * TILE_WIDTH, depth * TILE_WIDTH):
        panel[i] = 0
    for j in range(width):
        for row in range(done, depth):
            panel[row * TILE_WIDTH + j] = b[row * down + j * across]


@llvm
def _stack_panel(_: Any) -> Any:
    def emit(_: Any, build: Any, *__: Any) -> Any:
        vectors = cgutils.alloca_once(build, VECTOR, PANEL // LANES)
        return build.bitcast(vectors, FLOAT.as_pointer())

    return types.CPointer(types.float32)(), emit


@llvm
def _copy_row(_: Any, source: Any, target: Any) -> Any:
    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        row = ir.VectorType(FLOAT, TILE_WIDTH).as_pointer()
        source, target = (build.bitcast(pointer, row) for pointer in given)
        build.store(build.load(source, align=4), target, align=4)

    return types.void(source, target), emit


@llvm
def _transpose(_: Any, source: Any, stride: Any, panel: Any) -> Any:
    """Copy four columns of four numbers into four rows of a panel."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        def four(base: Any, offset: Any) -> Any:
            return build.bitcast(build.gep(base, [offset]), ir.VectorType(FLOAT, 4).as_pointer())

        source, stride, panel = given
        rows = [build.load(four(source, build.mul(stride, LONG(i))), align=4) for i in range(4)]
        halves = [ir.VectorType(INT, 4)(half) for half in ([0, 4, 1, 5], [2, 6, 3, 7])]
        for _ in range(2):  # two perfect shuffles
            rows = [build.shuffle_vector(*rows[i::2], half) for i in range(2) for half in halves]
        for i, row in enumerate(rows):
            build.store(row, four(panel, LONG(i * TILE_WIDTH)), align=4)

    return types.void(source, types.int64, panel), emit


def _tile(height: int, vectors: int) -> Any:
    """new = old + a·panel, for up to `height` rows. A lone vector is cut to `width`."""

    def emit(_: Any, build: Any, __: Any, given: Any) -> None:
        rows, width, depth, a, a_down, a_on, panel, down, old, old_down, new, new_down = given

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
        own = [call("smin.i64", LONG, LONG(i), last) for i in range(height)]
        lanes = ir.VectorType(INT, LANES)([*range(LANES)])
        inside = build.icmp_signed("<", lanes, splat(build.trunc(width, INT)))
        sums, shape = {}, f"v{LANES}f32"
        for i in range(height):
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
    def tile(_, rows, width, depth, a, a_down, a_on, b, b_down, old, old_down, new, new_down):  # type: ignore[no-untyped-def]
        long = types.int64
        return types.void(long, long, long, a, long, long, b, long, old, long, new, long), emit

    return tile


_narrow, _wide, _short = _tile(TILE_ROWS, 1), _tile(TILE_ROWS, 2), _tile(SHORT_ROWS, 2)

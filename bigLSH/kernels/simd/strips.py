"""The inner loops of a blocked product: four queries against a strip of 64 rows.

Rows and queries are 32-bit words. A panel holds 16 rows, with a line for each word, so that one
instruction serves them all. Sums stay in registers until they are tested.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.code_dot import add_neighbours, pick
from bigLSH.kernels.simd.compiler import has_feature
from bigLSH.kernels.simd.lanes import (
    FLOATS,
    LANES,
    WORDS,
    lanes_type,
    load_vector,
    on_lanes,
    operation,
    repeat,
    store_vector,
)
from bigLSH.kernels.simd.machine import I32, I64, call

STRIP_QUERIES, STRIP_ROWS = 4, 64
# A pair passes if offset + weight * slope * sum <= limit. A panel has its rows' offsets and then
# their weights in the two lines before its words, and a query has these.
AIM = np.dtype([("slope", "f4"), ("limit", "f4")])
FIGURE_LINES = 2
_SHORTS, _FLOAT = ir.VectorType(ir.IntType(16), 2 * LANES), ir.FloatType()


def _at(builder: Any, address: Any, count: Any, size: Any) -> Any:
    count, size = (I64(own) if isinstance(own, int) else own for own in (count, size))
    return builder.add(address, builder.mul(count, size))


def _transpose(builder: Any, source: Any, stride: Any, target: Any) -> None:
    lines = [load_vector(builder, _at(builder, source, i, stride), WORDS) for i in range(LANES)]
    zipped = [[first + i // 2 + LANES * (i % 2) for i in range(LANES)] for first in (0, 8)]
    for _ in range(4):  # each perfect shuffle turns a word's place by one bit
        lines = [pick(builder, lines[i], lines[i + 8], own) for i in range(8) for own in zipped]
    for i, line in enumerate(lines):
        store_vector(builder, _at(builder, target, i, 64), line)


def _store_int16(builder: Any, address: Any, value: Any) -> None:
    shorts = ir.VectorType(ir.IntType(16), LANES)
    store_vector(builder, address, builder.trunc(builder.fptosi(value, WORDS), shorts))


transpose = operation(types.void(*[types.int64] * 3), _transpose)  # 16 words of each of 16 rows
store_int16 = operation(types.void(types.int64, lanes_type), _store_int16)


def _product(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    if has_feature("avx512vnni"):
        return call(builder, "llvm.x86.avx512.vpdpwssd.512", WORDS, sums, rows, query)
    rows, query = (builder.bitcast(own, _SHORTS) for own in (rows, query))
    return builder.add(sums, add_neighbours(builder, rows, query, WORDS))


def _differing(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    return builder.add(sums, call(builder, "llvm.ctpop.v16i32", WORDS, builder.xor(rows, query)))


def _gap(builder: Any, sums: Any, rows: Any, query: Any) -> Any:
    gap = builder.fsub(*(builder.bitcast(own, FLOATS) for own in (rows, query)))
    return builder.fadd(sums, on_lanes(builder, "fabs", gap))


def _passing(add: Callable[..., Any], vector: Any) -> Any:
    """An intrinsic that writes a mask of rows for each query, and tells whether any bit is set.

    It takes the addresses of the panels, the queries, their aims, a group of four among those,
    the masks and the values that were tested; the words that count and those that are stored, of
    a row; and the sums' start.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        strip, queries, aims, group, out, tested, words, stored, first = values
        together = 4 if has_feature("avx512bw") else 1  # panels, whose sums fit the registers
        size = _at(builder, I64(64 * FIGURE_LINES), stored, 64)
        panels = [_at(builder, strip, i, size) for i in range(STRIP_ROWS // LANES)]
        group = [load_vector(builder, _at(builder, group, i, 8), I64) for i in range(STRIP_QUERIES)]
        starts = [_at(builder, queries, slot, builder.shl(stored, I64(2))) for slot in group]
        first = builder.trunc(first, I32) if vector is WORDS else builder.sitofp(first, _FLOAT)
        masks = [I64(0)] * STRIP_QUERIES
        for start in range(0, len(panels), together):
            own = range(start, start + together)
            slots = {
                (query, panel): cgutils.alloca_once_value(builder, repeat(builder, first))
                for query in range(STRIP_QUERIES)
                for panel in own
            }
            with cgutils.for_range(builder, words) as turn:
                line = builder.add(turn.index, I64(FIGURE_LINES))
                for (query, panel), slot in slots.items():
                    rows = load_vector(builder, _at(builder, panels[panel], line, 64), WORDS)
                    word = load_vector(builder, _at(builder, starts[query], turn.index, 4), I32)
                    builder.store(
                        add(builder, builder.load(slot), rows, repeat(builder, word)), slot
                    )
            for (query, panel), slot in slots.items():
                sums = builder.load(slot)
                sums = builder.sitofp(sums, FLOATS) if vector is WORDS else sums
                aim = _at(builder, aims, group[query], 8)
                value, bits = _tested(builder, sums, panels[panel], aim)
                store_vector(builder, _at(builder, tested, query * len(panels) + panel, 64), value)
                masks[query] = builder.or_(masks[query], builder.shl(bits, I64(LANES * panel)))
        passed = I64(0)
        for query, mask in enumerate(masks):
            store_vector(builder, _at(builder, out, query, 8), mask)
            passed = builder.or_(passed, mask)
        return passed

    signature = types.int64(*[types.int64] * 9)
    return intrinsic(
        lambda _, panels, queries, aims, group, out, tested, words, stored, first: (signature, emit)
    )


def _tested(builder: Any, sums: Any, panel: Any, aim: Any) -> tuple[Any, Any]:
    offsets, weights = (load_vector(builder, _at(builder, panel, i, 64), FLOATS) for i in (0, 1))
    slope, limit = (
        repeat(builder, load_vector(builder, _at(builder, aim, i, 4), _FLOAT)) for i in (0, 1)
    )
    values = on_lanes(builder, "fmuladd", builder.fmul(sums, slope), weights, offsets)
    bits = builder.bitcast(builder.fcmp_ordered("<=", values, limit), ir.IntType(LANES))
    return values, builder.zext(bits, I64)


def _within(builder: Any, sums: Any, panel: Any, aim: Any) -> Any:
    return _tested(builder, sums, panel, aim)[1]


within_aim = operation(types.int64(lanes_type, types.int64, types.int64), _within)
by_products = _passing(_product, WORDS)  # of pairs of int16
by_differing_bits = _passing(_differing, WORDS)
by_absolute_gaps = _passing(_gap, FLOATS)

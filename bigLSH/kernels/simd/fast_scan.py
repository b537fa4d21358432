"""Dot products of 1-bit codes by table lookups in registers (FastScan: André et al., 2015).

Each 64 dimensions make 16 groups: group g is the dimensions g, g + 16, g + 32 and g + 48, whose
bits make a nibble. Sixteen rows take two 64-byte lines for them. Byte 16 p + r of line j belongs to
row r, and has the group 8 j + p in its low nibble and 8 j + 4 + p in its high one.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.code_dot import LINE, pick, vnni
from bigLSH.kernels.simd.compiler import has_feature, step
from bigLSH.kernels.simd.lanes import (
    BYTES,
    FLOATS,
    LANES,
    WORDS,
    absolute,
    highest,
    lanes_type,
    larger,
    load,
    load_vector,
    multiply_add,
    nearest_whole,
    operation,
    splat,
    store_int8,
    store_vector,
    total,
)
from bigLSH.kernels.simd.machine import I8, I32, I64, address_of, call

_MOST_IN_GROUP = 125  # with four roundings an entry stays below 128, and so two add up in a byte
_SHORTS = ir.VectorType(ir.IntType(16), 32)
_SHORT_LINES = 128  # whose sums fit 16 bits
_LOOKUPS = (
    ("avx512bw", "llvm.x86.avx512.pshuf.b.512", 64),
    ("avx2", "llvm.x86.avx2.pshuf.b", 32),
    ("ssse3", "llvm.x86.ssse3.pshuf.b.128", 16),
    ("neon", "llvm.aarch64.neon.tbl1.v16i8", 16),
)


def _look_up(builder: Any, tables: Any, nibbles: Any) -> Any:
    """Each 16 nibbles in their own table of 16 bytes."""
    for feature, name, width in _LOOKUPS:
        if has_feature(feature):
            parts = [
                call(
                    builder,
                    name,
                    ir.VectorType(I8, width),
                    *(pick(builder, v, v, own) for v in (tables, nibbles)),
                )
                for own in (range(first, first + width) for first in range(0, 64, width))
            ]
            while len(parts) > 1:
                whole = range(2 * parts[0].type.count)
                pairs = zip(parts[::2], parts[1::2], strict=True)
                parts = [pick(builder, low, high, whole) for low, high in pairs]
            return parts[0]
    found = LINE(None)
    for i in range(64):
        place = builder.add(builder.extract_element(nibbles, I32(i)), I8(i & -16))
        found = builder.insert_element(found, builder.extract_element(tables, place), I32(i))
    return found


def _line_sums(builder: Any, codes: Any, tables: Any, line: Any) -> Any:
    packed = load_vector(builder, builder.add(codes, builder.shl(line, I64(6))), _SHORTS)
    sums = LINE(None)
    for half in range(2):
        shifted = builder.lshr(packed, _SHORTS([4 * half] * 32))
        nibbles = builder.and_(builder.bitcast(shifted, LINE), LINE([15] * 64))
        at = builder.add(tables, builder.add(builder.shl(line, I64(7)), I64(64 * half)))
        sums = builder.add(sums, _look_up(builder, load_vector(builder, at, LINE), nibbles))
    return sums


@intrinsic
def table_sums(_: Any, codes: Any, tables: Any, dim: Any) -> Any:
    """Lanes of each row's sum of its groups' entries, given both addresses."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        codes, tables, lines = values[0], values[1], builder.lshr(values[2], I64(5))
        whole, odd, both = (
            cgutils.alloca_once_value(builder, t(None)) for t in (WORDS, _SHORTS, _SHORTS)
        )
        if has_feature("avx512vbmi") and has_feature("avx512vnni"):
            with cgutils.for_range(builder, builder.lshr(lines, I64(1))) as turn:
                sums = WORDS(None)
                for half in range(2):
                    line = builder.add(builder.shl(turn.index, I64(1)), I64(half))
                    found = _line_sums(builder, codes, tables, line)
                    by_row = pick(builder, found, found, [i % 4 * 16 + i // 4 for i in range(64)])
                    sums = vnni(
                        builder, sums, builder.bitcast(by_row, WORDS), WORDS([0x01010101] * LANES)
                    )
                builder.store(builder.add(builder.load(whole), sums), whole)
            return builder.sitofp(builder.load(whole), FLOATS)
        with cgutils.for_range_slice(builder, I64(0), lines, I64(_SHORT_LINES)) as (first, _):
            end = builder.add(first, I64(_SHORT_LINES))
            end = builder.select(builder.icmp_signed("<", end, lines), end, lines)
            with cgutils.for_range_slice(builder, first, end, I64(1)) as (line, _):
                pairs = builder.bitcast(_line_sums(builder, codes, tables, line), _SHORTS)
                builder.store(builder.add(builder.load(both), pairs), both)
                builder.store(
                    builder.add(builder.load(odd), builder.lshr(pairs, _SHORTS([8] * 32))), odd
                )
            odds = builder.load(odd)
            evens = builder.sub(builder.load(both), builder.shl(odds, _SHORTS([8] * 32)))
            for part in range(4):
                rows = pick(
                    builder, evens, odds, [8 * part + i // 2 + i % 2 * 32 for i in range(LANES)]
                )
                builder.store(builder.add(builder.load(whole), builder.zext(rows, WORDS)), whole)
            for slot in (odd, both):
                builder.store(_SHORTS(None), slot)
        return builder.sitofp(builder.load(whole), FLOATS)

    return lanes_type(*[types.int64] * 3), emit


def _write_tables(builder: Any, rounded: Any, tables: Any) -> None:
    """For 64 dimensions. A bit adds its value if that is positive, and else its absence does."""
    for first in range(0, 16, 4):
        entries = LINE(None)
        for bit in range(4):
            values = load_vector(builder, builder.add(rounded, I64(16 * bit)), BYTES)
            own = pick(builder, values, values, [first + i // 16 for i in range(64)])
            is_set = ir.VectorType(ir.IntType(1), 64)([i >> bit & 1 for i in range(64)])
            signed = builder.select(is_set, own, builder.neg(own))
            entries = builder.add(
                entries, call(builder, "llvm.smax.v64i8", LINE, signed, LINE(None))
            )
        store_vector(builder, builder.add(tables, I64(16 * first)), entries)


_tables_of = operation(types.void(types.int64, types.int64), _write_tables)
# What a query is rounded to: `step` times int8 levels, which miss it by the length `error`.
ROUNDED = np.dtype([(name, "f8") for name in ("squares", "step", "levels", "negatives", "error")])


@step
def prepare(
    query: int, dim: int, factors: np.record, rounded: np.ndarray, tables: np.ndarray
) -> None:
    """Round a float32 query. A row's `table_sums` then exceed its dot product by `negatives`."""
    tops = squares = levels = sizes = errors = splat(0.0)
    for at in range(query, query + 4 * dim, 256):
        a, b, c, d = load(at), load(at + 64), load(at + 128), load(at + 192)
        tops = larger(tops, (absolute(a) + absolute(b)) + (absolute(c) + absolute(d)))
        squares = squares + (multiply_add(a, a, b * b) + multiply_add(c, c, d * d))
    size = max(highest(tops) / _MOST_IN_GROUP, 1e-30)
    for i in range(0, dim, LANES):
        scaled = load(query + 4 * i) * splat(1 / size)
        whole = nearest_whole(scaled)
        store_int8(address_of(rounded) + i, whole)
        levels, sizes = levels + whole, sizes + absolute(whole)
        errors = multiply_add(whole - scaled, whole - scaled, errors)
    for i in range(0, dim, 64):
        _tables_of(address_of(rounded) + i, address_of(tables) + 4 * i)
    factors.squares, factors.step, factors.levels = total(squares), size, total(levels)
    factors.negatives, factors.error = (
        (total(sizes) - total(levels)) / 2,
        size * total(errors) ** 0.5,
    )

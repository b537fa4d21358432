"""Dot products of sixteen rows of 4-bit codes with one int8 query, in the CPU's best way.

A block is a series of 64-byte lines. Line j holds four bytes for each of the 16 rows: their low
nibbles are dimensions 8j to 8j + 3, and their high nibbles 8j + 4 to 8j + 7.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.compiler import has_feature, step
from bigLSH.kernels.lanes import (
    FLOATS,
    LANES,
    absolute,
    highest,
    lanes_type,
    larger,
    load,
    load_vector,
    multiply_add,
    nearest_whole,
    repeat,
    splat,
    store_int8,
    total,
)
from bigLSH.kernels.machine import I8, I32, I64, address_of, call

_I16 = ir.IntType(16)
_SUMS = ir.VectorType(I32, LANES)
_LINE = ir.VectorType(I8, 64)
_LINES_A_TURN = 4


def _pick(builder: Any, first: Any, second: Any, places: range) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(places))(list(places)))


def _vnni(builder: Any, sums: Any, codes: Any, query: Any) -> Any:
    operands = (builder.bitcast(codes, _SUMS), builder.bitcast(query, _SUMS))
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", _SUMS, sums, *operands)


def _two_steps(builder: Any, codes: Any, query: Any, pairs_name: str, quads_name: str) -> Any:
    words = ir.VectorType(_I16, codes.type.count // 2)
    pairs = call(builder, pairs_name, words, codes, query)
    ones = words([1] * words.count)
    return call(builder, quads_name, ir.VectorType(I32, words.count // 2), pairs, ones)


def _avx512(builder: Any, sums: Any, codes: Any, query: Any) -> Any:
    names = "llvm.x86.avx512.pmaddubs.w.512", "llvm.x86.avx512.pmaddw.d.512"
    return builder.add(sums, _two_steps(builder, codes, query, *names))


def _avx2(builder: Any, sums: Any, codes: Any, query: Any) -> Any:
    names = "llvm.x86.avx2.pmadd.ub.sw", "llvm.x86.avx2.pmadd.wd"
    low, high = (
        _two_steps(
            builder, _pick(builder, codes, codes, half), _pick(builder, query, query, half), *names
        )
        for half in (range(32), range(32, 64))
    )
    return builder.add(sums, _pick(builder, low, high, range(LANES)))


def _portable(builder: Any, sums: Any, codes: Any, query: Any) -> Any:
    words = ir.VectorType(_I16, 64)
    products = builder.mul(builder.zext(codes, words), builder.sext(query, words))
    for first in range(4):
        column = _pick(builder, products, products, range(first, 64, 4))
        sums = builder.add(sums, builder.sext(column, _SUMS))
    return sums


def _best() -> Any:
    for feature, emit in (("avx512vnni", _vnni), ("avx512bw", _avx512), ("avx2", _avx2)):
        if has_feature(feature):
            return emit
    return _portable


@intrinsic
def nibble_dot(_: Any, block: Any, query: Any, dim: Any, upcoming: Any) -> Any:
    """Lanes of sum(code[row, i] * query[i]), given their addresses and a multiple of 32.

    As many bytes are prefetched from the address `upcoming`, in step with the work.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        block, query, dim, upcoming = values
        accumulate = _best()
        sums = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in range(4)]
        with cgutils.for_range(builder, builder.lshr(dim, I64(5))) as turn:
            for part in range(_LINES_A_TURN):
                line = builder.add(builder.mul(turn.index, I64(_LINES_A_TURN)), I64(part))
                address = builder.add(block, builder.shl(line, I64(6)))
                ahead = builder.add(upcoming, builder.shl(line, I64(6)))
                hint = builder.inttoptr(ahead, I8.as_pointer()), I32(0), I32(3), I32(1)
                call(builder, "llvm.prefetch.p0", ir.VoidType(), *hint)
                packed = load_vector(builder, address, _SUMS)
                for half in range(2):
                    shifted = builder.lshr(packed, _SUMS([4 * half] * LANES))
                    codes = builder.and_(shifted, _SUMS([0x0F0F0F0F] * LANES))
                    offset = builder.add(builder.shl(line, I64(3)), I64(4 * half))
                    four = repeat(builder, load_vector(builder, builder.add(query, offset), I32))
                    operands = builder.bitcast(codes, _LINE), builder.bitcast(four, _LINE)
                    slot = sums[2 * (part % 2) + half]
                    builder.store(accumulate(builder, builder.load(slot), *operands), slot)
        a, b, c, d = (builder.load(slot) for slot in sums)
        return builder.sitofp(builder.add(builder.add(a, b), builder.add(c, d)), FLOATS)

    return lanes_type(*[types.int64] * 4), emit


@step
def round_query(offset: np.ndarray, rounded: np.ndarray) -> tuple[float, float, float]:
    """Write `offset` / size as int8. Return its squared length, that size and the levels' sum."""
    source, target = address_of(offset), address_of(rounded)
    tops = squares = levels = splat(0.0)
    for i in range(0, len(offset), LANES):
        values = load(source + 4 * i)
        tops, squares = larger(tops, absolute(values)), multiply_add(values, values, squares)
    size = max(highest(tops) / 127, 1e-30)
    inverse = splat(1 / size)
    for i in range(0, len(offset), LANES):
        whole = nearest_whole(load(source + 4 * i) * inverse)
        store_int8(target + i, whole)
        levels = levels + whole
    return total(squares), size, total(levels)


def as_nibble_panels(rows: np.ndarray) -> np.ndarray:
    """int8 rows, 16 a panel, as two blocks each: the low and the high nibbles of row + 128."""
    levels = (rows.view(np.uint8) ^ 128).reshape(-1, LANES, rows.shape[1] // 8, 2, 4)
    halves = np.stack([levels & 15, levels >> 4], axis=1)
    lines = (halves[..., 0, :] | halves[..., 1, :] << 4).swapaxes(2, 3)
    return np.ascontiguousarray(lines).reshape(len(levels), 2, -1)

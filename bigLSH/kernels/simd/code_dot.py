"""Dot products of packed codes with one int8 query, in the CPU's best way.

A panel holds 16 rows as a series of 64-byte lines, with four bytes of each row in each line. A
byte has F fields of 8 / F bits, lowest first, and field f of line j's four bytes holds the four
dimensions from 4 (j F + f). One multiplication then serves 16 rows, with no sum across lanes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.compiler import has_feature, step
from bigLSH.kernels.simd.lanes import (
    FLOATS,
    LANES,
    WORDS,
    absolute,
    fold,
    highest,
    lanes_type,
    larger,
    load,
    load_vector,
    multiply_add,
    nearest_whole,
    operation,
    repeat,
    splat,
    store_int8,
    total,
)
from bigLSH.kernels.simd.machine import I8, I32, I64, address_of, call

LINE, _PAIRS = ir.VectorType(I8, 64), ir.VectorType(ir.IntType(16), 32)
_ZEROS = WORDS(None)
ZERO = {4: 7.5, 8: 128}  # where it lies among codes of so many bits


def pick(builder: Any, first: Any, second: Any, places: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(places))(list(places)))


def add_neighbours(builder: Any, left: Any, right: Any, wider: Any) -> Any:
    """Lane i is the sum of the products 2i and 2i + 1. Bytes on the left are unsigned."""
    count, of_bytes = left.type.count, wider is _PAIRS
    if has_feature("avx512bw"):
        name = "pmaddubs.w" if of_bytes else "pmaddw.d"
        return call(builder, f"llvm.x86.avx512.{name}.512", wider, left, right)
    if has_feature("avx2"):
        name = "llvm.x86.avx2.pmadd." + ("ub.sw" if of_bytes else "wd")
        result = ir.VectorType(wider.element, count // 4)
        low, high = (
            call(builder, name, result, *(pick(builder, v, v, half) for v in (left, right)))
            for half in (range(count // 2), range(count // 2, count))
        )
        return pick(builder, low, high, range(count // 2))
    whole = ir.VectorType(wider.element, count)
    widened = builder.zext(left, whole) if of_bytes else builder.sext(left, whole)
    products = builder.mul(widened, builder.sext(right, whole))
    return builder.add(*(pick(builder, products, products, range(i, count, 2)) for i in (0, 1)))


def _summed(builder: Any, terms: list[tuple[Any, Any]]) -> Any:
    """The sums by lane of (codes below 16, query bytes), which are too small to overflow int16."""
    pairs = _PAIRS(None)
    for operands in terms:
        codes, query = (builder.bitcast(operand, LINE) for operand in operands)
        pairs = builder.add(pairs, add_neighbours(builder, codes, query, _PAIRS))
    return add_neighbours(builder, pairs, _PAIRS([1] * 32), WORDS)


def vnni(builder: Any, sums: Any, codes: Any, query: Any) -> Any:
    return call(builder, "llvm.x86.avx512.vpdpbusd.512", WORDS, sums, codes, query)


def _each_byte(value: int) -> Any:
    return WORDS([value * 0x01010101] * LANES)


def _panel_dot(bits: int) -> Any:
    fields, mask = 8 // bits, (1 << bits) - 1

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        panel, query, dim = values
        has_vnni = has_feature("avx512vnni")
        sums = [
            cgutils.alloca_once_value(builder, WORDS(None)) for _ in range(8 if has_vnni else 1)
        ]

        def field(packed: Any, shift: int, kept: int) -> Any:
            return builder.and_(builder.lshr(packed, WORDS([shift] * LANES)), _each_byte(kept))

        with cgutils.for_range(builder, builder.lshr(dim, I64(5))) as turn:
            lines = builder.add(panel, builder.mul(turn.index, I64(64 * bits)))
            values = builder.add(query, builder.mul(turn.index, I64(32)))
            terms, high_terms = [], []
            for part in range(8):
                packed = load_vector(builder, builder.add(lines, I64(part // fields * 64)), WORDS)
                four = load_vector(builder, builder.add(values, I64(4 * part)), I32)
                four, shift = repeat(builder, four), part % fields * bits
                if has_vnni:  # a field stays in place, and its sum is shifted once at the end
                    codes = field(packed, 0, mask << shift)
                    builder.store(vnni(builder, builder.load(sums[part]), codes, four), sums[part])
                else:
                    terms.append((field(packed, shift, mask & 15), four))
                    high_terms += [(field(packed, 4, 15), four)] if bits == 8 else []
            if not has_vnni:
                high = builder.shl(_summed(builder, high_terms), WORDS([4] * LANES))
                more = builder.add(_summed(builder, terms), high if high_terms else _ZEROS)
                builder.store(builder.add(builder.load(sums[0]), more), sums[0])
        dots = FLOATS(None)
        if bits == 8:  # in the widest rows, these would overflow one int32
            for slot in sums:
                dots = builder.fadd(dots, builder.sitofp(builder.load(slot), FLOATS))
            return dots
        whole = _ZEROS
        for part, slot in enumerate(sums):
            shift = WORDS([part % fields * bits] * LANES)
            whole = builder.add(whole, builder.ashr(builder.load(slot), shift))
        return builder.sitofp(whole, FLOATS)

    return intrinsic(lambda _, panel, query, dim: (lanes_type(*[types.int64] * 3), emit))


# Lanes of sum(code[row, i] * query[i]), given both addresses and a multiple of 32 dimensions.
nibble_dot, byte_dot = _panel_dot(4), _panel_dot(8)


@intrinsic
def planes_dot(_: Any, planes: Any, query: Any, dim: Any) -> Any:
    """One row's sum(code[i] * query[i]). Each 64 codes are three words: bits 0, 1 and 2 of each."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        planes, query, dim = values
        slot = cgutils.alloca_once_value(builder, _ZEROS)
        with cgutils.for_range(builder, builder.lshr(dim, I64(6))) as turn:
            words, codes = builder.add(planes, builder.mul(turn.index, I64(24))), LINE(None)
            for bit in range(3):
                word = load_vector(builder, builder.add(words, I64(8 * bit)), I64)
                is_set = builder.bitcast(word, ir.VectorType(ir.IntType(1), 64))
                codes = builder.select(is_set, builder.add(codes, LINE([1 << bit] * 64)), codes)
            values = load_vector(
                builder, builder.add(query, builder.shl(turn.index, I64(6))), WORDS
            )
            sums, codes = builder.load(slot), builder.bitcast(codes, WORDS)
            if has_feature("avx512vnni"):
                builder.store(vnni(builder, sums, codes, values), slot)
            else:
                builder.store(builder.add(sums, _summed(builder, [(codes, values)])), slot)
        return builder.sext(fold(builder, builder.load(slot), ir.IRBuilder.add), I64)

    return types.int64(*[types.int64] * 3), emit


def _plane(builder: Any, address: Any, bit: Any) -> Any:
    wanted = repeat(builder, builder.trunc(builder.shl(I64(1), bit), I8), 64)
    kept = builder.and_(load_vector(builder, address, LINE), wanted)
    return builder.bitcast(builder.icmp_unsigned("!=", kept, LINE(None)), I64)


plane_of = operation(types.int64(types.int64, types.int64), _plane)  # one bit of each of 64 bytes


@step
def round_query(offset: np.ndarray, rounded: np.ndarray) -> tuple[float, float, float]:
    """Write `offset` / size as int8. Return its squared length, that size and the levels' sum."""
    source, target = address_of(offset), address_of(rounded)
    tops = squares = levels = splat(0.0)
    for i in range(0, len(offset), 2 * LANES):
        a, b = load(source + 4 * i), load(source + 4 * i + 64)
        tops = larger(tops, larger(absolute(a), absolute(b)))
        squares = squares + multiply_add(a, a, b * b)
    size = max(highest(tops), np.float32(127e-30))
    inverse = splat(np.float32(127) / size)
    for i in range(0, len(offset), 2 * LANES):
        a = nearest_whole(load(source + 4 * i) * inverse)
        b = nearest_whole(load(source + 4 * i + 64) * inverse)
        store_int8(target + i, a)
        store_int8(target + i + LANES, b)
        levels = levels + (a + b)
    return total(squares), float(np.float64(size)) * (1 / 127), total(levels)


def as_panels(codes: np.ndarray, bits: int) -> np.ndarray:
    """Rows of uint8 codes with 4 or 8 bits, as a row for each panel."""
    fours = np.ascontiguousarray(codes).view(np.uint32)
    words = fours if bits == 8 else fours[:, ::2] | fours[:, 1::2] << 4
    lines = np.ascontiguousarray(words.reshape(-1, LANES, words.shape[1]).swapaxes(1, 2))
    return lines.reshape(len(lines), -1).view(np.uint8)


def from_panels(panels: np.ndarray, bits: int) -> np.ndarray:
    words = panels.view(np.uint32).reshape(len(panels), -1, LANES).swapaxes(1, 2)
    fours = words if bits == 8 else np.stack([words, words >> 4], axis=3) & 0x0F0F0F0F
    return np.ascontiguousarray(fours).reshape(LANES * len(panels), -1).view(np.uint8)

"""Values of any stored type as float64, so that one compiled kernel serves all the types."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.compiler import has_feature
from bigLSH.kernels.simd.lanes import (
    DOUBLES,
    FLOATS,
    LANES,
    WORDS,
    fold,
    load_vector,
    on_lanes,
    repeat,
    wide_type,
)
from bigLSH.kernels.simd.machine import I8, I32, I64, call

FLOAT32, FLOAT64, _FLOAT16, _INT8, UINT8 = range(5)
KINDS = {np.dtype(name): kind for kind, name in enumerate(["f4", "f8", "f2", "i1", "u1"])}


def _from_half(builder: Any, halves: Any) -> Any:
    """By arithmetic where the CPU has no instruction for it."""
    if has_feature("f16c") or has_feature("neon"):
        floats = builder.bitcast(halves, ir.VectorType(ir.HalfType(), LANES))
        return builder.fpext(builder.fpext(floats, FLOATS), DOUBLES)
    words = builder.zext(halves, WORDS)
    magnitude = builder.shl(builder.and_(words, repeat(builder, I32(0x7FFF))), WORDS([13] * LANES))
    sign = builder.shl(builder.and_(words, repeat(builder, I32(0x8000))), WORDS([16] * LANES))
    small = builder.bitcast(builder.or_(magnitude, sign), FLOATS)
    return builder.fpext(builder.fmul(small, FLOATS([2.0**112] * LANES)), DOUBLES)


_WIDENERS = {
    FLOAT32: ("f32", ir.FloatType(), lambda builder, values: builder.fpext(values, DOUBLES)),
    FLOAT64: ("f64", ir.DoubleType(), lambda builder, values: values),
    _FLOAT16: ("i16", ir.IntType(16), _from_half),
    _INT8: ("i8", I8, lambda builder, values: builder.sitofp(values, DOUBLES)),
    UINT8: ("i8", I8, lambda builder, values: builder.uitofp(values, DOUBLES)),
}


def _load(builder: Any, kind: int, address: Any, first: Any, count: Any = None) -> Any:
    """With a `count`, nothing past it is read, and zeros stand for that."""
    name, element, widen = _WIDENERS[kind]
    vector = ir.VectorType(element, LANES)
    at = builder.add(address, builder.mul(first, I64(int(name[1:]) // 8)))
    if count is None:
        return widen(builder, load_vector(builder, at, vector))
    left = repeat(builder, builder.trunc(builder.sub(count, first), I32))
    wanted = builder.icmp_signed("<", WORDS(list(range(LANES))), left)
    place, masked = builder.inttoptr(at, vector.as_pointer()), f"llvm.masked.load.v{LANES}{name}.p0"
    return widen(builder, call(builder, masked, vector, place, I32(1), wanted, vector(None)))


def _each_kind(builder: Any, kind: Any) -> Iterator[int]:
    """A switch, whose case for each kind the caller emits."""
    done = builder.append_basic_block()
    switch = builder.switch(kind, done)
    for own in _WIDENERS:
        switch.add_case(own, block := builder.append_basic_block())
        builder.position_at_end(block)
        yield own
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def load_wide(_: Any, kind: Any, address: Any, first: Any, count: Any) -> Any:
    """Sixteen of `count` values of a kind, from the `first`. Zeros pad the end."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind, address, first, count = values
        result = cgutils.alloca_once(builder, DOUBLES)
        is_whole = builder.icmp_signed(">=", builder.sub(count, first), I64(LANES))
        for own in _each_kind(builder, kind):
            with builder.if_else(is_whole, True) as branches:
                for branch, end in zip(branches, (None, count), strict=True):
                    with branch:
                        builder.store(_load(builder, own, address, first, end), result)
        return builder.load(result)

    return wide_type(*[types.int64] * 4), emit


def _summing(count: int, terms: Callable[[Any, Any, Any], list[tuple[Any, Any]]]) -> Any:
    """An intrinsic of (kind, row's address, float64 query's address, dim) that gives `count` sums.

    `terms(builder, row's lanes, query's lanes)` names the two factors of each sum's term.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, row, query, dim = values
        sums = [cgutils.alloca_once_value(builder, DOUBLES(None)) for _ in range(count)]
        whole = builder.and_(dim, I64(-LANES))

        def add(own: int, *span: Any) -> None:
            lanes = _load(builder, own, row, *span), _load(builder, FLOAT64, query, *span)
            for slot, factors in zip(sums, terms(builder, *lanes), strict=True):
                builder.store(on_lanes(builder, "fmuladd", *factors, builder.load(slot)), slot)

        for own in _each_kind(builder, kind):
            with cgutils.for_range_slice(builder, I64(0), whole, I64(LANES)) as (first, _):
                add(own, first)
            with builder.if_then(builder.icmp_signed("<", whole, dim)):
                add(own, whole, dim)
        totals = [fold(builder, builder.load(slot), ir.IRBuilder.fadd) for slot in sums]
        return context.make_tuple(builder, signature.return_type, totals)

    signature = types.UniTuple(types.float64, count)(*[types.int64] * 4)
    return intrinsic(lambda _, kind, row, query, dim: (signature, emit))


squared_gaps = _summing(1, lambda b, row, query: [(b.fsub(row, query),) * 2])
absolute_gaps = _summing(
    1, lambda b, row, query: [(on_lanes(b, "fabs", b.fsub(row, query)), DOUBLES([1.0] * LANES))]
)
products = _summing(1, lambda b, row, query: [(row, query)])
products_and_squares = _summing(3, lambda b, row, query: [(row, query), (row, row), (query, query)])

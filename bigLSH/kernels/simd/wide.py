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
    LANES,
    fold,
    load_vector,
    on_lanes,
    repeat,
    wide_type,
)
from bigLSH.kernels.simd.machine import I8, I32, I64, call

FLOAT32, FLOAT64, _FLOAT16, _INT8, UINT8 = range(5)
KINDS = {np.dtype(name): kind for kind, name in enumerate(["f4", "f8", "f2", "i1", "u1"])}


def _like(values: Any, element: Any) -> Any:
    return ir.VectorType(element, values.type.count)


def _from_half(builder: Any, halves: Any, doubles: Any) -> Any:
    """By arithmetic where the CPU has no instruction for it."""
    floats, count = _like(halves, ir.FloatType()), halves.type.count
    if has_feature("f16c") or has_feature("neon"):
        narrow = builder.bitcast(halves, _like(halves, ir.HalfType()))
        return builder.fpext(builder.fpext(narrow, floats), doubles)
    words = builder.zext(halves, ints := _like(halves, I32))
    magnitude = builder.shl(builder.and_(words, ints([0x7FFF] * count)), ints([13] * count))
    sign = builder.shl(builder.and_(words, ints([0x8000] * count)), ints([16] * count))
    small = builder.bitcast(builder.or_(magnitude, sign), floats)
    return builder.fpext(builder.fmul(small, floats([2.0**112] * count)), doubles)


_WIDENERS: dict[int, tuple[str, Any, Callable[[Any, Any, Any], Any]]] = {
    FLOAT32: ("f32", ir.FloatType(), ir.IRBuilder.fpext),
    FLOAT64: ("f64", ir.DoubleType(), lambda builder, values, doubles: values),
    _FLOAT16: ("i16", ir.IntType(16), _from_half),
    _INT8: ("i8", I8, ir.IRBuilder.sitofp),
    UINT8: ("i8", I8, ir.IRBuilder.uitofp),
}


def load_as_wide(
    builder: Any, kind: int, address: Any, first: Any, count: Any = None, lanes: int = LANES
) -> Any:
    """With a `count`, nothing past it is read, and zeros stand for that."""
    name, element, widen = _WIDENERS[kind]
    vector, doubles = (ir.VectorType(own, lanes) for own in (element, ir.DoubleType()))
    at = builder.add(address, builder.mul(first, I64(int(name[1:]) // 8)))
    if count is None:
        return widen(builder, load_vector(builder, at, vector), doubles)
    left = repeat(builder, builder.trunc(builder.sub(count, first), I32), lanes)
    wanted = builder.icmp_signed("<", left.type(list(range(lanes))), left)
    place, masked = builder.inttoptr(at, vector.as_pointer()), f"llvm.masked.load.v{lanes}{name}.p0"
    loaded = call(builder, masked, vector, place, I32(1), wanted, vector(None))
    return widen(builder, loaded, doubles)


def each_kind(builder: Any, kind: Any) -> Iterator[int]:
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
        for own in each_kind(builder, kind):
            with builder.if_else(is_whole, True) as branches:
                for branch, end in zip(branches, (None, count), strict=True):
                    with branch:
                        builder.store(load_as_wide(builder, own, address, first, end), result)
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
            lanes = (
                load_as_wide(builder, own, row, *span),
                load_as_wide(builder, FLOAT64, query, *span),
            )
            for slot, factors in zip(sums, terms(builder, *lanes), strict=True):
                builder.store(on_lanes(builder, "fmuladd", *factors, builder.load(slot)), slot)

        for own in each_kind(builder, kind):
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

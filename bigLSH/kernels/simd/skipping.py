"""Passing over the rows that are surely too far from one query.

These sums need not be an exact distance's to the bit, so they are taken in the fastest order, and
the stored type is looked at once for many rows.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.lanes import fold, load_vector, on_lanes
from bigLSH.kernels.simd.machine import I8, I32, I64, call
from bigLSH.kernels.simd.wide import FLOAT64, KINDS, each_kind, load_as_wide

_LANES, _CHAINS = 8, 4  # one chain of additions would leave the CPU waiting
_DOUBLE = ir.DoubleType()
_VECTOR = ir.VectorType(_DOUBLE, _LANES)
_UNDERFLOW = 1e-290
_ITEM_BYTES, _LEAD_BYTES = {kind: dtype.itemsize for dtype, kind in KINDS.items()}, 4096


def _prefetch(builder: Any, row: Any, first: Any, size: int) -> None:
    """The processor's own prefetching stops at the end of each page."""
    start = builder.add(row, builder.mul(first, I64(size)))
    for line in range(0, _LANES * _CHAINS * size, 64):
        place = builder.inttoptr(builder.add(start, I64(line)), I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(3), I32(1))


def _skipping(count: int, add: Callable[..., list[Any]], is_far: Callable[..., Any]) -> Any:
    """An intrinsic that gives the place of the first row that may be near, or else their number.

    It takes the kind, the address of the points, their stride and dim; the address and number of
    the rows; the address of the float64 query; and two figures for `is_far`.
    """

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind, data, stride, dim, rows, total, query, *figures = values
        found, done = cgutils.alloca_once_value(builder, total), builder.append_basic_block()
        chains = [
            [cgutils.alloca_once(builder, _VECTOR) for _ in range(count)] for _ in range(_CHAINS)
        ]
        turn_size = I64(_LANES * _CHAINS)
        long, whole = (builder.and_(dim, I64(-size)) for size in (_LANES * _CHAINS, _LANES))

        last = builder.sub(total, I64(1))
        lead = builder.add(builder.udiv(I64(_LEAD_BYTES), builder.or_(stride, I64(1))), I64(1))

        def number_at(place: Any) -> Any:
            return load_vector(builder, builder.add(rows, builder.shl(place, I64(3))), I64)

        def upcoming(place: Any) -> Any:
            """The address of a later row. Past the list, the rows are taken to go on in order."""
            place = builder.add(place, lead)
            listed = builder.select(builder.icmp_signed("<", place, last), place, last)
            number = builder.add(number_at(listed), builder.sub(place, listed))
            return builder.add(data, builder.mul(number, stride))

        def take(own: int, row: Any, slots: list[Any], first: Any, end: Any = None) -> None:
            lanes = (
                load_as_wide(builder, *side, first, end, _LANES)
                for side in ((own, row), (FLOAT64, query))
            )
            sums = add(builder, *lanes, *map(builder.load, slots))
            for slot, value in zip(slots, sums, strict=True):
                builder.store(value, slot)

        def clear(slots: list[Any]) -> None:
            for slot in slots:
                builder.store(_VECTOR(None), slot)

        for own in each_kind(builder, kind):
            with cgutils.for_range(builder, total) as turn:
                row = builder.add(data, builder.mul(number_at(turn.index), stride))
                clear(chains[0])
                with builder.if_then(builder.icmp_signed(">", long, I64(0))):
                    clear([slot for chain in chains[1:] for slot in chain])
                    later = upcoming(turn.index)
                    with cgutils.for_range_slice(builder, I64(0), long, turn_size) as (first, _):
                        _prefetch(builder, later, first, _ITEM_BYTES[own])
                        for i, chain in enumerate(chains):
                            take(own, row, chain, builder.add(first, I64(_LANES * i)))
                    for slots in zip(*chains, strict=True):
                        a, b, c, d = map(builder.load, slots)
                        builder.store(
                            builder.fadd(builder.fadd(a, b), builder.fadd(c, d)), slots[0]
                        )
                for first in range(0, _LANES * (_CHAINS - 1), _LANES):
                    first = builder.add(long, I64(first))
                    with builder.if_then(builder.icmp_signed("<", first, whole)):
                        take(own, row, chains[0], first)
                with builder.if_then(builder.icmp_signed("<", whole, dim)):
                    take(own, row, chains[0], whole, dim)
                sums = (fold(builder, builder.load(slot), ir.IRBuilder.fadd) for slot in chains[0])
                with builder.if_then(builder.not_(is_far(builder, *sums, *figures)), False):
                    builder.store(turn.index, found)
                    builder.branch(done)
        builder.branch(done)
        builder.position_at_end(done)
        return builder.load(found)

    signature = types.int64(*[types.int64] * 7, types.float64, types.float64)
    return intrinsic(
        lambda _, kind, data, stride, dim, rows, total, query, limit, factor: (signature, emit)
    )


def _add_squared_gap(builder: Any, row: Any, query: Any, sums: Any) -> list[Any]:
    gap = builder.fsub(row, query)
    return [on_lanes(builder, "fmuladd", gap, gap, sums)]


def _add_absolute_gap(builder: Any, row: Any, query: Any, sums: Any) -> list[Any]:
    return [builder.fadd(sums, on_lanes(builder, "fabs", builder.fsub(row, query)))]


def _add_products(builder: Any, row: Any, query: Any, both: Any, own: Any) -> list[Any]:
    return [on_lanes(builder, "fmuladd", row, *term) for term in ((query, both), (row, own))]


def _is_above(builder: Any, total: Any, limit: Any, factor: Any) -> Any:
    limit = builder.fadd(builder.fmul(limit, factor), _DOUBLE(_UNDERFLOW))
    return builder.fcmp_ordered(">", total, limit)


def _is_askew(builder: Any, product: Any, squares: Any, limit: Any, factor: Any) -> Any:
    """Signed squares need no root and no division."""
    along = builder.fmul(product, factor)
    signed = builder.fmul(along, call(builder, "llvm.fabs.f64", _DOUBLE, along))
    return _is_above(builder, builder.fmul(limit, squares), signed, _DOUBLE(1.0))


# These two pass over sums above limit * factor.
past_squared_gaps = _skipping(1, _add_squared_gap, _is_above)
past_absolute_gaps = _skipping(1, _add_absolute_gap, _is_above)
past_angles = _skipping(2, _add_products, _is_askew)  # cos |cos| < limit; the factor is 1 / |query|

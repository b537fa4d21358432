"""Rows of any stored type, as bytes, so that one compiled kernel serves all the types."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.checksums import is_intact, unguarded
from bigLSH.kernels.paging import coldness_after, read_soon
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import DOUBLES, FLOATS, LANES, WORDS, load_vector, repeat, wide_type
from bigLSH.kernels.simd.machine import I8, I32, address_of, call
from bigLSH.kernels.simd.structs import Struct
from bigLSH.sets import Points, Sets

FLOAT32, FLOAT64, _FLOAT16, _INT8, _UINT8 = range(5)
_KINDS = {np.dtype(name): kind for kind, name in enumerate(["f4", "f8", "f2", "i1", "u1"])}
_NO_OFFSETS = np.zeros(0, np.int64)
DATA, OFFSETS = range(2)


class Rows(Struct):
    data: np.ndarray  # uint8, flat
    offsets: np.ndarray  # for ragged rows: where each starts, in strides
    stride: int  # the bytes of a row, or of one value of a ragged row
    kind: int
    guards: np.ndarray  # of DATA and OFFSETS
    coldness: int = 0

    def address(self, row: int) -> int:
        """Kept inside the data, so that a damaged offset cannot lead outside its mapping."""
        if len(self.offsets):
            start = min(max(self.offsets[row] * self.stride, 0), len(self.data))
            return address_of(self.data) + start
        return address_of(self.data) + row * self.stride

    def length(self, row: int) -> int:
        """In bytes."""
        if len(self.offsets):
            return max(0, self.address(row + 1) - self.address(row))
        return self.stride

    @step
    def are_intact(self, start: int, stop: int) -> bool:
        if len(self.offsets):
            offsets = address_of(self.offsets) + 8 * start
            if not is_intact(self.guards[OFFSETS], offsets, 8 * (stop - start + 1)):
                return False
        first = self.address(start)
        return is_intact(self.guards[DATA], first, self.address(stop) - first)

    @step
    def announce(self, rows: np.ndarray, run: int) -> None:
        """If the file is not in memory, start reading `run` rows from each of these."""
        if len(rows):
            first, last = self.address(rows[0]), self.address(rows[len(rows) - 1] + run - 1)
            end = address_of(self.data) + len(self.data) - 1  # an empty row may lie past it
            if len(self.data):
                self.coldness = coldness_after(self.coldness, min(first, end), min(last, end))
        for i in range(len(rows) if self.coldness else 0):
            first = self.address(rows[i])
            read_soon(self.guards[DATA], first, self.address(rows[i] + run) - first)


@kernel
def read_ahead(stored: Rows, rows: np.ndarray, run: int, check: bool) -> bool:
    """Announce `run` rows from each of `rows`, and tell whether they pass the `check`."""
    stored.announce(rows, run)
    for i in range(len(rows) if check else 0):  # noqa: SIM110
        if not stored.are_intact(rows[i], rows[i] + run):
            return False
    return True


def as_buffers(points: Points) -> tuple[np.ndarray, np.ndarray]:
    """The `data` and `offsets` of Rows."""
    if isinstance(points, Sets):
        return _plain(points.values).view(np.uint8), _plain(points.offsets)
    return _plain(points).reshape(-1).view(np.uint8), _NO_OFFSETS


def _plain(array: np.ndarray) -> np.ndarray:
    """numba would compile a kernel again for a strided or read-only array."""
    return array if array.flags.carray else array.copy()


def as_rows(points: Points, guards: np.ndarray | None = None) -> Rows:
    values = points.values if isinstance(points, Sets) else points
    stride = values.itemsize * (values.shape[1] if values.ndim > 1 else 1)
    kind = _KINDS.get(values.dtype, _UINT8)
    return Rows(*as_buffers(points), stride, kind, unguarded(2) if guards is None else guards)


def _from_half(builder: Any, halves: Any) -> Any:
    """By arithmetic, since some CPUs have no instruction for it."""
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
    _UINT8: ("i8", I8, lambda builder, values: builder.uitofp(values, DOUBLES)),
}


@intrinsic
def load_wide(_: Any, kind: Any, address: Any, first: Any, count: Any) -> Any:
    """Sixteen of `count` values of a kind, from the `first`, as float64. Zeros pad the end."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind, address, first, count = values
        left = builder.trunc(builder.sub(count, first), I32)
        wanted = builder.icmp_signed("<", WORDS(list(range(LANES))), repeat(builder, left))
        result, done = cgutils.alloca_once(builder, DOUBLES), builder.append_basic_block()
        switch = builder.switch(kind, done)
        for own, (name, element, widen) in _WIDENERS.items():
            switch.add_case(own, block := builder.append_basic_block())
            builder.position_at_end(block)
            vector = ir.VectorType(element, LANES)
            at = builder.add(address, builder.mul(first, first.type(int(name[1:]) // 8)))
            with builder.if_else(builder.icmp_signed(">=", left, I32(LANES)), True) as (
                whole,
                part,
            ):
                with whole:
                    builder.store(widen(builder, load_vector(builder, at, vector)), result)
                with part:
                    place = builder.inttoptr(at, vector.as_pointer())
                    masked = f"llvm.masked.load.v{LANES}{name}.p0"
                    loaded = call(builder, masked, vector, place, I32(1), wanted, vector(None))
                    builder.store(widen(builder, loaded), result)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(result)

    return wide_type(*[types.int64] * 4), emit

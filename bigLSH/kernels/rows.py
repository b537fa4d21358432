"""Points of any stored type, as bytes, so that one compiled kernel serves all the types."""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import overload

from bigLSH.kernels.compiler import inline, with_methods
from bigLSH.kernels.machine import address_of, double_of_bits, pointer
from bigLSH.sets import Points, Sets

_FLOAT32, _FLOAT64, _FLOAT16, _INT8, _UINT8, _RAGGED = range(6)
_KINDS = {np.dtype(name): kind for kind, name in enumerate(["f4", "f8", "f2", "i1", "u1"])}
_NO_OFFSETS = np.zeros(0, np.int64)


@inline
def _offset(data: np.ndarray, offsets: np.ndarray, row: int) -> int:
    """Kept inside the data, so that a damaged file cannot lead outside its mapping."""
    return min(max(offsets[row], 0), len(data) >> 3)


@with_methods
class Rows(NamedTuple):
    data: np.ndarray  # uint8, flat
    offsets: np.ndarray  # for sets: where each starts, in int64 values
    stride: int
    kind: int

    def address(self, row: int) -> int:
        if self.kind == _RAGGED:
            return address_of(self.data) + 8 * _offset(self.data, self.offsets, row)
        return address_of(self.data) + row * self.stride

    def length(self, row: int) -> int:
        """In bytes."""
        if self.kind == _RAGGED:
            start = _offset(self.data, self.offsets, row)
            return 8 * max(0, _offset(self.data, self.offsets, row + 1) - start)
        return self.stride

    def visit(self, row: int, visitor: Any, argument: Any) -> float:
        """`visitor.on_values(values, argument)`, with the row's values in their own type."""
        address = address_of(self.data) + row * self.stride
        if self.kind == _FLOAT32:
            return visitor.on_values(pointer(address, np.float32), argument)
        if self.kind == _FLOAT64:
            return visitor.on_values(pointer(address, np.float64), argument)
        if self.kind == _FLOAT16:
            return visitor.on_values(pointer(address, np.uint16), argument)
        if self.kind == _INT8:
            return visitor.on_values(pointer(address, np.int8), argument)
        return visitor.on_values(pointer(address, np.uint8), argument)


def as_rows(points: Points) -> Rows:
    if isinstance(points, Sets):
        return Rows(_plain(points.values).view(np.uint8), _plain(points.offsets), 0, _RAGGED)
    data = _plain(points).reshape(-1).view(np.uint8)
    return Rows(data, _NO_OFFSETS, points.shape[1] * points.itemsize, _KINDS[points.dtype])


def _plain(array: np.ndarray) -> np.ndarray:
    """numba would compile each kernel again for a strided or read-only array."""
    return array if array.flags.carray else array.copy()


@inline
def _widen_half(bits: int) -> float:
    magnitude = np.int64(bits) & 0x7FFF
    return double_of_bits(magnitude << 42 | (np.int64(bits) >> 15) << 63) * 2.0**1008


def widen(value: Any) -> float:
    """A stored value as float64. numba has no float16, so uint16 stands for it."""
    raise TypeError("widen exists only inside kernels")


@overload(widen, jit_options={"_nrt": False, "forceinline": True, "fastmath": False})
def _choose_widen(value):  # type: ignore[no-untyped-def]  # numba compares the two signatures
    if value == types.uint16:
        return lambda value: _widen_half(value)
    return lambda value: np.float64(value)

"""Sixteen floats as one value. LLVM lowers it to the vectors that the CPU has."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from bigLSH.kernels.simd.machine import I8, I32, I64, call

LANES = 16
FLOATS, DOUBLES = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.DoubleType(), LANES)
BYTES, WORDS = ir.VectorType(I8, LANES), ir.VectorType(I32, LANES)


class _Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"Lanes{element.bitwidth}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, FLOATS if lanes.element == types.float32 else DOUBLES)


lanes_type, wide_type = _Lanes(types.float32), _Lanes(types.float64)


def load_vector(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.inttoptr(address, vector.as_pointer()), align=1)


def store_vector(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=1)


def repeat(builder: Any, value: Any, count: int = LANES) -> Any:
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(vector(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None))


def fold(builder: Any, value: Any, combine: Callable[[Any, Any, Any], Any]) -> Any:
    while (half := value.type.count // 2) > 0:
        places = (ir.VectorType(I32, half)(list(range(i, i + half))) for i in (0, half))
        value = combine(builder, *(builder.shuffle_vector(value, value, own) for own in places))
    return builder.extract_element(value, I32(0))


def operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of one to three arguments that `emit(builder, *arguments)` writes.

    `signature` may be a function of the first argument's type, to serve both widths.
    """

    def typed(first: Any) -> Any:
        own = signature if hasattr(signature, "args") else signature(first)
        return own, lambda context, builder, _, values: emit(builder, *values)

    by_arity = (lambda _, a: typed(a), lambda _, a, b: typed(a), lambda _, a, b, c: typed(a))
    return intrinsic(by_arity[emit.__code__.co_argcount - 2])


def on_lanes(builder: Any, name: str, *values: Any) -> Any:
    vector = values[0].type
    bits = 32 if vector == FLOATS else 64
    return call(builder, f"llvm.{name}.v{vector.count}f{bits}", vector, *values)


def _nibbles(builder: Any, address: Any, shift: Any) -> Any:
    words = builder.zext(load_vector(builder, address, BYTES), WORDS)
    shifted = builder.lshr(words, repeat(builder, builder.trunc(shift, I32)))
    return builder.sitofp(builder.and_(shifted, repeat(builder, I32(15))), FLOATS)


def _halves(builder: Any, address: Any, shift: Any) -> Any:
    words = load_vector(builder, address, WORDS)
    shifted = builder.shl(words, repeat(builder, builder.trunc(shift, I32)))
    return builder.bitcast(builder.and_(shifted, repeat(builder, I32(-1 << 16))), FLOATS)


def _store_int8(builder: Any, address: Any, value: Any) -> None:
    store_vector(builder, address, builder.trunc(builder.fptosi(value, WORDS), BYTES))


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _at_most(builder: Any, left: Any, right: Any) -> Any:
    mask = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(LANES))
    return builder.zext(mask, I64)


def _equal_pairs(builder: Any, left: Any, right: Any) -> Any:
    words, equal = load_vector(builder, left, ir.VectorType(I64, 8)), I8(0)
    for i in range(8):
        other = repeat(builder, load_vector(builder, builder.add(right, I64(8 * i)), I64), 8)
        equal = builder.or_(equal, builder.bitcast(builder.icmp_signed("==", words, other), I8))
    return builder.zext(builder.ctpop(equal), I64)


_V, _INT = lanes_type, types.int64
equal_pairs = operation(_INT(_INT, _INT), _equal_pairs)  # of two runs of 8 distinct int64
splat = operation(_V(types.float32), lambda b, value: repeat(b, value))
splat_wide = operation(wide_type(types.float64), lambda b, value: repeat(b, value))
narrow = operation(_V(wide_type), lambda b, v: b.fptrunc(v, FLOATS))
load = operation(_V(_INT), lambda b, at: load_vector(b, at, FLOATS))
load_int8 = operation(_V(_INT), lambda b, at: b.sitofp(load_vector(b, at, BYTES), FLOATS))
load_uint8 = operation(_V(_INT), lambda b, at: b.uitofp(load_vector(b, at, BYTES), FLOATS))
load_nibbles = operation(_V(_INT, _INT), _nibbles)  # shift 0 gives the low ones, 4 the high
load_bfloats = operation(_V(_INT, _INT), _halves)  # shift 0 gives the high ones, 16 the low
store = operation(types.void(_INT, _V), store_vector)
store_wide = operation(types.void(_INT, wide_type), store_vector)
store_int8 = operation(types.void(_INT, _V), _store_int8)
at_most = operation(_INT(_V, _V), _at_most)  # bit i is set where left[i] <= right[i]
nearest_whole = operation(_V(_V), lambda b, v: on_lanes(b, "rint", v))
floor = operation(_V(_V), lambda b, v: on_lanes(b, "floor", v))
root = operation(_V(_V), lambda b, v: on_lanes(b, "sqrt", v))
highest = operation(types.float32(_V), lambda b, v: fold(b, v, _larger))
lowest = operation(types.float32(_V), lambda b, v: fold(b, v, _smaller))
total = operation(lambda v: v.element(v), lambda b, v: fold(b, v, ir.IRBuilder.fadd))
absolute = operation(lambda v: v(v), lambda b, v: on_lanes(b, "fabs", v))
larger = operation(lambda v: v(v, v), _larger)
smaller = operation(lambda v: v(v, v), _smaller)
multiply_add = operation(lambda v: v(v, v, v), lambda b, x, y, z: on_lanes(b, "fmuladd", x, y, z))


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, _Lanes) and a == b else None)
    lower_builtin(symbol, _Lanes, _Lanes)(
        lambda context, builder, _, values: getattr(builder, instruction)(*values)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


def aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, where vector loads are twice as fast."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.zeros(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)

"""Sixteen float32 values as one value. LLVM lowers it to the vectors that the CPU has."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic, models, overload, register_model

from bigLSH.kernels.machine import I8, I32, I64, call

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(I8, LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Any) -> None:
        super().__init__(manager, lanes, FLOATS)


lanes_type = _Lanes()


def load_vector(builder: Any, address: Any, vector: Any) -> Any:
    return builder.load(builder.inttoptr(address, vector.as_pointer()), align=1)


def repeat(builder: Any, value: Any, count: int = LANES) -> Any:
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(vector(ir.Undefined), value, I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(I32, count)(None))


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    """An intrinsic of one to three arguments that `emit(builder, *arguments)` writes."""
    typed = signature, lambda context, builder, _, values: emit(builder, *values)
    by_arity = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
    return intrinsic(by_arity[len(signature.args) - 1])


def _store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, FLOATS.as_pointer()), align=1)


def _nibbles(builder: Any, address: Any, shift: Any) -> Any:
    words = builder.zext(load_vector(builder, address, _BYTES), ir.VectorType(I32, LANES))
    shifted = builder.lshr(words, repeat(builder, builder.trunc(shift, I32)))
    return builder.sitofp(builder.and_(shifted, repeat(builder, I32(15))), FLOATS)


def _store_int8(builder: Any, address: Any, value: Any) -> None:
    narrow = builder.trunc(builder.fptosi(value, ir.VectorType(I32, LANES)), _BYTES)
    builder.store(narrow, builder.inttoptr(address, _BYTES.as_pointer()), align=1)


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _fold(builder: Any, value: Any, combine: Callable[[Any, Any, Any], Any]) -> Any:
    for half in (8, 4, 2, 1):
        swapped = ir.VectorType(I32, LANES)([lane ^ half for lane in range(LANES)])
        value = combine(builder, value, builder.shuffle_vector(value, value, swapped))
    return builder.extract_element(value, I32(0))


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
equal_pairs = _operation(_INT(_INT, _INT), _equal_pairs)  # of two runs of 8 distinct int64
splat = _operation(_V(types.float32), repeat)
load = _operation(_V(_INT), lambda builder, at: load_vector(builder, at, FLOATS))
load_int8 = _operation(
    _V(_INT), lambda builder, at: builder.sitofp(load_vector(builder, at, _BYTES), FLOATS)
)
load_nibbles = _operation(_V(_INT, _INT), _nibbles)  # shift 0 gives the low ones, 4 the high
store = _operation(types.void(_INT, _V), _store)
store_int8 = _operation(types.void(_INT, _V), _store_int8)
total = _operation(types.float32(_V), lambda builder, v: _fold(builder, v, ir.IRBuilder.fadd))
highest = _operation(types.float32(_V), lambda builder, v: _fold(builder, v, _larger))
nearest_whole = _operation(_V(_V), lambda builder, v: call(builder, "llvm.rint.v16f32", FLOATS, v))
at_most = _operation(_INT(_V, _V), _at_most)  # bit i is set where left[i] <= right[i]
lane = _operation(types.float32(_V, _INT), lambda builder, v, i: builder.extract_element(v, i))
absolute = _operation(_V(_V), lambda builder, v: call(builder, "llvm.fabs.v16f32", FLOATS, v))
larger = _operation(_V(_V, _V), _larger)
multiply_add = _operation(
    _V(_V, _V, _V), lambda builder, *abc: call(builder, "llvm.fmuladd.v16f32", FLOATS, *abc)
)


def _overload_operator(symbol: Callable[..., Any], instruction: str) -> None:
    apply = _operation(_V(_V, _V), lambda builder, a, b: getattr(builder, instruction)(a, b))

    @overload(symbol, jit_options={"_nrt": False, "forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # numba compares the two signatures
        return (lambda a, b: apply(a, b)) if a == b == lanes_type else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")

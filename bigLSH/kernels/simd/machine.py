"""Single instructions and system calls that numba does not offer."""

import mmap
import time
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.compiler import has_feature

I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    """Emit a call to an LLVM intrinsic or a C library function."""
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments)


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """An aligned address, to be indexed like an array of `dtype`."""
    result = types.CPointer(dtype.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, dtype), emit


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ptrtoint(context.make_array(array)(context, builder, values[0]).data, I64)

    return types.int64(array), emit


def _loader(bits: int, volatile: bool = False) -> Any:
    @intrinsic
    def load(_: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            place = builder.inttoptr(values[0], ir.IntType(bits).as_pointer())
            if volatile:
                return builder.zext(builder.load_atomic(place, "monotonic", 1), I64)
            return builder.zext(builder.load(place, align=1), I64)

        return types.int64(types.int64), emit

    return load


# Unsigned, unaligned, widened to int64. `touch` is never optimised away.
load8, load16, load32, load64 = (_loader(bits) for bits in (8, 16, 32, 64))
touch = _loader(8, volatile=True)


def _integer_instruction(name: str) -> Any:
    @intrinsic
    def instruction(_: Any, word: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            zero_is_defined = [ir.IntType(1)(0)] if name in ("cttz", "ctlz") else []
            return call(builder, f"llvm.{name}.i64", I64, values[0], *zero_is_defined)

        return types.int64(types.int64), emit

    return instruction


swap_bytes, popcount, trailing_zeros, leading_zeros = (
    _integer_instruction(name) for name in ("bswap", "ctpop", "cttz", "ctlz")
)


def _reinterpreter(source: Any, target: Any) -> Any:
    @intrinsic
    def reinterpret(_: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return builder.bitcast(values[0], context.get_value_type(target))

        return target(source), emit

    return reinterpret


bits_of_float = _reinterpreter(types.float32, types.int32)
float_of_bits = _reinterpreter(types.int32, types.float32)


@intrinsic
def crc32c_word(_: Any, running: Any, word: Any) -> Any:
    """The CRC-32C register after eight more bytes, or -1 on a CPU without the instruction."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if has_feature("crc32"):
            return call(builder, "llvm.x86.sse42.crc32.64.64", I64, *values)
        if has_feature("crc"):
            running = builder.trunc(values[0], I32)
            return builder.zext(call(builder, "llvm.aarch64.crc32cx", I32, running, values[1]), I64)
        return I64(-1)

    return types.int64(types.int64, types.int64), emit


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = builder.inttoptr(values[0], I8.as_pointer())
        call(builder, "llvm.prefetch.p0", ir.VoidType(), place, I32(0), I32(3), I32(1))

    return types.void(types.int64), emit


@intrinsic
def will_need(_: Any, address: Any, size: Any) -> Any:
    """Ask the system to start reading mapped pages. `madvise` exists on every POSIX system."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        place = builder.inttoptr(values[0], I8.as_pointer())
        call(builder, "madvise", I32, place, values[1], I32(mmap.MADV_WILLNEED))

    return types.void(types.int64, types.int64), emit


@intrinsic
def clock(_: Any) -> Any:
    """Nanoseconds on CLOCK_MONOTONIC."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        moment = cgutils.alloca_once(builder, I64, size=2)
        call(builder, "clock_gettime", I32, I32(time.CLOCK_MONOTONIC), moment)
        seconds = builder.mul(builder.load(moment), I64(10**9))
        return builder.add(seconds, builder.load(builder.gep(moment, [I32(1)])))

    return types.int64(), emit

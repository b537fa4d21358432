"""How kernels are compiled and cached.

Kernels are serial, release the GIL and cannot allocate: callers pass outputs and scratch.
That frees them from reference counting, and makes their memory use plain to see.
"""

import gc
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import ffi
from numba.core import dispatcher, errors, types
from numba.core.compiler_lock import global_compiler_lock

from bigLSH import forking
from bigLSH.kernels.simd import backend, processors
from bigLSH.kernels.simd.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "no_rewrites": True,
    "fastmath": False,
    "forceinline": False,
}

_specialised: dict[Any, Any] = {}

forking.wait_for(global_compiler_lock._lock, ffi.lib._lock._lock)


class _Compiled(dispatcher.Dispatcher):
    targetdescr = backend.TARGET

    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        """numba would compile a callee again for each constant passed, even a counter's first 0."""
        with suppress(errors.TypingError, errors.ForceLiteralArg):  # unless it needs the constant
            plain = {name: types.unliteral(kind) for name, kind in dict(keywords).items()}
            return super().get_call_template(tuple(map(types.unliteral, arguments)), plain)
        return super().get_call_template(arguments, keywords)


class _Kernel(_Compiled):
    def enable_caching(self) -> None:
        with suppress(OSError):
            self._cache = KernelCache(self.py_func)

    def compile(self, signature: Any) -> Any:
        layouts = {kind.layout for kind in signature if isinstance(kind, types.Array)}
        assert layouts <= {"C"}, "kernels go by addresses, so arrays must be C-contiguous"
        with global_compiler_lock, getattr(self._cache, "turn", ExitStack()):
            collecting = gc.isenabled()
            gc.disable()  # the compiler makes millions of objects, and hardly any garbage
            try:
                return super().compile(signature)
            finally:
                if collecting:
                    gc.enable()


def has_feature(name: str) -> bool:
    """Whether kernels may use a feature, by LLVM's name: "avx512vnni", "avx512vbmi", "crc32"..."""
    return processors.target().has(name)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = _Kernel(function, targetoptions=_OPTIONS | {"nogil": True})
    compiled.enable_caching()
    return cast(Function, compiled)


def specialised(function: Function, state: Any, *arguments: Any) -> Function:
    """A kernel for this type of struct, whose other arguments keep their types, unchecked.

    Finding the types of a call's arguments takes numba as long as a query takes.
    """
    dispatcher: Any = function
    if (key := (function, state._numba_type_)) not in _specialised:
        _specialised[key] = dispatcher.compile(tuple(map(numba.typeof, (state, *arguments))))
    return cast(Function, _specialised[key])


def _step(function: Function, **options: Any) -> Function:
    options = _OPTIONS | {"no_cpython_wrapper": True} | options
    return cast(Function, _Compiled(function, targetoptions=options))


def step(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _step(function)


def inline(function: Function) -> Function:
    """A `step` that is small and hot."""
    return _step(function, forceinline=True)

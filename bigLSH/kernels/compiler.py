"""How kernels are compiled and cached.

Kernels are serial, release the GIL and cannot allocate: callers pass outputs and scratch.
That frees them from reference counting, and makes their memory use plain to see.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, TypeVar, cast

import numba
from llvmlite.binding import ffi
from numba.core import dispatcher, errors, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import infer_getattr, lower_builtin

from bigLSH import forking
from bigLSH.kernels import backend, processors
from bigLSH.kernels.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "fastmath": False,
    "forceinline": False,
}
_REORDER = {"reassoc", "contract", "nsz"}
_methods: dict[tuple[type, str], type] = {}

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
        with global_compiler_lock, getattr(self._cache, "turn", ExitStack()):
            return super().compile(signature)


def has_feature(name: str) -> bool:
    """Whether kernels may use a feature, by LLVM's name: "avx512vnni", "avx512vbmi", "crc32"..."""
    return processors.target().has(name)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    compiled = _Kernel(function, targetoptions=_OPTIONS | {"nogil": True})
    compiled.enable_caching()
    return cast(Function, compiled)


def specialised(function: Function, *arguments: Any) -> Function:
    """A kernel for arguments of just these types, which it no longer checks.

    Finding the types of nested tuples takes numba longer than a query takes.
    """
    dispatcher: Any = function
    return cast(Function, dispatcher.compile(tuple(map(numba.typeof, arguments))))


def _step(function: Function, **options: Any) -> Function:
    options = _OPTIONS | {"no_cpython_wrapper": True} | options
    return cast(Function, _Compiled(function, targetoptions=options))


def step(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _step(function)


def inline(function: Function) -> Function:
    """A `step` that is small and hot."""
    return _step(function, forceinline=True)


def summing(function: Function) -> Function:
    """A `step` whose sums may be reordered, which lets them use vector instructions."""
    return _step(function, fastmath=_REORDER)


def with_methods(cls: Class) -> Class:
    """Let kernels call the methods of a NamedTuple, chosen by its class when they compile."""
    for name, member in vars(cls).items():
        if callable(member) and not name.startswith("_"):
            _methods[cls, name] = _method_template(member)
    return cls


def _method_template(method: Callable[..., Any]) -> type:
    compiled = inline(method)

    class Call(AbstractTemplate):
        key = compiled

        def generic(self, arguments: Any, keywords: Any) -> Any:
            callee, arguments = types.Dispatcher(compiled), (self.this, *arguments)
            return callee.get_call_type(self.context, arguments, keywords).as_method()

    @lower_builtin(compiled, types.VarArg(types.Any))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_function(types.Dispatcher(compiled), signature)(builder, values)

    return Call


@infer_getattr
class _Methods(AttributeTemplate):
    """numba's `overload_method` would claim the name on every named tuple in the process."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        template = _methods.get((owner.instance_class, name))
        return template and types.BoundFunction(template, owner)

"""How kernels are compiled and cached.

Kernels are serial, release the GIL and cannot allocate: callers pass outputs and scratch.
That frees them from reference counting, and makes their memory use plain to see.
"""

import os
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs
from numba.core import event, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import infer_getattr, lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": False}
_REORDER = {"reassoc", "contract", "nsz"}
_methods: dict[tuple[type, str], type] = {}


def _cache_folder() -> str | None:
    """A folder named after all kernel sources: numba overlooks changes to a callee's file."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    base = numba.config.CACHE_DIR or platformdirs.user_cache_dir("bigLSH")
    folder = os.path.join(base, f"kernels-{zlib.crc32(sources):08x}")
    try:
        os.makedirs(folder, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        for index in Path(folder).glob("*/*.nbi"):
            if index.stat().st_size == 0:  # left by a power cut; numba would raise on it
                index.unlink()
    except OSError:
        return None
    return folder


_CACHE_FOLDER = _cache_folder()


def kernel(function: Function) -> Function:
    """Compile a function that Python calls."""
    users_folder, numba.config.CACHE_DIR = numba.config.CACHE_DIR, _CACHE_FOLDER
    try:
        compiled = numba.njit(nogil=True, cache=_CACHE_FOLDER is not None, **_OPTIONS)(function)
    finally:
        numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


def specialised(function: Function, *arguments: Any) -> Function:
    """A kernel for arguments of just these types, which it no longer checks.

    Finding the types of nested tuples takes numba longer than a query takes.
    """
    dispatcher: Any = function
    return cast(Function, dispatcher.compile(tuple(map(numba.typeof, arguments))))


def step(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inline(function: Function) -> Function:
    """A `step` that is small and hot."""
    options = {**_OPTIONS, "forceinline": True}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


def summing(function: Function) -> Function:
    """A `step` whose sums may be reordered, which lets them use vector instructions."""
    options = {**_OPTIONS, "fastmath": _REORDER}
    return cast(Function, numba.njit(no_cpython_wrapper=True, **options)(function))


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


def on_first_compile(notify: Callable[[], None]) -> None:
    """Call `notify` once, if a kernel turns out not to be in the cache."""

    class Listener(event.Listener):
        told = False

        def on_start(self, started: Any) -> None:
            if not self.told and started.data["dispatcher"].__module__.startswith(__package__):
                self.told = True
                notify()

        def on_end(self, ended: Any) -> None:
            pass

    event.register("numba:compile", Listener())

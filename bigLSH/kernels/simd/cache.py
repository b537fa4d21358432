"""Compiled kernels on disk. An entry that is damaged, stale or cannot be written is a miss."""

import fcntl
import mmap
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize, sigutils

from bigLSH.progress import COMPILING

KERNEL_PACKAGES = ("kernels", "codecs")
_SETTINGS = ("OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "BOUNDSCHECK", "DEBUGINFO_DEFAULT")
_PATIENCE_SECONDS = 120  # with a process that is compiling, for it may have been stopped
_POLL_SECONDS = 0.05
_CHECKSUM_BYTES = sha256().digest_size


@cache
def _source_digest(path: Path) -> bytes:
    return sha256(path.read_bytes()).digest()


def _folder() -> Path:
    """Named after all kernel sources, since a kernel holds the code of all that it calls."""
    root = Path(__file__).parents[2]
    paths = sorted(path for name in KERNEL_PACKAGES for path in (root / name).rglob("[!.]*.py"))
    sources = sha256(b"".join(map(_source_digest, paths))).hexdigest()
    base = numba.config.CACHE_DIR or platformdirs.user_cache_dir("bigLSH")
    return Path(base, f"kernels-{sources[:16]}").absolute()


_FOLDER = _folder()


class KernelCache(caching.NullCache):
    """One file for each signature: a checksum of its name and contents, then the contents."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises OSError if the function has no source file."""
        self._function = function
        self._source = _source_digest(Path(function.__code__.co_filename))
        self.turn = ExitStack()  # held from a miss until the kernel is compiled and saved

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context)
        if found := _load(path, signature, context):
            return found
        with suppress(OSError):
            _FOLDER.mkdir(parents=True, exist_ok=True)
        COMPILING.tell()
        with suppress(OSError):
            self.turn.enter_context(_turn_to_compile(path))
        return _load(path, signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses in this process
            return
        path = self._path(signature, compiled.target_context)
        partial = path.with_suffix(f".{os.getpid()}")
        needs_runtime = any(
            "NRT_" in function.name for function in compiled.library._final_module.functions
        )
        state = compiled._replace(type_annotation="")._reduce()
        with suppress(OSError, pickle.PicklingError):
            contents = serialize.dumps((compiled.signature.args, needs_runtime, state))
            try:
                partial.write_bytes(_checksum(path, contents) + contents)
                partial.replace(path)
            finally:
                partial.unlink(missing_ok=True)

    def _path(self, signature: Any, context: Any) -> Path:
        function = self._function
        captured = [cell.cell_contents for cell in function.__closure__ or ()]
        identity = (
            (self._source, function.__module__, function.__code__.co_firstlineno),
            (serialize.dumps(captured), [str(kind) for kind in _arguments(signature)]),
            (sys.implementation.cache_tag, sys.abiflags, mmap.PAGESIZE),
            [library.__version__ for library in (numba, llvmlite, np)],
            [getattr(numba.config, setting) for setting in _SETTINGS],
            context.codegen().magic_tuple(),
        )
        return _FOLDER / f"{function.__name__}-{sha256(repr(identity).encode()).hexdigest()[:32]}"


def _arguments(signature: Any) -> tuple[Any, ...]:
    return tuple(sigutils.normalize_signature(signature)[0])


def _checksum(path: Path, contents: bytes) -> bytes:
    return sha256(path.name.encode() + contents).digest()


def _load(path: Path, signature: Any, context: Any) -> Any:
    try:
        entry = path.read_bytes()
        checksum, contents = entry[:_CHECKSUM_BYTES], entry[_CHECKSUM_BYTES:]
        if checksum != _checksum(path, contents):
            return None
        arguments, needs_runtime, state = pickle.loads(contents)
    except (OSError, ImportError, AttributeError):  # the last two if a class has moved
        return None
    if arguments != _arguments(signature):  # classes of one name from two modules
        return None
    if needs_runtime:  # rare, and loading all of numba's registries takes longer than the rest
        context.refresh()
    return compiler.CompileResult._rebuild(context, *state)


@contextmanager
def _turn_to_compile(path: Path) -> Iterator[None]:
    """Of many workers that start at once, one compiles each kernel and the others load it."""
    lock, deadline = path.with_suffix(".lock"), time.monotonic() + _PATIENCE_SECONDS
    with lock.open("ab") as file:
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(_POLL_SECONDS)
        yield

"""Files mapped side by side as one array, holding no descriptors."""

import ctypes
import errno
import mmap
import os
import weakref
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from bigLSH.errors import StorageError

_MAP_FIXED = 0x10
_HUGE_PAGE = 2 << 20
_ADVICE_BYTES = 128 << 10  # the system may ignore what a single call asks beyond this
_FAILED = ctypes.c_void_p(-1).value

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def _map(address: int | None, size: int, flags: int, descriptor: int) -> int:
    placed = _libc.mmap(address, size, mmap.PROT_READ, flags, descriptor, 0)
    if placed == _FAILED and ctypes.get_errno() == errno.ENOMEM:
        raise StorageError(
            "this process can map no more files; close some indexes, or raise the limit on maps "
            "(sysctl vm.max_map_count) or on address space (ulimit -v)"
        )
    if placed == _FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return placed


def map_files(paths: Sequence[Path | str], size: int, spare: int = 0) -> np.ndarray:
    """The bytes of files of `size` each, and `spare` readable ones after them, until collected.

    The array claims to be writable, so that kernels see one array type. Never write to it.
    """
    used = -(-max(1, len(paths) * size + spare) // mmap.PAGESIZE) * mmap.PAGESIZE
    slack = _HUGE_PAGE if used >= _HUGE_PAGE else 0
    region = _map(None, used + slack, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1)
    start = region + (-region % slack if slack else 0)
    for unused, end in ((region, start), (start + used, region + used + slack)):
        if unused < end:  # each would count towards the limit on maps
            _libc.munmap(unused, end - unused)
    owner = (ctypes.c_uint8 * 1).from_address(start)
    weakref.finalize(owner, _libc.munmap, start, used).atexit = False
    for index, path in enumerate(paths):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            _map(start + index * size, size, mmap.MAP_SHARED | _MAP_FIXED, descriptor)
        finally:
            os.close(descriptor)
    _libc.madvise(start, len(paths) * size, mmap.MADV_RANDOM)
    # A ctypes array type of each size would stay in ctypes' cache; strides need none.
    return np.lib.stride_tricks.as_strided(
        np.frombuffer(memoryview(owner), np.uint8), (len(paths) * size,), (1,)
    )


def hold_inode(descriptor: int, owner: object) -> None:
    """Keep a file's inode number from reuse while `owner` lives. Descriptors are scarcer."""
    start = _map(None, 1, mmap.MAP_SHARED, descriptor)
    weakref.finalize(owner, _libc.munmap, start, 1).atexit = False


def read_ahead(part: np.ndarray) -> None:
    """Start reading a contiguous slice of a mapped array."""
    start = part.ctypes.data & -mmap.PAGESIZE
    stop = part.ctypes.data + part.nbytes
    for address in range(start, stop, _ADVICE_BYTES):
        _libc.madvise(address, min(_ADVICE_BYTES, stop - address), mmap.MADV_WILLNEED)

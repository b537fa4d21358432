"""A memory-mapped array that workers read from its file, where Dask would copy it into RAM."""

import mmap
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Client, Worker

from bigLSH.dask.cluster import call_all

_SAMPLED_ROWS = 16


@dataclass(frozen=True)
class MappedArray:
    file: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        data = np.memmap(self.file, mode="r")
        return np.ndarray(self.shape, self.dtype, data, self.offset, self.strides)[key]


def by_file(client: Client, array: np.ndarray) -> MappedArray | None:
    """None unless it is a memmap, or a view of one, whose file every worker has."""
    root: Any = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    is_file = isinstance(root, np.memmap) and isinstance(root.base, mmap.mmap) and root.filename
    if not is_file or root.mode == "c" or not array.size or not array.ndim:
        return None  # changes under "c" never reach the file
    root.flush()
    offset = root.offset + array.ctypes.data - root.ctypes.data
    mapped = MappedArray(str(root.filename), offset, array.shape, array.strides, array.dtype)
    own = _signature(mapped.file, array)
    seen = call_all(client, _signature_on, mapped).values()
    return mapped if own and all(theirs == own for theirs in seen) else None


def _signature_on(worker: Worker, mapped: MappedArray) -> tuple[int, bytes] | None:
    return _signature(mapped.file, mapped)


def _signature(file: str, array: np.ndarray | MappedArray) -> tuple[int, bytes] | None:
    """The path may name another file on another machine, or since it was mapped."""
    rows = np.linspace(0, array.shape[0] - 1, _SAMPLED_ROWS).astype(int)
    try:
        return os.stat(file).st_mtime_ns, array[rows].tobytes()
    except (OSError, TypeError, ValueError):  # the last two if the file is too short
        return None

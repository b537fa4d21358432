"""Arrays that grow with an index."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from bigLSH.errors import ReadOnly, StorageError
from bigLSH.kernels.simd.lanes import aligned
from bigLSH.store import disk


class Scratch:
    """Gives zeroed arrays: in memory while they fit, and then in nameless files."""

    def __init__(self, memory: int, folder: Path) -> None:
        self._left, self._folder = memory, folder

    def zeros(self, dtype: DTypeLike, *shape: int) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= self._left:
            self._left -= size
            return aligned(shape, dtype)
        with self.file(size) as file:
            return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

    @contextmanager
    def file(self, size: int) -> Iterator[IO[bytes]]:
        with disk.explained(self._folder):
            disk.require_space({self._folder: size}, "give more memory, or another scratch folder")
            disk.make_folder(self._folder)
            with tempfile.TemporaryFile(dir=self._folder) as file:
                yield file

    def can_take(self, size: int) -> bool:
        """For work that only saves time, and so is left out where the disk is full or read-only."""
        try:
            with self.file(2 * size):
                return True
        except (ReadOnly, StorageError):
            return False

    def can_hold(self, size: int) -> bool:
        """The same for arrays."""
        return size <= self._left or self.can_take(size)

"""Arrays that grow with an index."""

import math
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from bigLSH.store import disk


class Scratch:
    """Gives zeroed arrays: in memory while they fit, and then in nameless files."""

    def __init__(self, memory: int, folder: Path) -> None:
        self._left, self._folder = memory, folder

    def zeros(self, dtype: DTypeLike, *shape: int) -> np.ndarray:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size <= self._left:
            self._left -= size
            return np.zeros(shape, dtype)
        with disk.explained(self._folder):
            disk.require_space({self._folder: size}, "give more memory, or another scratch folder")
            disk.make_folder(self._folder)
            with tempfile.TemporaryFile(dir=self._folder) as file:
                return np.asarray(np.memmap(file, dtype, "w+", shape=shape))

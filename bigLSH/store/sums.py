"""The CRC-32C of each block of a column or segment, which lets a read check just what it uses."""

import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from bigLSH.kernels.checksums import GUARD, sum_blocks
from bigLSH.store import disk
from bigLSH.store.mapping import map_files

SUMS = "sums"  # a file in the part's own folder
_LARGEST_IN_MEMORY = 4 << 20  # where sums spare a cold query half of its reads
_LARGEST_CHECKED_WHOLE = 32 << 20
_NO_SUMS = np.zeros(0, np.uint32)


def compute(data: np.ndarray, before: int, running: int, block: int) -> tuple[np.ndarray, int]:
    """Sums of the blocks that `data` completes after `before` bytes, and of the rest so far."""
    sums = np.empty((before % block + len(data)) // block, np.uint32)
    return sums, sum_blocks(data.ctypes.data, len(data), before % block, running, block, sums)


def joined_crc32(first: int, second: int, second_bytes: int) -> int:
    """zlib's CRC-32 of two pieces together: the first's times x^bits, plus the second's."""
    power = 1 << 23  # x^8, with the lowest power in the highest bit
    while second_bytes:
        first = _product(first, power) if second_bytes & 1 else first
        power, second_bytes = _square(power), second_bytes >> 1
    return first ^ second


def _product(a: int, b: int) -> int:
    """Modulo the polynomial of CRC-32."""
    product = 0
    for bit in range(31, -1, -1):
        product ^= b * (a >> bit & 1)
        b = b >> 1 ^ 0xEDB88320 * (b & 1)
    return product


_square = cache(lambda power: _product(power, power))


def extend(
    part: Path, data: np.ndarray, before: int, running: int, block: int, unsynced: set[Path]
) -> int:
    sums, running = compute(data, before, running, block)
    if len(sums):
        if before >= block:  # writing past a lost end would leave zeros in its place
            disk.check_size(part / SUMS, before // block * 4, part, at_least=True)
        disk.write(part / SUMS, disk.as_bytes(sums), before // block * 4)
        unsynced.update([part / SUMS] if before >= block else [part / SUMS, part])
    return running


def load(part: Path, size: int, block: int, known: np.ndarray = _NO_SUMS) -> np.ndarray:
    """Those of the whole blocks among `size` bytes. `known` are those of an earlier call."""
    if (count := size // block) <= len(known):
        return known[:count]
    disk.check_size(part / SUMS, 4 * count, part, at_least=True)
    if 4 * count > _LARGEST_IN_MEMORY:
        return map_files([part / SUMS], 4 * count).view(np.uint32)
    if (room := known.base) is None or len(room) < count:
        room = np.empty(count + count // 8, np.uint32)
        room[: len(known)] = known
    disk.read_into(part / SUMS, disk.as_bytes(room[len(known) : count]), known.nbytes)
    return room[:count]


@dataclass(eq=False)
class Guarded:
    """A part's committed bytes, and what a kernel needs to check them."""

    path: Path
    data: np.ndarray
    guard: np.ndarray
    sums: np.ndarray
    marks: np.ndarray | None = None  # a word that is set on a failure, then the guard's `passed`

    @classmethod
    def by_blocks(
        cls,
        path: Path,
        data: np.ndarray,
        tail_sum: int,
        block: int,
        marks: np.ndarray,
        known: np.ndarray = _NO_SUMS,
    ) -> "Guarded":
        sums, whole = load(path, len(data), block, known), len(data) & -block
        if whole < len(data) and compute(data[whole:], 0, 0, block)[1] != tail_sum:
            raise disk.damaged(path, "fails its checksum")
        on_disk, passed = sums.nbytes > _LARGEST_IN_MEMORY, marks.ctypes.data + 8
        guard = data.ctypes.data, whole, block.bit_length() - 1, sums.ctypes.data, on_disk, passed
        return cls(path, data, np.array([guard], GUARD), sums, marks)

    @classmethod
    def at_once(cls, path: Path, data: np.ndarray, checksum: int | None) -> "Guarded":
        """Format 1 has one checksum for the whole part, which only a small one can afford."""
        affordable = checksum is not None and len(data) <= _LARGEST_CHECKED_WHOLE
        if affordable and zlib.crc32(data.data) != checksum:
            raise disk.damaged(path, "fails its checksum")
        return cls(path, data, np.array([(data.ctypes.data, 0, 0, 0, 0, 0)], GUARD), _NO_SUMS)

    @property
    def has_failed(self) -> bool:
        return self.marks is not None and bool(self.marks[0])


class Mapped:
    """A part's files. The map outlives appends, and so do its sums and the blocks that passed."""

    def __init__(self, path: Path, data: np.ndarray, block: int, checked: bool) -> None:
        self._path, self._data, self._block, self._checked = path, data, block, checked
        self._marks = new_marks(len(data), block) if block and checked else None
        self._last: tuple[int, Guarded] | None = None

    def guarded(self, size: int, checksum: int, tail_sum: int) -> Guarded:
        last = self._last
        if last and (last[0], len(last[1].data)) == (checksum, size):
            return last[1]
        data, known = self._data[:size], last[1].sums if last else _NO_SUMS
        with disk.explained(self._path):
            if self._marks is None:
                found = Guarded.at_once(self._path, data, checksum if self._checked else None)
            else:
                terms = tail_sum, self._block, self._marks, known
                found = Guarded.by_blocks(self._path, data, *terms)
        self._last = checksum, found
        return found


def new_marks(size: int, block: int) -> np.ndarray:
    return np.zeros(size // block // 64 + 3, np.int64)

"""Pages: of scratch, and of mapped files that are read in batches, from the page cache or not.

A system call for each read would double the time of a warm query. So two reads of a batch are
timed, and only a slow one turns the calls on, for that batch and the next few.
"""

import mmap

import numpy as np
from numpy.typing import DTypeLike

from bigLSH.kernels.simd.compiler import step
from bigLSH.kernels.simd.machine import clock, load8, touch, will_need

_PAGE = mmap.PAGESIZE
_DISK_NANOSECONDS = 25_000  # no read from memory takes this long, and no read from disk less
_COLD_BATCHES = 64
_PIECE_BYTES = 128 << 10  # the system may ignore what a single call asks beyond this
_HUGE_BYTES = 4 << 20


def sparsely_used(count: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros. NumPy gives a large array huge pages, of which one touched byte takes a whole one."""
    size = count * np.dtype(dtype).itemsize
    if size < _HUGE_BYTES:
        return np.zeros(count, dtype)
    return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype)


@step
def coldness_after(coldness: int, first: int, last: int) -> int:
    """For how many batches to read ahead, counting the one with these two addresses."""
    if coldness > 1:
        return coldness - 1
    started = clock()
    touch(first)
    touch(last)
    return _COLD_BATCHES if clock() - started > _DISK_NANOSECONDS else 0


@step
def read_soon(guard: np.record, address: int, size: int) -> None:
    """Have the disk start on some bytes, and on their checksums if those are still needed."""
    end, block = address + size, address - guard.address >> guard.shift
    for start in range(address & -_PAGE, end, _PIECE_BYTES):
        will_need(start, min(_PIECE_BYTES, end - start))
    if address - guard.address < guard.size and guard.sums_on_disk:  # noqa: SIM102
        if not load8(guard.passed + (block >> 3)) >> (block & 7) & 1:
            will_need(guard.sums + 4 * block & -_PAGE, _PAGE)

"""Reading mapped files in batches, whether they are in the page cache or not."""

import mmap

import numpy as np

from bigLSH.kernels.compiler import kernel, step
from bigLSH.kernels.machine import clock, prefetch, touch, will_need
from bigLSH.kernels.rows import Rows

_PAGE = mmap.PAGESIZE
_DISK_NANOSECONDS = 25_000  # no read from memory takes this long, and no read from disk less
_COLD_BATCHES = 64
_PIECE_BYTES = 128 << 10


@step
def announce(spans: np.ndarray, count: int, warm_bytes: int, coldness: np.ndarray) -> None:
    """Start reading `count` rows of (address, size), the first `warm_bytes` of each if in memory.

    A system call for each span would double the time of a warm query. So two spans are timed,
    and only a slow one turns the calls on, for the next `coldness[0]` batches.
    """
    if count == 0:
        return
    for i in range(count):
        for offset in range(0, min(spans[i, 1], warm_bytes), 64):
            prefetch(spans[i, 0] + offset)
        # A line of each further page, so that their addresses are translated side by side.
        for offset in range(_PAGE, min(spans[i, 1], _PAGE * warm_bytes // 16), _PAGE):
            prefetch(spans[i, 0] + offset)
    if coldness[0] == 0:
        started = clock()
        touch(spans[0, 0])
        touch(spans[count - 1, 0])
        if clock() - started < _DISK_NANOSECONDS:
            return
        coldness[0] = _COLD_BATCHES
    coldness[0] -= 1
    for i in range(count):
        start = spans[i, 0] & -_PAGE
        will_need(start, spans[i, 0] + spans[i, 1] - start)


@kernel
def announce_rows(points: Rows, rows: np.ndarray, spans: np.ndarray, coldness: np.ndarray) -> None:
    for i in range(len(rows)):
        spans[i, 0], spans[i, 1] = points.address(rows[i]), points.length(rows[i])
    announce(spans, len(rows), 0, coldness)


@kernel
def announce_run(
    points: Rows, start: int, stop: int, spans: np.ndarray, coldness: np.ndarray
) -> None:
    """Announce rows [start, stop), in pieces small enough for the system to read each whole."""
    address, end = points.address(start), points.address(stop)
    while address < end:
        count = 0
        while address < end and count < len(spans):
            spans[count, 0], spans[count, 1] = address, min(_PIECE_BYTES, end - address)
            address += _PIECE_BYTES
            count += 1
        announce(spans, count, 0, coldness)

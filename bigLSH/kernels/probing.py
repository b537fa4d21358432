"""What the probers of the random families share."""

import numpy as np

from bigLSH.kernels.compiler import inline
from bigLSH.kernels.postings import ROW_MASK
from bigLSH.kernels.search import HIGH, LOW, TABLE

# A random family's rule: ln of the miss probability allowed, and 0 for the theorem's query,
# which reads each table's home bucket, unfiltered, and stops.
LOG_MISS, ADAPTIVE = range(2)


@inline
def aim(probe: np.ndarray, table: int, first_key: int, last_key: int) -> None:
    probe[TABLE], probe[LOW], probe[HIGH] = table, first_key << 32, last_key << 32 | ROW_MASK


@inline
def round_size(done: int, tables: int) -> int:
    """Rounds grow with the work done, which bounds the overshoot. One ends with the home cells."""
    size = min(64, max(2, done // 4))
    return min(size, tables - done) if done < tables else size

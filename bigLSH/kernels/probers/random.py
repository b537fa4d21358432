"""What the probers of the random families share. Their waves are of one query."""

import numpy as np

from bigLSH.kernels.simd.compiler import inline
from bigLSH.kernels.stages import Rule

_LONGEST_ROUND = 64


class MissBound(Rule):
    log_miss: float = -1.0  # ln of the chance of a miss that is allowed
    # The theorem's query is not adaptive: it reads each table's home bucket, unfiltered, and stops.
    adaptive: bool = True
    stretch: float = 1.0  # how much reducing dimensions may lengthen a distance


@inline
def aim(probe: np.record, table: int, first_key: int, last_key: int) -> None:
    probe.table, probe.first_key, probe.last_key = table, first_key, last_key


@inline
def round_size(done: int, tables: int) -> int:
    """Rounds grow with the work done, which bounds the overshoot. One ends with the home cells."""
    size = min(_LONGEST_ROUND, max(2, done // 4))
    return min(size, tables - done) if done < tables else size

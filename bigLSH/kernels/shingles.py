"""From the units of texts to sets of shingles. `inputs/hashing.py` defines the hash."""

import numpy as np

from bigLSH.kernels.probers.minhash import mix
from bigLSH.kernels.simd.compiler import kernel

_TILE = 1024  # sums that stay in the first cache


@kernel
def hash_windows(
    units: np.ndarray,
    bounds: np.ndarray,
    multipliers: np.ndarray,
    starts: np.ndarray,
    hashes: np.ndarray,
) -> None:
    """Text i has `units[bounds[i]:bounds[i + 1]]`, and its hashes go from `starts[i]` on."""
    for text in range(len(bounds) - 1):
        span = min(len(multipliers), bounds[text + 1] - bounds[text])
        for start in range(starts[text], starts[text + 1], _TILE):
            sums = hashes[start : min(start + _TILE, starts[text + 1])]
            sums[:] = 0
            for place in range(span):
                own = units[bounds[text] + start - starts[text] + place :]
                multiplier = multipliers[place]
                for i in range(len(sums)):
                    sums[i] += (np.uint64(own[i]) + np.uint64(1)) * multiplier
            for i in range(len(sums)):
                sums[i] = mix(sums[i])


@kernel
def drop_repeats(values: np.ndarray, offsets: np.ndarray) -> None:
    """From each sorted run, in place: the rest close up, and `offsets` follow."""
    kept = start = np.uint64(0)
    for run in range(1, len(offsets)):
        stop = np.uint64(offsets[run])
        before = ~values[start] if start < stop else 0
        for i in range(start, stop):
            value = values[kept] = values[i]
            kept += np.uint64(value != before)
            before = value
        offsets[run], start = kept, stop

"""The bit signatures of a NearFilter: folding rows into them, and looking for a close one."""

import numpy as np

from bigLSH.kernels.simd.compiler import inline, kernel
from bigLSH.kernels.simd.machine import address_of, leading_zeros, popcount, prefetch, swap_bytes

_AHEAD = 8  # buckets


@kernel
def fold(rows: np.ndarray, targets: np.ndarray, out: np.ndarray) -> None:
    """Each set bit j of a packed row flips the bits targets[j] of `out`; -1 flips none."""
    for row in range(len(rows)):
        for at in range(rows.shape[1]):
            byte = np.int64(rows[row, at])
            while byte:
                highest = 63 - leading_zeros(byte)
                byte ^= 1 << highest
                for target in targets[8 * at + 7 - highest]:
                    if target >= 0:
                        out[row, target >> 3] ^= 128 >> (target & 7)


@inline
def _holds_close(stored: np.ndarray, query: np.ndarray, threshold: int) -> bool:
    for row in range(len(stored)):
        differing = 0
        for word in range(len(query)):
            differing += popcount(stored[row, word] ^ query[word])
            if word & 3 == 3 and differing > threshold:
                break
        if differing <= threshold:
            return True
    return False


@kernel
def any_close(
    stored: np.ndarray,
    starts: np.ndarray,
    prefix_bits: int,
    flips: np.ndarray,
    queries: np.ndarray,
    threshold: int,
    out: np.ndarray,
) -> None:
    """Whether the buckets `flips` away from a query's hold a signature within `threshold` bits.

    Signatures are int64 words. Those with prefix p lie from starts[p] to starts[p + 1].
    """
    for query in range(len(queries)):
        home = swap_bytes(queries[query, 0]) >> 32 >> 32 - prefix_bits & (1 << prefix_bits) - 1
        out[query] = False
        for i in range(len(flips)):
            coming = starts[home ^ flips[min(i + _AHEAD, len(flips) - 1)]]
            prefetch(address_of(stored) + coming * stored.strides[0])
            bucket = home ^ flips[i]
            if _holds_close(stored[starts[bucket] : starts[bucket + 1]], queries[query], threshold):
                out[query] = True
                break

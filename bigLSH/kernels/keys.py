"""A posting is one int64: a key of 31 bits above a row of 32. Sorting postings groups buckets."""

from typing import Any

import numpy as np

from bigLSH.kernels.simd.compiler import inline

KEY_BITS, ROW_BITS = 31, 32
LAST_KEY, LAST_ROW = (1 << KEY_BITS) - 1, (1 << ROW_BITS) - 1


def as_postings(keys: Any, rows: Any) -> Any:
    return keys << ROW_BITS | rows


def keys_in(postings: Any) -> Any:
    return postings >> ROW_BITS


def rows_in(postings: Any) -> Any:
    return postings & LAST_ROW


posting, key_in, row_in = inline(as_postings), inline(keys_in), inline(rows_in)


@inline
def last_posting(key: int) -> int:
    return key << ROW_BITS | LAST_ROW


@inline
def key_of(mixed: np.uint64) -> int:
    """The key of a well-mixed 64-bit word."""
    return int(np.int64(mixed >> np.uint64(64 - KEY_BITS)))

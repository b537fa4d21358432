"""Sorted signatures, in buckets by their first bits."""

from collections.abc import Iterator

import numpy as np

from bigLSH.kernels.signatures import any_close
from bigLSH.near_filter.signer import Signer

_BUCKET_ROWS = 16
_MOST_SHARE_READ = 0.5  # past this, one pass in order is quicker than the buckets
_CALL_WORDS = 1 << 28  # the most that a kernel call should hold up an interrupt
_STEP_BYTES = 1 << 20


def _stretches(signatures: np.ndarray) -> Iterator[np.ndarray]:
    step = max(1, _STEP_BYTES // signatures.shape[1])
    return (signatures[start : start + step] for start in range(0, len(signatures), step))


def sort_distinct(signatures: np.ndarray) -> np.ndarray:
    """Sort packed rows and move each distinct one to the front, in place. Return those."""
    as_bytes = np.dtype((np.void, signatures.shape[1]))
    whole, count = signatures.view(as_bytes)[:, 0], 0
    whole.sort()
    for stretch in _stretches(signatures):
        own = stretch.view(as_bytes)[:, 0]
        new = own[np.append(count == 0 or own[0] != whole[count - 1], own[1:] != own[:-1])]
        whole[count : count + len(new)] = new
        count += len(new)
    return signatures[:count]


class Table:
    def __init__(self, signatures: np.ndarray, signer: Signer) -> None:
        self.signatures, self._threshold = signatures, signer.design.threshold
        bits = max(0, (len(signatures) // _BUCKET_ROWS).bit_length() - 1)
        weights = np.bitwise_count(np.arange(1 << bits, dtype=np.uint32))
        flips = np.flatnonzero(weights <= min(bits, signer.slack(bits)))
        if len(flips) > _MOST_SHARE_READ * (1 << bits):
            bits, flips = 0, flips[:1]
        # The likeliest buckets come first, since the first close signature ends a query.
        self._prefix_bits, self._flips = bits, flips[np.argsort(weights[flips], kind="stable")]
        self.share_read = len(flips) / (1 << bits)
        sizes = np.zeros(1 + (1 << bits), np.int64)
        for stretch in _stretches(signatures):
            np.add.at(sizes, 1 + (stretch.view(">u4")[:, 0].astype(np.int64) >> 32 - bits), 1)
        self._starts = np.cumsum(sizes, out=sizes)

    def any_close(self, queries: np.ndarray) -> np.ndarray:
        stored, out = self.signatures.view(np.int64), np.empty(len(queries), bool)
        buckets = self._starts, self._prefix_bits, self._flips
        step = max(1, _CALL_WORDS // max(1, stored.size))
        for start in range(0, len(queries), step):
            part = slice(start, start + step)
            any_close(stored, *buckets, queries[part].view(np.int64), self._threshold, out[part])
        return out

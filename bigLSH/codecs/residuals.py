"""What the codecs share that store, in a bucket, each row's residual from the bucket's centre."""

from abc import abstractmethod

import numpy as np

from bigLSH.codecs.base import Codec, Records, SortedBlocks
from bigLSH.kernels.keys import LAST_ROW, keys_in
from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.lanes import (
    LANES,
    floor,
    larger,
    load,
    load_int8,
    multiply_add,
    root,
    smaller,
    splat,
    store,
    total,
)
from bigLSH.kernels.simd.machine import address_of
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.stages import Rule

NORMAL_STEP = 0.335  # the spacing of 16 levels that best fits a standard normal


class CodeFilter(Rule):
    deviations: float = 0.0  # how far past the reach an estimate may lie, and still be followed up
    fine_deviations: float = 0.0
    proves: bool = False  # whether those are the deviations of the proof, not of a usual error


class Centres(Struct):
    """Each is its group's origin plus its offsets: `steps` times int8, or float32 if none."""

    origins: np.ndarray
    group_of_panel: np.ndarray
    offsets: np.ndarray  # a row of bytes for each bucket
    steps: np.ndarray

    @step
    def residual(self, vector: int, bucket: int, out: np.ndarray) -> float:
        """Return the vector's distance from the origin, which rounding errors go by."""
        origin = address_of(self.origins[self.group_of_panel[bucket // LANES]])
        offsets, rounded = address_of(self.offsets[bucket]), len(self.steps) > 0
        size, squares = splat(self.steps[bucket] if rounded else 1.0), splat(0.0)
        for i in range(0, len(out), LANES):
            relative = load(vector + 4 * i) - load(origin + 4 * i)
            offset = load_int8(offsets + i) if rounded else load(offsets + 4 * i)
            store(address_of(out) + 4 * i, relative - size * offset)
            squares = multiply_add(relative, relative, squares)
        return total(squares) ** 0.5


@step
def quantise(residual: np.ndarray, squares: float, levels: np.ndarray) -> None:
    """Write the nearest of the 16 levels -7.5 to 7.5, in steps that suit a normal distribution."""
    inverse = splat(1 / max(NORMAL_STEP * (squares / len(residual)) ** 0.5, 1e-30))
    for i in range(0, len(residual), LANES):
        level = floor(
            smaller(splat(7), larger(splat(-8), load(address_of(residual[i:])) * inverse))
        )
        store(address_of(levels[i:]), level + splat(0.5))


@inline
def least_reach(estimate: float, half_margin: float) -> float:
    """In lanes: the least R for which a squared distance is within R^2 + 2 R `half_margin`."""
    return root(multiply_add(half_margin, half_margin, larger(estimate, splat(0)))) - half_margin


class ResidualCodec(Codec):
    """A record holds rows of one bucket."""

    record_rows: int

    def __init__(self, dim: int, buckets: int, centres: Centres | None) -> None:
        """Without `centres`, it can only tell its sizes."""
        self.dim, self.buckets, self._centres = dim, buckets, centres

    @property
    def centres(self) -> Centres:
        assert self._centres is not None
        return self._centres

    @abstractmethod
    def record(self, postings: np.ndarray, payloads: np.ndarray) -> bytes | memoryview: ...

    def records(self, blocks: SortedBlocks, rows: range, page: int) -> Records:
        """A bucket's last record is filed under its highest possible posting."""
        postings, payloads = np.zeros(0, np.int64), np.zeros((0, self.payload_words), np.uint32)
        for more_postings, more_payloads in blocks:
            postings = np.concatenate([postings, more_postings])
            payloads = np.concatenate([payloads, more_payloads])
            start = 0
            for end in (*(np.flatnonzero(np.diff(keys_in(postings))) + 1).tolist(), len(postings)):
                while end - start > self.record_rows:
                    part = slice(start, start := start + self.record_rows)
                    yield int(postings[start - 1]), self.record(postings[part], payloads[part])
                if end < len(postings):
                    part = slice(start, start := end)
                    last = int(postings[end - 1]) | LAST_ROW
                    yield last, self.record(postings[part], payloads[part])
            postings, payloads = postings[start:], payloads[start:]
        if len(postings):
            yield int(postings[-1]) | LAST_ROW, self.record(postings, payloads)

    @property
    def posting_bytes(self) -> int:
        return 4 * self.payload_words

    def table_bytes(self, postings: int) -> int:
        posting = self.posting_bytes
        return postings * posting + self.buckets * (LANES // 2 * posting + 2048)

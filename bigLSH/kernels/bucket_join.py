"""Bucket against bucket: many rows name their buckets, and each is then sifted once for all.

A sieve gives a lower bound for each pair. A row keeps the few others with the least bounds, and
only those are measured. An entry is such a bound above a row, and entries sort as bounds do.
"""

import math

import numpy as np

from bigLSH.kernels.keys import key_in, posting, row_in
from bigLSH.kernels.probers.learned import LearnedProber
from bigLSH.kernels.ranking import Hits, Ranker
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.scan import fetch
from bigLSH.kernels.sieves import Sieve
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.lanes import LANES, store_wide
from bigLSH.kernels.simd.machine import (
    address_of,
    bits_of_float,
    float_of_bits,
    prefetch,
    trailing_zeros,
)
from bigLSH.kernels.simd.strips import STRIP_QUERIES, STRIP_ROWS
from bigLSH.kernels.simd.wide import load_wide


@kernel
def name_buckets(
    prober: LearnedProber,
    points: Rows,
    rows: np.ndarray,
    threshold: float,
    most: int,
    probes: np.ndarray,
    marks: np.ndarray,
) -> int:
    """Write postings (bucket, place in `rows`), and return how many. Homes sort before the rest.

    Each row takes the nearest centres, until one's mark passes the threshold. With D the squared
    distances, the i-th has the mark i (D_i / D_2 - 1)^3, which no scale of the data changes.
    """
    router, written, vector = prober.router, 0, prober.vectors[0, 0]
    for slot in range(len(rows)):
        points.prefetch(rows[min(slot + 1, len(rows) - 1)])
        prober.mix(0, points, rows[slot])
        group, taken, second, mark = router.route(0, vector, False), 0, 1.0, 0.0
        while taken < most and router.nearest[0, group] < math.inf:
            squared = np.float64(router.nearest[0, group])
            if taken > 1:
                excess = squared / second - 1
                mark = max(mark, (taken + 1) * excess * excess * excess)
            if mark > threshold:
                break
            if router.is_open[0, group]:
                bucket = router.best[0, group]
                probes[written] = posting(bucket + (taken > 0) * len(prober.radii), slot)
                marks[min(written, len(marks) - 1)] = mark
                second = max(squared, 1e-30) if taken == 1 else second
                written, taken = written + 1, taken + 1
                router.take(0, group, bucket)
            else:
                router.open(0, vector, group, False)
            group = router.best_group(0)
    return written


@kernel
def recode(sieve: Sieve, points: Rows, rows: np.ndarray, panels: np.ndarray) -> bool:
    """Write scattered rows to `panels`. Return whether they were intact."""
    points.read_ahead(rows, 1)
    for first in range(0, len(rows), STRIP_ROWS):
        if not fetch(points, rows[first : first + STRIP_ROWS]):
            return False
        sieve.panels = panels[first // LANES :]
        sieve.take_rows(points, rows[first : first + STRIP_ROWS])
    return True


@inline
def _signed_order(bits: int) -> int:
    """Between a float32's bits and an integer that sorts as it does, either way."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@inline
def _entry(bound: float, row: int) -> int:
    return posting(_signed_order(int(bits_of_float(np.float32(bound)))), row)


@inline
def _bound_in(entry: int) -> float:
    return float_of_bits(np.int32(_signed_order(key_in(entry))))


@step
def _keep(mask: int, bounds: np.ndarray, postings: np.ndarray, best: np.ndarray) -> None:
    """A row that is met again has the same entry."""
    last = np.uint64(len(best) - 1)
    while mask and trailing_zeros(mask) < len(postings):
        lane, mask = np.uint64(trailing_zeros(mask)), mask & mask - 1
        own = _entry(bounds[lane], row_in(postings[lane]))
        if own < best[last]:
            before, is_new = np.int64(-(2**63)), True
            for i in range(len(best)):
                is_new &= best[i] != own
            for i in range(len(best) if is_new else 0):
                best[i], before = max(min(best[i], own), before), best[i]


@kernel
def sift_buckets(
    sieve: Sieve,
    points: Rows,
    rows: np.ndarray,
    probes: np.ndarray,
    starts: np.ndarray,
    postings: np.ndarray,
    best: np.ndarray,
) -> None:
    """Leave each row's least entries in `best`, ascending.

    The sieve's panels hold the rows of all `postings`, in which `starts` has each bucket's run.
    A strip may reach into the buckets on either side.
    """
    for slot in range(len(rows)):
        points.prefetch(rows[min(slot + 4, len(rows) - 1)])
        sieve.take_query(slot, points, rows[slot])
        sieve.aims[slot].limit, best[slot, :] = math.inf, _entry(math.inf, rows[slot])
    first, group = 0, sieve.group
    while first < len(probes):
        key, stop = key_in(probes[first]), first + 1
        while stop < len(probes) and key_in(probes[stop]) == key:
            stop += 1
        bucket = key % (len(starts) - 1)
        for strip in range(starts[bucket] & -LANES, starts[bucket + 1], STRIP_ROWS):
            for place in range(first, stop, STRIP_QUERIES):
                for i in range(STRIP_QUERIES):
                    group[i] = row_in(probes[min(place + i, stop - 1)])
                    if strip <= starts[bucket]:
                        soon = row_in(probes[min(place + i + STRIP_QUERIES, stop - 1)])
                        sieve.prefetch(soon)
                        prefetch(address_of(best[soon]))
                        prefetch(address_of(best[soon]) + 8 * best.shape[1] - 1)
                for i in range(min(STRIP_QUERIES, stop - place) if sieve.passing(strip) else 0):
                    if sieve.masks[i]:
                        _keep(sieve.masks[i], sieve.bounds[i], postings[strip:], best[group[i]])
                        sieve.aims[group[i]].limit = _bound_in(best[group[i], best.shape[1] - 1])
        first = stop


@kernel
def measure(
    ranker: Ranker, hits: Hits, sieve: Sieve, rows: np.ndarray, best: np.ndarray, query: np.ndarray
) -> None:
    """Fill the hits from the entries. A row gets none if it may have let a nearer one go."""
    ranker.bind(ranker.queries.data, ranker.queries.offsets, hits)
    points, metric, wide = ranker.points, ranker.metric, address_of(query)
    for slot in range(len(rows)):
        for entry in best[min(slot + 1, len(rows) - 1), : ranker.request.k + 1]:
            points.prefetch(row_in(entry))
        own, limit, is_certain = points.address(rows[slot]), np.float32(math.inf), False
        for i in range(0, metric.dim, LANES):
            store_wide(wide + 8 * i, load_wide(points.kind, own, i, metric.dim))
        for entry in best[slot]:
            row, is_certain = row_in(entry), bool(_bound_in(entry) > limit)
            if is_certain:
                break
            if row != rows[slot]:
                distance = metric.between(wide, 0, points.kind, points.address(row), points.stride)
                ranker.offer(slot, row, distance)
                sieve.aim(slot, ranker.bound(slot))
                limit = sieve.aims[slot].limit
        if not (is_certain or ranker.bound(slot) == 0):
            ranker.stats[slot].count = 0
        ranker.sort(slot)

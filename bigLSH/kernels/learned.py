"""Probe order and stop rule of the learned family.

A bucket's gap is |q - c|^2 - |q - home|^2. Buckets are probed in order of gap, while the gap is
at most T + h (T / 2 + max(0, R^2 - |q - home|^2)), where T is calibrated for the reach R, and h
is the share of the candidates that were deleted or filtered out. T was never tried on a query in
such a hole, whose neighbours lie all round its rim; h then takes in every centre within reach.
"""

import math
from typing import NamedTuple

import numpy as np

from bigLSH.kernels.btree import ADDRESS, KEY, NEXT_ADDRESS, NEXT_SIZE, SIZE
from bigLSH.kernels.bucket_codes import FIGURE_WORDS, NO_ROW, filter_blocks
from bigLSH.kernels.compiler import inline, kernel, step, with_methods
from bigLSH.kernels.embedding import Embedding, norm
from bigLSH.kernels.heap import entry, item_of, pop, priority_of, push
from bigLSH.kernels.lanes import LANES
from bigLSH.kernels.machine import load32
from bigLSH.kernels.postings import MOST_IN_RECORD
from bigLSH.kernels.probing import aim
from bigLSH.kernels.rotation import Rotation, rotate_one
from bigLSH.kernels.routing import (
    HOME_TOLERANCE,
    Centres,
    Route,
    group_gap,
    home_bucket,
    nearest_centre,
    open_group,
    residual,
)
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.search import LOW

# The rule: the filter's margin in deviations, and thresholds at FIRST_REACH * REACH_RATIO^i.
DEVIATIONS, FIRST_REACH, REACH_RATIO, THRESHOLDS = range(4)
_DONE, _QUEUED, _CLOSED_GROUPS, _HOME = range(4)
_NORM, _HOME_SQUARES, _HIDDEN = range(3)


class Tour(NamedTuple):
    """One query's place in the probe order."""

    vector: np.ndarray
    offset: np.ndarray
    rounded: np.ndarray
    queue: np.ndarray  # heap entries (gap, bucket)
    counters: np.ndarray
    figures: np.ndarray


def new_tour(centres: Centres) -> Tour:
    buckets, dim = centres.offsets.shape
    vector, offset = np.zeros((2, dim), np.float32)
    queue, counters = np.zeros(buckets, np.int64), np.zeros(4, np.int64)
    return Tour(vector, offset, np.zeros(dim, np.int8), queue, counters, np.zeros(3))


@step
def threshold(rule: np.ndarray, reach: float) -> float:
    """Linear in the reach below the calibrated range, and quadratic above it."""
    values, relative = rule[THRESHOLDS:], reach / rule[FIRST_REACH]
    if reach == math.inf:
        return reach
    if relative <= 1:
        return values[0] * relative
    place = math.log(relative) / math.log(rule[REACH_RATIO])
    if place >= len(values) - 1:
        return values[-1] * math.pow(rule[REACH_RATIO], 2 * (place - len(values) + 1))
    below = int(place)
    return values[below] + (values[below + 1] - values[below]) * (place - below)


@inline
def _widest_gap(tour: Tour, rule: np.ndarray, reach: float) -> float:
    beyond_home = max(0.0, reach * reach - tour.figures[_HOME_SQUARES])
    calibrated = threshold(rule, reach)
    if reach == math.inf or tour.figures[_HIDDEN] == 0:
        return calibrated
    return calibrated + tour.figures[_HIDDEN] * (calibrated / 2 + beyond_home)


@step
def _queue_group(
    centres: Centres, route: Route, tour: Tour, group: int, least: float, most: float
) -> None:
    first = centres.first_buckets[group]
    for bucket in range(first, first + centres.sizes[group]):
        gap = max(least, route.to_buckets[bucket] - tour.figures[_HOME_SQUARES])
        if gap <= most and bucket != tour.counters[_HOME]:
            push(tour.queue, tour.counters[_QUEUED], entry(gap, bucket))
            tour.counters[_QUEUED] += 1


@step
def _has_next(centres: Centres, route: Route, tour: Tour, most: float) -> bool:
    """Bring the unprobed bucket of least gap to the top of the queue, if that is at most `most`."""
    if tour.counters[_CLOSED_GROUPS] < 0:
        # Left until now, when the threshold rules most of them out.
        for group in route.beam:
            _queue_group(centres, route, tour, group, 0.0, most)
        tour.counters[_CLOSED_GROUPS] = len(centres.groups) - len(route.beam)
    while True:
        best = priority_of(tour.queue[0]) if tour.counters[_QUEUED] else math.inf
        if tour.counters[_CLOSED_GROUPS] == 0:
            break
        group = item_of(route.group_heap[0])
        if group_gap(route, group) > min(best, most):
            break
        pop(route.group_heap, tour.counters[_CLOSED_GROUPS])
        tour.counters[_CLOSED_GROUPS] -= 1
        open_group(centres, tour.vector, group, route)
        _queue_group(centres, route, tour, group, group_gap(route, group), most)
    return tour.counters[_QUEUED] > 0 and best <= most


@kernel
def home_groups(
    embedding: Embedding,
    rotation: Rotation,
    centres: Centres,
    queries: Rows,
    vector: np.ndarray,
    scratch: np.ndarray,
    route: Route,
    groups: np.ndarray,
) -> None:
    for query in range(len(groups)):
        vector[:] = 0
        queries.visit(query, embedding, vector)
        rotate_one(rotation, vector, scratch)
        groups[query] = nearest_centre(vector, centres.group_panels, route.to_groups)


@with_methods
class LearnedProber(NamedTuple):
    embedding: Embedding
    rotation: Rotation
    centres: Centres
    route: Route
    tour: Tour

    def begin(self, queries: Rows, query: int) -> None:
        tour = self.tour
        tour.vector[:] = 0
        queries.visit(query, self.embedding, tour.vector)
        rotate_one(self.rotation, tour.vector, tour.offset)
        home = home_bucket(self.centres, tour.vector, self.route)
        tour.counters[_DONE] = tour.counters[_QUEUED] = 0
        tour.counters[_CLOSED_GROUPS] = -1
        tour.counters[_HOME] = home
        tour.figures[_NORM] = norm(tour.vector, 2)
        tour.figures[_HOME_SQUARES] = self.route.to_buckets[home] * HOME_TOLERANCE

    def reach(self, distance: float) -> float:
        return self.embedding.stretch(distance, self.tour.figures[_NORM])

    def progress(self, reach: float, hidden: float, rule: np.ndarray) -> float:
        self.tour.figures[_HIDDEN] = hidden
        return (
            0.99
            if _has_next(self.centres, self.route, self.tour, _widest_gap(self.tour, rule, reach))
            else 1.0
        )

    def next_probes(self, reach: float, rule: np.ndarray, probes: np.ndarray) -> int:
        tour = self.tour
        done = tour.counters[_DONE]
        if done == 0:
            aim(probes[0], 0, tour.counters[_HOME], tour.counters[_HOME])
            tour.counters[_DONE] = 1
            return 1
        # Few rounds mean few waits for the disk; more let the reach shrink between them.
        size = min(len(probes), done if reach == math.inf else 5 + 2 * done)
        count, most = 0, _widest_gap(tour, rule, reach)
        while count < size and _has_next(self.centres, self.route, tour, most):
            bucket = item_of(pop(tour.queue, tour.counters[_QUEUED]))
            tour.counters[_QUEUED] -= 1
            tour.counters[_DONE] += 1
            aim(probes[count], 0, bucket, bucket)
            count += 1
        return count

    def sift(
        self, cursor: np.ndarray, probe: np.ndarray, reach: float, rule: np.ndarray, out: np.ndarray
    ) -> tuple[int, int]:
        tour, bucket = self.tour, probe[LOW] >> 32
        if cursor[KEY] >> 32 != bucket:
            return 0, 0
        block_bytes = 64 * (1 + FIGURE_WORDS) + 8 * len(tour.vector)
        blocks = cursor[SIZE] // block_bytes
        if cursor[SIZE] % block_bytes or not 0 < LANES * blocks <= MOST_IN_RECORD:
            return -1, 0
        residual(self.centres, tour.vector, bucket, tour.offset)
        address, upcoming = cursor[ADDRESS], (cursor[NEXT_ADDRESS], cursor[NEXT_SIZE])
        kept = filter_blocks(
            address, blocks, upcoming, tour.offset, tour.rounded, reach, rule[DEVIATIONS], out
        )
        read = LANES * blocks
        for i in range(LANES):
            read -= load32(address + (blocks - 1) * block_bytes + 4 * i) == NO_ROW
        return read, kept

"""Finding a vector's nearest centres, through two levels.

Centres lie in groups. A centre is its group's centre plus `step` times int8 offsets, and its
bucket number is its place in panels of 16 centres, of which each group owns a whole number.
"""

from typing import NamedTuple

import numpy as np

from bigLSH.kernels.compiler import inline, kernel, step
from bigLSH.kernels.heap import entry, heapify, item_of, pop
from bigLSH.kernels.lanes import LANES, larger, load, load_int8, multiply_add, splat, store
from bigLSH.kernels.machine import address_of, pointer
from bigLSH.kernels.nibble_dot import nibble_dot, round_query

BEAM = 4  # a row's bucket is the nearest centre in this many nearest groups
# A bucket outside those groups is reached no sooner than this share of its group's own gap.
GROUP_WEIGHT = 0.7
# Near-ties count as home too: another CPU may have rounded a stored row the other way.
HOME_TOLERANCE = 1 + 1e-4
ABSENT = 1e16  # the coordinates of the centres that pad a panel of groups


class Centres(NamedTuple):
    groups: np.ndarray  # (groups, dim) float32
    group_panels: np.ndarray  # the same as (panels, dim, 16)
    first_buckets: np.ndarray  # (groups + 1,)
    sizes: np.ndarray  # (groups,): the centres in each, without padding
    group_of_panel: np.ndarray
    offsets: np.ndarray  # (buckets, dim) int8
    offset_panels: np.ndarray  # the same, as `as_nibble_panels` lays them out
    steps: np.ndarray  # (buckets,)
    squares: np.ndarray  # (buckets,): |step * offsets|^2


class Route(NamedTuple):
    """Scratch for routing one vector."""

    to_groups: np.ndarray  # squared distances
    group_heap: np.ndarray  # the groups not yet opened
    beam: np.ndarray  # the groups opened first
    to_buckets: np.ndarray  # squared distances, valid in opened groups
    relative: np.ndarray
    rounded: np.ndarray


def new_route(centres: Centres) -> Route:
    groups, dim = centres.groups.shape
    return Route(
        np.zeros(LANES * len(centres.group_panels), np.float32),
        np.zeros(groups, np.int64),
        np.zeros(min(BEAM, groups), np.int64),
        np.zeros(len(centres.steps), np.float32),
        np.zeros(dim, np.float32),
        np.zeros(dim, np.int8),
    )


@step
def _measure_panels(vector: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    for panel in range(len(panels)):
        at = address_of(panels[panel])
        s0 = s1 = s2 = s3 = splat(0.0)
        for i in range(0, len(vector), 4):
            d0 = splat(vector[i]) - load(at + 64 * i)
            d1 = splat(vector[i + 1]) - load(at + 64 * i + 64)
            d2 = splat(vector[i + 2]) - load(at + 64 * i + 128)
            d3 = splat(vector[i + 3]) - load(at + 64 * i + 192)
            s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
            s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
        store(address_of(out) + 64 * panel, (s0 + s1) + (s2 + s3))


@step
def open_group(centres: Centres, vector: np.ndarray, group: int, route: Route) -> None:
    """Fill in the squared distances to the centres of one group, the vector rounded to int8."""
    relative, origin = route.relative, address_of(centres.groups[group])
    for at in range(0, 4 * len(vector), 4 * LANES):
        store(address_of(relative) + at, load(origin + at) - load(address_of(vector) + at))
    squares, size, total = round_query(relative, route.rounded)
    query, dim = address_of(route.rounded), len(vector)
    for bucket in range(centres.first_buckets[group], centres.first_buckets[group + 1], LANES):
        at = address_of(centres.offset_panels[bucket // LANES])
        low = nibble_dot(at, query, dim, at + 16 * dim)
        high = nibble_dot(at + 8 * dim, query, dim, at + 24 * dim)
        dots = multiply_add(high - splat(8 * total), splat(16), low)
        steps = load(address_of(centres.steps) + 4 * bucket) * splat(2 * size)
        lengths = load(address_of(centres.squares) + 4 * bucket) + splat(squares)
        estimates = larger(multiply_add(dots, steps, lengths), splat(0))
        store(address_of(route.to_buckets) + 4 * bucket, estimates)


@inline
def _least(values: np.ndarray, first: int, count: int) -> int:
    """The heap entry of the least of some non-negative values."""
    bits, best = pointer(address_of(values) + 4 * first, np.uint32), entry(np.inf, 0)
    for i in range(count):
        best = min(best, int(np.int64(bits[i])) << 32 | first + i)
    return best


@step
def nearest_centre(vector: np.ndarray, panels: np.ndarray, scratch: np.ndarray) -> int:
    """Among float32 centres in panels of 16."""
    _measure_panels(vector, panels, scratch)
    return item_of(_least(scratch, 0, len(scratch)))


@step
def home_bucket(centres: Centres, vector: np.ndarray, route: Route) -> int:
    """The bucket in which `vector` is stored, or would be."""
    groups = len(centres.groups)
    _measure_panels(vector, centres.group_panels, route.to_groups)
    for group in range(groups):
        route.group_heap[group] = entry(route.to_groups[group], group)
    heapify(route.group_heap, groups)
    best = entry(np.inf, 0)
    for rank in range(len(route.beam)):
        group = route.beam[rank] = item_of(pop(route.group_heap, groups - rank))
        open_group(centres, vector, group, route)
        first = centres.first_buckets[group]
        best = min(best, _least(route.to_buckets, first, centres.sizes[group]))
    return item_of(best)


@inline
def residual(centres: Centres, vector: np.ndarray, bucket: int, out: np.ndarray) -> None:
    origin = address_of(centres.groups[centres.group_of_panel[bucket // LANES]])
    offsets, size = address_of(centres.offsets[bucket]), splat(centres.steps[bucket])
    for i in range(0, len(vector), LANES):
        relative = load(address_of(vector) + 4 * i) - load(origin + 4 * i)
        store(address_of(out) + 4 * i, relative - size * load_int8(offsets + i))


@inline
def group_gap(route: Route, group: int) -> float:
    return GROUP_WEIGHT * (route.to_groups[group] - route.to_groups[route.beam[0]])


@kernel
def assign(centres: Centres, vectors: np.ndarray, route: Route, buckets: np.ndarray) -> None:
    for row in range(len(vectors)):
        buckets[row] = home_bucket(centres, vectors[row], route)


@kernel
def bucket_gaps(
    centres: Centres, vectors: np.ndarray, buckets: np.ndarray, route: Route, gaps: np.ndarray
) -> None:
    """gaps[i, j] is how far vector i must probe to reach buckets[i, j]."""
    for row in range(len(vectors)):
        home = route.to_buckets[home_bucket(centres, vectors[row], route)]
        for j in range(buckets.shape[1]):
            bucket = buckets[row, j]
            group = centres.group_of_panel[bucket // LANES]
            in_beam = False
            for opened in route.beam:
                in_beam |= opened == group
            least = 0.0 if in_beam else group_gap(route, group)
            if not in_beam:
                open_group(centres, vectors[row], group, route)
            gaps[row, j] = max(least, route.to_buckets[bucket] - home * HOME_TOLERANCE)


@kernel
def nearest_centres(
    vectors: np.ndarray, panels: np.ndarray, scratch: np.ndarray, labels: np.ndarray
) -> None:
    for row in range(len(vectors)):
        labels[row] = nearest_centre(vectors[row], panels, scratch)


@kernel
def add_to_sums(vectors: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(vectors)):
        target = sums[labels[row]]
        for i in range(vectors.shape[1]):
            target[i] += vectors[row, i]

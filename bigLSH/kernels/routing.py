"""The coarse quantiser of an IVF index: centres in order of distance, through two levels.

Centres lie in groups. A centre's bucket number is its place in panels of 16 centres, of which
each group owns a whole number.
"""

import math

import numpy as np

from bigLSH.kernels.simd.code_dot import ZERO, byte_dot, nibble_dot, round_query
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.lanes import (
    LANES,
    at_most,
    larger,
    load,
    load_uint8,
    lowest,
    multiply_add,
    root,
    smaller,
    splat,
    store,
)
from bigLSH.kernels.simd.machine import address_of, pointer, trailing_zeros
from bigLSH.kernels.simd.structs import Struct

NO_BUCKET = -1
_FLOAT_ROUNDING = 1e-5
_NIBBLE_ZERO, _BYTE_ZERO = ZERO[4], ZERO[8]
_USUAL_RATIO = 1.5  # of the squared distances to the nearest group and to home


@step
def least_of(values: np.ndarray, first: int, stop: int) -> int:
    """The place of the first least, among whole panels. It has no branch on the values."""
    at, lows, place = address_of(values), splat(math.inf), stop
    for i in range(first, stop, LANES):
        lows = smaller(load(at + 4 * i), lows)
    least = splat(lowest(lows))
    for i in range(first, stop, LANES):
        found = at_most(load(at + 4 * i), least)
        place = min(place, i + trailing_zeros(found) + (found - 1 >> 32 & 1 << 40))
    return place if place < stop else first


@inline
def _to_panel(vector: np.ndarray, at: int) -> float:
    s0 = s1 = s2 = s3 = splat(0.0)
    for i in range(0, len(vector), 4):
        d0 = splat(vector[i]) - load(at + 64 * i)
        d1 = splat(vector[i + 1]) - load(at + 64 * i + 64)
        d2 = splat(vector[i + 2]) - load(at + 64 * i + 128)
        d3 = splat(vector[i + 3]) - load(at + 64 * i + 192)
        s0, s1 = multiply_add(d0, d0, s0), multiply_add(d1, d1, s1)
        s2, s3 = multiply_add(d2, d2, s2), multiply_add(d3, d3, s3)
    return (s0 + s1) + (s2 + s3)


class Level(Struct):
    """Centres as offsets from their parents: `steps` times levels of 4 or 8 bits, or float32."""

    origins: np.ndarray  # (parents, dim)
    firsts: np.ndarray  # (parents + 1,)
    panels: np.ndarray  # as bytes; a float32 panel is (dim, 16)
    steps: np.ndarray
    squares: np.ndarray  # of the offsets' lengths; infinite for the centres that pad a panel
    relative: np.ndarray  # scratch
    rounded: np.ndarray

    def _has_nibbles(self) -> bool:
        return self.panels.shape[1] == 8 * len(self.rounded)

    @step
    def measure(self, vector: np.ndarray, parent: int, certain: bool, out: np.ndarray) -> float:
        """Write the squared distances to one parent's centres: if `certain`, lower bounds.

        Return the step to which the vector was rounded.
        """
        relative, origin, dim = self.relative, address_of(self.origins[parent]), len(vector)
        for at in range(0, 4 * dim, 4 * LANES):
            store(address_of(relative) + at, load(address_of(vector) + at) - load(origin + at))
        length, size, levels = round_query(relative, self.rounded)
        rounded = address_of(self.rounded)
        for first in range(self.firsts[parent], self.firsts[parent + 1], LANES):
            panel, squares = (
                address_of(self.panels[first >> 4]),
                load(address_of(self.squares[first:])),
            )
            if len(self.steps):
                if self._has_nibbles():
                    dots = nibble_dot(panel, rounded, dim) - splat(_NIBBLE_ZERO * levels)
                else:
                    dots = byte_dot(panel, rounded, dim) - splat(_BYTE_ZERO * levels)
                steps = load(address_of(self.steps[first:])) * splat(-2 * size)
                found = multiply_add(dots, steps, squares + splat(length))
                if certain:  # rounding moved the query by at most size / 2 in each dimension
                    sizes = root(smaller(squares, splat(1e38))) * splat(size * math.sqrt(dim))
                    found = found - sizes - splat(_FLOAT_ROUNDING * length)
            else:  # adding and taking away would lose digits, so padding is told apart by size
                padding = larger(squares - splat(3e38), splat(0))
                found = (_to_panel(relative, panel) + padding) * splat(
                    1 - certain * _FLOAT_ROUNDING
                )
                if certain:  # taking the origin away rounded the query by a share of that distance
                    found = larger(root(found) - splat(1e-6 * math.sqrt(length)), splat(0))
                    found = found * found
            store(address_of(out[first:]), larger(found, splat(0)))
        return size if len(self.steps) else 0.0

    @step
    def centre(self, parent: int, child: int, out: np.ndarray) -> None:
        words, origin = (
            pointer(address_of(self.panels[child >> 4]), np.uint32),
            self.origins[parent],
        )
        is_rounded = len(self.steps) > 0
        gathered = pointer(address_of(self.rounded) if is_rounded else address_of(out), np.uint32)
        zero = splat(_NIBBLE_ZERO if self._has_nibbles() else _BYTE_ZERO)
        for i in range(self.panels.shape[1] >> 6):
            word = words[LANES * i + (child & 15)]
            if self._has_nibbles():
                gathered[2 * i], gathered[2 * i + 1] = word & 0x0F0F0F0F, word >> 4 & 0x0F0F0F0F
            else:
                gathered[i] = word
        for i in range(0, len(out), LANES):
            offset = load(address_of(out[i:]))
            if is_rounded:
                levels = load_uint8(address_of(self.rounded) + i) - zero
                offset = levels * splat(self.steps[child])
            store(address_of(out[i:]), load(address_of(origin[i:])) + offset)


class Router(Struct):
    """Its scratch has a row for each slot, and all its distances are squared."""

    groups: Level
    buckets: Level
    beam: int  # a row's home is the nearest centre in up to this many nearest groups,
    beam_gap: float  # while their gaps from the nearest are within this share of the best so far
    # The centres of any other group are expected this share of the group's own gap beyond home.
    group_weight: float
    to_groups: np.ndarray  # valid in the groups not opened
    roundings: np.ndarray  # in the others, the step to which the vector was rounded
    to_buckets: np.ndarray  # valid in opened groups, and infinite once taken
    is_open: np.ndarray
    nearest: np.ndarray  # for each group: its nearest centre not yet taken, or that expectation
    best: np.ndarray  # which centre that is

    @step
    def open(self, slot: int, vector: np.ndarray, group: int, certain: bool) -> None:
        size = self.buckets.measure(vector, group, certain, self.to_buckets[slot])
        self.roundings[slot, group] = size
        self.is_open[slot, group] = 1
        self.refresh(slot, group)

    @step
    def refresh(self, slot: int, group: int) -> None:
        firsts = self.buckets.firsts
        best = least_of(self.to_buckets[slot], firsts[group], firsts[group + 1])
        self.best[slot, group], self.nearest[slot, group] = best, self.to_buckets[slot, best]

    def best_group(self, slot: int) -> int:
        return least_of(self.nearest[slot], 0, self.nearest.shape[1])

    @step
    def route(self, slot: int, vector: np.ndarray, certain: bool) -> int:
        """Open the nearest groups, and return the one that holds the vector's home."""
        to_groups, nearest, is_open = self.to_groups[slot], self.nearest[slot], self.is_open[slot]
        self.groups.measure(vector, 0, certain, to_groups)
        for group in range(len(nearest)):
            nearest[group], is_open[group] = to_groups[group], 0
        closest, home, to_home = nearest[self.best_group(slot)], 0, math.inf
        for _ in range(min(self.beam, len(self.buckets.origins))):
            group = self.best_group(slot)
            if to_home < math.inf and nearest[group] - closest > self.beam_gap * to_home:
                break
            self.open(slot, vector, group, certain)
            if nearest[group] < to_home:
                home, to_home = group, nearest[group]
            to_groups[group], nearest[group] = nearest[group], math.inf
        # Gaps between squares grow with the distances, so near a tight cluster they overstate.
        weight = self.group_weight * min(
            1.0, math.sqrt(_USUAL_RATIO * to_home / max(closest, 1e-30))
        )
        for group in range(len(nearest)):
            expected = to_home + max(weight, 1e-9) * (to_groups[group] - closest)
            nearest[group] = to_groups[group] if is_open[group] else expected
        return home

    def take(self, slot: int, group: int, bucket: int) -> None:
        self.to_buckets[slot, bucket] = math.inf
        self.refresh(slot, group)


@kernel
def assign(
    router: Router, vectors: np.ndarray, spill: float, buckets: np.ndarray, residuals: np.ndarray
) -> None:
    """Write each vector's home, a second bucket or NO_BUCKET, and its residual r from each.

    The second has the residual r' of least |r'|^2 + (r'.r)^2 / |r|^2 (SOAR: Sun et al., 2023), if
    that is below `spill` times |r|^2. The router needs two slots.
    """
    level, to_row, to_home = router.buckets, router.to_buckets[0], router.to_buckets[1]
    for row in range(len(vectors)):
        group = router.route(0, vectors[row], False)
        home, residual = router.best[0, group], residuals[0, row]
        buckets[0, row], buckets[1, row] = home, NO_BUCKET
        level.centre(group, home, residual)
        own, to_row[home] = max(to_row[home], 1e-30), math.inf
        best, second_group = spill * own, 0
        for group in range(len(level.origins) if spill else 0):
            if router.is_open[0, group] and router.nearest[0, group] < best:
                level.measure(residual, group, False, to_home)
                first, stop = level.firsts[group], level.firsts[group + 1]
                for i in range(first, stop, LANES):
                    others = smaller(load(address_of(to_row[i:])), splat(1e37))
                    apart = smaller(load(address_of(to_home[i:])), splat(1e37))
                    along = (others - apart + splat(own)) * splat(0.5 / math.sqrt(own))
                    store(address_of(to_home[i:]), multiply_add(along, along, others))
                second = least_of(to_home, first, stop)
                if to_home[second] < best:
                    buckets[1, row], best, second_group = second, to_home[second], group
        level.centre(second_group, max(buckets[1, row], 0), residuals[1, row])
        for copy in range(2):
            centre, vector = residuals[copy, row], vectors[row]
            for i in range(0, len(vector), LANES):
                gap = load(address_of(vector[i:])) - load(address_of(centre[i:]))
                store(address_of(centre[i:]), gap)


@kernel
def nearest_centres(
    level: Level, vectors: np.ndarray, scratch: np.ndarray, labels: np.ndarray
) -> None:
    for row in range(len(vectors)):
        level.measure(vectors[row], 0, False, scratch)
        labels[row] = least_of(scratch, 0, len(scratch))


@kernel
def count_nearer(
    level: Level, first_few: int, vectors: np.ndarray, scratch: np.ndarray, counts: np.ndarray
) -> None:
    """How many of the first few centres are nearer to each vector than all the others are."""
    for row in range(len(vectors)):
        level.measure(vectors[row], 0, False, scratch)
        least, count = np.float32(math.inf), 0
        for i in range(first_few, len(scratch)):
            least = min(least, scratch[i])
        for i in range(first_few):
            count += scratch[i] < least
        counts[row] = count


@kernel
def add_to_sums(vectors: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(vectors)):
        target = sums[labels[row]]
        for i in range(vectors.shape[1]):
            target[i] += vectors[row, i]

"""The end of a record of sign blocks, which is all that a proof reads of most buckets.

A row's sketch is a short 1-bit code: the signs of its residual along a few orthonormal directions
that are drawn uniformly. The rows at home are sorted, farthest from the centre first, and their
blocks of sketches run backwards from a trailer. So those that may be in reach lie together.
"""

import math

import numpy as np

from bigLSH.codecs.signs import (
    BOUND_DEVIATIONS,
    FLOAT_ROUNDING,
    LENGTH_ROUNDING,
    block_bytes,
    fit,
    place_in_block,
    scale_and_constant,
    take_from_block,
    take_signs,
)
from bigLSH.kernels.btree import FOUND
from bigLSH.kernels.linear import PANEL, dot, project, project_one
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.fast_scan import ROUNDED, prepare, table_sums
from bigLSH.kernels.simd.lanes import (
    LANES,
    aligned,
    at_most,
    load,
    load_bfloats,
    multiply_add,
    root,
    splat,
)
from bigLSH.kernels.simd.machine import address_of, load32, pointer, popcount, prefetch
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.stages import MOST_IN_RECORD

TRAILER = 64
# Its words: the radius at each eighth of the rows at home, their widest bound, and their count.
_TIERS = _WIDEST = 8
_AT_HOME = 9
# The first words of a row's payload, whose last ones are its sketch. RADIUS is |x| in the row's
# home bucket, and -1 in its second.
RADIUS, _BOUND, _FACTORS, FIRST_FREE_WORD = range(4)
# A row's test is to_centre + K + scale * (slope * sum + offset - R * widening * bound) <= R^2.
_TERMS = np.dtype([(name, "f8") for name in ("slope", "offset", "widening")])


def sketch_bits(dim: int) -> int:
    """With fewer too many rows pass, and more are not worth their reading."""
    return min(128, dim - 64)


@inline
def sketch_bytes(rows: int, bits: int) -> int:
    return TRAILER + (rows + LANES - 1 >> 4) * block_bytes(bits) * (bits > 0)


def encode(
    residuals: np.ndarray, centres: np.ndarray, directions: np.ndarray, payloads: np.ndarray
) -> None:
    """For rows at home."""
    projected = np.empty((2, len(residuals), PANEL * len(directions)), np.float32)
    project(residuals, directions, projected[0])
    project(centres, directions, projected[1])
    scratch = np.empty(projected.shape[2], np.float32), np.empty(64, np.uint8)
    _encode(residuals, projected, *scratch, payloads)


@kernel
def _encode(
    residuals: np.ndarray,
    projected: np.ndarray,
    signs: np.ndarray,
    scratch: np.ndarray,
    payloads: np.ndarray,
) -> None:
    for row in range(len(residuals)):
        payload, own, bits = payloads[row], projected[0, row], len(signs)
        squares = dot(residuals[row], residuals[row])
        floats = pointer(address_of(payload), np.float32)
        take_signs(own, signs, scratch, payload[len(payload) - (bits >> 5) :])
        scale, constant, _ = fit(own, squares, signs, projected[1, row])
        payload[_FACTORS] = scale_and_constant(scale, constant)
        floats[RADIUS], floats[_BOUND] = math.sqrt(squares) * LENGTH_ROUNDING, 0
        if scale > 0:  # the bound is stored as a multiple of the scale
            along = dot(own, signs) / math.sqrt(squares)
            across = math.sqrt(max(0.0, bits - along * along) / (residuals.shape[1] - 2))
            bias = abs(along - math.sqrt(squares) / scale)
            floats[_BOUND] = (BOUND_DEVIATIONS * across + bias) * 1.001


@step
def pack(payloads: np.ndarray, at_home: np.ndarray, bits: int, trailer: int) -> None:
    """Into zeros. `at_home` has the places of those rows' payloads, farthest first."""
    words, floats = pointer(trailer, np.uint32), pointer(trailer, np.float32)
    words[_AT_HOME] = count = len(at_home)
    for tier in range(_TIERS if count else 0):
        words[tier] = payloads[at_home[tier * count // _TIERS], RADIUS]
    for place in range(count if bits else 0):
        payload, block = payloads[at_home[place]], trailer - (place + 16 >> 4) * block_bytes(bits)
        floats[_WIDEST] = max(floats[_WIDEST], pointer(address_of(payload), np.float32)[_BOUND])
        place_in_block(block, place & 15, payload[_FACTORS], payload[len(payload) - (bits >> 5) :])


@step
def unpack(payloads: np.ndarray, bits: int, trailer: int) -> None:
    """For the rows at home. Each gets the radius of its tier and the widest bound, which hold."""
    words, count = pointer(trailer, np.uint32), len(payloads)
    for tier in range(_TIERS):
        for place in range(tier * count // _TIERS, (tier + 1) * count // _TIERS):
            payloads[place, RADIUS], payloads[place, _BOUND] = words[tier], words[_WIDEST]
    for place in range(count if bits else 0):
        payload, block = payloads[place], trailer - (place + 16 >> 4) * block_bytes(bits)
        signs = payload[len(payload) - (bits >> 5) :]
        payload[_FACTORS] = take_from_block(block, place & 15, signs)


class Screen(Struct):
    """The proof's first test. It reads ahead of the checksums, and so trusts no size."""

    directions: np.ndarray  # in panels; with none, only geometry rules rows out
    projected: np.ndarray
    levels: np.ndarray
    rounded: np.ndarray
    queries: np.ndarray  # these are for each slot; an address is 0 once its tables are made
    terms: np.ndarray
    tables: np.ndarray

    @classmethod
    def with_room(cls, directions: np.ndarray, slots: int) -> "Screen":
        bits = PANEL * len(directions)
        scratch = aligned((bits,), np.float32), aligned((bits,), np.int8)
        queries, tables = np.zeros(slots, np.int64), aligned((slots, 4 * bits), np.uint8)
        return cls(
            directions, *scratch, np.zeros(1, ROUNDED), queries, np.zeros(slots, _TERMS), tables
        )

    def at_home(self, probe: np.record) -> int:
        return load32(probe.address + probe.length - TRAILER + 4 * _AT_HOME)

    def rows_in_reach(self, probe: np.record) -> int:
        """How many of a record's first rows are not too near to their centre to be in reach."""
        if probe.state != FOUND or probe.length < TRAILER:
            return 0
        radii = load(probe.address + probe.length - TRAILER)
        tiers = popcount(at_most(root(splat(probe.to_centre)) - splat(probe.reach), radii) & 255)
        rows = tiers * self.at_home(probe) >> 3
        fits = rows <= MOST_IN_RECORD and sketch_bytes(rows, len(self.levels)) <= probe.length
        return rows if fits else 0

    def start(self, probe: np.record) -> int:
        """Of the sketches of its `screened_rows`."""
        return probe.address + probe.length - sketch_bytes(probe.screened_rows, len(self.levels))

    @step
    def prepare(self, slot: int, squares: float, deviations: float) -> None:
        """`squares` is the query's squared length."""
        own, bits, terms = self.rounded[0], len(self.levels), self.terms[slot]
        project_one(pointer(self.queries[slot], np.float32), self.directions, self.projected)
        prepare(address_of(self.projected), bits, own, self.levels, self.tables[slot])
        slack = 2 * math.sqrt(bits) * (own.error + FLOAT_ROUNDING * math.sqrt(squares))
        terms.slope, terms.widening = -4 * own.step, 2 * max(1.0, deviations / BOUND_DEVIATIONS)
        terms.offset = 2 * own.step * (2 * own.negatives + own.levels) - slack
        self.queries[slot] = 0

    def test(self, probe: np.record, upcoming: np.record, masks: np.ndarray) -> int:
        """Write a bit for each of its `screened_rows` that passes. Return 0 if none does."""
        if len(self.levels) == 64:  # each size gets a loop of its own, which is twice as fast
            return self._test(probe, upcoming, masks, 64)
        if len(self.levels):
            return self._test(probe, upcoming, masks, 128)
        masks[: probe.screened_rows + LANES - 1 >> 4] = 0xFFFF
        return probe.screened_rows

    def _test(self, probe: np.record, upcoming: np.record, masks: np.ndarray, bits: int) -> int:
        if probe.screened_rows == 0:
            return 0
        terms, tables = self.terms[probe.slot], address_of(self.tables[probe.slot])
        at, reach = probe.address + probe.length - TRAILER, min(probe.reach, 1e18)
        offset = splat(terms.offset - reach * terms.widening * pointer(at, np.float32)[_WIDEST])
        limit, slope = (
            splat(reach * reach - probe.to_centre * (1 - FLOAT_ROUNDING)),
            splat(terms.slope),
        )
        ahead, passing = upcoming.address + upcoming.length - TRAILER - at, 0
        for block in range(probe.screened_rows + LANES - 1 >> 4):
            at -= block_bytes(bits)
            for line in range(0, block_bytes(bits), 64):
                prefetch(at + ahead + line)
            eased = multiply_add(table_sums(at + 64, tables, bits), slope, offset)
            estimates = multiply_add(eased, load_bfloats(at, 16), load_bfloats(at, 0))
            masks[block] = mask = at_most(estimates, limit)
            passing |= mask
        for line in range(self.start(upcoming), at + ahead, 64):
            prefetch(line)
        return passing

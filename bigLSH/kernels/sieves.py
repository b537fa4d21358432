"""Filters for the exact scan of a batch. Each rules out, with certainty, rows beyond a bound.

A tile of rows is recoded once for all the queries, and only the pairs that pass are measured. So
a sieve changes the time of a scan, and never its answer.
"""

import math
from typing import Any, Self

import numpy as np

from bigLSH.kernels.linear import dot
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd import strips
from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.lanes import LANES, aligned, load, nearest_whole, splat, store
from bigLSH.kernels.simd.machine import address_of, load8, load32, pointer, prefetch
from bigLSH.kernels.simd.strips import AIM, FIGURE_LINES, STRIP_QUERIES, STRIP_ROWS
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.simd.wide import FLOAT64
from bigLSH.kernels.spaces import LARGEST, PLACED, Space, move, wide_dot

_TILE_BYTES, _MOST_STRIPS = 24 << 10, 16
_LEAD_BYTES = 256  # of a query; the processor sees to the rest
_LENGTH = 32_000.0  # of every row and query as int16, so that no product overflows int32
_SHORTEST = 1e-15  # the squares of shorter lengths could underflow float32
_ROUNDING, _ROUNDING_A_VALUE = 1e-5, 1.2e-7  # of float32: in a few steps, and in a long sum
_MOST_COUNTED = 1 << 24  # by adding ones in float32
_CELLS_A_MEMBER, _LEAST_CELLS = 4, 1 << 14


def _whole(count: int, unit: int) -> int:
    return -(-count // unit) * unit


class Sieve(Struct):
    """One thread's scratch for some queries, each of which has a slot."""

    words: int  # in a row
    queries: np.ndarray  # (slots, words in whole lanes)
    aims: np.ndarray
    staged: np.ndarray  # the words of a panel's rows
    panels: np.ndarray  # of a tile
    group: np.ndarray  # the slots that a strip is tested against
    masks: np.ndarray  # the rows that passed for each of those
    bounds: np.ndarray  # and what was compared with their limits
    has_queries: bool

    @classmethod
    def with_room(cls, queries: int, words: int, *more: Any) -> Self:
        stored, aims = _whole(words, LANES), np.zeros(queries, AIM)
        count = min(_MOST_STRIPS, max(1, _TILE_BYTES // (4 * STRIP_ROWS * (words + FIGURE_LINES))))
        panels = aligned((count * STRIP_ROWS // LANES, FIGURE_LINES + stored, LANES), np.float32)
        coded, staged = (aligned((own, stored), np.int32) for own in (queries, LANES))
        group, masks = np.zeros((2, STRIP_QUERIES), np.int64)
        bounds = aligned((STRIP_QUERIES, STRIP_ROWS), np.float32)
        return cls(words, coded, aims, staged, panels, group, masks, bounds, False, *more)

    def prefetch(self, slot: int) -> None:
        for at in range(0, min(4 * self.words, _LEAD_BYTES), 64):
            prefetch(address_of(self.queries[slot]) + at)

    def take_query(self, slot: int, queries: Rows, query: int) -> None:
        self.encode(queries, query, address_of(self.queries[slot]))

    def encode(self, points: Rows, row: int, out: int) -> tuple[float, float]:
        """Write a row's words, and return its offset and weight."""
        raise NotImplementedError

    def aim(self, slot: int, bound: float) -> None:
        raise NotImplementedError

    def passing(self, first: int) -> int:
        """Fill the masks for the strip that starts at this row of the tile. Return their union."""
        raise NotImplementedError

    @step
    def take_rows(self, points: Rows, rows: np.ndarray) -> None:
        staged, stride = address_of(self.staged), 4 * self.staged.shape[1]
        for first in range(0, len(rows) + STRIP_ROWS - 1 & -STRIP_ROWS, LANES):
            panel = self.panels[first // LANES]
            store(address_of(panel), splat(math.inf))
            for i in range(min(LANES, len(rows) - first)):
                panel[0, i], panel[1, i] = self.encode(points, rows[first + i], staged + i * stride)
            for at in range(0, stride, 64):
                strips.transpose(staged + at, stride, address_of(panel[FIGURE_LINES:]) + LANES * at)

    def _strip(self, first: int, margin: int) -> tuple[int, ...]:
        panels, queries = address_of(self.panels[first >> 4 :]), address_of(self.queries)
        each = address_of(self.aims), address_of(self.group)
        out = address_of(self.masks), address_of(self.bounds)
        return (panels, queries) + each + out + (self.words, self.queries.shape[1], margin)  # noqa: RUF005


class Placing(Sieve):
    """Rows are first placed in a float32 space, where a distance has a certain reach."""

    space: Space
    placed: np.ndarray
    vector: np.ndarray

    @classmethod
    def in_space(cls, space: Space, queries: int) -> Self:
        dim = len(space.mean)
        scratch = np.zeros(queries, PLACED), aligned((_whole(dim, LANES),), np.float32)
        return cls.with_room(queries, cls.words_for(dim), space, *scratch)

    @staticmethod
    def words_for(dim: int) -> int:
        return dim

    def _rounding(self) -> float:
        return _ROUNDING + _ROUNDING_A_VALUE * len(self.vector)


class Gaps(Placing):
    """Manhattan distances in float32."""

    def take_query(self, slot: int, queries: Rows, query: int) -> None:
        self.space.place_query(queries, query, self.vector, self.placed[slot])
        self.encode(queries, query, address_of(self.queries[slot]))

    def encode(self, points: Rows, row: int, out: int) -> tuple[float, float]:
        move(points, row, 1.0, self.space.mean, self.space.scale, out)
        return 0.0, 1.0

    def aim(self, slot: int, bound: float) -> None:
        self.aims[slot].slope = 1 - self._rounding()
        self.aims[slot].limit = self.space.reach(bound, self.placed[slot])

    def passing(self, first: int) -> int:
        return strips.by_absolute_gaps(*self._strip(first, 0))


class Products(Placing):
    """|q - x|^2 = |q|^2 + |x|^2 - 2 q.x, with the product taken in int16.

    Both are scaled to the length L, and rounding moves each by at most h = sqrt(dim) / 2. By
    Cauchy-Schwarz, the product then moves by at most 2 L h + h^2, which is added to it.
    """

    margin: int = 0

    @classmethod
    def in_space(cls, space: Space, queries: int) -> Self:
        sieve, moved = super().in_space(space, queries), math.sqrt(len(space.mean)) / 2
        sieve.margin = math.ceil((2 * _LENGTH + moved) * moved + sieve._rounding() * _LENGTH**2)
        return sieve

    @staticmethod
    def words_for(dim: int) -> int:
        return (dim + 1) // 2

    @step
    def _round(self, out: int) -> tuple[float, float]:
        """Of the vector at hand: the least that its squared length can be, and its scale."""
        squares, vector = dot(self.vector, self.vector), address_of(self.vector)
        length = max(math.sqrt(squares), _SHORTEST)
        factor = splat(_LENGTH / length)
        for i in range(0, len(self.vector), LANES):
            strips.store_int16(out + 2 * i, nearest_whole(load(vector + 4 * i) * factor))
        return squares * (1 - self._rounding()), length

    def take_query(self, slot: int, queries: Rows, query: int) -> None:
        self.space.place_query(queries, query, self.vector, self.placed[slot])
        length = self._round(address_of(self.queries[slot]))[1]
        self.aims[slot].slope = length * (-2 / _LENGTH**2)

    def encode(self, points: Rows, row: int, out: int) -> tuple[float, float]:
        self.space.place(points, row, self.vector)
        return self._round(out)

    def aim(self, slot: int, bound: float) -> None:
        reach, norm = self.space.reach(bound, self.placed[slot]), self.placed[slot].norm
        self.aims[slot].limit = reach * reach - norm * norm * (1 - self._rounding())

    def passing(self, first: int) -> int:
        return strips.by_products(*self._strip(first, self.margin))


class InnerProducts(Products):
    """-q.x = -q.mean - |q| u.v / scale, for the query's direction u and the placed row v."""

    def take_query(self, slot: int, queries: Rows, query: int) -> None:
        values, mean, placed = queries.address(query), self.space.mean, self.placed[slot]
        placed.norm = math.sqrt(wide_dot(FLOAT64, values, FLOAT64, values, len(mean)))
        largest = math.sqrt(
            wide_dot(FLOAT64, address_of(mean), FLOAT64, address_of(mean), len(mean))
        )
        placed.shift = wide_dot(FLOAT64, values, FLOAT64, address_of(mean), len(mean))
        placed.shift += 1e-10 * placed.norm * largest  # for rounding in float64
        for i in range(len(mean)):
            self.vector[i] = pointer(values, np.float64)[i] / max(placed.norm, 1e-100)
        self.aims[slot].slope = self._round(address_of(self.queries[slot]))[1] * (-1 / _LENGTH**2)

    def encode(self, points: Rows, row: int, out: int) -> tuple[float, float]:
        self.space.place(points, row, self.vector)
        length = self._round(out)[1]
        return (0.0 if length < LARGEST / 2 else -math.inf), length  # it may have been clipped

    def aim(self, slot: int, bound: float) -> None:
        placed = self.placed[slot]
        limit = (bound + placed.shift) * self.space.scale / max(placed.norm, 1e-100)
        self.aims[slot].limit = max(limit + _ROUNDING * abs(limit) + 1e-30, -1e38)


class Bits(Sieve):
    """The Hamming distances themselves."""

    def encode(self, points: Rows, row: int, out: int) -> tuple[float, float]:
        start, words, last = points.address(row), pointer(out, np.uint32), self.words - 1
        for i in range(last):
            words[i] = load32(start + 4 * i)
        word = 0
        for at in range(4 * last, points.stride):
            word = word << 8 | load8(start + at)
        words[last] = word
        return 0.0, 1.0

    def aim(self, slot: int, bound: float) -> None:
        self.aims[slot].slope, self.aims[slot].limit = 1.0, bound

    def passing(self, first: int) -> int:
        return strips.by_differing_bits(*self._strip(first, 0))


class Overlaps(Sieve):
    """Counts shared members through an inverted index of the queries.

    Members that share a cell count as equal, which can only raise a count s. A distance is within
    b only if |x| - s (2 - b) / (1 - b) <= -|q|.
    """

    starts: np.ndarray  # of each cell's run in `owners`
    owners: np.ndarray  # slots
    shift: int
    sizes: np.ndarray  # of the queries
    counts: np.ndarray  # (slots, rows of the tile)

    @classmethod
    def of_sets(cls, members: np.ndarray, sizes: np.ndarray) -> Self:
        bits = max(_LEAST_CELLS - 1, _CELLS_A_MEMBER * len(members)).bit_length()
        cells = _cell(members, 64 - bits)
        owners = np.repeat(np.arange(len(sizes), dtype=np.uint32), sizes)[np.argsort(cells)]
        starts = np.zeros((1 << bits) + 1, np.uint32)
        np.add.at(starts[1:], cells, np.uint32(1))
        counts = aligned((len(sizes), STRIP_ROWS), np.float32)
        np.cumsum(starts, out=starts)
        sieve = cls.with_room(len(sizes), 0, starts, owners, 64 - bits, sizes, counts)
        sieve.panels = sieve.panels[: STRIP_ROWS // LANES]
        return sieve

    def take_query(self, slot: int, queries: Rows, query: int) -> None:
        pass

    @step
    def take_rows(self, points: Rows, rows: np.ndarray) -> None:
        starts, owners, counts, shift = self.starts, self.owners, self.counts, self.shift
        for at in range(0, 4 * counts.size, 64):
            store(address_of(counts) + at, splat(0.0))
        for i in range(STRIP_ROWS):
            self.panels[i >> 4, 0, i & 15], self.panels[i >> 4, 1, i & 15] = math.inf, 1.0
        for i in range(len(rows)):
            members, size = pointer(points.address(rows[i]), np.int64), points.length(rows[i]) >> 3
            self.panels[i >> 4, 0, i & 15], own = (
                size,
                pointer(address_of(counts) + 4 * i, np.float32),
            )
            for member in range(size):
                cell = _compiled_cell(members[member], shift)
                for place in range(starts[cell], starts[cell + 1]):
                    own[STRIP_ROWS * owners[np.uint64(place)]] += np.float32(1)

    def aim(self, slot: int, bound: float) -> None:
        aim, size = self.aims[slot], self.sizes[slot]
        aim.slope, aim.limit = 0.0, math.inf
        if bound < 1 - 1e-9 and size < _MOST_COUNTED:
            aim.slope, aim.limit = (bound - 2) / (1 - bound) * (1 + _ROUNDING), -size

    def passing(self, first: int) -> int:
        passed = 0
        for query in range(STRIP_QUERIES):
            mask, aim = 0, address_of(self.aims[self.group[query] :])
            for i in range(STRIP_ROWS // LANES):
                sums = load(address_of(self.counts[self.group[query]]) + 64 * i)
                mask |= strips.within_aim(sums, address_of(self.panels[i]), aim) << LANES * i
            self.masks[query], passed = mask, passed | mask
        return passed


def _cell(member: Any, shift: int) -> Any:
    return (member * -0x61C8864680B583EB >> shift) & (1 << 64 - shift) - 1


_compiled_cell = inline(_cell)

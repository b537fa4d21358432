"""A bucket's rows as 1-bit codes, with three more bits for the few rows that pass those.

Both are RaBitQ codes (with more bits: Gao et al., 2025), whose estimate signs.py gives.
docs/format.md has the bytes, and docs/guarantees.md the proof that uses each row's `bound`.
"""

import math
from typing import Any, cast

import numpy as np

from bigLSH.codecs import sketches
from bigLSH.codecs.residuals import Centres, CodeFilter, ResidualCodec, least_reach, quantise
from bigLSH.codecs.signs import (
    BOUND_DEVIATIONS,
    FLOAT_ROUNDING,
    LENGTH_ROUNDING,
    bfloat,
    block_bytes,
    fit,
    from_bfloat,
    place_in_block,
    scale_and_constant,
    take_from_block,
    take_signs,
)
from bigLSH.codecs.sketches import FIRST_FREE_WORD, RADIUS, Screen, sketch_bytes
from bigLSH.kernels.btree import FOUND
from bigLSH.kernels.heap import entry, item_of
from bigLSH.kernels.keys import as_postings, key_in, keys_in, row_in
from bigLSH.kernels.linear import PANEL, dot
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.code_dot import plane_of, planes_dot
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.fast_scan import ROUNDED, prepare, table_sums
from bigLSH.kernels.simd.lanes import (
    LANES,
    aligned,
    at_most,
    larger,
    load,
    load_bfloats,
    load_uint8,
    multiply_add,
    root,
    smaller,
    splat,
    store,
    store_int8,
)
from bigLSH.kernels.simd.machine import (
    address_of,
    load32,
    load64,
    pointer,
    prefetch,
    trailing_zeros,
)
from bigLSH.kernels.stages import BATCH, MOST_IN_RECORD, Scanner

_FINE_BOUND_DEVIATIONS = 3.4  # those that the stored bounds stand for
_BOUND_STEP = 1 / 250  # of |y|, than which no error is longer
_ERROR_STEP = 1 / 72  # of a fine code's scale, for the root mean square of its error
_SIGN_ERROR = 0.6  # |e| / |y| for normally distributed residuals
_LONGEST_LEVELS = 3.5  # the most that the root mean square of a fine code's levels can be
_HEADER = 48  # after LMDB's 16 bytes, this puts the lines of a large record on cache lines
_RECORD_BYTES = 512 << 10
# The words of a payload.
_BOUND, _FACTORS, _FINE_CONSTANT, _FINE_FACTORS, _SIGNS = (FIRST_FREE_WORD + i for i in range(5))
_ENTRY_HEADER = 12
_QUERY_DEVIATIONS = 5.0  # the usual margin for rounding the query
# A scan waits for memory, and for the translation of addresses, not for arithmetic.
_LEAD_BYTES, _AHEAD, _SKETCHES_AHEAD, _SCREENED = 8192, 6, 4, 128


@inline
def _blocks_at(at_home: int) -> int:
    """After the header and a byte of bound for each row at home."""
    return _HEADER + (at_home + 63 & -64)


@inline
def _entries_at(count: int, at_home: int, dim: int) -> int:
    """It calls nothing, and so Python can call it too."""
    return _HEADER + (at_home + 63 & -64) + (count + LANES - 1 >> 4) * (64 + 2 * dim)


@inline
def _record_bytes(count: int, at_home: int, dim: int, bits: int) -> int:
    entries = count * (_ENTRY_HEADER + 3 * (dim >> 3)) + 63 & -64
    return _entries_at(count, at_home, dim) + entries + sketch_bytes(at_home, bits)


@step
def _bound(
    residual: np.ndarray, levels: np.ndarray, scale: float, block: int, deviations: float
) -> float:
    """v.e is within |v| times this for any one v, but for the chance of so many deviations."""
    widest = bias = 0.0
    for first in range(0, len(residual), block):
        own, code = residual[first : first + block], levels[first : first + block]
        squares, along, coded = dot(own, own), dot(own, code), dot(code, code)
        if squares > 1e-30:
            widest = max(widest, coded * LENGTH_ROUNDING - along * along / squares)
            bias += (scale * along - squares) ** 2 / squares
        else:
            bias += coded * scale * scale
    return deviations * scale * math.sqrt(widest / (block - 2)) + math.sqrt(bias)


@inline
def _byte(length: float, unit: float) -> int:
    """Rounded up."""
    return int(min(255.0, 1 + length / max(unit, 1e-300)))


@kernel
def _encode(
    residuals: np.ndarray,
    centres: np.ndarray,
    block: int,
    scratch: np.ndarray,
    codes: np.ndarray,
    payloads: np.ndarray,
) -> None:
    levels, signs, dim = scratch[0], scratch[1], residuals.shape[1]
    for row in range(len(residuals)):
        residual, centre, payload = residuals[row], centres[row], payloads[row]
        squares, floats = dot(residual, residual), pointer(address_of(payload), np.float32)
        quantise(residual, squares, levels)
        take_signs(levels, signs, codes, payload[_SIGNS:])
        scale, constant, error = fit(residual, squares, signs, centre)
        payload[_FACTORS], floats[RADIUS] = scale_and_constant(scale, constant), -1
        if block:
            bound = min(error, _bound(residual, signs, scale, block, BOUND_DEVIATIONS))
            payload[_BOUND] = _byte(bound, _BOUND_STEP * scale * math.sqrt(dim))
        scale, floats[_FINE_CONSTANT], error = fit(residual, squares, levels, centre)
        unit = _ERROR_STEP * scale * math.sqrt(dim)
        steps, share = _byte(error, unit), 255
        if block:
            bound = _bound(residual, levels, scale, block, _FINE_BOUND_DEVIATIONS)
            share = _byte(bound, steps * unit / 255)
        payload[_FINE_FACTORS] = steps << 24 | share << 16 | bfloat(scale, False)
        for turn in range(dim >> 6):
            for i in range(0, 64, LANES):
                own = load(address_of(levels) + 256 * turn + 4 * i)
                store_int8(address_of(codes) + i, own + splat(7.5))
            for bit in range(3):
                word = plane_of(address_of(codes), bit)
                at = _SIGNS + (dim >> 5) + 6 * turn + 2 * bit
                payload[at], payload[at + 1] = word & 0xFFFFFFFF, word >> 32 & 0xFFFFFFFF


@kernel
def _pack(
    postings: np.ndarray, payloads: np.ndarray, order: np.ndarray, dim: int, record: np.ndarray
) -> int:
    """Lay a record out in zeros, and return its size."""
    count, lines, at_home, start = len(postings), dim >> 5, 0, address_of(record)
    for i in range(count):
        at_home += payloads[i, RADIUS] >> 31 == 0
    entries = _entries_at(count, at_home, dim)
    pointer(start, np.uint32)[0], pointer(start, np.uint32)[1] = count, at_home
    for place in range(count):
        i, payload = order[place], payloads[order[place]]
        if place < at_home:
            record[_HEADER + place] = payload[_BOUND]
        block = start + _blocks_at(at_home) + (place >> 4) * block_bytes(dim)
        place_in_block(block, place & 15, payload[_FACTORS], payload[_SIGNS : _SIGNS + lines])
        own = pointer(start + entries + place * (_ENTRY_HEADER + 12 * lines), np.uint32)
        own[0] = row_in(postings[i])
        own[1], own[2] = payload[_FINE_CONSTANT], payload[_FINE_FACTORS]
        for word in range(3 * lines):
            own[3 + word] = payload[_SIGNS + lines + word]
    bits = 32 * (payloads.shape[1] - _SIGNS - 4 * lines)
    size = _record_bytes(count, at_home, dim, bits)
    sketches.pack(payloads, order[:at_home], bits, start + size - sketches.TRAILER)
    return size


@kernel
def _unpack(record: np.ndarray, dim: int, rows: np.ndarray, payloads: np.ndarray) -> None:
    """Into zeros."""
    start, lines = address_of(record), dim >> 5
    at_home = load32(start + 4)
    entries = _entries_at(len(rows), at_home, dim)
    for place in range(len(rows)):
        payload = payloads[place]
        if place < at_home:
            payload[_BOUND] = record[_HEADER + place]
        pointer(address_of(payload), np.float32)[RADIUS] = -1
        block = start + _blocks_at(at_home) + (place >> 4) * block_bytes(dim)
        payload[_FACTORS] = take_from_block(block, place & 15, payload[_SIGNS : _SIGNS + lines])
        own = pointer(start + entries + place * (_ENTRY_HEADER + 12 * lines), np.uint32)
        rows[place], payload[_FINE_CONSTANT], payload[_FINE_FACTORS] = own[0], own[1], own[2]
        for word in range(3 * lines):
            payload[_SIGNS + lines + word] = own[3 + word]
    bits = 32 * (payloads.shape[1] - _SIGNS - 4 * lines)
    sketches.unpack(payloads[:at_home], bits, start + len(record) - sketches.TRAILER)


class SignScanner(Scanner[CodeFilter]):
    centres: Centres  # none if they are part of each K
    screen: Screen
    screened: np.ndarray  # the masks that it left for each of the next records
    residual: np.ndarray
    factors: np.ndarray  # these three are for each slot
    rounded: np.ndarray
    tables: np.ndarray
    sums: np.ndarray  # of each row of the record
    masks: np.ndarray  # a bit for each row that passed
    busy: np.ndarray  # the blocks that have such a row
    reaches: np.ndarray  # the least of each row in those
    gathered: np.ndarray  # (5, BATCH): the factors of the entries being refined
    entry_bytes: int
    root_dim: float
    spread: float  # its inverse
    lead: int  # the blocks by which prefetching is ahead
    # The record at hand.
    slot: int = 0
    entries: int = 0
    to_centre: float = 0.0
    centre_slack: float = 0.0
    slack: float = 0.0  # for rounding the query, as a share of |y|
    margin: float = 0.0  # for the fine code, as a share of |e|
    proves: bool = False
    # Prefetching has come to this probe of those at hand, and this address of its `ahead_end`.
    ahead: int = 0
    ahead_at: int = 0
    ahead_end: int = 0

    def begin(self, slot: int, query: int) -> None:
        if len(self.centres.offsets) == 0:
            self._prepare(slot, query)
        self.screen.queries[slot] = query if len(self.screen.levels) else 0

    def _prepare(self, slot: int, query: int) -> None:
        dim = len(self.residual)
        prepare(query, dim, self.factors[slot], self.rounded[slot], self.tables[slot])

    def _prefetch_block(self, probes: np.ndarray, size: int) -> None:
        """The next of a stream that runs from one record into another."""
        if self.ahead_at >= self.ahead_end and self.ahead + 1 < len(probes):
            self._next_span(probes, size)
        if self.ahead_at < self.ahead_end:
            for line in range(0, size, 64):
                prefetch(self.ahead_at + line)
            self.ahead_at += size

    @step
    def _next_span(self, probes: np.ndarray, size: int) -> None:
        self.ahead += 1
        probe, later = probes[self.ahead], probes[min(self.ahead + _AHEAD, len(probes) - 1)]
        for page in range(0, min(later.length, 3 * 4096), 4096):
            prefetch(later.address + page)
        if probe.state == FOUND and probe.length > _HEADER:
            self.ahead_at = probe.address + _blocks_at(load32(probe.address + 4))
            blocks = load32(probe.address) + LANES - 1 >> 4
            self.ahead_end = self.ahead_at + min(blocks * size, probe.length)

    @step
    def _screen(self, probes: np.ndarray, first: int, deviations: float) -> None:
        """Test the sketches of the next records, and prefetch the blocks of the rows that pass.

        In passes, so that the addresses of many pages are translated at once.
        """
        screen, size, stop = self.screen, block_bytes(len(self.residual)), first + 1
        last = min(first + _SCREENED, len(probes))
        while stop < last and probes[stop].screened != probes[stop].address:
            prefetch(probes[stop].address + probes[stop].length - 1)
            stop += 1
        for place in range(first, stop):
            probe = probes[place]
            probe.screened, probe.screened_rows = probe.address, screen.rows_in_reach(probe)
            prefetch(screen.start(probe))
        for place in range(first, stop):
            probe, upcoming = probes[place], probes[min(place + _SKETCHES_AHEAD, stop - 1)]
            if screen.queries[probe.slot]:
                screen.prepare(probe.slot, self.factors[probe.slot].squares, deviations)
            probe.any_passed = screen.test(probe, upcoming, self.screened[place % _SCREENED])
        for place in range(first, stop):
            probe, masks = probes[place], self.screened[place % _SCREENED]
            if probe.any_passed:
                blocks = probe.address + _blocks_at(screen.at_home(probe))
                for line in range(0, _HEADER + probe.screened_rows + 63, 64):
                    prefetch(probe.address + line)
                for block in range(probe.screened_rows + LANES - 1 >> 4):
                    for line in range(0, size if masks[block] else 0, 64):
                        prefetch(blocks + block * size + line)

    def scan(
        self,
        query: int,
        probes: np.ndarray,
        place: int,
        reach: float,
        rule: CodeFilter,
        passed: np.ndarray,
    ) -> tuple[int, int]:
        probe = probes[place]
        if key_in(probe.filed_under) != probe.first_key:
            return 0, 0
        if rule.proves:
            if probe.screened != probe.address:
                self._screen(probes, place, rule.deviations)
            if not probe.any_passed:
                return probe.screened_rows, 0
        return self._scan_signs(query, probes, place, reach, rule, passed)

    @step
    def _scan_signs(
        self,
        query: int,
        probes: np.ndarray,
        place: int,
        reach: float,
        rule: CodeFilter,
        passed: np.ndarray,
    ) -> tuple[int, int]:
        probe, dim, proves = probes[place], len(self.residual), rule.proves
        count, at_home, size = load32(probe.address), load32(probe.address + 4), block_bytes(dim)
        self.entries = entries = probe.address + _entries_at(count, at_home, dim)
        read = probe.screened_rows if proves else count
        whole = _record_bytes(count, at_home, dim, len(self.screen.levels)) == probe.length
        if not (whole and max(read, at_home) <= count <= MOST_IN_RECORD):
            return -1, 0
        self.slot, self.proves = probe.slot, proves
        if not proves and (place == 0 or self.ahead < place):
            self.ahead, self.ahead_at, self.ahead_end = place - 1, 0, 0
            for _ in range(self.lead):
                self._prefetch_block(probes, size)

        factors, tables = self.factors[probe.slot], address_of(self.tables[probe.slot])
        self.to_centre, self.centre_slack = probe.to_centre, probe.to_centre_error
        if len(self.centres.offsets):
            moved = FLOAT_ROUNDING * self.centres.residual(query, probe.first_key, self.residual)
            self._prepare(probe.slot, address_of(self.residual))
            factors.error += moved
            self.to_centre = factors.squares
            self.centre_slack = 2 * moved * math.sqrt(factors.squares)
        self.to_centre *= 1 - FLOAT_ROUNDING
        # A proof adds the worst that rounding can do; else the larger of two likely errors counts.
        self.slack = 2 * factors.error * (1.0 if proves else _QUERY_DEVIATIONS * self.spread)
        self.margin = rule.fine_deviations * self.spread
        half, reach = _SIGN_ERROR * rule.deviations, min(reach, 1e18)
        if proves:
            self.margin = max(1.0, rule.fine_deviations * (1 / _FINE_BOUND_DEVIATIONS)) * (1 / 255)
            half = max(1.0, rule.deviations * (1 / BOUND_DEVIATIONS)) * _BOUND_STEP * self.root_dim
        # The estimate is to_centre + K + scale * (slope * sum + offset).
        slope, slack = splat(-4 * factors.step), self.slack * self.root_dim
        offset = 2 * factors.step * (2 * factors.negatives + factors.levels)
        eased = splat(offset - (slack if proves else max(slack, 2 * half * reach)))
        limit = splat(reach * reach - self.to_centre + self.centre_slack)

        first, screened = probe.address + _blocks_at(at_home), self.screened[place % _SCREENED]
        masks, sums, bounds = self.masks, address_of(self.sums), probe.address + _HEADER
        busy, busy_count = self.busy, 0
        for block in range(read + LANES - 1 >> 4):
            at, mask, offsets = first + block * size, 0xFFFF, eased
            if proves:
                masks[block] = mask = screened[block]
                if mask == 0:
                    continue
                own = load_uint8(bounds + LANES * block)
                offsets = multiply_add(own, splat(-2 * half * reach), eased)
            else:
                self._prefetch_block(probes, size)
            own = table_sums(at + 64, tables, dim)
            store(sums + 64 * block, own)
            own = multiply_add(own, slope, offsets)
            mask &= at_most(multiply_add(own, load_bfloats(at, 16), load_bfloats(at, 0)), limit)
            masks[block], busy[busy_count] = mask, block
            busy_count += mask != 0
            wanted = entries + (LANES * block + trailing_zeros(mask)) * self.entry_bytes
            prefetch(at + (wanted - at) * (mask != 0))
        if busy_count == 0:
            return read, 0

        for i in range(busy_count):
            block, at = busy[i], first + busy[i] * size
            scales, own = load_bfloats(at, 16), load(sums + 64 * block)
            own = multiply_add(multiply_add(own, slope, splat(offset)), scales, load_bfloats(at, 0))
            own = own + splat(self.to_centre - self.centre_slack)
            lowered, halves = larger(own - scales * splat(slack), splat(0)), scales * splat(half)
            if proves:
                own, halves = lowered, halves * load_uint8(bounds + LANES * block)
            least = smaller(least_reach(own, halves), root(lowered))
            store(address_of(self.reaches) + 64 * block, least)
        kept = 0
        for start in range(0, read, 64):
            passing = load64(address_of(masks) + (start >> 3))
            passing &= -1 if read - start >= 64 else (1 << read - start) - 1
            while passing:
                row = start + trailing_zeros(passing)
                passed[kept], kept = entry(self.reaches[row], row), kept + 1
                passing &= passing - 1
        return read, kept

    def prefetch(self, place: int) -> None:
        at = self.entries + place * self.entry_bytes
        for line in range(0, self.entry_bytes, 64):
            prefetch(at + line)
        prefetch(at + self.entry_bytes - 1)

    def row(self, place: int) -> int:
        return load32(self.entries + place * self.entry_bytes)

    def refine(self, entries: np.ndarray, refined: np.ndarray) -> None:
        factors, dim, gathered = self.factors[self.slot], len(self.residual), self.gathered
        for i in range(len(entries)):
            place = item_of(entries[i])
            at = self.entries + place * self.entry_bytes
            low = planes_dot(at + _ENTRY_HEADER, address_of(self.rounded[self.slot]), dim)
            word = load32(at + 8)
            gathered[0, i], gathered[1, i] = pointer(at, np.float32)[1], from_bfloat(word)
            gathered[2, i] = 8 * (self.sums[place] - factors.negatives) + low - 7.5 * factors.levels
            gathered[3, i], gathered[4, i] = word >> 24, word >> 16 & 255
        for i in range(0, len(entries), LANES):
            at, line = address_of(gathered) + 4 * i, 4 * BATCH
            scales, products = load(at + line), load(at + 2 * line) * splat(-2 * factors.step)
            estimates = multiply_add(products, scales, load(at)) + splat(self.to_centre)
            errors = load(at + 3 * line) * scales * splat(_ERROR_STEP * self.root_dim)
            lowered, halves = estimates - splat(self.centre_slack), errors * splat(self.margin)
            lowest = lowered - scales * splat(self.slack * _LONGEST_LEVELS * self.root_dim)
            if self.proves:
                lowered, halves = lowest, halves * load(at + 4 * line)
            least = smaller(least_reach(lowered, halves), root(larger(lowest, splat(0))))
            store(address_of(refined[0, i:]), least)
            store(address_of(refined[1, i:]), least_reach(estimates, errors * splat(-self.spread)))


class SignBlocks(ResidualCodec):
    name = "sign-blocks"

    def __init__(
        self, dim: int, buckets: int, centres: Centres | None, directions: np.ndarray | None
    ) -> None:
        """`directions` are the sketches', in panels."""
        super().__init__(dim, buckets, centres)
        self._directions = np.zeros((0, dim, PANEL), np.float32)
        if directions is not None and not len(self.centres.offsets):  # else geometry rules out most
            self._directions = directions
        bits = sketches.sketch_bits(dim) if centres is None else PANEL * len(self._directions)
        self.payload_words = _SIGNS + dim // 8 + bits // 32
        self._entry_bytes = _ENTRY_HEADER + 3 * dim // 8
        most = min(MOST_IN_RECORD, _RECORD_BYTES // (4 * self.payload_words))
        self.record_rows = max(LANES, most & -LANES)

    @property
    def posting_bytes(self) -> int:
        """On average: every other one is at home, and has a bound and a sketch too."""
        sketch = 4 * (self.payload_words - _SIGNS) - self.dim // 2
        return self._entry_bytes + 4 + self.dim // 8 + (1 + (sketch and sketch + 4)) // 2

    def encode(self, residuals: np.ndarray, vectors: np.ndarray, block: int) -> np.ndarray:
        """The payloads of rotated rows. For rows at home, `block` is that of the rotation."""
        payloads = np.zeros((len(residuals), self.payload_words), np.uint32)
        centres = residuals[:, :0].copy() if len(self.centres.offsets) else vectors - residuals
        scratch = np.empty((2, self.dim), np.float32), np.empty(64, np.uint8)
        _encode(residuals, centres, block, *scratch, payloads)
        if block:
            sketches.encode(residuals, centres, self._directions, payloads)
        return payloads

    def record(self, postings: np.ndarray, payloads: np.ndarray) -> memoryview:
        record = np.zeros((len(postings) + LANES) * 4 * self.payload_words + 256, np.uint8)
        order = np.argsort(-payloads[:, RADIUS].view(np.float32), kind="stable")
        return record[: _pack(postings, payloads, order, self.dim, record)].data

    def postings(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        count, at_home = record[:8].view(np.uint32).tolist()
        first = cast(Any, _entries_at).py_func(count, at_home, self.dim)
        rows = record[first:].view(np.uint32)[:: self._entry_bytes // 4][:count]
        return as_postings(keys_in(filed_under), rows.astype(np.int64))

    def homes(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        return self.postings(filed_under, record)[: record[:8].view(np.uint32)[1]]

    def unpacked(self, filed_under: int, record: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows = np.empty(int.from_bytes(record[:4], "little"), np.int64)
        payloads = np.zeros((len(rows), self.payload_words), np.uint32)
        _unpack(record, self.dim, rows, payloads)
        return as_postings(keys_in(filed_under), rows), payloads

    def scanner(self, codes: Rows, slots: int) -> Scanner:
        return SignScanner(
            self.centres,
            Screen.with_room(self._directions, slots),
            np.empty((_SCREENED, MOST_IN_RECORD // LANES), np.uint16),
            np.zeros(self.dim, np.float32),
            np.zeros(slots, ROUNDED),
            aligned((slots, self.dim), np.int8),
            aligned((slots, 4 * self.dim), np.uint8),
            aligned((MOST_IN_RECORD,), np.float32),
            np.zeros(MOST_IN_RECORD // LANES + 4, np.uint16),
            np.zeros(MOST_IN_RECORD // LANES + 1, np.int64),
            aligned((MOST_IN_RECORD,), np.float32),
            aligned((5, BATCH), np.float32),
            self._entry_bytes,
            self.dim**0.5,
            self.dim**-0.5,
            max(2, _LEAD_BYTES // (64 + 2 * self.dim)),
        )

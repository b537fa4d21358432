"""A bucket's rows as 1-bit codes, with three more bits for the few rows that pass those.

This is RaBitQ (Gao and Long, 2024; with more bits, Gao et al., 2025). A row's residual x from the
centre c is decoded as y, with the error e = y - x. With the constant K = 2 x.y - |x|^2,

    |q - c|^2 - 2 (q - c).y + K = |q - c - x|^2 - 2 (q - c - x).e,

and after a random rotation the last term has the deviation 2 |q - c - x| |e| / sqrt(dim). So the
margin shrinks with the distance, and a row always passes for itself. Unless buckets are tiny beside
the data, 2 c.y is stored as part of K, and one rounding of q then serves every bucket.
docs/format.md has the bytes, and docs/guarantees.md the proof that uses each row's `bound`.
"""

import math

import numpy as np

from bigLSH.codecs.residuals import Centres, CodeFilter, ResidualCodec, least_reach, quantise
from bigLSH.kernels.btree import FOUND
from bigLSH.kernels.heap import entry, item_of
from bigLSH.kernels.keys import as_postings, key_in, keys_in, row_in
from bigLSH.kernels.linear import dot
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
    bits_of_float,
    float_of_bits,
    load8,
    load32,
    load64,
    pointer,
    prefetch,
    trailing_zeros,
)
from bigLSH.kernels.stages import BATCH, MOST_IN_RECORD, Scanner

_BOUND_DEVIATIONS, _FINE_BOUND_DEVIATIONS = 2.08, 3.4  # those that the stored bounds stand for
_BOUND_STEP = 1 / 250  # of |y|, than which no error is longer
_ERROR_STEP = 1 / 72  # of a fine code's scale, for the root mean square of its error
_SIGN_ERROR = 0.6  # |e| / |y| for normally distributed residuals
_LONGEST_LEVELS = 3.5  # the most that the root mean square of a fine code's levels can be
_HEADER = 48  # after LMDB's 16 bytes, this puts the lines of a large record on cache lines
_TIERS = 8  # the header has the radius at each eighth of the rows at home, which are farthest first
_RECORD_BYTES = 512 << 10
# The words of a payload. RADIUS is |x| in a row's home bucket, and -1 in its second.
RADIUS, _BOUND, _FACTORS, _FINE_CONSTANT, _FINE_FACTORS, _SIGNS = range(6)
_ENTRY_HEADER = 12
_QUERY_DEVIATIONS = 5.0  # the usual margin for rounding the query
_FLOAT_ROUNDING, _RADIUS_ROUNDING = 4e-6, 1 + 1e-5
# A scan waits for memory, and for the translation of addresses, not for arithmetic.
_LEAD_BYTES, _AHEAD = 8192, 6


@inline
def _blocks_at(at_home: int) -> int:
    """After the header and a byte of bound for each row at home."""
    return _HEADER + (at_home + 63 & -64)


@inline
def _entries_at(count: int, at_home: int, dim: int) -> int:
    return _HEADER + (at_home + 63 & -64) + (count + LANES - 1 >> 4) * (64 + 2 * dim)


@inline
def _rows_to_read(probe: np.record, proves: bool) -> int:
    """A proof needs each row only once, and none that is too near its centre to be in reach."""
    if not proves:
        return load32(probe.address)
    radii, tiers = pointer(probe.address + 8, np.float32), 0
    for tier in range(_TIERS):
        tiers += radii[tier] >= probe.least_radius
    return tiers * load32(probe.address + 4) // _TIERS


@inline
def _bfloat(value: float, upward: bool) -> int:
    """The high half of a float32, rounded in the direction given."""
    bits = int(np.int64(bits_of_float(np.float32(value)))) & 0xFFFFFFFF
    return bits + (0xFFFF if upward == (value > 0) else 0) >> 16 & 0xFFFF if value else 0


@inline
def _high(word: int) -> float:
    return np.float64(float_of_bits(np.int32(word >> 16 << 16)))


@step
def _fit(
    residual: np.ndarray, squares: float, levels: np.ndarray, centre: np.ndarray
) -> tuple[float, float, float]:
    """The scale that leaves the error orthogonal to the residual, with its K and |e|."""
    along, own = dot(levels, residual), dot(levels, levels)
    scale = _high(_bfloat(squares / along if along > 0 else 0.0, True) << 16)
    decoded, constant = scale * scale * own, 2 * scale * along - squares
    shared = 2 * scale * dot(centre, levels)
    rounding = _FLOAT_ROUNDING * (decoded + 2 * math.sqrt(decoded * dot(centre, centre)))
    return scale, constant + shared - rounding, math.sqrt(max(0.0, decoded - constant))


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
            widest = max(widest, coded * _RADIUS_ROUNDING - along * along / squares)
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
    levels, signs, dim = scratch[0], scratch[1], len(codes)
    for row in range(len(residuals)):
        residual, centre, payload = residuals[row], centres[row], payloads[row]
        squares, factors = dot(residual, residual), pointer(address_of(payload), np.float32)
        quantise(residual, squares, levels)
        for i in range(0, dim, LANES):
            own = load(address_of(levels[i:]))
            store(address_of(signs[i:]), larger(splat(-1), smaller(splat(1), own + own)))
            store_int8(address_of(codes[i:]), own + splat(7.5))
        scale, constant, error = _fit(residual, squares, signs, centre)
        payload[_FACTORS] = _bfloat(constant, False) << 16 | _bfloat(scale, False)
        factors[RADIUS], payload[_BOUND] = -1.0, 0
        if block:
            bound = min(error, _bound(residual, signs, scale, block, _BOUND_DEVIATIONS))
            factors[RADIUS] = math.sqrt(squares) * _RADIUS_ROUNDING
            payload[_BOUND] = _byte(bound, _BOUND_STEP * scale * math.sqrt(dim))
        scale, factors[_FINE_CONSTANT], error = _fit(residual, squares, levels, centre)
        unit = _ERROR_STEP * scale * math.sqrt(dim)
        steps, share = _byte(error, unit), 255
        if block:
            bound = _bound(residual, levels, scale, block, _FINE_BOUND_DEVIATIONS)
            share = _byte(bound, steps * unit / 255)
        payload[_FINE_FACTORS] = steps << 24 | share << 16 | _bfloat(scale, False)
        for turn in range(dim >> 6):
            own_codes = address_of(codes) + 64 * turn
            for line in range(2):
                word = 0
                for part in range(8):  # a bit of the low or the high nibbles
                    four = load32(own_codes + 16 * (part & 3) + 8 * line + (part & 4))
                    word |= (four >> 3 & 0x01010101) << part
                payload[_SIGNS + 2 * turn + line] = word
            for bit in range(3):
                word, at = plane_of(own_codes, bit), _SIGNS + (dim >> 5) + 6 * turn + 2 * bit
                payload[at], payload[at + 1] = word & 0xFFFFFFFF, word >> 32 & 0xFFFFFFFF


@kernel
def _pack(
    postings: np.ndarray, payloads: np.ndarray, order: np.ndarray, dim: int, record: np.ndarray
) -> int:
    """Lay a record out, and return its size."""
    count, lines, at_home, start = len(postings), dim >> 5, 0, address_of(record)
    for i in range(count):
        at_home += payloads[i, RADIUS] >> 31 == 0
    entries = _entries_at(count, at_home, dim)
    record[:entries] = 0
    pointer(start, np.uint32)[0], pointer(start, np.uint32)[1] = count, at_home
    for tier in range(_TIERS):
        pointer(start, np.uint32)[2 + tier] = payloads[order[tier * at_home // _TIERS], RADIUS]
    for place in range(count):
        i, payload = order[place], payloads[order[place]]
        if place < at_home:
            record[_HEADER + place] = payload[_BOUND]
        block = _blocks_at(at_home) + (place >> 4) * (64 + 2 * dim)
        pointer(start + block, np.uint32)[place & 15] = payload[_FACTORS]
        for byte in range(4 * lines):
            record[block + 64 + LANES * byte + (place & 15)] = load8(
                address_of(payload[_SIGNS:]) + byte
            )
        own = pointer(start + entries + place * (_ENTRY_HEADER + 12 * lines), np.uint32)
        own[0], own[1], own[2] = (
            row_in(postings[i]),
            payload[_FINE_CONSTANT],
            payload[_FINE_FACTORS],
        )
        for word in range(3 * lines):
            own[3 + word] = payload[_SIGNS + lines + word]
    return entries + count * (_ENTRY_HEADER + 12 * lines)


class SignScanner(Scanner[CodeFilter]):
    centres: Centres  # none if they are part of each K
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

    def _prepare(self, slot: int, query: int) -> None:
        dim = len(self.residual)
        prepare(query, dim, self.factors[slot], self.rounded[slot], self.tables[slot])

    def _prefetch_block(self, probes: np.ndarray, block_bytes: int) -> None:
        """The next of a stream that runs from one record into another."""
        if self.ahead_at >= self.ahead_end and self.ahead + 1 < len(probes):
            self._next_span(probes, block_bytes)
        if self.ahead_at < self.ahead_end:
            for line in range(0, block_bytes, 64):
                prefetch(self.ahead_at + line)
            self.ahead_at += block_bytes

    @step
    def _next_span(self, probes: np.ndarray, block_bytes: int) -> None:
        self.ahead += 1
        probe, later = probes[self.ahead], probes[min(self.ahead + _AHEAD, len(probes) - 1)]
        for line in range(0, 256 if self.proves else 64, 64):  # its header, and its bounds
            prefetch(later.address + line)
        if not self.proves:  # so that the addresses of its other pages are translated
            for page in range(4096, min(later.length, 3 * 4096), 4096):
                prefetch(later.address + page)
        if probe.state == FOUND and probe.length > _HEADER:
            blocks = _rows_to_read(probe, self.proves) + LANES - 1 >> 4
            self.ahead_at = probe.address + _blocks_at(load32(probe.address + 4))
            self.ahead_end = self.ahead_at + min(blocks * block_bytes, probe.length)

    @step
    def scan(
        self,
        query: int,
        probes: np.ndarray,
        place: int,
        reach: float,
        rule: CodeFilter,
        passed: np.ndarray,
    ) -> tuple[int, int]:
        probe, dim, proves = probes[place], len(self.residual), rule.proves
        if key_in(probe.filed_under) != probe.first_key:
            return 0, 0
        count, at_home, block_bytes = load32(probe.address), load32(probe.address + 4), 64 + 2 * dim
        self.entries = entries = probe.address + _entries_at(count, at_home, dim)
        whole = entries + count * self.entry_bytes == probe.address + probe.length
        if not (whole and at_home <= count <= MOST_IN_RECORD):
            return -1, 0
        self.slot, self.proves = probe.slot, proves
        if place == 0 or self.ahead < place:
            self.ahead, self.ahead_at, self.ahead_end = place - 1, 0, 0
            for _ in range(self.lead):
                self._prefetch_block(probes, block_bytes)

        factors, tables = self.factors[probe.slot], address_of(self.tables[probe.slot])
        self.to_centre, self.centre_slack = probe.to_centre, probe.to_centre_error
        if len(self.centres.offsets):
            moved = _FLOAT_ROUNDING * self.centres.residual(query, probe.first_key, self.residual)
            self._prepare(probe.slot, address_of(self.residual))
            factors.error += moved
            self.to_centre = factors.squares
            self.centre_slack = 2 * moved * math.sqrt(factors.squares)
        self.to_centre *= 1 - _FLOAT_ROUNDING
        # A proof adds the worst that rounding can do; else the larger of two likely errors counts.
        self.slack = 2 * factors.error * (1.0 if proves else _QUERY_DEVIATIONS * self.spread)
        self.margin = rule.fine_deviations * self.spread
        half, reach = _SIGN_ERROR * rule.deviations, min(reach, 1e18)
        if proves:
            self.margin = max(1.0, rule.fine_deviations * (1 / _FINE_BOUND_DEVIATIONS)) * (1 / 255)
            half = max(1.0, rule.deviations * (1 / _BOUND_DEVIATIONS)) * _BOUND_STEP * self.root_dim
        # The estimate is to_centre + K + scale * (slope * sum + offset).
        slope, slack = splat(-4 * factors.step), self.slack * self.root_dim
        offset = 2 * factors.step * (2 * factors.negatives + factors.levels)
        eased = splat(offset - (slack if proves else max(slack, 2 * half * reach)))
        limit = splat(reach * reach - self.to_centre + self.centre_slack)

        read, first = _rows_to_read(probe, proves), probe.address + _blocks_at(at_home)
        masks, sums, bounds = self.masks, address_of(self.sums), probe.address + _HEADER
        busy, busy_count = self.busy, 0
        for block in range(read + LANES - 1 >> 4):
            at = first + block * block_bytes
            self._prefetch_block(probes, block_bytes)
            own = table_sums(at + 64, tables, dim)
            store(sums + 64 * block, own)
            own = multiply_add(own, slope, eased)
            if proves:
                own = multiply_add(
                    load_uint8(bounds + LANES * block), splat(-2 * half * reach), own
                )
            mask = at_most(multiply_add(own, load_bfloats(at, 16), load_bfloats(at, 0)), limit)
            masks[block], busy[busy_count] = mask, block
            busy_count += mask != 0
            if not proves:  # which passes too few for this to pay
                wanted = entries + (LANES * block + trailing_zeros(mask)) * self.entry_bytes
                prefetch(at + (wanted - at) * (mask != 0))
        if busy_count == 0:
            return read, 0

        for i in range(busy_count):
            block, at = busy[i], first + busy[i] * block_bytes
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

    def refine(self, entries: np.ndarray, rows: np.ndarray, refined: np.ndarray) -> None:
        factors, dim, gathered = self.factors[self.slot], len(self.residual), self.gathered
        for i in range(len(entries)):
            place = item_of(entries[i])
            at = self.entries + place * self.entry_bytes
            low = planes_dot(at + _ENTRY_HEADER, address_of(self.rounded[self.slot]), dim)
            rows[i], word = load32(at), load32(at + 8)
            gathered[0, i], gathered[1, i] = pointer(at, np.float32)[1], _high(word << 16)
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

    def __init__(self, dim: int, buckets: int, centres: Centres | None) -> None:
        super().__init__(dim, buckets, centres)
        self.payload_words, self._entry_bytes = _SIGNS + dim // 8, _ENTRY_HEADER + 3 * dim // 8
        most = min(MOST_IN_RECORD, _RECORD_BYTES // (4 * self.payload_words))
        self.record_rows = max(LANES, most & -LANES)

    def encode(self, residuals: np.ndarray, vectors: np.ndarray, block: int) -> np.ndarray:
        """The payloads of rotated rows. For rows at home, `block` is that of the rotation."""
        payloads = np.empty((len(residuals), self.payload_words), np.uint32)
        centres = residuals[:, :0] if len(self.centres.offsets) else vectors - residuals
        scratch = np.empty((2, self.dim), np.float32), np.empty(self.dim, np.uint8)
        _encode(residuals, np.ascontiguousarray(centres), block, *scratch, payloads)
        return payloads

    def record(self, postings: np.ndarray, payloads: np.ndarray) -> memoryview:
        record = np.empty((len(postings) + LANES) * 4 * self.payload_words + 2 * _HEADER, np.uint8)
        order = np.argsort(-payloads[:, RADIUS].view(np.float32), kind="stable")
        return record[: _pack(postings, payloads, order, self.dim, record)].data

    def postings(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        entries = record[len(record) - int(record[:4].view(np.uint32)[0]) * self._entry_bytes :]
        rows = entries.view(np.uint32)[:: self._entry_bytes // 4]
        return as_postings(keys_in(filed_under), rows.astype(np.int64))

    def scanner(self, codes: Rows, slots: int) -> Scanner:
        return SignScanner(
            self.centres,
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

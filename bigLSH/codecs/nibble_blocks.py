"""Format 1's learned records: blocks of 16 rows, with a 4-bit code of each row's residual.

A residual x is decoded as y = scale * (code - 7.5), scaled so that the error e = y - x is
orthogonal to x. A block has the row numbers, |x|, scales and |e|, 64 bytes each, and then a panel
of codes. Rows that pad a block are numbered LAST_ROW.
"""

import math

import numpy as np

from bigLSH.codecs.residuals import (
    NORMAL_STEP,
    Centres,
    CodeFilter,
    ResidualCodec,
    least_reach,
)
from bigLSH.kernels.heap import entry
from bigLSH.kernels.keys import LAST_ROW, as_postings, key_in, keys_in, rows_in
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.code_dot import nibble_dot, round_query
from bigLSH.kernels.simd.compiler import step
from bigLSH.kernels.simd.lanes import (
    LANES,
    at_most,
    larger,
    load,
    multiply_add,
    root,
    smaller,
    splat,
    store,
)
from bigLSH.kernels.simd.machine import address_of, load32, prefetch, trailing_zeros
from bigLSH.kernels.stages import MOST_IN_RECORD, Scanner

_FIGURE_WORDS = 3
_BLOCK_HEADER = 64 * (1 + _FIGURE_WORDS)
_RECORD_BYTES = (128 << 10) - 16
_LEAD_BYTES = 6400  # a scan waits for memory, not for arithmetic
_QUERY_DEVIATIONS = 6.0  # the margin for rounding the query to int8


class NibbleScanner(Scanner[CodeFilter]):
    centres: Centres
    residual: np.ndarray
    rounded: np.ndarray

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
        probe, upcoming = probes[place], probes[min(place + 1, len(probes) - 1)]
        if key_in(probe.filed_under) != probe.first_key:
            return 0, 0
        dim, block_bytes = len(self.rounded), _BLOCK_HEADER + 8 * len(self.rounded)
        read, kept, reach = LANES * (probe.length // block_bytes), 0, min(reach, 1e18)
        if probe.length % block_bytes or not 0 < read <= MOST_IN_RECORD:
            return -1, 0
        end, lead = probe.address + probe.length, min(_LEAD_BYTES, probe.length)
        for line in range(0, lead if place == 0 else 0, 64):
            prefetch(probe.address + line)
        self.centres.residual(query, probe.first_key, self.residual)
        squares, size, levels = round_query(self.residual, self.rounded)
        margin, slack = rule.deviations / math.sqrt(dim), _QUERY_DEVIATIONS * size / math.sqrt(3)
        for at in range(probe.address, end, block_bytes):
            ahead = at + lead if at + lead < end else upcoming.address + at + lead - end
            for line in range(0, block_bytes, 64):
                prefetch(ahead + line)
            norms, scales, errors = load(at + 64), load(at + 128), load(at + 192)
            dots = nibble_dot(at + _BLOCK_HEADER, address_of(self.rounded), dim) - splat(
                7.5 * levels
            )
            lengths = multiply_add(norms, norms, splat(squares))
            estimates = multiply_add(dots, scales * splat(-2 * size), lengths)
            margins = larger(errors * splat(2 * margin * reach), norms * splat(slack))
            passing = at_most(estimates, margins + splat(reach * reach))
            if passing:
                by_query = root(larger(estimates - norms * splat(slack), splat(0)))
                least = smaller(least_reach(estimates, errors * splat(margin)), by_query)
                store(address_of(self.residual), least)
            while passing:
                i = trailing_zeros(passing)
                passing &= passing - 1
                passed[kept] = entry(self.residual[i], load32(at + 4 * i))
                kept += load32(at + 4 * i) != LAST_ROW
        for i in range(LANES):
            read -= load32(end - block_bytes + 4 * i) == LAST_ROW
        return read, kept


class NibbleBlocks(ResidualCodec):
    name = "nibble-blocks"

    def __init__(self, dim: int, buckets: int, centres: Centres | None) -> None:
        super().__init__(dim, buckets, centres)
        self.payload_words = _FIGURE_WORDS + dim // 8
        self.record_rows = LANES * max(1, _RECORD_BYTES // (_BLOCK_HEADER + 8 * dim))

    def encode(self, residuals: np.ndarray, out: np.ndarray) -> None:
        wide = residuals.astype(np.float64)
        squares = np.einsum("ij,ij->i", wide, wide)
        steps = (NORMAL_STEP * np.sqrt(squares / self.dim)).clip(1e-30)
        levels = np.floor((wide / steps[:, None]).clip(-8, 7)) + 0.5
        scales = squares / np.einsum("ij,ij->i", levels, wide).clip(1e-300)
        errors = (scales**2 * np.einsum("ij,ij->i", levels, levels) - squares).clip(0)
        out[:, :_FIGURE_WORDS].view(np.float32)[:] = np.c_[
            np.sqrt(squares), scales, np.sqrt(errors)
        ]
        fours = (levels + 7.5).astype(np.uint8).view(np.uint32)
        out[:, _FIGURE_WORDS:] = fours[:, ::2] | fours[:, 1::2] << 4

    def record(self, postings: np.ndarray, payloads: np.ndarray) -> bytes:
        words = np.zeros(
            (len(postings) + -len(postings) % LANES, 1 + self.payload_words), np.uint32
        )
        words[:, 0] = LAST_ROW
        words[: len(postings), 0], words[: len(postings), 1:] = rows_in(postings), payloads
        return words.reshape(-1, LANES, words.shape[1]).swapaxes(1, 2).tobytes()

    def postings(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        rows = record.view(np.uint32).reshape(-1, 1 + self.payload_words, LANES)[:, 0]
        return as_postings(keys_in(filed_under), rows[rows != LAST_ROW].astype(np.int64))

    def scanner(self, codes: Rows, slots: int) -> Scanner:
        scratch = np.zeros(self.dim, np.float32), np.zeros(self.dim, np.int8)
        return NibbleScanner(self.centres, *scratch)

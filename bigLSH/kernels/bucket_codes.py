"""Four-bit codes of each row's offset from its centre, stored in the bucket itself.

A residual x is decoded as y = scale * (code - 7.5), scaled so that the error e = y - x is
orthogonal to x. For a query residual q, |q|^2 + |x|^2 - 2 q.y then misses the squared distance
by 2 (q - x).e. After a random rotation that has deviation 2 |q - x| |e| / sqrt(dim), so the
filter's margin shrinks with the distance, and a stored row always passes for itself.

A record is a series of blocks of 16 rows: their row numbers, |x|, scales and |e|, 64 bytes each,
and then the lines of `nibble_dot`. Rows that pad a block are numbered NO_ROW.
"""

import math

import numpy as np

from bigLSH.kernels.compiler import kernel, step, summing
from bigLSH.kernels.heap import entry
from bigLSH.kernels.lanes import LANES, at_most, lane, larger, load, multiply_add, splat
from bigLSH.kernels.machine import (
    address_of,
    load32,
    pointer,
    prefetch,
    trailing_zeros,
)
from bigLSH.kernels.nibble_dot import nibble_dot, round_query
from bigLSH.kernels.routing import Centres, residual

NO_ROW = 0xFFFFFFFF
FIGURE_WORDS = 3
_BLOCK_HEADER = 64 * (1 + FIGURE_WORDS)
_PREFETCH_BYTES = 8192  # the scan waits for memory, not for arithmetic
_NORMAL_STEP = 0.335  # the spacing of 16 levels that best fits a standard normal
_QUERY_DEVIATIONS = 6.0  # the margin for rounding the query to int8


@summing
def _quantise_row(offset: np.ndarray, levels: np.ndarray) -> tuple[float, float, float]:
    squares = np.float32(0)
    for i in range(len(offset)):
        squares += offset[i] * offset[i]
    inverse = np.float32(1 / max(_NORMAL_STEP * math.sqrt(squares / len(offset)), 1e-30))
    along = own = np.float32(0)
    for i in range(len(offset)):
        level = np.floor(min(np.float32(7), max(np.float32(-8), offset[i] * inverse)))
        levels[i] = np.int32(level) + 8
        centred = level + np.float32(0.5)
        along += centred * offset[i]
        own += centred * centred
    scale = float(squares / along) if along > 0 else 0.0
    return math.sqrt(squares), scale, math.sqrt(max(0.0, float(scale * scale * own - squares)))


@kernel
def encode_residuals(
    centres: Centres,
    vectors: np.ndarray,
    buckets: np.ndarray,
    offset: np.ndarray,
    levels: np.ndarray,
    payloads: np.ndarray,
) -> None:
    """A payload is uint32 words: float32 (|x|, scale, |e|), then one word for 8 dimensions."""
    for row in range(len(vectors)):
        residual(centres, vectors[row], buckets[row], offset)
        figures = pointer(address_of(payloads[row]), np.float32)
        figures[0], figures[1], figures[2] = _quantise_row(offset, levels)
        for j in range(len(levels) >> 3):
            at = address_of(levels) + 8 * j
            payloads[row, FIGURE_WORDS + j] = load32(at) | load32(at + 4) << 4


@kernel
def pack_blocks(postings: np.ndarray, payloads: np.ndarray, blocks: np.ndarray) -> None:
    """Lay one bucket's rows out as uint32 blocks of shape (1 + words, 16)."""
    for i in range(LANES * len(blocks)):
        block, real = blocks[i // LANES], i < len(postings)
        block[0, i % LANES] = postings[i] & NO_ROW if real else NO_ROW
        for word in range(payloads.shape[1]):
            block[1 + word, i % LANES] = payloads[i, word] if real else 0


@step
def filter_blocks(
    address: int,
    blocks: int,
    upcoming: tuple[int, int],
    offset: np.ndarray,
    rounded: np.ndarray,
    reach: float,
    deviations: float,
    out: np.ndarray,
) -> int:
    """Write heap entries for the rows that may be within reach of the query's `offset`.

    `upcoming` is the address and size of the record that will be read next.
    """
    dim, kept = len(offset), 0
    block_bytes = _BLOCK_HEADER + 8 * dim
    lead = min(blocks, -(-_PREFETCH_BYTES // block_bytes))
    squares, size, total = round_query(offset, rounded)
    reach = min(reach, 1e18)
    code_margin = 2 * deviations / math.sqrt(dim)
    query_margin = 2 * _QUERY_DEVIATIONS * size / math.sqrt(12)
    for block in range(blocks):
        at = address + block * block_bytes
        ahead, past_end = at + lead * block_bytes, (block + lead - blocks) * block_bytes
        if past_end >= 0:
            ahead = upcoming[0] + past_end if past_end < upcoming[1] else at
        for line in range(0, _BLOCK_HEADER, 64):
            prefetch(ahead + line)
        norms, scales, errors = load(at + 64), load(at + 128), load(at + 192)
        dots = nibble_dot(at + _BLOCK_HEADER, address_of(rounded), dim, ahead + _BLOCK_HEADER)
        dots = dots - splat(7.5 * total)
        lengths = multiply_add(norms, norms, splat(squares))
        estimates = multiply_add(dots, scales * splat(-2 * size), lengths)
        margins = larger(errors * splat(code_margin * reach), norms * splat(query_margin))
        passing = at_most(estimates, margins + splat(reach * reach))
        while passing:
            i = trailing_zeros(passing)
            passing &= passing - 1
            row = load32(at + 4 * i)
            if row != NO_ROW:
                # The least reach at which the row would pass.
                estimate, half = max(0.0, lane(estimates, i)), 0.5 * code_margin * lane(errors, i)
                by_query = math.sqrt(max(0.0, estimate - query_margin * lane(norms, i)))
                out[kept] = entry(min(math.sqrt(estimate + half * half) - half, by_query), row)
                kept += 1
    return kept

"""Four bits a dimension for each row, with the error stored, so that the filter loses nothing.

A code is `dim / 2` bytes, then float32 (lowest value, step, error). Byte 16j + i holds
dimension 32j + i in its low nibble and 32j + 16 + i in its high one. By the triangle
inequality a row is at least (the distance to its decoded code) - error from any query.
"""

import math

import numpy as np

from bigLSH.kernels.compiler import inline, kernel, step
from bigLSH.kernels.heap import entry
from bigLSH.kernels.lanes import absolute, load, load_nibbles, multiply_add, splat, total
from bigLSH.kernels.machine import address_of, pointer, prefetch
from bigLSH.kernels.paging import announce

TRAILER_BYTES = 12
_AHEAD = 12
_ROUNDING = 1e-4


@inline
def _to_decoded(vector: int, code: int, dim: int, power: int) -> float:
    trailer = pointer(code + (dim >> 1), np.float32)
    lowest, level = splat(trailer[0]), splat(trailer[1])
    first = second = splat(0.0)
    for j in range(dim >> 5):
        low = multiply_add(load_nibbles(code + 16 * j, 0), level, lowest) - load(vector + 128 * j)
        high = multiply_add(load_nibbles(code + 16 * j, 4), level, lowest)
        high = high - load(vector + 128 * j + 64)
        if power == 1:
            first, second = first + absolute(low), second + absolute(high)
        else:
            first, second = multiply_add(low, low, first), multiply_add(high, high, second)
    summed = total(first + second)
    return summed if power == 1 else math.sqrt(summed)


@kernel
def encode_rows(vectors: np.ndarray, power: int, codes: np.ndarray) -> None:
    dim = vectors.shape[1]
    for row in range(len(vectors)):
        vector, code = vectors[row], codes[row]
        lowest = highest = vector[0]
        for i in range(dim):
            lowest, highest = min(lowest, vector[i]), max(highest, vector[i])
        level = np.float32(max((highest - lowest) / 15, 1e-30))
        inverse, half = np.float32(1) / level, np.float32(0.5)
        for j in range(dim >> 5):
            for i in range(16):
                low = np.int32((vector[32 * j + i] - lowest) * inverse + half)
                high = np.int32((vector[32 * j + 16 + i] - lowest) * inverse + half)
                code[16 * j + i] = low | high << 4
        trailer = pointer(address_of(code) + (dim >> 1), np.float32)
        trailer[0], trailer[1] = lowest, level
        error = _to_decoded(address_of(vector), address_of(code), dim, power)
        trailer[2] = error * (1 + _ROUNDING)


@step
def filter_rows(
    codes: np.ndarray, query: np.ndarray, power: int, reach: float, rows: np.ndarray, count: int
) -> int:
    """Turn rows that may be in reach into heap entries, in place. Return how many."""
    base, width, dim, kept = address_of(codes), codes.shape[1], len(query), 0
    for i in range(-_AHEAD, count):
        if i + _AHEAD < count:
            for offset in range(0, width + 63, 64):
                prefetch(base + rows[i + _AHEAD] * width + min(offset, width - 1))
        if i < 0:
            continue
        row, least = rows[i], 0.0
        if row < len(codes):  # any other is damage, which the search loop reports
            code = base + row * width
            error = pointer(code + (dim >> 1), np.float32)[2]
            least = _to_decoded(address_of(query), code, dim, power) * (1 - _ROUNDING) - error
        if not least > reach:
            rows[kept] = entry(least if least > 0 else 0.0, row)
            kept += 1
    return kept


@step
def announce_codes(
    codes: np.ndarray, rows: np.ndarray, spans: np.ndarray, coldness: np.ndarray
) -> None:
    for first in range(0, len(rows), len(spans)):
        count = min(len(rows) - first, len(spans))
        for i in range(count):
            spans[i, 0] = address_of(codes) + min(rows[first + i], len(codes) - 1) * codes.shape[1]
            spans[i, 1] = codes.shape[1]
        announce(spans, count, 0, coldness)

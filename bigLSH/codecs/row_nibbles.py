"""Packed postings, and a column with four bits a dimension for each row, which loses no neighbour.

A code is `dim / 2` bytes, then float32 (lowest value, step, error). Byte 16j + i holds
dimension 32j + i in its low nibble and 32j + 16 + i in its high one. By the triangle
inequality a row is at least (the distance to its decoded code) - error from any query.
"""

import math

import numpy as np

from bigLSH.codecs.packed import Packed, read_rows
from bigLSH.kernels.checksums import is_intact
from bigLSH.kernels.heap import entry
from bigLSH.kernels.probers.random import MissBound
from bigLSH.kernels.rows import DATA, Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.lanes import absolute, load, load_nibbles, multiply_add, splat, total
from bigLSH.kernels.simd.machine import address_of, pointer, prefetch
from bigLSH.kernels.stages import Scanner

_TRAILER_BYTES = 12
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
def _encode(vectors: np.ndarray, power: int, codes: np.ndarray) -> None:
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


class RowNibbleScanner(Scanner[MissBound]):
    codes: Rows
    power: int

    @step
    def scan(
        self,
        query: int,
        probes: np.ndarray,
        place: int,
        reach: float,
        rule: MissBound,
        passed: np.ndarray,
    ) -> tuple[int, int]:
        read = read_rows(probes[place], passed)
        if read <= 0 or not rule.adaptive:
            return read, read
        base, width, guard = address_of(self.codes.data), self.codes.stride, self.codes.guards[DATA]
        dim, power, shrink, kept, last = (
            2 * (width - _TRAILER_BYTES),
            self.power,
            1 / rule.stretch,
            0,
            0,
        )
        for i in range(read):
            last = max(last, passed[i])
        if last * width >= len(self.codes.data):
            return -1, 0
        self.codes.read_ahead(passed[:read], 1)
        for i in range(-_AHEAD, read):
            if i + _AHEAD < read:
                for offset in range(0, width + 63, 64):
                    prefetch(base + passed[i + _AHEAD] * width + min(offset, width - 1))
            if i < 0:
                continue
            code = base + passed[i] * width
            if not is_intact(guard, code, width):
                return -1, 0
            error = pointer(code + (dim >> 1), np.float32)[2]
            least = _to_decoded(query, code, dim, power) * (1 - _ROUNDING) - error
            if not least * shrink > reach:
                passed[kept] = entry(least * shrink if least > 0 else 0.0, passed[i])
                kept += 1
        return read, kept


class RowNibbles(Packed):
    name = "packed+row-nibbles"

    def __init__(self, dim: int, power: int) -> None:
        self.power, self.code_bytes = power, dim // 2 + _TRAILER_BYTES

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        codes = np.empty((len(vectors), self.code_bytes), np.uint8)
        _encode(vectors, self.power, codes)
        return codes

    def scanner(self, codes: Rows, slots: int) -> Scanner:
        return RowNibbleScanner(codes, self.power)

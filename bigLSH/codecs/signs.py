"""Blocks of 1-bit codes: a uint32 of factors for each of 16 rows, and then their bits.

This is RaBitQ (Gao and Long, 2024). A row's residual x from the centre c is decoded as y, with the
error e = y - x. With the constant K = 2 x.y - |x|^2,

    |q - c|^2 - 2 (q - c).y + K = |q - c - x|^2 - 2 (q - c - x).e,

and after a random rotation the last term has the deviation 2 |q - c - x| |e| / sqrt(dim). So the
margin shrinks with the distance, and a row always passes for itself. Unless buckets are tiny beside
the data, 2 c.y is stored as part of K, and one rounding of q then serves every bucket.
"""

import math

import numpy as np

from bigLSH.kernels.linear import dot
from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.lanes import LANES, floor, larger, load, smaller, splat, store, store_int8
from bigLSH.kernels.simd.machine import (
    address_of,
    bits_of_float,
    float_of_bits,
    load8,
    load32,
    pointer,
)

FLOAT_ROUNDING, LENGTH_ROUNDING = 4e-6, 1 + 1e-5
BOUND_DEVIATIONS = 2.35  # those that a proof's stored bounds stand for


@inline
def block_bytes(dim: int) -> int:
    return 64 + 2 * dim


@inline
def bfloat(value: float, upward: bool) -> int:
    """The high half of a float32, rounded in the direction given."""
    bits = int(np.int64(bits_of_float(np.float32(value)))) & 0xFFFFFFFF
    return bits + (0xFFFF if upward == (value > 0) else 0) >> 16 & 0xFFFF if value else 0


@inline
def from_bfloat(word: int) -> float:
    return np.float64(float_of_bits(np.int32(word << 16)))


@step
def fit(
    residual: np.ndarray, squares: float, levels: np.ndarray, centre: np.ndarray
) -> tuple[float, float, float]:
    """The scale that leaves the error orthogonal to the residual, with its K and |e|."""
    along, own = dot(levels, residual), dot(levels, levels)
    scale = from_bfloat(bfloat(squares / along if along > 0 else 0.0, True))
    decoded, constant = scale * scale * own, 2 * scale * along - squares
    shared = 2 * scale * dot(centre, levels)
    rounding = FLOAT_ROUNDING * (decoded + 2 * math.sqrt(decoded * dot(centre, centre)))
    return scale, constant + shared - rounding, math.sqrt(max(0.0, decoded - constant))


@inline
def scale_and_constant(scale: float, constant: float) -> int:
    return bfloat(constant, False) << 16 | bfloat(scale, False)


@step
def take_signs(vector: np.ndarray, signs: np.ndarray, bits: np.ndarray, words: np.ndarray) -> None:
    """Write them as 1 and -1, and as a row's bytes in the order that `table_sums` reads.

    `bits` is scratch for 64 bytes.
    """
    for turn in range(len(vector) >> 6):
        for i in range(0, 64, LANES):
            values = load(address_of(vector) + 256 * turn + 4 * i)
            is_set = floor(larger(splat(-1), smaller(splat(0), values))) + splat(1)
            store(address_of(signs) + 256 * turn + 4 * i, is_set + is_set - splat(1))
            store_int8(address_of(bits) + i, is_set)
        for line in range(2):
            word = 0
            for part in range(8):  # a bit of the low or the high nibbles
                word |= load32(address_of(bits) + 16 * (part & 3) + 8 * line + (part & 4)) << part
            words[2 * turn + line] = word


@step
def place_in_block(block: int, lane: int, word: int, signs: np.ndarray) -> None:
    pointer(block, np.uint32)[lane] = word
    for byte in range(4 * len(signs)):
        pointer(block + 64, np.uint8)[LANES * byte + lane] = load8(address_of(signs) + byte)


@step
def take_from_block(block: int, lane: int, signs: np.ndarray) -> int:
    """Write a row's signs, and return its word."""
    for byte in range(4 * len(signs)):
        pointer(address_of(signs), np.uint8)[byte] = load8(block + 64 + LANES * byte + lane)
    return pointer(block, np.uint32)[lane]

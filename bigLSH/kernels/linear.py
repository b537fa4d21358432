"""Dot products, and products with a matrix that is stored in panels of 32 columns.

Every sum runs in the order of the dimensions, so a row's result is the same alone or in a batch.
"""

import numpy as np

from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import LANES, load, multiply_add, splat, store, total
from bigLSH.kernels.simd.machine import address_of

PANEL = 32
_TILE = 64


def padded(count: int) -> int:
    return -(-count // PANEL) * PANEL


@step
def project_one(vector: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    for panel in range(len(panels)):
        weights = address_of(panels[panel])
        low = high = splat(0.0)
        for i in range(panels.shape[1]):
            value = splat(vector[i])
            low = multiply_add(value, load(weights + 128 * i), low)
            high = multiply_add(value, load(weights + 128 * i + 64), high)
        store(address_of(out) + 128 * panel, low)
        store(address_of(out) + 128 * panel + 64, high)


@step
def _project_four(vectors: np.ndarray, panel: np.ndarray, out: int, out_stride: int) -> None:
    weights = address_of(panel)
    a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(0.0)
    for i in range(len(panel)):
        low, high = load(weights + 128 * i), load(weights + 128 * i + 64)
        a, b = splat(vectors[0, i]), splat(vectors[1, i])
        a0, a1 = multiply_add(a, low, a0), multiply_add(a, high, a1)
        b0, b1 = multiply_add(b, low, b0), multiply_add(b, high, b1)
        c, d = splat(vectors[2, i]), splat(vectors[3, i])
        c0, c1 = multiply_add(c, low, c0), multiply_add(c, high, c1)
        d0, d1 = multiply_add(d, low, d0), multiply_add(d, high, d1)
    store(out, a0)
    store(out + 64, a1)
    store(out + out_stride, b0)
    store(out + out_stride + 64, b1)
    store(out + 2 * out_stride, c0)
    store(out + 2 * out_stride + 64, c1)
    store(out + 3 * out_stride, d0)
    store(out + 3 * out_stride + 64, d1)


@kernel
def project(vectors: np.ndarray, panels: np.ndarray, out: np.ndarray) -> None:
    """out = vectors @ matrix."""
    whole = len(vectors) & ~3
    for tile in range(0, whole, _TILE):
        for panel in range(len(panels)):
            for row in range(tile, min(tile + _TILE, whole), 4):
                target = address_of(out[row]) + 128 * panel
                _project_four(vectors[row : row + 4], panels[panel], target, 4 * out.shape[1])
    for row in range(whole, len(vectors)):
        project_one(vectors[row], panels, out[row])


@step
def dot(left: np.ndarray, right: np.ndarray) -> float:
    """Of float32, in whole lanes."""
    sums = splat(0.0)
    for i in range(0, len(left), LANES):
        sums = multiply_add(load(address_of(left[i:])), load(address_of(right[i:])), sums)
    return np.float64(total(sums))

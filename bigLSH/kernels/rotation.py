"""Random rotations that cost far less than the square of the dimension."""

from typing import Any

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import (
    FLOATS,
    LANES,
    load,
    load_vector,
    multiply_add,
    on_lanes,
    repeat,
    splat,
    store,
    store_vector,
)
from bigLSH.kernels.simd.machine import I32, I64, address_of
from bigLSH.kernels.simd.structs import Struct

BLOCK_PANEL, _TILE = 64, 32


@intrinsic
def _mix(_: Any, source: Any, shuffle: Any, matrix: Any, target: Any, blocks: Any) -> Any:
    """One round, with the matrix held in registers."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        source, shuffle, matrix, target, blocks = values
        rows = [
            load_vector(builder, builder.add(matrix, I64(64 * i)), FLOATS) for i in range(LANES)
        ]
        with cgutils.for_range(builder, blocks) as block:
            first, sums = builder.shl(block.index, I64(6)), [FLOATS(None), FLOATS(None)]
            for i, row in enumerate(rows):
                place = load_vector(
                    builder, builder.add(builder.add(shuffle, first), I64(4 * i)), I32
                )
                at = builder.add(source, builder.shl(builder.zext(place, I64), I64(2)))
                value = repeat(builder, load_vector(builder, at, FLOATS.element))
                sums[i % 2] = on_lanes(builder, "fmuladd", value, row, sums[i % 2])
            store_vector(builder, builder.add(target, first), builder.fadd(*sums))

    return types.void(*[types.int64] * 5), emit


class Mixing(Struct):
    """Rounds of one 16 x 16 orthogonal matrix over shuffled coordinates. It is not uniform."""

    shuffles: np.ndarray  # (rounds, dim) uint32; the rounds are even in number
    matrices: np.ndarray  # (rounds, 16, 16)

    @step
    def apply(self, vector: np.ndarray, scratch: np.ndarray) -> None:
        """In place."""
        source, target = vector, scratch
        for turn in range(len(self.shuffles)):
            shuffle, matrix = address_of(self.shuffles[turn]), address_of(self.matrices[turn])
            _mix(address_of(source), shuffle, matrix, address_of(target), len(vector) >> 4)
            source, target = target, source


class BlockRotation(Struct):
    """Each block of coordinates has a uniformly random rotation of its own."""

    panels: np.ndarray  # (dim / 64, block, 64): the columns of the blocks' matrices; or none

    @step
    def apply(self, vector: np.ndarray, out: np.ndarray) -> None:
        for i in range(0 if len(self.panels) else len(vector)):
            out[i] = vector[i]
        for panel in range(len(self.panels)):
            self.apply_panel(panel, vector, out)

    def apply_panel(self, panel: int, vector: np.ndarray, out: np.ndarray) -> None:
        block = self.panels.shape[1]
        at, own = address_of(self.panels[panel]), vector[BLOCK_PANEL * panel // block * block :]
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0.0)
        for i in range(0, block, 2):
            a, b, row = splat(own[i]), splat(own[i + 1]), at + 256 * i
            a0, b0 = multiply_add(a, load(row), a0), multiply_add(b, load(row + 256), b0)
            a1, b1 = multiply_add(a, load(row + 64), a1), multiply_add(b, load(row + 320), b1)
            a2, b2 = multiply_add(a, load(row + 128), a2), multiply_add(b, load(row + 384), b2)
            a3, b3 = multiply_add(a, load(row + 192), a3), multiply_add(b, load(row + 448), b3)
        target = address_of(out) + 256 * panel
        store(target, a0 + b0)
        store(target + 64, a1 + b1)
        store(target + 128, a2 + b2)
        store(target + 192, a3 + b3)


@kernel
def mix_rows(mixing: Mixing, vectors: np.ndarray, scratch: np.ndarray) -> None:
    for row in range(len(vectors)):
        mixing.apply(vectors[row], scratch)


@kernel
def rotate_rows(rotation: BlockRotation, vectors: np.ndarray, out: np.ndarray) -> None:
    for tile in range(0, len(vectors), _TILE):  # which a panel serves while it is in the cache
        for panel in range(len(rotation.panels)):
            for row in range(tile, min(tile + _TILE, len(vectors))):
                rotation.apply_panel(panel, vectors[row], out[row])

"""Random rotations that cost far less than the square of the dimension."""

import numpy as np

from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import LANES, load, multiply_add, splat, store
from bigLSH.kernels.simd.machine import address_of
from bigLSH.kernels.simd.structs import Struct

BLOCK_PANEL = 64


class Mixing(Struct):
    """Rounds of one 16 x 16 orthogonal matrix over shuffled coordinates. It is not uniform."""

    shuffles: np.ndarray  # (rounds, dim) uint32; the rounds are even in number
    matrices: np.ndarray  # (rounds, 16, 16)

    @step
    def apply(self, vector: np.ndarray, scratch: np.ndarray) -> None:
        """In place."""
        source, target = vector, scratch
        for turn in range(len(self.shuffles)):
            shuffle, matrix = self.shuffles[turn], address_of(self.matrices[turn])
            for first in range(0, len(vector), LANES):
                even = odd = splat(0.0)
                for i in range(0, LANES, 2):
                    a, b = splat(source[shuffle[first + i]]), splat(source[shuffle[first + i + 1]])
                    even = multiply_add(a, load(matrix + 64 * i), even)
                    odd = multiply_add(b, load(matrix + 64 * i + 64), odd)
                store(address_of(target) + 4 * first, even + odd)
            source, target = target, source


class BlockRotation(Struct):
    """Each block of coordinates has a uniformly random rotation of its own."""

    panels: np.ndarray  # (dim / 64, block, 64): the columns of the blocks' matrices; or none

    @step
    def apply(self, vector: np.ndarray, out: np.ndarray) -> None:
        block = self.panels.shape[1]
        for i in range(0 if len(self.panels) else len(vector)):
            out[i] = vector[i]
        for panel in range(len(self.panels)):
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
    for row in range(len(vectors)):
        rotation.apply(vectors[row], out[row])

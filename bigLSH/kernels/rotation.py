"""A fast random rotation: rounds of one 16 x 16 orthogonal matrix over shuffled coordinates."""

from typing import NamedTuple

import numpy as np

from bigLSH.kernels.compiler import kernel, step
from bigLSH.kernels.lanes import LANES, load, multiply_add, splat, store
from bigLSH.kernels.machine import address_of


class Rotation(NamedTuple):
    shuffles: np.ndarray  # (rounds, dim) uint32; the rounds are even in number
    matrices: np.ndarray  # (rounds, 16, 16)


@step
def rotate_one(rotation: Rotation, vector: np.ndarray, scratch: np.ndarray) -> None:
    source, target = vector, scratch
    for turn in range(len(rotation.shuffles)):
        shuffle, matrix = rotation.shuffles[turn], address_of(rotation.matrices[turn])
        for first in range(0, len(vector), LANES):
            even = odd = splat(0.0)
            for i in range(0, LANES, 2):
                a, b = splat(source[shuffle[first + i]]), splat(source[shuffle[first + i + 1]])
                even = multiply_add(a, load(matrix + 64 * i), even)
                odd = multiply_add(b, load(matrix + 64 * i + 64), odd)
            store(address_of(target) + 4 * first, even + odd)
        source, target = target, source


@kernel
def rotate(rotation: Rotation, vectors: np.ndarray, scratch: np.ndarray) -> None:
    for row in range(len(vectors)):
        rotate_one(rotation, vectors[row], scratch)

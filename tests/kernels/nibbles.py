"""`nibble_dot` against NumPy. Run as a program, it checks the path that numba's settings pick."""

import numpy as np
from numba.core.caching import NullCache

from bigLSH.kernels.compiler import kernel
from bigLSH.kernels.lanes import store
from bigLSH.kernels.machine import address_of
from bigLSH.kernels.nibble_dot import nibble_dot


def _dots(block, query, out):
    store(address_of(out), nibble_dot(address_of(block), address_of(query), len(query), 0))


def check(dots):
    rng = np.random.default_rng(0)
    cases = [(rng.integers(0, 16, (16, d)), rng.integers(-128, 128, d)) for d in (32, 96, 2048)]
    cases += [(np.full((16, 4096), 15), np.full(4096, extreme)) for extreme in (-128, 127)]
    for codes, query in cases:
        halves = codes.reshape(16, -1, 2, 4)
        block = (halves[:, :, 0] | halves[:, :, 1] << 4).transpose(1, 0, 2)
        out = np.empty(16, np.float32)
        dots(block.astype(np.uint8, order="C"), query.astype(np.int8), out)
        np.testing.assert_array_equal(out, codes @ query)


dots = kernel(_dots)

if __name__ == "__main__":
    dots._cache = NullCache()  # numba shows no assembly for cached code
    check(dots)
    print(dots.inspect_asm(dots.signatures[0]))

"""Single instructions, vector lanes, and the announcing of reads."""

import time

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick

from bigLSH.kernels import lanes, machine
from bigLSH.kernels.compiler import kernel
from bigLSH.kernels.machine import address_of
from bigLSH.kernels.paging import announce_rows, announce_run
from bigLSH.kernels.rows import as_rows


@kernel
def instructions(data):
    at = address_of(data) + 1
    word = machine.load64(at)
    loads = machine.load8(at), machine.load16(at), machine.load32(at), word
    counts = machine.popcount(word), machine.leading_zeros(word), machine.trailing_zeros(word)
    return loads, counts, machine.swap_bytes(word), machine.clock()


@kernel
def vector_operations(floats, small, out):
    a, b = lanes.load(address_of(floats)), lanes.load(address_of(floats) + 64)
    lanes.store(address_of(out[0]), (a + b) * (a - lanes.splat(3.0)))
    lanes.store(address_of(out[1]), lanes.multiply_add(a, b, lanes.absolute(a)))
    lanes.store(address_of(out[2]), lanes.larger(a, b))
    lanes.store(address_of(out[3]), lanes.load_int8(address_of(small)))
    lanes.store(address_of(out[4]), lanes.load_nibbles(address_of(small), 0))
    lanes.store(address_of(out[5]), lanes.load_nibbles(address_of(small), 4))
    return lanes.total(a), lanes.lane(b, 11), lanes.at_most(a, b)


@quick
@given(st.integers(0, 2**64 - 1))
def test_instructions(word):
    data, bits = word.to_bytes(8, "little"), f"{word:064b}"
    before = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    loads, counts, swapped, moment = instructions(np.array([7, *data], np.uint8))
    assert [load % 2**64 for load in loads] == [word % 2**size for size in (8, 16, 32, 64)]
    assert counts == (bits.count("1"), 64 - len(bits.lstrip("0")), 64 - len(bits.rstrip("0")))
    assert swapped == int.from_bytes(data, "big", signed=True)
    assert before <= moment <= time.clock_gettime_ns(time.CLOCK_MONOTONIC)


@quick
@given(generators)
def test_lanes(rng):
    a, b = floats = rng.integers(-5, 5, (2, 16)).astype(np.float32)
    small, out = rng.integers(-128, 128, 16, np.int8), np.empty((6, 16), np.float32)
    scalars = vector_operations(floats, small, out)
    assert scalars == (a.sum(), b[11], (a <= b) @ (1 << np.arange(16)))
    nibbles = small & 15, small >> 4 & 15
    assert (out == [(a + b) * (a - 3), a * b + abs(a), np.maximum(a, b), small, *nibbles]).all()


def test_announced_spans_cover_the_rows_and_cool_down():
    points = np.ones((1000, 100), np.float32)
    spans, coldness, base = np.zeros((8, 2), np.int64), np.array([5]), points.ctypes.data
    announce_rows(as_rows(points), np.array([999, 3]), spans, coldness)
    assert spans[:2].tolist() == [[base + 999 * 400, 400], [base + 3 * 400, 400]]
    spans[:] = 0
    announce_run(as_rows(points), 10, 990, spans, coldness)
    starts, sizes = spans[spans[:, 1] > 0].T
    assert [*starts, base + 990 * 400] == [base + 10 * 400, *(starts + sizes)]
    assert len(starts) > 1 and coldness[0] == 3

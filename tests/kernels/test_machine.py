"""Single instructions, vector lanes, and reading ahead."""

import ctypes
import mmap
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick

from bigLSH.kernels import paging
from bigLSH.kernels.rows import as_rows, read_ahead
from bigLSH.kernels.simd import lanes, machine
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.kernels.simd.machine import address_of
from bigLSH.store import mapping


@kernel
def instructions(data):
    at = address_of(data) + 1
    word = machine.load64(at)
    loads = machine.load8(at), machine.load16(at), machine.load32(at), word
    counts = machine.popcount(word), machine.leading_zeros(word), machine.trailing_zeros(word)
    return loads, counts, machine.swap_bytes(word), machine.clock()


@kernel
def vector_operations(floats, small, halves, out):
    a, b = lanes.load(address_of(floats)), lanes.load(address_of(floats) + 64)
    lanes.store(address_of(out[0]), (a + b) * (a - lanes.splat(3.0)))
    lanes.store(address_of(out[1]), lanes.multiply_add(a, b, lanes.absolute(a)))
    lanes.store(address_of(out[2]), lanes.larger(a, b))
    lanes.store(address_of(out[3]), lanes.load_int8(address_of(small)))
    lanes.store(address_of(out[4]), lanes.load_nibbles(address_of(small), 0))
    lanes.store(address_of(out[5]), lanes.load_nibbles(address_of(small), 4))
    lanes.store(address_of(out[6]), lanes.smaller(a, b))
    lanes.store(address_of(out[7]), lanes.root(lanes.absolute(a)))
    lanes.store(address_of(out[8]), lanes.floor(a * lanes.splat(0.25)))
    lanes.store(address_of(out[9]), lanes.nearest_whole(a * lanes.splat(0.25)))
    lanes.store(address_of(out[10]), lanes.load_bfloats(address_of(halves), 16))
    lanes.store(address_of(out[11]), lanes.load_bfloats(address_of(halves), 0))
    lanes.store(address_of(out[12]), lanes.load_uint8(address_of(small)))
    extremes = lanes.lowest(a), lanes.highest(a)
    return lanes.total(a), lanes.at_most(a, b), extremes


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
    small, out = rng.integers(-128, 128, 16, np.int8), np.empty((13, 16), np.float32)
    halves = (floats.view(np.uint32) >> 16).T.astype(np.uint16, order="C")
    scalars = vector_operations(floats, small, halves, out)
    assert scalars == (a.sum(), (a <= b) @ (1 << np.arange(16)), (a.min(), a.max()))
    nibbles = small & 15, small >> 4 & 15
    assert (out[:6] == [(a + b) * (a - 3), a * b + abs(a), np.maximum(a, b), small, *nibbles]).all()
    assert (out[6:12] == [np.minimum(a, b), np.sqrt(abs(a)), a // 4, np.rint(a / 4), a, b]).all()
    assert (out[12] == small.view(np.uint8)).all()


def test_coldness_wears_off_and_is_then_measured_again():
    at = (warm := np.ones(8)).ctypes.data
    after = exposed(paging.coldness_after)
    assert [after(coldness, at, at) for coldness in (64, 2)] == [63, 1]
    assert 0 in {after(1, at, at + warm.nbytes - 1) for _ in range(20)}  # one may be interrupted


@pytest.mark.parametrize(("firsts", "run"), [([998, 3], 1), ([10], 980)])
def test_reading_rows_ahead_reads_just_their_pages(tmp_path, firsts, run):
    def in_memory():
        flags = np.zeros(1000, np.uint8)
        assert ctypes.CDLL(None).mincore(mapped.ctypes, mapped.nbytes, flags.ctypes) == 0
        return np.flatnonzero(flags & 1).tolist()

    with (tmp_path / "rows").open("wb") as file:
        file.truncate(1000 * mmap.PAGESIZE)  # a hole, of which no page is in memory yet
    mapped = mapping.map_files([tmp_path / "rows"], 1000 * mmap.PAGESIZE)
    rows = as_rows(mapped.reshape(1000, -1))
    rows.coldness = 5
    mapping.read_ahead(mapped[-mmap.PAGESIZE :])
    if in_memory() != [999]:
        pytest.skip("this system does not read a hole ahead page by page")
    read_ahead(rows, np.array(firsts), run, False)
    assert in_memory() == sorted([999, *(first + row for first in firsts for row in range(run))])
    assert rows.coldness == 4

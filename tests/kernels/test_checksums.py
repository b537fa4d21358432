from pathlib import Path

import google_crc32c
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick

from bigLSH.kernels.checksums import GUARD, is_intact, unguarded
from bigLSH.store import sums

BLOCK = 64


def guarded(data):
    stored, marks = sums.compute(data, 0, 0, BLOCK)[0], sums.new_marks(len(data), BLOCK)
    guard = data.ctypes.data, len(data) & -BLOCK, 6, stored.ctypes.data, 0, marks[1:].ctypes.data
    return sums.Guarded(Path(), data, np.array([guard], GUARD), stored, marks)


def passes(part, start, size):
    return exposed(is_intact)(part.guard[0], part.data.ctypes.data + int(start), int(size))


def test_the_check_value_of_crc32c():
    assert sums.compute(np.frombuffer(b"123456789", np.uint8), 0, 0, BLOCK)[1] == 0xE3069283


@quick
@given(st.lists(st.binary(max_size=300), min_size=1))
def test_sums_are_the_same_however_the_bytes_arrive(pieces):
    found, before, running, whole = [], 0, 0, b"".join(pieces)
    for piece in pieces:
        more, running = sums.compute(np.frombuffer(piece, np.uint8), before, running, BLOCK)
        found, before = found + more.tolist(), before + len(piece)
    starts = range(0, len(whole) + 1, BLOCK)
    assert [*found, running] == [google_crc32c.value(whole[at : at + BLOCK]) for at in starts]


@quick
@given(generators, st.integers(BLOCK, 200 * BLOCK))
def test_a_read_fails_if_it_touches_a_changed_block_and_marks_those_that_passed(rng, size):
    part = guarded(rng.integers(256, size=size, dtype=np.uint8))
    blocks, passed, failed = size // BLOCK, set(), False
    changed = int(rng.integers(blocks))
    part.data[changed * BLOCK + rng.integers(BLOCK)] ^= 1 << rng.integers(8)
    for _ in range(60):
        start = rng.integers(size)
        stop = min(size, start + 1 + rng.integers(rng.choice([8, 200, 80 * BLOCK])))
        touched = range(start // BLOCK, min(blocks, (stop - 1) // BLOCK + 1))
        assert passes(part, start, stop - start) == (changed not in touched)
        passed.update(range(touched.start, changed) if changed in touched else touched)
        failed |= changed in touched
        marks = np.unpackbits(part.marks[1:].view(np.uint8), bitorder="little")
        assert (set(np.flatnonzero(marks)), part.has_failed) == (passed, failed)


def test_one_unchecked_block_is_found_among_checked_ones():
    for changed in range(130):
        part = guarded(np.zeros(130 * BLOCK, np.uint8))
        part.data[changed * BLOCK] = 1
        assert passes(part, 0, changed * BLOCK)
        assert passes(part, (changed + 1) * BLOCK, (129 - changed) * BLOCK)
        for first in range(max(0, changed - 66), changed + 1):
            assert not passes(part, first * BLOCK, (changed - first) * BLOCK + 1)


def test_a_block_is_checked_once_and_plain_memory_never():
    part = guarded(np.zeros(BLOCK, np.uint8))
    assert passes(part, 0, 1)
    part.data[5] = 1
    assert passes(part, 0, BLOCK)
    assert exposed(is_intact)(unguarded(1)[0], part.data.ctypes.data, BLOCK)

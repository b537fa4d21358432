"""Each random family's keys. They are part of the file format, so the references are exact."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import as_sets, generators, quick

from bigLSH.kernels.probers.bit_sampling import sampled_keys
from bigLSH.kernels.probers.crosspolytope import DIRECTIONS, vertex_keys
from bigLSH.kernels.probers.minhash import minhash_keys
from bigLSH.kernels.probers.pstable import pstable_keys
from bigLSH.kernels.rows import as_rows

ROWS = 9
shapes = st.tuples(st.integers(1, 5), st.integers(1, 20))


def keys_by(kernel, tables, *arguments, rows=ROWS):
    keys = np.empty((tables, rows), np.uint32)
    kernel(*arguments, keys)
    return keys.T


def mix(words):
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words = (words ^ words >> shift) * np.uint64(factor)
    return words


@quick
@given(generators, shapes, st.integers(-2, 25))
def test_pstable_keys(rng, shape, size):
    offsets, multipliers = rng.random(shape), rng.integers(0, 2**64, shape, np.uint64)
    projections = (10.0**size * rng.standard_normal((ROWS, *shape))).astype(np.float32)
    cells = np.floor((projections + offsets).clip(-1e18, 1e18)).astype(np.int64)
    expected = (cells.view(np.uint64) * multipliers).sum(axis=2) >> 33
    flat = projections.reshape(ROWS, -1)
    assert (keys_by(pstable_keys, shape[0], flat, offsets, multipliers) == expected).all()


@quick
@given(generators, shapes)
def test_vertex_keys(rng, shape):
    multipliers = rng.integers(0, 2**64, shape, np.uint64)
    projections = rng.standard_normal((ROWS, *shape, DIRECTIONS), np.float32)
    signed = np.stack([projections, -projections], axis=-1).reshape(ROWS, *shape, -1)
    expected = (signed.argmax(axis=3).astype(np.uint64) * multipliers).sum(axis=2) >> 33
    flat = projections.reshape(ROWS, -1)
    assert (keys_by(vertex_keys, shape[0], flat, multipliers) == expected).all()


@quick
@given(generators, shapes, st.integers(1, 200))
def test_sampled_keys(rng, shape, dim):
    bits, positions = rng.random((ROWS, dim)) < 0.5, rng.integers(dim, size=shape)
    words, points = rng.integers(0, 2**64, shape, np.uint64), as_rows(np.packbits(bits, axis=1))
    expected = np.bitwise_xor.reduce(bits[:, positions] * words, axis=2) >> 33
    assert (keys_by(sampled_keys, shape[0], points, positions, words) == expected).all()


@quick
@given(generators, shapes, st.integers(1, 6), st.sets(st.integers(-(2**63), 2**63 - 1)))
def test_minhash_keys(rng, shape, digits, members):
    (tables, hashes), digits = shape, min(digits, shape[1])
    members |= set(rng.integers(2**62, size=rng.choice([0, 2 * tables * hashes + 9])).tolist())
    seeds, values = rng.integers(0, 2**64, shape, np.uint64), np.array([*members], np.int64)
    minima = mix(mix(values.view(np.uint64)) ^ seeds[..., None]).min(axis=2, initial=2**64 - 1)
    expected, bits = np.zeros(tables, np.uint64), 31 // digits
    for covered in np.split(minima.T, np.arange(1, digits) * hashes // digits):
        mixed = np.zeros(tables, np.uint64)
        for minimum in covered:
            mixed = mix(mixed ^ minimum)
        expected = expected << bits | mixed >> 64 - bits
    arguments = as_rows(as_sets([{1}, members])), seeds.ravel(), digits, seeds.ravel().copy()
    assert (keys_by(minhash_keys, tables, *arguments, rows=2)[1] == expected).all()

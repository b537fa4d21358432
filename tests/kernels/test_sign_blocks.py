import struct
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick, scanned
from kernels.centres import at_the_origin
from scipy import stats

from bigLSH.codecs.residuals import Centres, CodeFilter
from bigLSH.codecs.sign_blocks import SignBlocks, SignScanner
from bigLSH.codecs.sketches import RADIUS
from bigLSH.kernels.keys import LAST_ROW
from bigLSH.kernels.stages import BATCH

BUCKET = 5
dims = st.sampled_from([64, 128, 320])


class Decoded(NamedTuple):
    vectors: np.ndarray
    constants: np.ndarray


def directions_for(dim):
    """Orthonormal columns."""
    normal = np.random.default_rng(dim).standard_normal((dim, min(128, dim - 64)))
    return np.linalg.qr(normal)[0].astype(np.float32)


def codec_for(dim, centre=None):
    """A `centre` is folded into the codes. Otherwise the scanner has the centres, all at 0."""
    panels = np.ascontiguousarray(directions_for(dim).T.reshape(-1, 32, dim).swapaxes(1, 2))
    return SignBlocks(dim, 16, at_the_origin(dim, 16 if centre is None else 0), panels)


def as_record(residuals, at_home=True, centre=None):
    rows, dim = residuals.shape
    codec, vectors = codec_for(dim, centre), residuals + (0 if centre is None else centre)
    given = residuals.astype(np.float32), vectors.astype(np.float32)
    home, away = (codec.encode(*given, block) for block in (64, 0))
    payloads = np.where(np.reshape(at_home, (-1, 1)), home, away)
    return bytes(codec.record(BUCKET << 32 | np.arange(rows), payloads))


def halves(words):
    return [(half.astype("u4") << 16).view("f4").astype(float) for half in (words >> 16, words)]


def signs_in(blocks, count):
    dim = (blocks.shape[1] - 64) // 2
    packed = blocks[:, 64:].reshape(len(blocks), -1, 2, 4, 16).transpose(0, 4, 1, 2, 3)
    groups = np.concatenate([packed & 15, packed >> 4], axis=4).reshape(16 * len(blocks), -1, 1, 16)
    signs = (groups >> np.arange(4)[:, None] & 1).reshape(-1, dim)[:count]
    constants, scales = halves(blocks[:, :64].copy().view("<u4").ravel()[:count])
    return signs, Decoded(scales[:, None] * (2 * signs - 1), constants)


def entries_of(record, dim):
    (count, at_home), words = struct.unpack_from("<II", record), 3 + 3 * dim // 32
    first = 48 + -(-at_home // 64) * 64 + -(-count // 16) * (64 + 2 * dim)
    return np.frombuffer(record, "<u4", count * words, first).reshape(count, -1)


def sketches_of(record, dim):
    """Decoded in the rows' own space, and each one's bound."""
    directions, (widest, at_home) = directions_for(dim), struct.unpack("<fI", record[-32:-24])
    size, blocks = 64 + 2 * directions.shape[1], -(-at_home // 16)
    data = np.frombuffer(record[-64 - blocks * size : -64], np.uint8).reshape(blocks, size)
    vectors, constants = signs_in(data[::-1], at_home)[1]
    return Decoded(vectors @ directions.T, constants), widest * np.abs(vectors[:, 0])


def decoded(record, dim):
    """As docs/format.md says: the rows, their 1-bit and 4-bit codes, and the latter's errors."""
    (count, at_home), size = struct.unpack_from("<II", record), 64 + 2 * dim
    first, blocks = 48 + -(-at_home // 64) * 64, -(-count // 16)
    data = np.frombuffer(record, np.uint8, blocks * size, first).reshape(blocks, size)
    (signs, coarse), entries = signs_in(data, count), entries_of(record, dim)
    planes = np.unpackbits(entries[:, 3:].copy().view(np.uint8), axis=1, bitorder="little")
    low = (planes.reshape(count, -1, 3, 64) << np.arange(3)[:, None]).sum(axis=2)
    scales = halves(entries[:, 2])[1]
    errors = (entries[:, 2] >> 24) / 72 * np.sqrt(dim) * scales
    levels = 8 * signs + low.reshape(count, dim) - 7.5
    fine = Decoded(scales[:, None] * levels, entries[:, 1].view(np.float32).astype(float))
    return entries[:, 0], coarse, fine, errors


def filtered(record, query, reach, deviations, centre=None, proves=False, **fields):
    """The scanner, and what `scanned` gives."""
    scanner = codec_for(len(query), centre).scanner(None, 1)
    rule, keys = (
        CodeFilter(0, 0, deviations=deviations, fine_deviations=deviations, proves=proves),
        (BUCKET, BUCKET),
    )
    to_centre = 0 if centre is None else np.square(query - centre).sum()
    fields = {"filed_under": BUCKET << 32, "to_centre": to_centre} | fields
    return scanner, *scanned(scanner, query, record, keys, reach, rule, **fields)


def centre_for(is_folded, rng, dim):
    return 2 * rng.standard_normal(dim) if is_folded else None


def refined(scanner, places):
    found = np.empty((len(places), 2, BATCH), np.float32)
    for place, out in zip(places, found, strict=True):
        exposed(SignScanner.refine)(scanner, np.array([place], "i8"), out)
    return found[:, :, 0].T.astype(float)


@quick
@given(generators, dims, st.integers(1, 90), st.booleans())
def test_codes_and_records_against_numpy(rng, dim, count, is_folded):
    residuals, at_home = rng.standard_normal((count, dim), np.float32), rng.random(count) < 0.8
    record = as_record(residuals, at_home, centre := centre_for(is_folded, rng, dim))
    rows, coarse, fine, errors = decoded(record, dim)
    own, homes = residuals[rows].astype(float), at_home.sum()
    radii = np.linalg.norm(own, axis=1)
    assert struct.unpack_from("<II", record) == (count, homes)
    assert sorted(rows) == list(range(count)) and at_home[rows[:homes]].all()
    assert (np.diff(radii[:homes]) <= 1e-5).all()
    tiers = np.frombuffer(record[-64:], "<f4", 8) / radii[np.arange(8) * homes // 8]
    assert not homes or ((tiers >= 1) & (tiers < 1.0001)).all()
    postings = codec_for(dim).postings(BUCKET << 32 | LAST_ROW, np.frombuffer(record, np.uint8))
    assert postings.tolist() == (BUCKET << 32 | rows.astype(int)).tolist()
    for (vectors, constants), rounding in ((coarse, 0.008), (fine, 0)):
        along = (vectors * own).sum(axis=1)
        assert np.array_equal(np.sign(vectors), np.sign(own))
        np.testing.assert_allclose(along, radii**2, rtol=0.01)  # the error is orthogonal
        exact = 2 * along - radii**2 + (2 * vectors @ centre if is_folded else 0)
        np.testing.assert_allclose(constants, exact, rtol=rounding, atol=1e-4 * dim)
        assert (constants <= exact).all()
    true = np.linalg.norm(fine.vectors - own, axis=1)
    assert (true <= 1.0001 * errors).all() and (errors < 1.08 * true).all()
    assert np.median(true / radii) < 0.15


@quick
@given(generators, dims, st.integers(1, 90))
def test_the_proofs_bounds_against_numpy(rng, dim, count):
    """Each is its deviations across the residual and its bias along it, rounded up to a byte."""
    residuals = rng.standard_normal((count, dim), np.float32)
    record = as_record(residuals)
    rows, coarse, fine, errors = decoded(record, dim)
    own = residuals[rows].astype(float).reshape(count, -1, 64)
    units = own / np.linalg.norm(own, axis=2, keepdims=True)
    words = entries_of(record, dim)
    for vectors, deviations, stored, step in (
        (coarse.vectors, 2.35, list(record[48:][:count]), np.linalg.norm(coarse[0], axis=1) / 250),
        (fine.vectors, 3.4, words[:, 2] >> 16 & 255, errors / 255),
    ):
        error = vectors.reshape(own.shape) - own
        along = (error * units).sum(axis=2, keepdims=True)
        across = np.linalg.norm(error - along * units, axis=2).max(axis=1)
        bound = deviations * across / np.sqrt(62) + np.linalg.norm(along, axis=(1, 2))
        assert (bound <= stored * step * 1.00001).all() and (
            stored * step < bound + 1.2 * step
        ).all()


@quick
@given(generators, st.sampled_from([128, 320]), st.integers(1, 90))
def test_sketches_and_their_bounds_against_numpy(rng, dim, count):
    residuals, centre = rng.standard_normal((count, dim), np.float32), centre_for(True, rng, dim)
    record = as_record(residuals, np.arange(count) % 5 < 4, centre)
    (vectors, constants), bounds = sketches_of(record, dim)
    own, directions = residuals[decoded(record, dim)[0][: len(vectors)]], directions_for(dim)
    assert len(vectors) == count - count // 5
    assert np.array_equal(np.sign(vectors @ directions), np.sign(own @ directions))
    squares, along = (own.astype(float) ** 2).sum(axis=1), (vectors * own).sum(axis=1)
    exact = 2 * along - squares + 2 * vectors @ centre
    np.testing.assert_allclose(constants, exact, rtol=0.008, atol=1e-4 * dim)
    across = np.linalg.norm(vectors - own * (along / squares)[:, None], axis=1)
    needed = 2.35 * across / np.sqrt(dim - 2) + np.abs(along - squares) / np.sqrt(squares)
    assert (constants <= exact).all() and 0.99 < (needed / bounds).max() <= 1


@quick
@given(generators, st.sampled_from([128, 320]), st.integers(1, 90), st.sampled_from([2.35, 4.7]))
def test_a_proof_drops_the_rows_whose_sketches_are_out_of_reach(rng, dim, count, deviations):
    centre, away = centre_for(True, rng, dim), rng.standard_normal(dim)
    record = as_record(rng.standard_normal((count, dim)), True, centre)
    (vectors, constants), bounds = sketches_of(record, dim)
    estimates, halves = (
        away @ away - 2 * vectors @ (away + centre) + constants,
        bounds * deviations / 2.35,
    )
    least = np.sqrt(halves**2 + estimates.clip(0)) - halves
    reach = float(np.median(least))
    scanner, read, _, places = filtered(record, away + centre, reach, deviations, centre, True)
    passed = np.unpackbits(scanner.screened[0].view(np.uint8), count=read, bitorder="little") > 0
    assert passed[least[:read] <= reach].all() and passed[places].all()
    assert not passed[least[:read] > reach + 0.1 * np.sqrt(dim)].any()  # the query is rounded


@quick
@given(generators, dims, st.integers(1, 90), st.booleans(), st.sampled_from([0.1, 3.0]))
def test_a_rows_priority_is_the_least_reach_at_which_it_passes(rng, dim, count, is_folded, wide):
    """The margin is the larger of `wide` deviations of the code's error, and 5 of the query's."""
    centre, away = centre_for(is_folded, rng, dim), rng.standard_normal(dim)
    record = as_record(rng.standard_normal((count, dim)), True, centre)
    query = away + centre if is_folded else away
    _, coarse, fine, errors = decoded(record, dim)
    scanner, read, bounds, places = filtered(record, query, np.inf, wide, centre)
    assert (read, places.tolist()) == (count, list(range(count)))
    rounded = scanner.factors[0]["step"] * scanner.rounded[0]
    slack = 2 * 5 * np.linalg.norm(query - rounded) / np.sqrt(dim)
    least, most = refined(scanner, places)
    lengths = np.linalg.norm(coarse.vectors, axis=1)
    longest = 3.5 * np.sqrt(dim) * np.abs(fine.vectors).min(axis=1) / 0.5
    for (vectors, constants), found, error, length in (
        (coarse, bounds.astype(float), 0.6 * lengths, lengths),
        (fine, least, errors, longest),
    ):
        estimates = away @ away - 2 * vectors @ rounded + constants
        margins = np.maximum(2 * wide * found * error / np.sqrt(dim), slack * length)
        np.testing.assert_allclose(found**2 + margins, estimates, rtol=1e-3)
    np.testing.assert_allclose(most**2 - 2 * most * errors / np.sqrt(dim), estimates, rtol=1e-3)
    reach = float(bounds[0]) * 1.0001
    passed = filtered(record, query, reach, wide, centre)[3]
    assert passed.tolist() == places[bounds <= reach].tolist()


@pytest.mark.parametrize("proves", [False, True])
@quick
@given(generators, dims, st.integers(-9, 9), st.booleans())
def test_a_row_passes_for_itself(proves, rng, dim, size, is_folded):
    residuals = 10.0**size * rng.standard_normal((20, dim))
    if proves:  # also for what no random rotation would give
        residuals[0], residuals[1, 1:], residuals[2] = 0, 0, residuals[2, 0]
    centre = 10.0**size * rng.standard_normal(dim) if is_folded else None
    record = as_record(residuals, True, centre)
    for place, row in enumerate(decoded(record, dim)[0]):
        query = residuals[row] + centre if is_folded else residuals[row]
        scanner, _, bounds, places = filtered(record, query, 0.0, 3.0, centre, proves)
        assert place in places and (proves or len(places) == 1)
        assert bounds[places == place] == 0 and refined(scanner, [place])[0] == 0


@pytest.mark.parametrize("deviations", [1.0, 2.0])
def test_rows_at_the_reach_are_lost_less_often_than_the_normal_tail(deviations):
    """One query's rows share its luck with the rotation, so the queries are many."""
    rng, kept = np.random.default_rng(0), 0
    for _ in range(400):
        query, away = rng.standard_normal(128), rng.standard_normal((20, 128))
        away *= 8 / np.linalg.norm(away, axis=1, keepdims=True)
        kept += len(filtered(as_record(query + away), query, 8.0, deviations)[3])
    # The margin is generous here, because part of each row's way from the query lies along it.
    assert stats.norm.sf(1.6 * deviations) < 1 - kept / 8000 < stats.norm.sf(deviations)


def test_a_scan_reads_its_own_bucket_and_refuses_a_record_of_the_wrong_size():
    record, query = as_record(np.ones((20, 64)), np.arange(20) < 7), np.ones(64)
    assert filtered(record, query, np.inf, 3.0)[1] == 20
    assert filtered(record, query, np.inf, 3.0, proves=True)[1] == 7
    assert filtered(record, query, np.inf, 3.0, filed_under=BUCKET + 1 << 32)[1] == 0
    for damaged in (record[:-4], b"\x25" + record[1:]):
        assert filtered(damaged, query, np.inf, 3.0)[1] == -1


@quick
@given(generators, st.integers(1, 200), st.floats(0, 12))
def test_a_proof_reads_the_eighths_that_hold_a_row_far_enough_from_the_centre(rng, count, least):
    residuals = rng.standard_normal((count, 64)) * rng.random((count, 1))
    far = (np.linalg.norm(residuals, axis=1) >= least).sum()
    record = as_record(residuals)
    read = filtered(record, np.ones(64), 1.0, 3.0, proves=True, to_centre=(least + 1) ** 2)[1]
    assert far <= read <= far + count / 8 + 1


@pytest.mark.parametrize("dtype", ["int8", "float32"])
@quick
@given(generators, dims, st.integers(0, 47))
def test_a_residual_is_from_the_groups_origin_and_the_buckets_offset(dtype, rng, dim, bucket):
    vector, *origins = rng.standard_normal((3, dim), np.float32)
    offsets, groups = rng.integers(-127, 128, (48, dim)).astype(dtype), np.array([0, 1, 1])
    steps, out = rng.random(48 * (dtype == "int8"), np.float32), np.empty(dim, np.float32)
    centres = Centres(np.array(origins), groups, offsets.view(np.uint8), steps)
    exposed(Centres.residual)(centres, vector.ctypes.data, bucket, out)
    offset = offsets[bucket] * (steps[bucket] if len(steps) else 1)
    np.testing.assert_allclose(out, vector - origins[groups[bucket // 16]] - offset, atol=1e-4)


@quick
@given(generators, dims, st.integers(1, 70), st.sampled_from([0, 0.5, 1]))
def test_a_record_is_unpacked_into_the_same_codes_and_into_bounds_that_hold(rng, dim, count, share):
    residuals = rng.standard_normal((count, dim)) * rng.uniform(1, 9, (count, 1))
    at_home, codec = rng.random(count) < share, codec_for(dim, np.ones(dim))
    record = as_record(residuals, at_home, np.ones(dim))
    postings, payloads = codec.unpacked(BUCKET << 32 | LAST_ROW, np.frombuffer(record, "u1").copy())
    assert bytes(codec.record(postings, payloads)) == record
    rows, radii = decoded(record, dim)[0], payloads[:, RADIUS].view(np.float32)
    assert np.array_equal(postings, BUCKET << 32 | rows.astype(np.int64))
    assert (
        np.where(radii < 0, ~at_home[rows], radii >= np.linalg.norm(residuals[rows], axis=1))
    ).all()


@quick
@given(generators, st.integers(1, 300), st.integers(1, 9))
def test_buckets_are_cut_into_the_same_records_however_their_postings_arrive(rng, count, blocks):
    codec = codec_for(64)
    codec.record_rows = 16
    postings = np.sort(rng.zipf(1.5, count).clip(0, 20) << 32 | np.arange(count))
    payloads = np.zeros((count, codec.payload_words), np.uint32)
    parts = [(postings[own], payloads[own]) for own in np.array_split(np.arange(count), blocks)]
    expected = []
    for key in np.unique(postings >> 32):
        own = postings[postings >> 32 == key].tolist()
        *full, last = (own[start : start + 16] for start in range(0, len(own), 16))
        expected += [*((part[-1], part) for part in full), (last[-1] | LAST_ROW, last)]
    records = codec.records(parts, range(count), 4096)
    found = [(key, codec.postings(key, np.asarray(record)).tolist()) for key, record in records]
    assert found == expected

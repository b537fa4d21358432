import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bigLSH
from bigLSH import NearFilter
from bigLSH.errors import InvalidInput, NotEnoughMemory

GAPS = {
    "euclidean": (0.5, 3),
    "manhattan": (0.5, 3),
    "cosine": (0.01, 6),
    "hamming": (6, 4),
    "jaccard": (0.1, 4),
}


def unit(rows, power=2):
    return rows / np.linalg.norm(rows, power, axis=1, keepdims=True)


def scattered(metric, count, rng):
    if metric == "hamming":
        return rng.random((count, 1001)) < 0.5
    if metric == "jaccard":
        return rng.integers(1 << 60, size=(count, 40))
    return 10 * rng.standard_normal((count, 48))


def moved(metric, rows, distance, rng):
    """Each row at `distance`, in a direction of its own."""
    if metric == "hamming":
        flips = np.tile(np.arange(rows.shape[1]) < int(distance), (len(rows), 1))
        return rows ^ rng.permuted(flips, axis=1)
    if metric == "jaccard":
        return rng.permuted(rows, axis=1)[:, round(distance * rows.shape[1]) :]
    steps = rng.standard_normal(rows.shape)
    if metric == "cosine":
        across = unit(steps - (steps * unit(rows)).sum(1, keepdims=True) * unit(rows))
        return (1 - distance) * unit(rows) + np.sqrt(1 - (1 - distance) ** 2) * across
    return rows + distance * unit(steps, 1 if metric == "manhattan" else 2)


def just_beyond(metric, distance):
    return distance + {"hamming": 1, "jaccard": 1 / 40}.get(metric, 1e-6)


def given_as(metric, rows):
    return rows.tolist() if metric == "jaccard" else rows


def built(metric, rows, **options):
    radius, c = GAPS[metric]
    return NearFilter.build(given_as(metric, rows), metric=metric, radius=radius, c=c, **options)


@pytest.mark.parametrize("recall", [0.8, 0.99])
@pytest.mark.parametrize("metric", GAPS)
def test_yes_at_the_radius_and_no_just_beyond_the_gap(metric, recall, tmp_path):
    rng, (radius, c) = np.random.default_rng(0), GAPS[metric]
    rows = scattered(metric, 10_000, rng)
    built(metric, rows, recall=recall).save(tmp_path / "filter")
    loaded = NearFilter.load(tmp_path / "filter")
    near, far = (
        moved(metric, rows[:2000], u, rng) for u in (radius, just_beyond(metric, c * radius))
    )
    assert loaded.maybe_near(given_as(metric, rows)).all()
    assert loaded.maybe_near(given_as(metric, near)).mean() >= (
        1 if metric == "hamming" else recall
    )
    assert loaded.maybe_near(given_as(metric, far)).mean() <= 0.01
    assert loaded.info()["bytes"] == (tmp_path / "filter").stat().st_size
    assert loaded.info()["signature_bits"] <= 640


@pytest.mark.parametrize("metric", GAPS)
def test_a_query_ringed_by_rows_just_beyond_the_gap_rarely_passes(metric):
    rng, (radius, c) = np.random.default_rng(1), GAPS[metric]
    centres = scattered(metric, 2, rng)
    ring = moved(metric, np.repeat(centres[:1], 1000, 0), just_beyond(metric, c * radius), rng)
    rows = [*given_as(metric, ring), *given_as(metric, moved(metric, centres[1:], radius, rng))]
    answers = [
        NearFilter.build(
            rows if metric == "jaccard" else np.array(rows),
            metric=metric,
            radius=radius,
            c=c,
            recall=0.9,
            false_positives=0.05,
            seed=seed,
        ).maybe_near(given_as(metric, centres))
        for seed in range(40)
    ]
    ringed, near = np.sum(answers, axis=0)
    assert ringed <= 5 and near >= 36


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(24, 700), st.integers(0, 9), st.floats(2, 12), st.integers(0, 99))
def test_hamming_never_misses_and_rejects_complements(dim, radius, c, seed):
    assume(c * radius < dim and (radius or dim > 64))
    rng = np.random.default_rng(seed)
    rows = rng.random((3000, dim)) < 0.5
    options = {"metric": "hamming", "radius": radius, "c": c, "seed": seed}
    near = moved("hamming", rows, radius, rng)
    assert NearFilter.build(rows, **options).maybe_near(near).all()
    alone = NearFilter.build(rows[:1], false_positives=1e-6, **options)
    assert not alone.maybe_near(~rows[0]).any()


def test_packed_bits_text_and_empty_points_match_their_queries(tmp_path):
    bits = np.random.default_rng(2).integers(256, size=(50, 32), dtype=np.uint8)
    packed = NearFilter.build(bits, metric="hamming", packed=True, radius=2, c=8)
    assert packed.maybe_near(np.vstack([bits[0] ^ (np.arange(32) < 2), ~bits[0]])).tolist() == [
        1,
        0,
    ]
    assert (packed.info()["dim"], packed.info()["packed"]) == (256, True)

    lines = ["the quick brown fox jumps over the lazy dog", "pack my box with five dozen jugs"]
    NearFilter.build(lines, metric="jaccard", shingle=5, radius=0.1, c=5).save(tmp_path / "text")
    text = NearFilter.load(tmp_path / "text")
    assert text.maybe_near([lines[0] + "!", "nothing like them"]).tolist() == [True, False]

    for rows, expected in (([[0.0, 0]], [True, False]), ([[1.0, 0]], [False, True])):
        cosine = NearFilter.build(np.array(rows), metric="cosine", radius=0.1, c=9)
        assert cosine.maybe_near(np.array([[0.0, 0], [7, 0]])).tolist() == expected
    sets = NearFilter.build([set(), {1}], metric="jaccard", radius=0.1, c=5)
    assert sets.maybe_near([set(), {2}]).tolist() == [True, False]


def test_a_stream_gives_the_same_filter_as_an_array(tmp_path):
    rows = scattered("euclidean", 3000, np.random.default_rng(3))
    built("euclidean", rows, threads=1).save(tmp_path / "array")
    built("euclidean", iter(np.split(rows, 30)), threads=2).save(tmp_path / "stream")
    assert (tmp_path / "array").read_bytes() == (tmp_path / "stream").read_bytes()


def test_a_long_stream_is_built_within_memory():
    def blocks():
        rng = np.random.default_rng(4)
        return (rng.random((1000, 128)) for _ in range(80))

    NearFilter.build(np.eye(2), radius=0.1, c=5)
    tracemalloc.start()
    try:
        streamed = NearFilter.build(blocks(), radius=0.1, c=5, memory="48MB")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 24e6 and len(streamed) == 80_000
    assert streamed.info()["false_positive_bound"] <= 0.01 and streamed.info()["share_read"] < 0.2
    assert streamed.maybe_near(next(blocks())).all()


def test_copies_share_one_signature():
    rows = np.tile(np.eye(3), (40_000, 1))
    copies = pickle.loads(pickle.dumps(NearFilter.build(rows, radius=0.1, c=5)))
    assert (copies.info()["rows"], copies.info()["signatures"]) == (120_000, 3)
    assert copies.maybe_near(np.eye(3)).all() and copies.maybe_near([5, 5, 5]).tolist() == [False]


def test_points_far_from_the_origin_keep_their_detail():
    rng = np.random.default_rng(5)
    rows = 1e9 + scattered("euclidean", 1000, rng)
    offset = built("euclidean", rows)
    assert offset.maybe_near(moved("euclidean", rows, 0.5, rng)).mean() >= 0.95
    assert offset.maybe_near(moved("euclidean", rows, 1.6, rng)).mean() <= 0.01


@pytest.mark.parametrize("metric", GAPS)
def test_an_empty_filter_says_no(metric, tmp_path):
    NearFilter.build(iter([]), metric=metric, radius=GAPS[metric][0], c=5).save(tmp_path / "filter")
    queries = given_as(metric, scattered(metric, 2, np.random.default_rng(6)))
    assert NearFilter.load(tmp_path / "filter").maybe_near(queries).tolist() == [False, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give radius="),
        ({"radius": 1, "c": 1.05}, "too narrow"),
        ({"radius": 0}, "too narrow"),
        ({"radius": 3, "c": 1.1, "metric": "hamming"}, "too narrow"),
        ({"radius": 64, "metric": "hamming"}, "only 64 bits"),
        ({"radius": 2, "metric": "cosine"}, "too narrow"),
        ({"radius": 1, "recall": 1}, "only a Hamming filter"),
        ({"radius": 1, "false_positives": 0}, "false_positives=0"),
        ({"radius": 1e-20}, "row 0: float64 cannot resolve"),
        ({"radius": 1, "false_positive": 0.1}, "did you mean false_positives"),
    ],
)
def test_what_cannot_be_promised_is_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        NearFilter.build(np.eye(64), **options)


def test_a_filter_too_large_for_memory_is_refused():
    rows = np.broadcast_to(np.ones(4, np.float32), (5_000_000, 4))
    with pytest.raises(NotEnoughMemory, match="5,000,000 rows"):
        NearFilter.build(rows, radius=1, memory="64MB")


@pytest.mark.parametrize("query", [[1.0, 2.0], [1.0, np.nan, 3.0]])
def test_bad_queries_are_refused(query):
    with pytest.raises(bigLSH.Error):
        NearFilter.build(np.eye(3), radius=0.1).maybe_near(query)

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bigLSH
from bigLSH.kernels.ranking import ANSWERED
from bigLSH.searching import engine

ORIGINALS, COPIES = 20_000, 600


def columns(blocks):
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


def distance(metric, a, b):
    if metric == "jaccard":
        return len(set(a) ^ set(b)) / len(set(a) | set(b))
    a, b = a.astype(float), b.astype(float)
    if metric == "cosine":
        return 1 - a @ b / np.sqrt((a @ a) * (b @ b))
    return np.linalg.norm(a - b, 2 if metric == "euclidean" else 1)


def with_near_copies(metric):
    """Rows far apart, then a near copy of each of the first few; and a radius that joins those."""
    rng = np.random.default_rng(1)
    if metric == "jaccard":
        rows = rng.integers(1 << 40, size=(ORIGINALS, 20))
        return np.vstack([rows, rows[:COPIES] + (np.arange(20) < 2)]).tolist(), 0.2
    if metric == "hamming":
        rows = rng.random((ORIGINALS, 256)) < 0.5
        flips = rng.permuted(np.tile(np.arange(256) < 6, (COPIES, 1)), axis=1)
        return np.vstack([rows, rows[:COPIES] ^ flips]), 6
    rows = rng.standard_normal((ORIGINALS, 10)) @ rng.standard_normal((10, 64))
    steps = rng.standard_normal((COPIES, 64))
    steps /= np.linalg.norm(steps, 1 if metric == "manhattan" else 2, axis=1, keepdims=True)
    if metric == "cosine":
        rows *= 20 / np.linalg.norm(rows, axis=1, keepdims=True)
    radius = 0.00126 if metric == "cosine" else 1.001
    return np.vstack([rows, rows[:COPIES] + steps]).astype(np.float32), radius


@pytest.fixture
def tallies(monkeypatch):
    """For each batch: the rows that it read, and which of its queries the tables answered."""
    seen, fill = [], engine._fill

    def watched(view, queries, planned, starts):
        stats = (hits := fill(view, queries, planned, starts)).stats
        hashed = (stats["outcome"] == ANSWERED) & (stats["method"] < len(planned.methods))
        seen.append((stats["postings"].sum() + stats["fetched"].sum(), hashed))
        return hits

    monkeypatch.setattr(engine, "_fill", watched)
    return seen


@pytest.mark.parametrize(
    ("metric", "guarantee"),
    [("euclidean", False), ("cosine", False)]
    + [(metric, True) for metric in ("euclidean", "cosine", "manhattan", "hamming", "jaccard")],
)
def test_joins_reach_the_recall_through_the_tables(tmp_path, tallies, metric, guarantee):
    points, r = with_near_copies(metric)
    options = {"radius": r} if guarantee else {}
    index = bigLSH.build(points, tmp_path / "index", metric=metric, recall=0.9, **options)
    tallies.clear()  # of the calibration
    a, b, distances = columns(index.pairs(r))
    assert np.concatenate([hashed for _, hashed in tallies]).mean() > 0.5
    assert (a < b).all() and len(set(zip(a, b, strict=True))) == len(a)
    true = [distance(metric, points[i], points[j]) for i, j in zip(a, b, strict=True)]
    assert distances == pytest.approx(true) and distances.max() <= r
    least = COPIES * 0.9 - 3 * np.sqrt(COPIES * 0.09)
    assert (b - a == ORIGINALS).sum() >= least

    ids, group, keep, distances = columns(index.groups(r))
    assert (ids == np.arange(len(points))).all() and keep[group].all()
    assert (ids - group == ORIGINALS).sum() >= least
    true = [distance(metric, points[i], points[group[i]]) for i in ids[~keep]]
    assert distances[~keep] == pytest.approx(true) and distances.max() <= r


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.integers(2, 400), st.integers(1, 40), st.sampled_from([0, 1, 2.5, 5, 100]), st.integers(0, 9)
)
def test_exact_joins_agree_with_brute_force(tmp_path_factory, count, spread, r, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("join") / "index"
    points = rng.integers(spread, size=(count, 2)).astype(np.float32)
    bigLSH.build(points, path)
    index = bigLSH.open(path, "r+")
    index.delete(np.arange(1, count, 7))
    live = [row for row in range(count) if row % 7 != 1]
    between = np.linalg.norm(points[:, None].astype(float) - points, axis=2)

    index = bigLSH.open(path, memory="100kB")
    found = [pair for block in index.pairs(r, recall=1) for pair in zip(*block, strict=True)]
    close = [(a, b, between[a, b]) for a in live for b in live if a < b and between[a, b] <= r]
    assert sorted(found) == close

    kept, expected = [], []
    for row in live:
        group = next((other for other in kept if between[other, row] <= r), row)
        kept += [row] * (group == row)
        expected.append((row, group, group == row, between[group, row]))
    assert list(zip(*columns(index.groups(r, recall=1)), strict=True)) == expected


def test_a_chain_does_not_merge_its_ends(tmp_path):
    index = bigLSH.build(np.array([[0.0], [1], [2], [3]]), tmp_path / "index", ids=list("abcd"))
    assert [column.tolist() for column in columns(index.groups(1))] == [
        list("abcd"),
        list("aacc"),
        [True, False, True, False],
        [0, 1, 0, 1],
    ]
    assert [column.tolist() for column in columns(index.pairs(1))][:2] == [list("abc"), list("bcd")]


@pytest.mark.parametrize("options", [{}, {"radius": 0.01}, {"radius": 0.01, "recall": 1}])
@pytest.mark.parametrize(("clumps", "shuffled"), [(1, False), (40, False), (40, True)])
def test_clumps_cost_work_in_proportion_to_their_rows(tmp_path, tallies, options, clumps, shuffled):
    rng, count = np.random.default_rng(2), 30_000
    labels = np.concatenate([np.arange(100), 100 + np.arange(count) * clumps // count])
    labels = rng.permutation(labels) if shuffled else labels
    points = rng.standard_normal((100 + clumps, 16)).astype(np.float32)[labels]
    index = bigLSH.build(points, tmp_path / "index", **options)
    tallies.clear()
    _, group, keep, _ = columns(index.groups(0.01))
    assert (group == np.unique(labels, return_index=True)[1][labels]).all()
    assert keep.sum() == 100 + clumps
    assert sum(work for work, _ in tallies) < 300 * count


def test_rows_around_a_clump_do_not_each_list_it(tmp_path, monkeypatch):
    rng, around, clump = np.random.default_rng(4), 1000, 10_000
    points = rng.standard_normal((around, 64))
    points *= 0.95 / np.linalg.norm(points, axis=1, keepdims=True)
    points = np.vstack([points, np.zeros((clump, 64)), rng.normal(10, 1, (3000, 64))])
    index = bigLSH.build(points.astype(np.float32), tmp_path)
    listed, fill = [], engine._fill

    def watched(*given):
        listed.append((hits := fill(*given)).stats["count"].sum())
        return hits

    monkeypatch.setattr(engine, "_fill", watched)
    _, _, keep, _ = columns(index.groups(1.0))
    assert not keep[around:][:clump].any() and keep[-3000:].all()
    assert sum(listed) < 0.6 * around * clump


@pytest.mark.parametrize(
    ("ask", "expected"),
    [
        (lambda index: index.pairs(0), 200 * 199 // 2),
        (lambda index: index.join(np.ones((100, 2)), 0), 100 * 200),
        (lambda index: index.neighbours(100), 200 * 100),
    ],
)
def test_long_ids_are_streamed_within_memory(tmp_path, ask, expected):
    ids, memory = [f"{row:01000}" for row in range(200)], 4_000_000
    bigLSH.build(np.ones((200, 2), np.float32), tmp_path / "index", ids=ids)
    index = bigLSH.open(tmp_path / "index", memory=memory)
    blocks = [(a[:, None] if b.ndim > 1 else a, b) for a, b, _ in ask(index)]
    found = [pair for block in blocks for pair in np.broadcast(*block)]
    assert len(set(found)) == len(found) == expected and {b for _, b in found} <= set(ids)
    tracemalloc.start()
    try:
        assert sum(b.size for _, b, _ in ask(index)) == expected
        assert tracemalloc.get_traced_memory()[1] < memory
    finally:
        tracemalloc.stop()


def test_many_text_ids_keep_their_order(tmp_path):
    ids = [f"d{row}" for row in range(10_000)]
    index = bigLSH.build(np.arange(10_000.0)[:, None], tmp_path / "index", ids=ids, radius=0.1)
    assert index.search([-1.0], 10_000).ids.tolist() == ids


def test_a_crowd_is_joined_within_memory(tmp_path):
    count, memory = 400_000, 4_000_000
    bigLSH.build(np.ones((count, 2), np.float32), tmp_path / "index", radius=0.01)
    index = bigLSH.open(tmp_path / "index", memory=memory)
    next(index.pairs(0))
    tracemalloc.start()
    try:
        dropped = sum(int((group == 0).sum()) - keep.sum() for _, group, keep, _ in index.groups(0))
        partners = 0
        for a, b, _ in index.pairs(0):
            if a[0] > 0:
                break
            partners += int(b.sum())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (dropped, partners) == (count - 1, count * (count - 1) // 2)
    assert peak < memory
    assert [path.name for path in tmp_path.iterdir()] == ["index"]


def test_a_join_sees_the_commit_at_its_call(tmp_path):
    bigLSH.build(np.zeros((3, 2)), tmp_path / "index")
    index = bigLSH.open(tmp_path / "index", "r+")
    pairs, groups = index.pairs(0), index.groups(0)
    index.delete([0, 1, 2])
    index.compact()
    assert columns(pairs)[1].tolist() == [1, 2, 2]
    assert columns(groups)[1].tolist() == [0, 0, 0]
    assert list(index.pairs(0)) == list(index.groups(0)) == []


@pytest.mark.parametrize("join", ["pairs", "groups"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "without a radius"),
        ({"r": -1}, "r=-1"),
        ({"r": 1, "recall": 2}, "recall=2"),
        ({"r": 1, "threads": 0}, "threads=0"),
    ],
)
def test_bad_arguments_are_refused_before_iteration(tmp_path, join, arguments, message):
    index = bigLSH.build(np.eye(3), tmp_path / "index")
    with pytest.raises(bigLSH.Error, match=message):
        getattr(index, join)(**arguments)


@pytest.mark.parametrize("clumps", [1, 30, 2000])
def test_long_sets_are_grouped_without_listing_a_clump_twice(tmp_path, tallies, clumps):
    rng, count = np.random.default_rng(3), 4000
    labels = rng.integers(clumps, size=count)
    sets = rng.integers(1 << 40, size=(clumps, 150))[labels]
    sets[:, :2] = rng.integers(1 << 40, size=(count, 2))
    index = bigLSH.build(sets, tmp_path / "index", metric="jaccard", radius=0.2)
    _, group, _, _ = columns(index.groups(recall=0.9999))
    _, firsts, places = np.unique(labels, return_index=True, return_inverse=True)
    assert (group == firsts[places]).all()
    assert sum(work for work, _ in tallies) < 300 * count


def test_a_batch_goes_in_parts_that_grow_only_while_they_are_quick(monkeypatch):
    clock, sizes = [0], []
    monkeypatch.setattr(engine, "now", lambda: clock[0])
    for part in engine._parts(np.arange(160), 8, 40):
        sizes.append(len(part))
        clock[0] += 10**9 * (100 in part)
    assert sizes == [8, 16, 32, 40, 40, 8, 16]


def test_the_last_parts_are_short_where_threads_share_them():
    parts = list(engine._parts(np.arange(10_000), 1250, 1250, threads=2))
    assert np.array_equal(np.concatenate(parts), np.arange(10_000))
    assert len(parts[0]) == 1250 and max(map(len, parts[-3:])) <= 32

"""Joins in the order of a learned table's buckets."""

import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import distances, folded

import bigLSH
from bigLSH.kernels.keys import keys_in, rows_in
from bigLSH.kernels.request import NEAREST, Request
from bigLSH.kernels.rows import as_rows
from bigLSH.memory import Budget
from bigLSH.progress import Progress
from bigLSH.searching import join as joins
from bigLSH.searching import regrouping, rehearsal
from bigLSH.searching.bucket_join import BucketJoin
from bigLSH.searching.reader import Reader

ROWS = 24_000


def columns(blocks):
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


def triples(blocks):
    return sorted(zip(*(own.tolist() for own in columns(blocks)), strict=True))


@pytest.fixture
def answered(monkeypatch):
    """Which rows of each window their buckets answered."""
    seen, nearest = [], BucketJoin.nearest

    def watched(self, rows):
        seen.append((hits := nearest(self, rows)).stats["count"] > 0)
        return hits

    monkeypatch.setattr(BucketJoin, "nearest", watched)
    return seen


@pytest.fixture(scope="module")
def changed(tmp_path_factory):
    """An index with two segments, rows in none, and deletions; its points, and its live rows."""
    points = np.random.default_rng(0).permutation(folded(ROWS))
    path = tmp_path_factory.mktemp("buckets") / "index"
    bigLSH.build(points[:21_000], path)
    with bigLSH.open(path, "r+") as index:
        index.add(points[21_000:-20])
        index.add(points[-20:])
        index.delete(np.arange(0, ROWS, 11))
    manifest = Reader(path).manifest()
    assert len(manifest.tables) > 1 and manifest.indexed_rows < manifest.rows
    return path, points, np.flatnonzero(np.arange(ROWS) % 11)


def check_graph(blocks, points, live, recall, metric="euclidean"):
    ids, nearest, found = columns(blocks)
    assert np.array_equal(np.sort(ids), live) and np.isin(nearest, live).all()
    assert (nearest != ids[:, None]).all() and (np.diff(np.sort(nearest)) > 0).all()
    assert (np.diff(found) >= 0).all()
    tried, k = np.random.default_rng(1).permutation(len(ids))[:600], nearest.shape[1]
    true = distances(points[ids[tried]], points[live], metric)
    places = np.searchsorted(live, nearest[tried])
    np.testing.assert_allclose(found[tried], np.take_along_axis(true, places, 1), 1e-9, 1e-12)
    shares = (found[tried] <= np.partition(true, k)[:, k : k + 1] + 1e-9).mean(axis=1)
    assert shares.mean() >= recall - 2 * shares.std() / np.sqrt(len(shares))


@pytest.mark.parametrize(("k", "recall"), [(1, 0.9), (10, 0.8), (10, 0.99), (60, 0.95)])
def test_the_recall_holds_after_changes(changed, answered, k, recall):
    path, points, live = changed
    check_graph(bigLSH.open(path).neighbours(k, recall=recall), points, live, recall)
    assert np.concatenate(answered).mean() > 0.9


def test_a_filter_holds_on_both_sides(changed, answered):
    path, points, live = changed
    check_graph(bigLSH.open(path).neighbours(5, only=live[::2]), points, live[::2], 0.95)
    assert answered


@pytest.mark.parametrize(("metric", "dtype"), [("cosine", np.float16), ("euclidean", np.int8)])
def test_copies_and_tight_clusters_get_true_neighbours(tmp_path, answered, metric, dtype):
    """A sieve cannot tell the rows of a tight cluster apart, and so leaves them to the search."""
    points = 3 * folded(12_000, 37)
    points[:300] = points[0]
    points[300:900] = 100 + np.random.default_rng(0).integers(2, size=(600, 37))
    points = points.astype(dtype)
    index = bigLSH.build(points, tmp_path, metric=metric)
    check_graph(index.neighbours(), points, np.arange(len(points)), 0.95, metric)
    assert 0.9 < np.concatenate(answered).mean() < 0.99


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.integers(1, 20), st.integers(1, 70), st.integers(0, 99))
def test_no_row_of_the_probed_buckets_is_nearer(changed, k, count, seed):
    path, points, live = changed
    view = Reader(path).view()
    request = Request(NEAREST, view.everything, 0.9, k=k)
    own = BucketJoin(joins.Join(view, request, Budget(10**9), Progress(), path.parent))
    own._most = 1 + seed % 5
    own.recode()
    rows = np.random.default_rng(seed).choice(live, count, replace=False)
    hits, probes = own.nearest(rows), own._probes(rows, np.empty(1))
    filed = view.family.hash(points[live]).keys
    for slot in np.flatnonzero(hits.stats["count"]):
        keys = keys_in(probes[rows_in(probes) == slot]) % view.family.numbered_keys
        assert len(keys) == own._most and keys[0] == filed[0, live == rows[slot]]
        met = live[np.isin(filed, keys).any(axis=0) & (live != rows[slot])]
        true = np.sort(distances(points[rows[[slot]]], points[met])[0])[:k]
        assert (hits.distances[k * slot :][: len(true)] <= true + 1e-9).all()
    assert hits.stats["count"].mean() > 0.8 * k


def test_memory_and_threads_change_no_answer(changed, answered, tmp_path):
    def graph(blocks):
        ids, nearest, _ = columns(blocks)
        return nearest[np.argsort(ids)]

    path, memory = changed[0], 8_000_000
    expected = graph(bigLSH.open(path).neighbours(3, threads=2))
    small = bigLSH.open(path, memory=memory, scratch=tmp_path)
    tracemalloc.start()
    try:
        assert np.array_equal(graph(small.neighbours(3, threads=1)), expected)
        assert tracemalloc.get_traced_memory()[1] < memory
    finally:
        tracemalloc.stop()
    assert len(answered) > 10 and not list(tmp_path.iterdir())


def test_without_scratch_each_row_searches(changed, answered, tmp_path, monkeypatch):
    path, points, live = changed
    monkeypatch.setattr(joins, "machine_memory", lambda: 0)
    (tmp_path / "file").touch()
    index = bigLSH.open(path, memory="4MB", scratch=tmp_path / "file")
    check_graph(index.neighbours(), points, live, 0.95)
    assert not answered


def test_sorting_on_disk_changes_no_pair(changed, tmp_path, monkeypatch):
    path, points, live = changed
    index = bigLSH.open(path, memory="8MB", scratch=tmp_path)
    others, names = points[:6000] + np.float32(0.1), [f"n{row}" for row in range(6000)]
    expected = triples(index.pairs(5)), triples(index.join(others, 5, ids=names))
    true = distances(points[live[:1000]], points[live])
    close = {(live[a], live[b]) for a, b in np.argwhere(true <= 5) if a < b}
    assert len(close & {pair[:2] for pair in expected[0]}) >= 0.95 * len(close) > 300

    merges, merged = [], regrouping.merged

    def watched(file, heads, size):
        runs, blocks = len(heads), list(merged(file, heads, size))
        if blocks:
            own = columns(blocks)[1].astype(np.float64)
            groups = Reader(path).view().family.groups_of(as_rows(own), len(own))
            merges.append((runs > 1, (np.diff(groups) >= 0).all()))
        return blocks

    monkeypatch.setattr(joins, "machine_memory", lambda: 0)
    monkeypatch.setattr(regrouping, "merged", watched)
    assert (triples(index.pairs(5)), triples(index.join(others, 5, ids=names))) == expected
    assert merges == [(True, True)] * 2
    assert not list(index.join(others[:0], 5)) and not list(tmp_path.iterdir())


@pytest.mark.parametrize(("is_cached", "most_listed"), [(True, 254), (False, 1)])
def test_groups_ask_bucket_by_bucket(changed, tmp_path, monkeypatch, is_cached, most_listed):
    """With short lists, many rows must ask again, between those whose pairs are known."""
    path, points, live = changed
    index, asked, later = bigLSH.open(path, memory="8MB", scratch=tmp_path), [], joins.Join.later

    def watched(self, rows, points, planned):
        asked.append(0 if planned.is_ordered else len(rows))
        return later(self, rows, points, planned)

    monkeypatch.setattr(joins.Join, "later", watched)
    monkeypatch.setattr(joins, "machine_memory", lambda: 1e12 * is_cached)
    monkeypatch.setattr(rehearsal, "_MOST_LISTED", most_listed)
    ids, group, keep, found = columns(index.groups(5, recall=0.99))
    assert np.array_equal(ids, live) and np.isin(group, ids[keep]).all()
    assert (group[~keep] < ids[~keep]).all() and found.max() <= 5 and (~keep).sum() > 1000
    true = np.linalg.norm(points[ids].astype(float) - points[group], axis=1)
    np.testing.assert_allclose(found, true, 1e-9)
    tried = ids[keep][::8]
    left = (distances(points[tried], points[ids[keep]]) <= 5).sum() - len(tried)
    assert 8 * left / 2 < 0.02 * (~keep).sum()
    assert (sum(asked) < 0.05 * (~keep).sum()) == (most_listed > 1)
    assert not list(tmp_path.iterdir())


def test_no_thread_runs_between_the_blocks_of_the_graph(tmp_path, answered):
    index, before = bigLSH.build(folded(ROWS), tmp_path / "index"), threading.active_count()
    assert {threading.active_count() for _ in index.neighbours(5, threads=2)} == {before}
    assert len(answered) > 1

"""Inner product against NumPy, in one index and in shards."""

import numpy as np
import pytest
from distributed import Client
from reference import floor_for, folded

import bigLSH
from bigLSH.errors import InvalidInput

ROWS = 8000


def distances(queries, points):
    return -(np.asarray(queries, float) @ np.asarray(points, float).T)


def made(rows, dtype=np.float32, seed=0):
    """Rows of unequal lengths, the first of them zero."""
    lengths = np.random.default_rng(seed).uniform(0.5, 1.5, (rows, 1))
    lengths[0] = 0
    return (folded(rows, seed=seed) * lengths).astype(dtype)


def assert_searches(index, queries, points, ids=None, promises=("measured", "proved")):
    true, ids = distances(queries, points), np.arange(len(points)) if ids is None else ids
    least = np.sort(true)[:, :10]
    np.testing.assert_allclose(index.search(queries, recall=1).distances, least, 1e-9, 1e-9)
    for promise in promises:
        guarantee = promise == "proved"
        found = index.search(queries, guarantee=guarantee)
        own = np.take_along_axis(true, np.searchsorted(ids, found.ids), 1)
        np.testing.assert_allclose(found.distances, own, 1e-9, 1e-9)
        hashed = np.array(found.promise) == promise
        assert hashed.mean() > 0.5 and not (guarantee and "measured" in found.promise)
        assert (own <= least[:, -1:])[hashed].mean() >= floor_for(0.95, hashed.sum())


def assert_ranges(index, queries, points):
    true = distances(queries, points)
    r = float(np.median(true.min(axis=1))) * 0.999
    assert r < 0
    expected = [set(np.flatnonzero(row <= r).tolist()) for row in true]
    assert [set(own.ids.tolist()) for own in index.within(queries, r, recall=1)] == expected
    answerable = sum(map(bool, expected))
    for guarantee in (False, True):
        within, near = (ask(queries, r, guarantee=guarantee) for ask in (index.within, index.near))
        for results in (within, near):
            assert all(set(own.ids) <= ids for own, ids in zip(results, expected, strict=True))
        shares = [len(own) / len(ids) for own, ids in zip(within, expected, strict=True) if ids]
        assert np.mean(shares) >= floor_for(0.95, answerable)
        assert sum(map(len, near)) / answerable >= floor_for(0.95, answerable)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
def test_queries_find_the_largest_products(tmp_path, dtype):
    points, queries = made(ROWS, dtype), made(200, seed=1)
    index = bigLSH.build(points, tmp_path / "i", metric="dot")
    assert_searches(index, queries, points)
    assert_ranges(index, queries, points)
    for guarantee in (False, True):
        zero = np.zeros(points.shape[1])
        assert index.search(zero, guarantee=guarantee).distances.tolist() == [0] * 10
        assert len(index.within(zero, 0, guarantee=guarantee)) >= 0.95 * ROWS
        assert not index.near(zero, -1e-9, guarantee=guarantee)


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """Then given enough rows to enter the tables, and too few for a new calibration."""
    folder, points = tmp_path_factory.mktemp("grown") / "i", made(ROWS)
    later = np.vstack([1000 * made(3, seed=2), 0 * points[:100], made(200, seed=3)])
    bigLSH.build(points, folder, metric="dot")
    bigLSH.open(folder, "r+").add(later)
    return bigLSH.open(folder), np.vstack([points, later]), made(200, seed=1)[1:]


@pytest.mark.parametrize("guarantee", [False, True])
def test_a_later_row_far_longer_than_any_before_is_found(grown, guarantee):
    index, points, queries = grown
    best = distances(queries, points).argmin(axis=1)
    assert (best >= ROWS).mean() > 0.3
    found = index.search(queries, 1, guarantee=guarantee).ids[:, 0]
    assert (found == best).mean() >= floor_for(0.95, len(queries))


@pytest.mark.parametrize("longer", [1.2, 2, 10])
def test_later_rows_a_little_longer_are_found_before_the_next_calibration(tmp_path, longer):
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(100, 128))
    points, later, queries = (
        rng.choice(centres, rows) + 1.5 * rng.normal(size=(rows, 128)) for rows in (ROWS, 300, 300)
    )
    bigLSH.build(points, tmp_path, metric="dot")
    bigLSH.open(tmp_path, "r+").add(longer * later)
    true = distances(queries, np.vstack([points, longer * later]))
    found = bigLSH.open(tmp_path).search(queries, 3, recall=0.9).ids
    best = true.argsort(axis=1)[:, :3]
    is_found = (best[:, :, None] == found[:, None]).any(axis=2)
    assert is_found[best >= ROWS].mean() >= floor_for(0.9, (best >= ROWS).sum())


def test_deleting_the_best_rows_and_compacting(grown, tmp_path):
    index, points, queries = grown
    index.backup(tmp_path / "i")
    index, best = bigLSH.open(tmp_path / "i", "r+"), distances(queries, points).argmin(axis=1)
    index.delete(best)
    live = np.setdiff1d(np.arange(len(points)), best)
    assert_searches(index, queries, points[live], live, ["measured"])
    # Until compact, the long rows widen the proof's bound, so it may give way to a scan.
    proved = index.search(queries, guarantee=True)
    assert np.isin(proved.ids, live).all() and set(proved.promise) <= {"proved", "exact"}
    index.compact()
    assert_searches(index, queries, points[live], live)


def test_pairs_take_any_radius(tmp_path):
    def listed(r, **terms):
        blocks = index.pairs(r, **terms)
        return {pair for a, b, _ in blocks for pair in zip(a.tolist(), b.tolist(), strict=True)}

    def expected(r):
        return set(map(tuple, np.argwhere(np.triu(true <= r, 1)).tolist()))

    points = made(3000)
    index, true = bigLSH.build(points, tmp_path / "i", metric="dot"), distances(points, points)
    r = float(np.quantile(true, 0.001)) * 0.999
    assert r < 0 and listed(r, recall=1) == expected(r)
    for guarantee in (False, True):
        found = listed(r, guarantee=guarantee)
        assert found <= expected(r) and len(found) >= 0.94 * len(expected(r))
    index, true = bigLSH.build(points[:50], tmp_path / "few", metric="dot"), true[:50, :50]
    assert listed(0) == expected(0) < expected(100) == listed(100)


def test_what_has_no_meaning_is_refused(tmp_path):
    points = made(50)
    index = bigLSH.build(points, tmp_path / "i", metric="dot", c=1)
    for call in (
        lambda: index.search(points, c=1.5),
        lambda: index.near(points, -1, 2),
        lambda: index.groups(-1),
        lambda: bigLSH.build(points, tmp_path / "other", metric="dot", radius=1),
        lambda: bigLSH.plan(points, metric="dot", radius=-1),
        lambda: bigLSH.plan(points, metric="dot", c=2),
        lambda: bigLSH.NearFilter.build(points, metric="dot", radius=1),
    ):
        with pytest.raises(InvalidInput, match="no meaning under metric='dot'"):
            call()
    with pytest.raises(InvalidInput, match="give a finite number"):
        index.within(points, np.nan)


def test_shards_answer_with_both_promises(tmp_path):
    points, queries = made(2 * ROWS), made(200, seed=1)
    with Client(n_workers=1, processes=False, dashboard_address="127.0.0.1:0") as client:
        index = bigLSH.dask.build(points, tmp_path / "i", client=client, shards=2, metric="dot")
        assert_searches(index, queries, points)
        assert_ranges(index, queries, points)
        with pytest.raises(InvalidInput, match="no meaning under metric='dot'"):
            index.near(queries, -1, 2)


def test_queries_that_point_along_the_drift_of_added_rows_get_their_recall(tmp_path):
    rng = np.random.default_rng(0)
    points, queries = (rng.standard_normal((rows, 192), np.float32) for rows in (14_000, 100))
    points[:, 0], queries[:, 0] = np.sort(3 * points[:, 0]), 6
    bigLSH.build(points[:10_000], tmp_path / "index", metric="dot")
    index = bigLSH.open(tmp_path / "index", "r+")
    index.add(points[10_000:])
    found, true = index.search(queries, 1000, recall=0.8), np.sort(distances(queries, points))
    assert set(found.promise) == {"measured"}
    assert (found.distances <= true[:, 999:1000] + 1e-9).mean() >= 0.8

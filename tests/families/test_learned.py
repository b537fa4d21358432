import numpy as np
import pytest
from reference import distances, floor_for, folded, hashed_among, nearest, recall_of

import bigLSH
from bigLSH import costs
from bigLSH.searching import engine

ROWS, QUERIES = 30_000, 500
RECALLS = (0.8, 0.9, 0.95, 0.99)
POINTS, LIKE_DATA = folded(ROWS), folded(QUERIES, seed=1)


@pytest.fixture(scope="module", params=["euclidean", "cosine"])
def index(request, tmp_path_factory):
    return bigLSH.build(POINTS, tmp_path_factory.mktemp("learned"), metric=request.param)


def queries_of(kind):
    rng = np.random.default_rng(2)
    first, second = POINTS[rng.integers(ROWS, size=(2, QUERIES))]
    noise = rng.normal(size=first.shape) * rng.uniform(0.01, 0.6, (QUERIES, 1))
    return {
        "like the data": LIKE_DATA,
        "near-copies": first + noise,
        "means": (first + second) / 2,
        "shuffled": rng.permuted(first, axis=1),
    }[kind]


def assert_delivers(index, queries, points, ks=(1, 10), least_hashed=0.95, **options):
    truth = nearest(queries, points, max(ks), index.info()["metric"])
    for k in ks:
        for recall in RECALLS:
            found = index.search(queries, k, recall=recall, **options)
            delivered = recall_of(found, truth, least_hashed)
            assert delivered >= floor_for(recall, len(queries)), (k, recall)


@pytest.mark.parametrize("kind", ["like the data", "near-copies", "means", "shuffled"])
def test_search_delivers_the_recall_asked(index, kind):
    assert_delivers(index, queries_of(kind), POINTS, ks=(1, 10, 100))


def test_it_is_the_default_and_reads_little_for_a_lower_recall(index):
    low, high = (index.search(LIKE_DATA, 10, recall=recall) for recall in (0.8, 0.99))
    assert index.info()["family"] == "learned"
    assert low.promise.count("measured") > 0.99 * QUERIES
    assert low.stats.postings.mean() < 0.6 * high.stats.postings.mean() < 0.1 * ROWS
    assert low.stats.fetched.mean() < 40


@pytest.mark.parametrize("rank", [1, 30, 1000])
def test_within_delivers_the_recall_asked(index, rank):
    exact = distances(LIKE_DATA, POINTS, index.info()["metric"])
    radius = float(np.median(np.partition(exact, rank - 1)[:, rank - 1]))
    for recall in RECALLS:
        results = index.within(LIKE_DATA, radius, recall=recall)
        assert all((exact[i, r.ids] <= radius * (1 + 1e-9)).all() for i, r in enumerate(results))
        hashed = hashed_among([result.promise for result in results], 0.95 if rank < 1000 else 0.5)
        found = np.array([len(result) for result in results])[hashed].sum()
        assert found / (exact[hashed] <= radius).sum() >= floor_for(recall, QUERIES)


def test_info_counts_the_postings_of_rows_that_are_in_two_buckets(index):
    view = index._reader.view()
    filed = np.count_nonzero(view.family.hash(POINTS).keys >= 0)
    assert index.info()["postings"] == filed > ROWS


def test_a_stored_row_always_finds_itself(index):
    assert not index.search(POINTS, 1, recall=0.5).distances.any()
    for row, found in enumerate(index.within(POINTS[::7], 0, recall=0.5)):
        assert 7 * row in found.ids


def test_near_needs_a_radius_and_answers_by_the_calibrated_rule(index):
    with pytest.raises(bigLSH.Error, match="r="):
        index.near(LIKE_DATA[0])
    closest = nearest(LIKE_DATA, POINTS, 1, index.info()["metric"])[:, 0]
    radius = float(np.median(closest))
    results = index.near(LIKE_DATA[closest <= radius], r=radius, c=1.05, recall=0.9)
    assert np.mean([len(result) for result in results]) >= floor_for(0.9, len(results))
    assert all((result.distances <= 1.05 * radius).all() for result in results)
    assert {result.promise for result in results} == {"measured"}


@pytest.mark.parametrize("share", [0.5, 0.1, 0.01, 0.001])
@pytest.mark.parametrize("scattered", [True, False])
def test_only_keeps_the_recall(index, share, scattered, monkeypatch):
    # So few rows would be scanned at once, which says nothing of the stop rule.
    monkeypatch.setattr(costs, "FILTERED_ROWS", 0)
    monkeypatch.setattr(
        engine, "_worth_trying", lambda view, own, *_: view.family.methods(own, view)
    )
    order = np.random.default_rng(3).permutation(ROWS) if scattered else POINTS[:, 0].argsort()
    only = order[: int(share * ROWS)]
    least_hashed = {0.5: 0.95, 0.1: 0.4}.get(share, 0)  # a scan of a few rows is the right choice
    assert_delivers(index, LIKE_DATA[::2], POINTS[only], least_hashed=least_hashed, only=only)


def hole(share):
    return distances(POINTS[:1], POINTS)[0].argsort()[: int(share * ROWS)]


@pytest.mark.parametrize("share", [0.01, 0.3])
def test_excluding_all_around_the_query_keeps_the_recall(index, share):
    gone = hole(share)
    assert_delivers(index, POINTS[gone[:300]], np.delete(POINTS, gone, 0), exclude=gone)


def test_deleting_all_around_the_query_keeps_the_recall(tmp_path):
    bigLSH.build(POINTS, tmp_path)
    index, gone = bigLSH.open(tmp_path, "r+"), hole(0.04)
    index.delete(gone)
    assert_delivers(index, POINTS[gone[:300]], np.delete(POINTS, gone, 0))


@pytest.mark.parametrize(("start", "family"), [(0, "learned"), (300, "learned"), (300, "e2lsh")])
def test_recall_holds_after_growing_a_hundredfold(tmp_path, start, family):
    bigLSH.build(POINTS[:start], tmp_path, family=family)
    index = bigLSH.open(tmp_path, "r+")
    for block in np.array_split(POINTS[start:], 6):  # each brings clusters not seen before
        index.add(block)
    assert_delivers(index, LIKE_DATA, POINTS, least_hashed=0.95 if family == "learned" else 0.6)
    proved = index.search(LIKE_DATA, guarantee=True)
    assert "measured" not in proved.promise
    assert recall_of(proved, nearest(LIKE_DATA, POINTS, 10)) >= floor_for(0.95, QUERIES)


@pytest.mark.parametrize("added", [1000, 12_000])
def test_recall_holds_for_rows_from_elsewhere(tmp_path, added):
    bigLSH.build(POINTS, tmp_path)
    index, elsewhere = bigLSH.open(tmp_path, "r+"), folded(added, seed=4)[:, ::-1] * 0.5 + 3
    index.add(elsewhere)
    assert_delivers(index, LIKE_DATA[:, ::-1] * 0.5 + 3, np.vstack([POINTS, elsewhere]))

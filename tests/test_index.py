import json

import numpy as np
import pytest
from reference import distances, folded, nearest

import bigLSH
from bigLSH.kernels.request import NEVER
from bigLSH.searching import scanning

POINTS, QUERIES = folded(20_000), folded(100, seed=1)


@pytest.fixture(scope="module", params=["learned", "e2lsh"])
def index(request, tmp_path_factory):
    return bigLSH.build(POINTS, tmp_path_factory.mktemp("index"), family=request.param)


def test_recall_one_is_an_exact_scan(index):
    found, exact = index.search(QUERIES, 7, recall=1), distances(QUERIES, POINTS)
    np.testing.assert_array_equal(found.ids, exact.argsort()[:, :7])
    np.testing.assert_allclose(found.distances, np.sort(exact)[:, :7], rtol=1e-12)
    assert found.promise == ["exact"] * 100
    assert found.recall.tolist() == [1] * 100


def test_a_batch_answers_as_single_queries_do_on_any_threads(index):
    one, many = (index.search(QUERIES, 5, threads=threads) for threads in (1, 3))
    singles = [index.search(query, 5) for query in QUERIES]
    np.testing.assert_array_equal(one.ids, many.ids)
    np.testing.assert_array_equal(one.ids, [single.ids for single in singles])
    assert one.promise == [single.promise for single in singles]
    assert one.stats.fetched.tolist() == [single.stats["fetched"] for single in singles]
    assert {single.recall for single in singles} - {1} == {0.95}


def test_c_trades_distance_for_work(index):
    loose, tight = (index.search(QUERIES, 10, c=c, recall=0.99) for c in (1.5, 1))
    assert (loose.distances <= 1.5 * nearest(QUERIES, POINTS, 10)).mean() >= 0.98
    assert loose.stats.probes.sum() < tight.stats.probes.sum()


@pytest.mark.parametrize("recall", [0.99, 1])
def test_within_returns_small_and_huge_answers_whole_and_in_order(index, recall):
    queries = np.vstack([QUERIES[:20], QUERIES[:1] + 1000])
    exact = distances(queries, POINTS)
    results = index.within(queries, 40, recall=recall)
    assert max(map(len, results)) > 16_384
    assert sum(map(len, results)) >= recall * (exact <= 40).sum()
    for own, result in zip(exact, results, strict=True):
        np.testing.assert_allclose(result.distances, own[result.ids], rtol=1e-12)
        assert (np.diff(result.distances) > 0).all()
        assert (result.distances <= 40).all()


@pytest.mark.parametrize("options", [{}, {"radius": 5}])
def test_the_radius_is_inclusive(tmp_path, options):
    index = bigLSH.build([[0, 0], [3, 4], [6, 8]], tmp_path, **options)
    found = index.within([0, 0], 5, recall=0.9999)
    assert (found.ids.tolist(), found.distances.tolist()) == ([0, 1], [0, 5])


def test_only_and_exclude(index):
    assert sorted(index.search(QUERIES[0], 10, only=[7, 19_000, 10**9]).ids) == [7, 19_000]
    assert index.search(QUERIES, 10, only=[]).ids.shape == (100, 0)
    assert index.search(QUERIES[0], only=[1, 2], exclude=[2]).ids.tolist() == [1]
    assert 3 not in index.search(POINTS[3], exclude=3).ids
    assert 3 not in index.within(POINTS[3], 4, exclude=[3]).ids
    assert not len(index.near(POINTS[3], 0.01, exclude=[3]))


def test_an_empty_batch(index):
    assert index.search(QUERIES[:0], 3).ids.shape == (0, 3)
    assert index.within(QUERIES[:0], 1) == index.near(QUERIES[:0], 1) == []


def test_a_timeout_gives_the_best_so_far(index):
    found = index.search(QUERIES, 10, recall=0.99, timeout=0)
    assert found.promise.count("gave_up") > 50
    own = np.take_along_axis(distances(QUERIES, POINTS), found.ids, 1)
    np.testing.assert_allclose(found.distances, own, rtol=1e-12)


@pytest.fixture
def ticks(monkeypatch):
    """The scan's clock, which passes any deadline after as many readings as the list holds."""
    left = []
    monkeypatch.setattr("bigLSH.index.deadline_of", lambda timeout: NEVER - 1)
    monkeypatch.setattr(scanning, "now", lambda: left.pop() if left else NEVER)
    monkeypatch.setattr(scanning, "_BLOCK_BYTES", 100_000)
    return left


def test_a_scan_that_times_out_keeps_what_probing_found(tmp_path, ticks):
    points = np.random.default_rng(0).normal(size=(20_000, 32))
    index = bigLSH.build(points, tmp_path, family="e2lsh")
    found = index.search(points[-20:], 10, timeout=1000)
    assert found.promise == ["gave_up"] * 20
    assert found.ids[:, 0].tolist() == list(range(19_980, 20_000))
    assert (np.diff(found.distances) > 0).all()


def test_a_timeout_also_bounds_collecting_a_huge_answer(index, ticks):
    ticks += [0] * 27  # enough to count the rows, but not to scan them again
    results = index.within(POINTS[-20:], 1e3, recall=1, timeout=1000, threads=1)
    for row, result in enumerate(results, len(POINTS) - 20):
        assert (result.promise, result.ids[0]) == ("gave_up", row)
        assert len(set(result.ids)) == len(result) < len(POINTS)


@pytest.mark.parametrize("radius", [None, 3])
def test_near_keeps_its_recall_at_a_radius_that_was_not_planned(tmp_path, radius):
    rng = np.random.default_rng(0)
    bits = rng.random((50_000, 128)) < 0.5
    queries = bits[:300] ^ rng.permuted(np.tile(np.arange(128) < 12, (300, 1)), axis=1)
    index = bigLSH.build(bits, tmp_path, metric="hamming", radius=radius)
    assert np.mean([len(result) for result in index.near(queries, 12)]) >= 0.93


def test_info_is_ready_for_json(index):
    info = json.loads(json.dumps(index.info(), allow_nan=False))
    assert (info["rows"], info["dim"], info["metric"]) == (20_000, 32, "euclidean")
    assert {"family", "n_tables", "hashes_per_table", "format_version"} <= info.keys()
    assert ({"width", "p1", "p2", "rho"} <= info.keys()) == (info["family"] == "e2lsh")


def test_info_gives_the_promise_of_an_index_that_always_scans(tmp_path):
    points = np.random.default_rng(0).normal(size=(2000, 4))
    index = bigLSH.build(points, tmp_path / "index", recall=1)
    assert index.info()["promise"] == index.search(points[0]).promise == "exact"


def test_points_are_a_read_only_zarr_array(index):
    np.testing.assert_array_equal(index.points[:], POINTS)
    with pytest.raises(ValueError, match="read-only"):
        index.points[0] = 1


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda index: index.search(np.zeros(31)), ValueError, "31.*32|32.*31"),
        (lambda index: index.search(QUERIES, 0), ValueError, "k=0"),
        (lambda index: index.search(QUERIES, 2.5), TypeError, "k=2.5"),
        (lambda index: index.search(QUERIES, c=0.5), ValueError, "c=0.5"),
        (lambda index: index.search(QUERIES, recall=95), ValueError, "recall=95"),
        (lambda index: index.within(QUERIES, float("nan")), ValueError, "r=nan"),
        (lambda index: index.get([10**6]), KeyError, "1000000"),
        (lambda index: index.add(QUERIES), PermissionError, r"r\+"),
        (lambda index: bigLSH.open(index.path / "absent"), FileNotFoundError, "absent"),
        (lambda index: bigLSH.build(QUERIES, index.path), FileExistsError, "overwrite"),
    ],
)
def test_mistakes_get_an_error_of_the_fitting_kind(index, call, kind, words):
    with pytest.raises(kind, match=words) as caught:
        call(index)
    assert isinstance(caught.value, bigLSH.Error)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"metric": "l2"}, "choose from euclidean"),
        ({"raduis": 1}, "did you mean radius"),
        ({"plan": "theorem"}, "needs a radius"),
        ({"family": "learned", "radius": 1}, "choose from e2lsh"),
        ({"metric": "manhattan", "reduce": 0.2}, "reduce"),
        ({"memory": "lots"}, "512MB"),
        ({"memory": "1MB"}, "raise memory"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(tmp_path, options, words):
    with pytest.raises(bigLSH.Error, match=words):
        bigLSH.build(QUERIES, tmp_path / "index", **options)
    assert not (tmp_path / "index").exists()


def test_a_closed_index_says_so(index):
    with bigLSH.open(index.path) as again:
        assert len(again) == len(POINTS)
    with pytest.raises(bigLSH.Error, match="closed"):
        again.search(QUERIES)

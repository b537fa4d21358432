import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import bigLSH
from bigLSH.dask import answers
from bigLSH.results import Answers, Result, Stats

GRID = np.random.default_rng(0).integers(0, 3, (60, 3)).astype(np.float32)


def assert_same(ours, theirs):
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
        return
    assert type(ours) is Result and ours.promise == theirs.promise
    for name in ("ids", "distances", "recall"):
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
    assert ours.stats.keys() == theirs.stats.keys()


@pytest.fixture(scope="module")
def grid(client):
    return bigLSH.dask.build(da.from_array(GRID, chunks=(7, 2)), "grid", client=client, shards=5)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(
    k=st.integers(1, 70),
    only=st.none() | st.lists(st.integers(-3, 63)),
    exclude=st.lists(st.integers(-3, 63)),
)
def test_answers_are_those_of_a_scan_with_ties_in_row_order(grid, k, only, exclude):
    rows = np.array([i for i in range(60) if (only is None or i in only) and i not in exclude], int)
    true = cdist(GRID[:4], GRID[rows])
    order = np.argsort(true, kind="stable")
    hits = grid.search(GRID[:4], k, only=only, exclude=exclude)
    np.testing.assert_array_equal(hits.ids, rows[order][:, :k])
    np.testing.assert_allclose(hits.distances, np.sort(true)[:, :k])
    for i, found in enumerate(grid.within(GRID[:4], 1, only=only, exclude=exclude)):
        assert found.ids.tolist() == rows[order[i]][: (true[i] <= 1).sum()].tolist()


@pytest.mark.parametrize("q", [GRID[3], GRID[:5] + np.float64(1e-9), GRID[:0], [9, 9, 9]])
def test_results_have_the_form_of_one_index(grid, tmp_path, q):
    single = bigLSH.build(GRID, tmp_path / "single")
    assert_same(grid.search(q, 20), single.search(q, 20))
    assert_same(grid.search(q, only=["7", "x"]), single.search(q, only=["7", "x"]))
    assert_same(grid.within(q, 1), single.within(q, 1))
    assert_same(grid.near(q, 0, exclude=range(50)), single.near(q, 0, exclude=range(50)))


def test_info_adds_up_the_shards(grid):
    info = grid.info()
    assert (len(grid), info["rows"], info["dim"], info["metric"]) == (60, 60, 3, "euclidean")
    assert [shard["rows"] for shard in info["shards"]] == [12] * 5
    assert len({shard["worker"] for shard in info["shards"]}) == 2
    assert info["disk_bytes"] == sum(shard["disk_bytes"] for shard in info["shards"])


def test_mistakes_are_the_errors_of_one_index(grid, client):
    with pytest.raises(bigLSH.errors.InvalidInput, match=r"dimension 2, but .* dimension 3"):
        grid.search([1, 2])
    with pytest.raises(bigLSH.errors.InvalidInput, match=r"^recall=2 is out of range"):
        grid.search(GRID[0], recall=2)
    with pytest.raises(bigLSH.errors.InvalidInput, match="without a radius"):
        grid.near(GRID[0])
    with pytest.raises(bigLSH.errors.WrongType, match="did you mean recall"):
        grid.within(GRID[0], 1, recal=0.5)
    with bigLSH.dask.open("grid", client=client) as index:
        pass
    with pytest.raises(bigLSH.Error, match="closed"):
        index.search(GRID[0])


def test_large_shards_keep_the_recall_and_equal_one_index_when_exact(client, name, tmp_path):
    rng = np.random.default_rng(1)
    points = (rng.normal(size=(60_200, 6)) @ rng.normal(size=(6, 32))).astype(np.float32)
    queries, points = points[:200], points[200:]
    np.save(tmp_path / "points.npy", points)
    index = bigLSH.dask.build(tmp_path / "points.npy", name, client=client)
    exact = bigLSH.build(points, tmp_path / "single").search(queries, recall=1)
    assert_same(index.search(queries, recall=1), exact)
    hits = index.search(queries, recall=0.9)
    assert hits.promise.count("measured") > 180 and hits.recall.min() == 0.9
    assert (hits.ids[:, :, None] == exact.ids[:, None]).any(1).mean() >= 0.89
    late = index.search(queries, timeout=0)
    assert "gave_up" in late.promise and late.ids.shape == (200, 10)


def test_near_finds_planted_points_with_a_proved_recall(client, name):
    rng = np.random.default_rng(2)
    points, steps = rng.normal(size=(20_000, 24)), rng.normal(size=(200, 24))
    queries = points[::100] + 0.499 * steps / np.linalg.norm(steps, axis=1, keepdims=True)
    index = bigLSH.dask.build(points, name, client=client, radius=0.5, recall=0.9)
    results = index.near(queries)
    assert sum(result.ids.tolist() == [100 * i] for i, result in enumerate(results)) >= 170
    assert "proved" in {result.promise for result in results}


@pytest.mark.parametrize("kind", ["bits", "packed", "texts"])
def test_other_kinds_of_point(client, name, tmp_path, kind):
    source = queries = np.random.default_rng(3).integers(0, 2, (40, 13), np.uint8)
    options = {"metric": "hamming", "packed": kind == "packed"}
    if kind == "packed":
        source = queries = np.packbits(source, axis=1)
    if kind == "texts":
        queries, source = [f"line {i**3} of text" for i in range(40)], tmp_path / "lines.txt"
        source.write_text("\n".join(queries).upper())
        queries = [text.title() for text in queries]
        options = {"metric": "jaccard", "shingle": 3, "normalize": True}
    index = bigLSH.dask.build(source, name, client=client, shards=3, **options)
    single = bigLSH.build(source, tmp_path / "single", **options)
    for q in (queries, queries[30]):
        assert_same(index.search(q, 5, recall=1), single.search(q, 5, recall=1))


def shard_said(promise, recall, *distances):
    stats = Stats(probes=1, postings=2, fetched=3, far=4)
    found = np.array(distances, float)
    return Answers.of_each([Result(found.astype(int), found, promise, recall, stats)])


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [("gave_up", "measured"), ("measured", "proved"), ("proved", "exact")],
)
def test_the_weakest_promise_stands_unless_near_has_a_hit(weaker, stronger):
    miss, hit = shard_said(weaker, 0.5), shard_said(stronger, 0.9, 7)
    (merged,) = answers.everything([hit, miss]).as_each()
    assert (merged.promise, merged.recall, merged.stats.far) == (weaker, 0.5, 8)
    (merged,) = answers.any_hit([miss, shard_said(weaker, 0.5, 8), hit]).as_each()
    assert (merged.promise, merged.recall, merged.ids.tolist()) == (stronger, 0.9, [7])
    (merged,) = answers.any_hit([shard_said(stronger, 0.9), miss]).as_each()
    assert (merged.promise, merged.recall, len(merged)) == (weaker, 0.5, 0)


def test_inner_product_merges_negative_distances(client, name, tmp_path):
    rows, queries = GRID - 1, GRID[:6] - 0.5
    sharded = bigLSH.dask.build(rows, name, client=client, shards=3, metric="dot")
    single = bigLSH.build(rows, tmp_path / "single", metric="dot")
    assert single.search(queries, 5).distances.max() < 0
    assert_same(sharded.search(queries, 5, guarantee=True), single.search(queries, 5))
    assert_same(sharded.within(queries, -1.5), single.within(queries, -1.5))
    assert_same(sharded.near(queries, -9), single.near(queries, -9))
    assert all(found.distances[0] <= -1 for found in sharded.near(queries, -1))
    with pytest.raises(bigLSH.errors.InvalidInput, match="no meaning under metric='dot'"):
        sharded.search(queries, c=2)

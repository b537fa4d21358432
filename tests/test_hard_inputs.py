"""Numbers, shapes and layouts that break other indexes, for each kind of family."""

import numpy as np
import pytest
from reference import distances, floor_for, folded, hashed_among, nearest, recall_of

import bigLSH

VECTOR_FAMILIES = {
    "learned": {},
    "e2lsh": {"family": "e2lsh"},
    "learned cosine": {"metric": "cosine"},
    "e2lsh cosine": {"metric": "cosine", "family": "e2lsh"},
    "cauchy": {"metric": "manhattan"},
}


@pytest.fixture(params=VECTOR_FAMILIES)
def options(request):
    return VECTOR_FAMILIES[request.param]


def assert_agrees(index, points, queries, may_scan=False):
    """`may_scan` is for points that hashing cannot tell apart."""
    metric = index.info()["metric"]
    exact, found = distances(queries, points, metric), index.search(queries, 10, recall=0.9)
    own = np.take_along_axis(exact, found.ids, 1)
    np.testing.assert_allclose(found.distances, own, rtol=1e-9, atol=1e-14 * (metric == "cosine"))
    least_hashed = 0 if may_scan else 0.25 if metric == "manhattan" else 0.5
    assert recall_of(found, np.sort(exact), least_hashed) >= floor_for(0.9, len(queries))
    itself = index.search(points[::97], 1)
    assert not itself.distances.any()
    hashed_among(itself.promise, least_hashed)


@pytest.mark.parametrize(
    ("dtype", "centre", "spread"),
    [("f4", 4e6, 3), ("f8", 1e9, 0.3), ("f2", 0, 20), ("f8", 0, 1e-30), ("f8", 0, 1e50)],
)
def test_far_small_and_large_numbers(tmp_path, options, dtype, centre, spread):
    points, queries = (
        (centre + spread * folded(rows, seed=rows).astype("f8")).astype(dtype)
        for rows in (6000, 150)
    )
    index = bigLSH.build(points, tmp_path, **options)
    assert index.points.dtype == dtype
    np.testing.assert_array_equal(index.get(np.arange(6000)), points)
    all_parallel = centre == 1e9 and options.get("metric") == "cosine"
    assert_agrees(index, points, queries, may_scan=all_parallel)


def test_a_small_cube_far_from_the_origin(tmp_path, options):
    cube = np.random.default_rng(0).uniform(100, 101, (10_200, 32)).astype("f4")
    index = bigLSH.build(cube[200:], tmp_path, **options)
    assert_agrees(index, cube[200:], cube[:200], may_scan=index.info()["promise"] == "proved")


def test_tight_clusters_far_apart_and_an_outlier(tmp_path, options):
    points, queries = (folded(rows, seed=rows).astype("f8") for rows in (6000, 150))
    points[::3] += 1e9
    queries[::3] += 1e9
    points[1] = 1e40
    assert_agrees(bigLSH.build(points, tmp_path, **options), points, queries)


@pytest.mark.parametrize(("dtype", "low", "high"), [("u1", 0, 255), ("i1", -128, 127)])
def test_bytes_are_widened_before_arithmetic(tmp_path, dtype, low, high):
    points = np.array([[low] * 400, [high] * 400], dtype)
    index = bigLSH.build(points, tmp_path)
    assert index.points.dtype == dtype
    assert index.search(points[0], 2).distances.tolist() == [0, 255 * 20]


def test_many_copies_of_one_row(tmp_path, options):
    others = folded(1000)
    points = np.vstack([others[:500], np.repeat(others[:1] + 1, 20_000, 0), others[500:]])
    index = bigLSH.build(points, tmp_path, **options)
    assert index.search(points[500], 10).ids.tolist() == list(range(500, 510))
    assert index.within(points[500], 0).ids.tolist() == list(range(500, 20_500))
    truth = nearest(others, points, 5, index.info()["metric"])
    assert recall_of(index.search(others, 5), truth) >= floor_for(0.95, 1000)


def test_every_row_the_same(tmp_path, options):
    index = bigLSH.build(np.ones((3000, 5)), tmp_path, **options)
    assert index.search(np.arange(5), 3).ids.tolist() == [0, 1, 2]


@pytest.mark.parametrize("rows", [5, 1, 0])
def test_fewer_rows_than_k(tmp_path, options, rows):
    points = folded(8)
    bigLSH.build(points[:rows], tmp_path, **options)
    index = bigLSH.open(tmp_path, "r+")
    assert index.search(points[7], 10).ids.shape == (rows,)
    assert index.search(points, 10).distances.shape == (8, rows)
    assert len(index.within(points[7], 1e6)) == rows
    assert index.add(points[7:]).tolist() == [rows]
    assert index.search(points[7], 1).ids.tolist() == [rows]


@pytest.mark.parametrize("distance", [1e4, 1e30])
def test_a_query_far_from_everything(tmp_path, options, distance):
    points, query = folded(6000), np.r_[distance, np.zeros(31)]
    index = bigLSH.build(points, tmp_path, **options)
    found, exact = index.search(query, 10), distances([query], points, index.info()["metric"])[0]
    assert len(set(found.ids)) == 10
    np.testing.assert_allclose(found.distances, exact[found.ids], rtol=1e-12)
    assert found.distances == pytest.approx(np.sort(exact)[:10], rel=1e-12)


@pytest.mark.parametrize("dim", [1, 2, 33])
def test_few_and_odd_dimensions(tmp_path, dim):
    points = np.random.default_rng(0).normal(size=(8150, dim))
    for name, options in (("learned", {}), ("e2lsh", {"family": "e2lsh"})):
        index = bigLSH.build(points[150:], tmp_path / name, **options)
        assert_agrees(index, points[150:], points[:150], may_scan=(name, dim) == ("e2lsh", 33))


def test_memory_layout_changes_nothing(tmp_path):
    plain = folded(2000)
    read_only = plain.copy()
    read_only.flags.writeable = False
    expected = bigLSH.build(plain, tmp_path / "plain").search(plain[:50] + 1)
    layouts = np.asfortranarray(plain), plain.repeat(2, 1)[:, ::2], plain.astype(">f4"), read_only
    for number, points in enumerate(layouts):
        found = bigLSH.build(points, tmp_path / str(number)).search(
            np.asfortranarray(plain[:50] + 1)
        )
        np.testing.assert_array_equal(found.ids, expected.ids)
        np.testing.assert_array_equal(found.distances, expected.distances)
        np.testing.assert_array_equal(points, plain)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_row_that_is_not_finite(tmp_path, bad):
    points = folded(100, 8)
    points[17, 3] = bad
    np.save(tmp_path / "points.npy", points)
    with pytest.raises(ValueError, match=r"points\.npy, row 17"):
        bigLSH.build(tmp_path / "points.npy", tmp_path / "index")
    assert not (tmp_path / "index").exists()
    index = bigLSH.build(points, tmp_path / "index", skip_bad_rows=True)
    assert (len(index), index.info()["skipped_rows"]) == (99, 1)
    assert index.search(points[18], 1).ids.tolist() == [18]
    with pytest.raises(bigLSH.Error):
        index.search(points[17])


@pytest.mark.parametrize("family", ["learned", "e2lsh"])
def test_zero_vectors_under_cosine(tmp_path, family):
    points = folded(4000)
    points[[5, 9]] = 0
    index = bigLSH.build(points, tmp_path, metric="cosine", family=family)
    found = index.search(np.zeros(32), 3)
    assert (found.ids[:2].tolist(), found.distances.tolist()) == ([5, 9], [0, 0, 1])
    assert index.search(points[6], 1).ids.tolist() == [6]
    assert index.search(points[6], 1, only=[5]).distances.tolist() == [1]


def test_sets_are_checked_exactly_and_may_be_empty(tmp_path):
    index = bigLSH.build([set("abcdf"), set(), set("abc")], tmp_path, metric="jaccard", radius=0.5)
    assert index.within(set("ab"), 0.5).ids.tolist() == [2]
    assert index.search(set(), 3).distances.tolist() == [0, 1, 1]


@pytest.mark.parametrize("bits", [1, 13, 64, 131])
def test_any_number_of_bits(tmp_path, bits):
    points = np.random.default_rng(bits).random((3000, bits)) < 0.5
    index = bigLSH.build(points, tmp_path, metric="hamming")
    exact = (points[:20, None] != points).sum(axis=2)
    found = index.search(points[:20], 5, recall=1)
    np.testing.assert_array_equal(found.ids, exact.argsort(kind="stable")[:, :5])
    np.testing.assert_array_equal(index.get([3, 1]), points[[3, 1]])


def test_bytes_are_not_bits_unless_packed(tmp_path):
    with pytest.raises(bigLSH.Error, match="packed"):
        bigLSH.build([[119, 97, 108]], tmp_path, metric="hamming")
    index = bigLSH.build([[119, 97, 108]], tmp_path, metric="hamming", packed=True)
    assert index.search([119, 97, 109], 1).distances.tolist() == [1]

"""The ways that spare a call work: shared room for single vectors, sampled slots, and a scan."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import bigLSH

POINTS = np.random.default_rng(0).normal(size=(6000, 12)).astype(np.float32)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    with bigLSH.build(POINTS, tmp_path_factory.mktemp("lone") / "index") as index:
        yield index


def test_later_calls_and_other_threads_leave_a_result_alone(index):
    expected = index.search(POINTS[:400], 3)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda query: index.search(query, 3), POINTS[:400]))
    assert np.array_equal([own.ids for own in found], expected.ids)
    assert np.array_equal([own.distances for own in found], expected.distances)
    assert [own.stats.fetched for own in found] == expected.stats.fetched.tolist()


@pytest.mark.parametrize(
    "bad", [{"k": True}, {"k": 1.0}, {"k": [1]}, {"threads": True}, {"guarantee": 0}, {"c": True}]
)
def test_terms_that_only_equal_good_ones_are_refused(index, bad):
    good = {"k": 1, "threads": 1, "guarantee": False, "c": 1}
    index.search(POINTS[0], **good)
    with pytest.raises(bigLSH.Error, match=next(iter(bad))):
        index.search(POINTS[0], **good | bad)


@pytest.mark.parametrize(
    "bad", [np.ones(1), np.full(12, np.nan), np.full(12, 1e200), np.ones(12, complex)]
)
def test_a_bad_vector_between_good_ones_is_refused(index, bad):
    assert index.search(POINTS[5], 1).ids == [5]
    with pytest.raises(bigLSH.Error):
        index.search(bad, 1)
    assert index.search(POINTS[6], 1).ids == [6]


def test_a_large_batch_finds_all_hits_of_queries_unlike_those_sampled(index):
    queries = np.full((600, 12), 50.0)
    queries[1::37] = POINTS[:17]
    found, alone = index.within(queries, 4), [index.within(query, 4) for query in queries[1::37]]
    assert max(map(len, alone)) > 500
    assert [own.ids.tolist() for own in found[1::37]] == [own.ids.tolist() for own in alone]
    assert sum(map(len, found)) == sum(map(len, alone))


def test_a_large_share_of_the_rows_is_found_by_a_scan(index):
    assert [index.search(POINTS[0], k).promise == "exact" for k in (1, 3000)] == [False, True]

"""An answer does not depend on the batch, the wave, the threads or earlier queries."""

from unittest.mock import patch

import numpy as np
import pytest
from store.faulty_disk import unsynced
from store.specimens import FAMILIES, points_for, released_copy

import bigLSH
from bigLSH.searching import workspace

ROWS, QUERIES = 20_000, 48


@pytest.fixture(scope="module", params=[*FAMILIES, "guarantee", "format 1"])
def case(request, tmp_path_factory):
    """An index with several segments, rows that are in none, and deleted ones; and queries."""
    folder, rng = tmp_path_factory.mktemp("independence"), np.random.default_rng(0)
    if request.param == "format 1":
        folder = released_copy("format-1/learned-cosine", folder)
        points = next(bigLSH.open(folder).items())[1][:QUERIES]
        return folder, list(points + rng.normal(size=points.shape))
    family = request.param if request.param in FAMILIES else "learned"
    points = points_for(family, ROWS)
    with unsynced():
        bigLSH.build(points[:-250], folder, guarantee=family != request.param, **FAMILIES[family])
        index = bigLSH.open(folder, "r+")
        index.add(points[-250:-50])
        index.add(points[-50:])
        index.delete(range(1, ROWS, 60))
    assert index.info()["segments"] == 2
    return folder, [*points[:: 2 * ROWS // QUERIES], *points_for(family, QUERIES // 2, seed=1)]


def each_of(found):
    """All that is said of each query of a batch, or of a single one."""
    if isinstance(found, list):
        return [said for result in found for said in each_of(result)]
    columns = found.ids, found.distances, found.promise, found.recall, *found.stats.values()
    if isinstance(found.promise, str):
        columns = [[column] for column in columns]
    return list(zip(*(np.asarray(column).tolist() for column in columns), strict=True))


@pytest.mark.parametrize(
    ("method", "rank"),
    [("search", 1), ("search", 60), ("within", 2), ("within", 4000), ("near", 1)],
)
def test_an_answer_is_that_of_a_lone_query_on_a_fresh_index(case, method, rank):
    (folder, queries), index = case, bigLSH.open(case[0], threads=1)
    radius = np.median(index.search(queries, rank, recall=1).distances[:, -1])
    terms = {"k": rank} if method == "search" else {"r": float(radius)}

    def ask(index, queries, **more):
        return each_of(getattr(index, method)(queries, **terms, **more))

    alone = [ask(bigLSH.open(folder), query)[0] for query in queries]
    assert rank > 1 or any(promise != "exact" for _, _, promise, *_ in alone)
    assert ask(index, queries) == alone
    assert ask(index, queries[::-1], threads=3) == alone[::-1]
    for wave in (3, 256):
        with patch.multiple(workspace, _WARM_WAVE=wave, _PROOF_WAVE=wave, _COLD_WAVE=wave):
            assert ask(index, queries[5:] + queries[:9]) == alone[5:] + alone[:9]
    index.search(queries, 7, recall=0.6, exclude=range(100))
    index.within(queries[:9], float(radius), guarantee=True, timeout=0)
    assert [ask(index, query)[0] for query in queries] == alone

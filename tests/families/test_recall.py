"""One fixed query over many seeds: no neighbour is left out more often than was allowed."""

import numpy as np
import pytest
from families.trials import CASES, around, assert_recall, by_hashing, redrawn_views

import bigLSH

NEIGHBOURS, SEEDS, TABLES = 64, 150, 4
# Too many for the home buckets to reach either recall.
HASHES = {"e2lsh": 9, "crosspolytope": 4, "cauchy": 4, "bitsampling": 12, "minhash": 12}


@pytest.mark.parametrize("case", CASES, ids=str)
def test_probing_reaches_the_asked_recall_and_little_more(case, tmp_path):
    """Decoys bring the k-th distance down to r, or to c * r, where the rule has no slack."""
    shells = [case.radius, case.radius + case.step, 1.5 * case.radius]
    distances = np.repeat(shells, [NEIGHBOURS, NEIGHBOURS, 5 * NEIGHBOURS])
    query, points = around(case.metric, distances, np.random.default_rng(1))
    sizes = {"n_tables": TABLES, "hashes_per_table": HASHES[case.family]}
    asked = [(recall, terms) for recall in (0.7, 0.9) for terms in ("radius", "k", "c")]
    keywords = {
        "radius": {"radius": case.radius},
        "k": {"k": NEIGHBOURS},
        "c": {"k": 2 * NEIGHBOURS + 1, "c": 1.5},
    }
    found = np.zeros((len(asked), SEEDS, len(points)), bool)
    probes = np.zeros((len(asked), SEEDS), int)
    for seed, view in enumerate(redrawn_views(points, tmp_path, SEEDS, **case.options, **sizes)):
        for i, (recall, terms) in enumerate(asked):
            rows, probes[i, seed] = by_hashing(view, query, recall, **keywords[terms])
            assert len(set(rows)) == len(rows)
            found[i, seed, rows] = True
    for i, (recall, terms) in enumerate(asked):
        assert_recall(found[i, :, :NEIGHBOURS], recall)
        assert found[i, :, :NEIGHBOURS].mean() < 1 - (1 - recall) / 4
        assert np.median(probes[i]) > TABLES
        assert terms != "radius" or not found[i, :, NEIGHBOURS:].any()


@pytest.mark.parametrize("case", CASES, ids=str)
def test_built_indexes_prove_their_answers_and_differ_by_seed(case, tmp_path):
    distances = case.radius * np.repeat([0.5, 4.5], [NEIGHBOURS, 4000])
    query, points = around(case.metric, distances, np.random.default_rng(2))
    options = case.options | {"radius": case.radius / 2, "recall": 0.8, "progress": False}
    answers = []
    for number, seed in enumerate([0, 0, 1]):
        with bigLSH.build(points, tmp_path / str(number), seed=seed, **options) as index:
            result, itself = index.within(query), index.near(points[-1], r=0)
        assert (result.promise, result.recall) == ("proved", 0.8)
        assert NEIGHBOURS / 2 < len(result) < NEIGHBOURS and result.ids.max() < NEIGHBOURS
        assert (itself.promise, itself.distances.tolist()) == ("proved", [0])
        answers.append(set(result.ids))
    assert answers[0] == answers[1] != answers[2]

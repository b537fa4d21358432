"""The integral behind the cross-polytope family's promise, and its probe order."""

import math

import numpy as np
import pytest
from families.trials import fewest_successes, most_successes

import bigLSH
from bigLSH.families.crosspolytope import probe_order
from bigLSH.families.vertex_ranks import DIRECTIONS, ERROR, RANKS, integrate, within_rank


@pytest.mark.parametrize("angle", [0.05, 0.5, 1.2, 1.9])
def test_the_chance_of_each_rank_agrees_with_a_simulation(angle):
    trials = 50_000
    query, noise = np.random.default_rng(0).standard_normal((2, trials, DIRECTIONS))
    point = math.cos(angle) * query + math.sin(angle) * noise
    query, point = np.hstack([query, -query]), np.hstack([point, -point])
    ranks = (query > query[np.arange(trials), point.argmax(axis=1), None]).sum(axis=1)
    for rank, chance in enumerate(within_rank(np.array([angle]))[0]):
        seen = (ranks <= rank).sum()
        assert fewest_successes(trials, chance - ERROR, RANKS) <= seen
        assert seen <= most_successes(trials, min(1, chance + ERROR), RANKS)


def test_the_numerical_error_is_far_inside_its_allowance():
    angles = np.array([1e-4, 0.02, 0.4, 1.1, 2.3])
    finer = [integrate(angle, fineness=2) for angle in angles]
    assert np.abs(within_rank(angles) - finer).max() < ERROR / 10
    known = [np.ones(RANKS), np.arange(1, RANKS + 1) / (2 * DIRECTIONS), np.zeros(RANKS)]
    assert np.abs(within_rank(np.array([0, math.pi / 2, math.pi])) - known).max() < ERROR / 10


def test_ranks_only_worsen_with_the_angle():
    assert np.diff(within_rank(np.linspace(0, math.pi, 2000)), axis=0).max() < ERROR / 10


@pytest.mark.parametrize("hashes", [1, 2, 5, 40])
def test_each_probe_follows_those_with_a_better_rank(hashes):
    order = probe_order(hashes).astype(int)
    places = {tuple(ranks): place for place, ranks in enumerate(order)}
    assert len(places) == len(order) >= RANKS and not order[0].any()
    for place, ranks in enumerate(order):
        for better in (ranks - np.eye(hashes, dtype=int))[ranks > 0]:
            assert places[tuple(better)] < place


def test_zero_vectors_opposites_and_changes(tmp_path):
    points = np.random.default_rng(0).standard_normal((20_000, 12)).astype(np.float32)
    points[7] = 0
    bigLSH.build(points, tmp_path / "i", metric="cosine", family="crosspolytope", progress=False)
    with bigLSH.open(tmp_path / "i", "r+") as index:
        added = index.add(-points[100:400])
        index.delete([0])
        result = index.search(np.vstack([points[7], -3 * points[100], points[1]]), k=1)
        assert result.ids.ravel().tolist() == [7, added[0], 1]
        assert result.promise == ["proved"] * 3
        assert len(index.within(points[0], 1e-6)) == 0
        assert len(index.within(points[1], 2)) == len(index)

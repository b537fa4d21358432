"""The proof from the codes: one fixed query over many draws of the rotation and the centres."""

import numpy as np
import pytest
from families.trials import assert_recall, by_hashing, redrawn_views
from reference import folded, nearest, recall_of

import bigLSH

ROWS, NEIGHBOURS, SEEDS, RADIUS = 1100, 64, 100, 3.0


def on_a_shell(dim, sparse):
    """Every row lies about as far from the query as the reach, where the bound has least slack."""
    rng = np.random.default_rng(dim)
    away = rng.standard_normal((ROWS, dim))
    if sparse:  # rows that few coordinates carry are the hardest for a rotation in blocks
        away *= np.abs(away) >= np.sort(np.abs(away))[:, [-2]]
    lengths = np.where(np.arange(ROWS) < NEIGHBOURS, 1 - 1e-9, 1 + 1e-6)[:, None]
    # Residuals then lie across the way to the query, and all of their error counts.
    away[:, 0] = 2 * np.linalg.norm(away[:, 1:], axis=1)
    return np.zeros(dim), RADIUS * lengths * away / np.linalg.norm(away, axis=1, keepdims=True)


@pytest.mark.parametrize(("dim", "sparse"), [(64, False), (128, True), (256, False), (256, True)])
def test_no_neighbour_is_lost_more_often_than_the_proof_allows(dim, sparse, tmp_path):
    query, points = on_a_shell(dim, sparse)
    asked = [(0.95, {"radius": RADIUS}), (0.95, {"k": NEIGHBOURS}), (0.999, {"radius": RADIUS})]
    found = np.zeros((len(asked), SEEDS, ROWS), bool)
    for seed, view in enumerate(redrawn_views(points, tmp_path, SEEDS, metric="euclidean")):
        for i, (recall, terms) in enumerate(asked):
            found[i, seed, by_hashing(view, query, recall, **terms)[0]] = True
    for own, (recall, _) in zip(found, asked, strict=True):
        assert_recall(own[:, :NEIGHBOURS], recall)
    assert dim > 128 or not found[0, :, :NEIGHBOURS].all()  # so the bound is what decides


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_proof_reads_codes_and_few_points(tmp_path, metric):
    points, queries = folded(20_000, 128), 1.5 * folded(100, 128, seed=1)
    index, truth = (
        bigLSH.build(points, tmp_path, metric=metric),
        nearest(queries, points, 10, metric),
    )
    for terms in ({"guarantee": True}, {"recall": 0.999}):
        found = index.search(queries, **terms)
        assert set(found.promise) == {"proved"} and found.stats.fetched.mean() < 400
        assert recall_of(found, truth) >= terms.get("recall", 0.95) - 0.002


def test_tight_clusters_in_groups_of_one_panel(tmp_path):
    """Their centres are float32, and are rotated for the codes."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(8, 16))[rng.integers(8, size=3000)]
    points += 1e-3 * rng.normal(size=points.shape)
    found = bigLSH.build(points, tmp_path).search(points, 1, guarantee=True)
    assert set(found.promise) == {"proved"} and not found.distances.any()


def test_guarantee_at_build_proves_by_default_and_a_radius_still_gives_tables(tmp_path):
    points = folded(20_000, 128)
    index = bigLSH.build(points, tmp_path / "codes", guarantee=True)
    assert (index.info()["family"], index.search(points[0]).promise) == ("learned", "proved")
    for name, terms in (("radius", {"radius": 1}), ("family", {"family": "e2lsh"})):
        index = bigLSH.build(points[:2000], tmp_path / name, guarantee=True, **terms)
        assert index.info()["family"] == "e2lsh"


@pytest.mark.parametrize(("dim", "spread", "core"), [(128, 1e-2, 0.0), (3, 1e-3, 1e-8)])
def test_rows_at_the_median_are_found_in_a_group_whose_centre_is_elsewhere(
    tmp_path, dim, spread, core
):
    """The query's own length then says nothing of how much routing rounds it."""
    rng = np.random.default_rng(1)
    points = rng.normal(size=(40, dim))[rng.integers(40, size=6000)]
    points += spread * rng.normal(size=points.shape)
    points[:1500] = core * rng.normal(size=(1500, dim))
    index = bigLSH.build(points, tmp_path)
    for guarantee in (True, False):
        found = index.within(points[:20], 0, guarantee=guarantee)
        assert all(row in own.ids for row, own in enumerate(found))

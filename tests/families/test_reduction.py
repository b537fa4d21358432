"""Johnson-Lindenstrauss: the distortion, and that the promise counts it."""

import math

import numpy as np
import pytest
from families.trials import around, as_sample, by_hashing, drawn, fewest_successes, redrawn_views
from scipy import stats

from bigLSH.families import reduction
from bigLSH.settings import Settings

WIDE = 600


@pytest.mark.parametrize("eps", [0.05, 0.2, 1])
@pytest.mark.parametrize("recall", [0.5, 0.99, 0.9999])
def test_the_bound_covers_the_exact_chance_of_a_stretch(eps, recall):
    dimensions = reduction.dimensions_needed(eps, recall)
    exact = stats.chi2.sf(dimensions * (1 + eps) ** 2, dimensions)
    bound, allowed = reduction.stretch_chance(dimensions, eps), 0.05 * min(0.01, 1 - recall)
    assert bound / 30 < exact <= bound <= allowed < reduction.stretch_chance(dimensions - 1, eps)


@pytest.mark.parametrize("shape", ["one coordinate", "constant"])
def test_lengths_are_distorted_as_by_a_gaussian_matrix(shape):
    vector = np.eye(WIDE)[-1] if shape == "one coordinate" else np.full(WIDE, WIDE**-0.5)
    sample = as_sample("euclidean", [vector, -vector])
    settings = Settings(family="e2lsh", reduce=0.5, radius=1, n_tables=1, hashes_per_table=1)
    lengths = []
    for seed in range(300):
        family = drawn(settings, sample, seed)
        reduced = np.concatenate(vector @ family.arrays["reducer"][:, :WIDE])
        lengths.append(np.linalg.norm(reduced))
    assert len(reduced) == family.plan["reduced_dim"] < WIDE / 5
    assert max(lengths) <= 1.5
    assert stats.kstest(len(reduced) * np.square(lengths), "chi2", [len(reduced)]).pvalue > 1e-3


def test_the_stop_rule_pays_for_the_distortion():
    sample = as_sample("euclidean", np.random.default_rng(0).standard_normal((50, WIDE)))
    family = drawn(Settings(family="e2lsh", reduce=0.5, radius=2), sample, 0)
    plain = drawn(Settings(family="e2lsh", radius=2), sample, 0)
    stretched = reduction.stretch_chance(family.plan["reduced_dim"], 0.5)
    assert stretched > 1e-9
    for recall in (0.5, 0.9, family.highest_recall):
        rule = family.rule(recall)
        chance = reduction.stretch_chance(family.plan["reduced_dim"], rule.stretch - 1)
        assert 1 < rule.stretch <= 1.5 + 1e-9
        assert math.exp(rule.log_miss) + chance == pytest.approx(1 - recall, abs=1e-10)
    assert family.highest_recall < 1 - stretched
    assert family.plan["width"] == 1.5 * plain.plan["width"]
    assert family.plan["p1"] == pytest.approx(plain.plan["p1"])
    assert family.plan["p2"] > plain.plan["p2"]  # far points need not be stretched
    assert family.codec.code_bytes < plain.codec.code_bytes / 5


def test_narrow_points_are_not_reduced():
    sample = as_sample("euclidean", np.random.default_rng(0).standard_normal((50, 24)))
    assert "reduced_dim" not in drawn(Settings(family="e2lsh", reduce=0.2), sample, 0).plan


@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 3.0), ("cosine", 0.05)])
def test_recall_holds_in_reduced_dimensions(metric, radius, tmp_path):
    """At this recall, the code filter alone would lose too many if it ignored the distortion."""
    seeds, near, recall = 100, 40, 0.99
    distances = radius * np.repeat([1, 1.05, 4], near)
    query, points = around(metric, distances, np.random.default_rng(0), WIDE)
    options = {"metric": metric, "family": "e2lsh", "radius": radius, "reduce": 0.3}
    found = np.zeros((seeds, len(points)), bool)
    views = redrawn_views(points, tmp_path, seeds, **options, n_tables=6, hashes_per_table=7)
    for seed, view in enumerate(views):
        rows, probes = by_hashing(view, query, recall, radius=radius)
        assert view.family.plan["reduced_dim"] < WIDE / 5
        assert probes > 6
        found[seed, rows] = True
    assert found[:, :near].sum(axis=0).min() >= fewest_successes(seeds, recall, near)
    assert found[:, :near].mean() >= recall
    assert not found[:, near:].any()

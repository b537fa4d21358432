"""The chances that plans rest on, against measurement, and the kernels against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bigLSH.kernels.signatures import fold
from bigLSH.near_filter.building import SIGNERS
from bigLSH.near_filter.design import Design, Goal, rarely_exceeded
from bigLSH.near_filter.table import Table, sort_distinct
from bigLSH.sets import Sets


def goal(metric, radius=1.0, c=2.0):
    return Goal(metric, radius, c, 0.9, 0.01, 0, False, None)


def two_points(metric, distance):
    if metric == "jaccard":
        values = np.r_[0:100, 0 : round(100 * (1 - distance))]
        return Sets(values, np.array([0, 100, len(values)]))
    if metric == "cosine":
        return np.array([[3, 0], [1 - distance, np.sqrt(1 - (1 - distance) ** 2)]])
    step = np.array([0.3, -0.7] if metric == "manhattan" else [0.6, -0.8])
    return np.array([[0, 0], distance * step])


@pytest.mark.parametrize("distance", [0.02, 0.2, 0.5, 1.0])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "jaccard"])
def test_bits_differ_as_often_as_stated(metric, distance):
    scale = 3 if metric == "jaccard" else 1.5
    signer = SIGNERS[metric](goal(metric), 2, Design(1000, 0, 0, scale))
    signer.adopt(signer.draw(np.random.default_rng(0)))
    one, other = signer.sign(two_points(metric, distance))
    differing = int(np.bitwise_count(one ^ other).sum())
    chance = signer.flip_chance(metric, distance, scale)
    assert stats.binomtest(differing, signer.bits, chance).pvalue > 1e-4


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "jaccard"])
def test_plans_meet_both_binomial_tails(metric):
    kind = SIGNERS[metric]
    design = kind.plan(goal(metric, 0.05, 4), 10, 1e-9)
    near, far = (kind.flip_chance(metric, distance, design.scale) for distance in (0.05, 0.2))
    assert stats.binom.sf(design.threshold, 64 * design.words, near) <= 0.025
    passing = stats.binom.cdf(design.threshold, 64 * design.words, far)
    assert design.far_chance == pytest.approx(passing, rel=1e-6, abs=0) and passing <= 1e-9
    assert rarely_exceeded(16, near, 0.01) == stats.binom.isf(0.01, 16, near)


@pytest.mark.parametrize(
    ("dim", "radius", "c", "folded"), [(500, 4, 2, True), (500, 1, 1, True), (64, 20, 1.2, False)]
)
def test_far_bits_pass_as_often_as_planned(dim, radius, c, folded):
    wanted, rng, trials = goal("hamming", radius, c), np.random.default_rng(1), 4000
    design = SIGNERS["hamming"].plan(wanted, dim, 0.2)
    assert bool(design.scale) == folded
    signer, passes = SIGNERS["hamming"](wanted, dim, design), 0
    distances = int(radius * c) + np.array([1, 2, 3, 4, 30, dim])
    rows = np.packbits(np.arange(dim) < distances[:, None], axis=1)
    for _ in range(trials):
        signer.adopt(signer.draw(rng))
        passes += np.bitwise_count(signer.sign(rows)).sum(axis=1) <= design.threshold
    assert stats.binomtest(int(passes.max()), trials, design.far_chance).pvalue > 1e-4


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 20), st.integers(1, 4), st.integers(0, 99))
def test_fold_is_a_product_modulo_two(width, folds, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(256, size=(9, width), dtype=np.uint8)
    targets = rng.integers(-1, 64, size=(8 * width, folds), dtype=np.int32)
    out = np.zeros((9, 8), np.uint8)
    fold(rows, targets, out)
    matrix = (targets[:, :, None] == np.arange(64)).sum(axis=1)
    assert (np.unpackbits(out, axis=1) == np.unpackbits(rows, axis=1) @ matrix % 2).all()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.sampled_from([1, 40, 5000]), st.integers(1, 6), st.integers(0, 5), st.integers(0, 99))
def test_the_table_finds_what_a_full_comparison_finds(count, words, threshold, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(256, size=(count, 8 * words), dtype=np.uint8)[
        rng.integers(count, size=count)
    ]
    noise = np.packbits(rng.random((60, 64 * words)) < (threshold + 0.5) / (64 * words), axis=1)
    queries = rows[rng.integers(count, size=60)] ^ noise
    distinct = sort_distinct(rows.copy())
    assert np.array_equal(distinct, np.unique(rows, axis=0))
    signer = SIGNERS["hamming"](goal("hamming", threshold), 8, Design(words, threshold, 0, 1))
    closest = np.bitwise_count(queries[:, None] ^ rows).sum(axis=2).min(axis=1)
    assert (Table(distinct, signer).any_close(queries) == (closest <= threshold)).all()

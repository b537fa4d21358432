import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import exposed, generators, quick
from kernels.centres import GROUP_WEIGHT, random_level, random_router

from bigLSH.families.learned.model import (
    fewest_bits,
    joined_centres,
    level,
    level_arrays,
    offsets_of,
)
from bigLSH.kernels import routing
from bigLSH.kernels.routing import NO_BUCKET, Level, Router
from bigLSH.kernels.simd.code_dot import round_query

dims = st.sampled_from([32, 96])
every_width = pytest.mark.parametrize("bits", [4, 8, 32])


def squared(places, vector):
    return np.square(places - vector).sum(axis=1)


def measured(level, vector, parent, certain):
    out = np.full(len(level.squares), np.nan, np.float32)
    exposed(Level.measure)(level, vector, parent, certain, out)
    return out


@quick
@given(generators, dims, st.integers(-12, 12))
def test_a_query_is_rounded_to_int8(rng, dim, size):
    vector, levels = np.float32(10.0**size) * rng.standard_normal(dim, "f4"), np.empty(dim, "i1")
    squares, step, total = exposed(round_query)(vector, levels)
    assert (np.abs(levels).max(), total) == (127, levels.sum())
    assert squares == pytest.approx(squared(vector[None], 0.0)[0], rel=1e-5, abs=0)
    assert np.abs(levels * step - vector).max() <= 0.5001 * step


@every_width
@quick
@given(generators, dims)
def test_a_level_measures_one_parents_centres(bits, rng, dim):
    origins, vector = rng.standard_normal((3, dim), "f4"), rng.standard_normal(dim, "f4")
    level, places, parents = random_level(rng, origins, rng.integers(1, 40, 3), bits)
    found, real = measured(level, vector, 1, False), np.isfinite(places[:, 0])
    assert np.isnan(found[parents != 1]).all() and (found[(parents == 1) & ~real] == np.inf).all()
    own, relative = (parents == 1) & real, vector - origins[1]
    expected = squared(places[own], vector)
    if bits < 32:  # only the product with the centre sees the rounded query
        size = np.abs(relative).max() / 127
        expected -= 2 * (places[own] - origins[1]) @ (size * np.rint(relative / size) - relative)
    np.testing.assert_allclose(found[own], expected, rtol=1e-4)
    centre, child = np.empty(dim, np.float32), rng.choice(np.flatnonzero(own))
    exposed(Level.centre)(level, 1, child, centre)
    np.testing.assert_allclose(centre, places[child], atol=1e-5)


@every_width
@quick
@given(generators, dims, st.integers(-6, 6), st.integers(-7, 4))
def test_certain_distances_are_close_lower_bounds(bits, rng, dim, size, away):
    origins = np.float32(10.0**size) * rng.standard_normal((1, dim), np.float32)
    level, places, _ = random_level(rng, origins, [32], bits, 10.0**size)
    offsets = places - origins
    beside = offsets[3] + 10.0 ** (size + away) * rng.standard_normal(dim)
    # The worst rounding: nearly half a step in each dimension, all of it away from a centre.
    step = np.abs(beside).max() / 127
    worst = step * (np.rint(beside / step) + 0.49 * np.sign(offsets[3])).clip(-127, 127)
    for vector in (origins + np.array([beside, worst])).astype(np.float32):
        true, found = squared(places, vector), measured(level, vector, 0, True)
        length = np.linalg.norm(vector - origins[0].astype(float))
        rounding = 1e-6 * np.linalg.norm(offsets, axis=1)  # of the offsets, in float32
        assert (np.sqrt(found) <= np.sqrt(true) + rounding).all()
        assert (found >= true - 0.1 * length * (length + np.linalg.norm(offsets, axis=1))).all()


@every_width
@quick
@given(generators, st.integers(1, 40), dims, st.integers(1, 8), st.sampled_from([0, 0.1, 1e30]))
def test_routing_opens_the_nearest_groups_and_expects_the_others(bits, rng, count, dim, beam, gap):
    router, _, _, parents = random_router(rng, count, dim, beam, bits, gap)
    vector = rng.standard_normal(dim, np.float32)
    to_groups = measured(router.groups, vector, 0, False)[:count]
    to_buckets = np.nanmin([measured(router.buckets, vector, g, False) for g in range(count)], 0)
    in_groups = np.array([to_buckets[parents == group].min() for group in range(count)])
    opened = np.zeros(count, bool)
    for group in np.argsort(to_groups)[:beam]:
        if opened.any() and to_groups[group] - to_groups.min() > gap * in_groups[opened].min():
            break
        opened[group] = True
    assert exposed(Router.route)(router, 1, vector, False) == in_groups.tolist().index(
        in_groups[opened].min()
    )
    assert router.is_open[1, :count].tolist() == opened.tolist()
    home = in_groups[opened].min()
    weight = GROUP_WEIGHT * min(1, np.sqrt(1.5 * home / to_groups.min()))
    expected = home + weight * (to_groups - to_groups.min())
    np.testing.assert_allclose(
        router.nearest[1, :count], np.where(opened, in_groups, expected), 1e-6
    )
    assert (router.nearest[1, count:] == np.inf).all() and not router.nearest[0].any()


@every_width
@quick
@given(generators, st.integers(1, 20), dims, st.sampled_from([0.0, 1.5, 1.8, 4.0]))
def test_home_is_the_nearest_centre_and_the_second_has_the_least_soar_loss(
    bits, rng, count, dim, spill
):
    router, origins, places, parents = random_router(rng, count, dim, 4, bits)
    vectors, slack = rng.standard_normal((6, dim), np.float32), 1.01 if bits < 32 else 1.0001
    buckets, residuals = np.empty((2, 6), np.int32), np.empty((2, 6, dim), np.float32)
    routing.assign(router, vectors, spill, buckets, residuals)
    for vector, home, second, *found in zip(vectors, *buckets, *residuals, strict=True):
        to_groups = measured(router.groups, vector, 0, False)[: len(origins)]
        within = np.isin(parents, np.argsort(to_groups)[:4]) & np.isfinite(places[:, 0])
        others = dict(zip(np.flatnonzero(within), vector - places[within], strict=True))
        own = others.pop(home)
        np.testing.assert_allclose(found, [own, others.get(second, found[1])], atol=1e-5)
        assert all(own @ own <= slack * other @ other for other in others.values())
        losses = {key: r @ r + (r @ own) ** 2 / (own @ own) for key, r in others.items()}
        losses[NO_BUCKET] = spill * own @ own
        assert losses[second] <= slack * min(losses.values())


@every_width
def test_stored_centres_are_read_back_and_lie_near_the_trained_ones(bits):
    trained = np.random.default_rng(0).standard_normal((40, 64), np.float32)
    arrays = level_arrays("own", [trained[:3], trained[3:]], bits) | {"shuffles": trained}
    found = offsets_of(arrays, "own", 1)[:37]
    assert np.linalg.norm(found - trained[3:]) <= {4: 0.12, 8: 0.01, 32: 0}[bits] * 8 * 37**0.5
    np.testing.assert_allclose(arrays["own_squares"][16:53], squared(found, 0), rtol=1e-5)


@every_width
@quick
@given(rng=generators, count=st.integers(2, 40))
def test_chosen_centres_measure_as_they_did_and_those_that_come_first_are_counted(rng, count, bits):
    zeros, vectors = np.zeros((1, 32), np.float32), rng.standard_normal((9, 32), np.float32)
    arrays = level_arrays("own", [rng.standard_normal((count, 32), np.float32)], bits)
    places, few = rng.permutation(count), int(rng.integers(count))
    chosen = joined_centres("new", "own", [(arrays, places[:few]), (arrays, places[few:])])
    old, new = level(arrays, "own", zeros), level(chosen, "new", zeros)
    before, after = (np.array([measured(own, v, 0, False) for v in vectors]) for own in (old, new))
    assert np.array_equal(after[:, :count], before[:, places]) and np.isinf(after[:, count:]).all()
    routing.count_nearer(new, few, vectors, after[0].copy(), counts := np.empty(9, np.int64))
    assert counts.tolist() == (after[:, :few] < after[:, few:].min(1)[:, None]).sum(1).tolist()


def test_centres_get_the_fewest_bits_that_keep_neighbours_apart():
    rng = np.random.default_rng(0)
    apart, spot = rng.standard_normal((40, 64), np.float32), rng.standard_normal(64, np.float32)
    assert [fewest_bits([spot + size * apart], 4) for size in (1, 0.2, 0.01)] == [4, 8, 32]
    assert fewest_bits([apart]) == 8


@quick
@given(generators, st.integers(1, 50))
def test_the_two_steps_of_k_means(rng, count):
    vectors, labels = rng.standard_normal((40, 32), np.float32), np.empty(40, np.int32)
    level, places, _ = random_level(rng, np.zeros((1, 32), np.float32), [count], 32)
    routing.nearest_centres(level, vectors, np.empty(len(places), np.float32), labels)
    assert labels.tolist() == [squared(places, vector).argmin() for vector in vectors]
    sums = places[:count].astype(np.float32)
    routing.add_to_sums(vectors, labels, sums)
    np.testing.assert_allclose(sums, places[:count] + np.eye(count)[labels].T @ vectors, atol=1e-4)

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick
from kernels.centres import random_centres, routed
from scipy.spatial.distance import cdist

from bigLSH.kernels import routing
from bigLSH.kernels.linear import as_panels


@quick
@given(generators, st.integers(1, 40), st.sampled_from([32, 96]))
def test_homes_and_gaps(rng, groups, dim):
    centres, vectors = random_centres(rng, groups, dim), rng.standard_normal((5, dim), np.float32)
    homes, gaps = map(np.array, zip(*(routed(centres, vector) for vector in vectors), strict=True))
    assigned, route = np.empty(len(vectors), np.uint32), routing.new_route(centres)
    routing.assign(centres, vectors, route, assigned)
    assert assigned.tolist() == homes.tolist()
    real = np.flatnonzero(np.isfinite(gaps[0]))
    buckets = np.column_stack([homes, np.tile(real, (len(vectors), 1))]).astype(np.uint32)
    got = np.empty(buckets.shape)
    routing.bucket_gaps(centres, vectors, buckets, route, got)
    assert not got[:, 0].any()
    np.testing.assert_allclose(got[:, 1:], gaps[:, real], atol=1e-2)


@quick
@given(generators, st.integers(1, 50))
def test_the_two_steps_of_k_means(rng, count):
    vectors, centres = (rng.standard_normal((rows, 32), np.float32) for rows in (40, count))
    panels, labels = as_panels(centres.T, 16, routing.ABSENT), np.empty(40, np.uint32)
    routing.nearest_centres(vectors, panels, np.empty(16 * len(panels), np.float32), labels)
    assert labels.tolist() == cdist(vectors, centres).argmin(axis=1).tolist()
    sums = centres.copy()
    routing.add_to_sums(vectors, labels, sums)
    np.testing.assert_allclose(sums, centres + np.eye(count)[labels].T @ vectors, atol=1e-4)

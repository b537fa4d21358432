import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import DTYPES, generators, quick, random_points

from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.kernels.spaces import LARGEST, PLACED, place_rows
from bigLSH.metrics import METRICS

each_metric = pytest.mark.parametrize(
    ("metric", "power"), [("euclidean", 2), ("manhattan", 1), ("cosine", 2)]
)


@kernel
def reaches(space, queries, out, placed, distances):
    space.place_query(queries, 0, out, placed[0])
    for i in range(len(distances)):
        distances[i] = space.reach(distances[i], placed[0])


@pytest.mark.parametrize("dtype", DTYPES)
@quick
@given(generators, st.integers(2, 70), st.sampled_from(["euclidean", "cosine"]))
def test_rows_are_placed_and_padded(dtype, rng, dim, metric):
    points, mean = random_points(rng, dtype, dim), rng.standard_normal(dim)
    points[0], lanes = 0, dim + -dim % 16
    out = np.full((len(points), lanes + 3), 9, np.float32)
    place_rows(METRICS[metric].space({"mean": mean, "scale": [0.3]}), as_rows(points), out)
    wide = points.astype(np.float64)
    if metric == "cosine":
        wide[1:] /= np.linalg.norm(wide[1:], axis=1, keepdims=True)
    np.testing.assert_allclose(out[:, :dim], (wide - mean) * 0.3, rtol=1e-6)
    assert not out[:, dim:lanes].any() and (out[:, lanes:] == 9).all()


@quick
@given(generators, st.integers(-9, 9), st.sampled_from([1, 30]))
def test_under_dot_a_row_lies_within_the_reach_of_its_product(rng, size, flatness):
    points = 10.0**size * (rng.standard_normal((60, 20)) + rng.standard_normal(20))
    points[:, 0] /= flatness
    metric, query = METRICS["dot"], rng.standard_normal((1, 20))
    arrays = metric.fit_space(points)
    rows, out, placed = metric.placed(arrays, points), np.zeros(32, "f4"), np.zeros(1, PLACED)
    longest, found = np.linalg.norm(rows, axis=1).max() * 1.00001, -points @ query[0]
    assert flatness == 1 or len(arrays["stretches"])
    reaches(metric.space(arrays, longest), as_rows(query), out, placed, found)
    apart = np.linalg.norm(rows.astype(np.float64) - out, axis=1)
    assert (apart <= found).all() and (found <= apart + longest / 300).all()


def test_huge_values_are_clipped():
    arrays = {"mean": np.zeros(3), "scale": [1.0]}
    placed = METRICS["euclidean"].placed(arrays, np.array([[1e90, -1e90, 2]]))
    assert placed[0, :3] == pytest.approx([LARGEST, -LARGEST, 2])


@each_metric
@quick
@given(generators, st.integers(-9, 20), st.integers(-12, 0))
def test_no_placed_row_lies_beyond_the_reach_of_its_distance(metric, power, rng, size, spread):
    points = 10.0**size * (rng.standard_normal(20) + 10.0**spread * rng.standard_normal((30, 20)))
    arrays, metric = {"mean": rng.standard_normal(20), "scale": [0.7]}, METRICS[metric]
    rows, query, placed = metric.placed(arrays, points), np.zeros(32, "f4"), np.zeros(1, PLACED)
    found = metric.between(points[:1], points, 20)[0]
    reaches(metric.space(arrays), as_rows(points), query, placed, found)
    assert np.array_equal(query, rows[0])
    norm = np.linalg.norm(query.astype(np.float64), power)
    assert placed["norm"][0] == pytest.approx(norm, rel=1e-5)
    apart = np.linalg.norm(rows.astype(np.float64) - query, power, axis=1)
    assert (apart <= found).all()
    assert size > 13 or (found <= 1.001 * apart + 1e-5 * norm + 1e-7).all()  # unless clipped

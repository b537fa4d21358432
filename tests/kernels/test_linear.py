import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick
from scipy.linalg import block_diag

from bigLSH.families.training import draw_rotation
from bigLSH.kernels.linear import as_panels, padded, project
from bigLSH.kernels.rotation import Rotation, rotate


def projected(vectors, matrix):
    out = np.full((len(vectors), padded(matrix.shape[1])), np.nan, np.float32)
    project(vectors, as_panels(matrix), out)
    return out


@quick
@given(generators, st.integers(1, 140), st.integers(1, 70), st.integers(1, 100))
def test_projection_is_a_matrix_product_whatever_the_batch(rng, rows, dim, columns):
    vectors = rng.standard_normal((rows, dim), np.float32)
    matrix = rng.standard_normal((dim, columns), np.float32)
    out = projected(vectors, matrix)
    np.testing.assert_allclose(out[:, :columns], vectors.astype(float) @ matrix, atol=1e-4)
    assert not out[:, columns:].any()
    for row in rng.integers(rows, size=3):
        assert (projected(vectors[row : row + 1], matrix)[0] == out[row]).all()


@pytest.mark.parametrize("dim", [32, 96, 416])
def test_rotation_is_its_rounds_and_is_orthogonal(dim):
    rotation = Rotation(**draw_rotation(dim, np.random.default_rng(dim)))
    expected = np.eye(dim)
    for shuffle, matrix in zip(*rotation, strict=True):
        expected = expected[:, shuffle] @ block_diag(*[matrix] * (dim // 16))
    rotated = np.eye(dim, dtype=np.float32)
    rotate(rotation, rotated, np.empty(dim, np.float32))
    np.testing.assert_allclose(rotated, expected, atol=1e-5)
    np.testing.assert_allclose(rotated @ rotated.T, np.eye(dim), atol=1e-5)
    assert np.abs(rotated).max() < 6 / np.sqrt(dim)

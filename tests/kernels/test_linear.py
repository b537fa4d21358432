import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick

from bigLSH.kernels.linear import padded, project


def projected(vectors, matrix):
    out = np.full((len(vectors), padded(matrix.shape[1])), np.nan, np.float32)
    panels = np.pad(matrix, ((0, 0), (0, -matrix.shape[1] % 32))).reshape(len(matrix), -1, 32)
    project(vectors, np.ascontiguousarray(panels.swapaxes(0, 1)), out)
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

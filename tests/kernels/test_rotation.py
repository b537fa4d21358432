import numpy as np
import pytest
from kernels.calling import exposed
from scipy import stats
from scipy.linalg import block_diag

from bigLSH.families.learned.model import draw_rotations
from bigLSH.kernels.rotation import BlockRotation, Mixing, mix_rows, rotate_rows


def rotated(panels, vectors):
    out = np.full_like(vectors, np.nan)
    rotate_rows(BlockRotation(panels), vectors, out)
    return out


@pytest.mark.parametrize("dim", [64, 128, 448])
def test_mixing_is_its_rounds_and_is_orthogonal(dim):
    arrays, expected = draw_rotations(dim, np.random.default_rng(dim)), np.eye(dim)
    for shuffle, matrix in zip(arrays["shuffles"], arrays["matrices"], strict=True):
        expected = expected[:, shuffle] @ block_diag(*[matrix] * (dim // 16))
    mixed = np.eye(dim, dtype=np.float32)
    mix_rows(Mixing(arrays["shuffles"], arrays["matrices"]), mixed, np.empty(dim, np.float32))
    np.testing.assert_allclose(mixed, expected, atol=1e-5)
    np.testing.assert_allclose(mixed @ mixed.T, np.eye(dim), atol=1e-5)
    assert np.abs(mixed).max() < 6 / np.sqrt(dim)


@pytest.mark.parametrize("dim", [64, 128, 448])
def test_a_block_rotation_is_its_blocks_and_is_orthogonal(dim):
    panels = draw_rotations(dim, np.random.default_rng(dim))["rotation"]
    blocks = np.split(np.hstack(panels), dim // panels.shape[1], axis=1)
    found = rotated(panels, np.eye(dim, dtype=np.float32))
    np.testing.assert_array_equal(found, block_diag(*blocks))
    np.testing.assert_allclose(found @ found.T, np.eye(dim), atol=1e-5)


def test_a_block_rotation_takes_a_vector_to_a_uniform_direction():
    rng, axis = np.random.default_rng(0), np.eye(1, 64, dtype=np.float32)
    firsts = np.array(
        [rotated(draw_rotations(64, rng)["rotation"], axis)[0, 0] for _ in range(150)]
    )
    assert stats.kstest((firsts + 1) / 2, "beta", (63 / 2, 63 / 2)).pvalue > 1e-3


def test_no_panels_leave_vectors_as_they_are():
    vector, out = np.random.default_rng(0).standard_normal((2, 32), np.float32)
    exposed(BlockRotation.apply)(BlockRotation(np.zeros((0, 1, 1), np.float32)), vector, out)
    assert np.array_equal(out, vector)


def test_one_vector_is_rotated_as_a_batch_is():
    rng = np.random.default_rng(0)
    panels, vectors = draw_rotations(192, rng)["rotation"], rng.standard_normal((40, 192), "f4")
    out = np.empty(192, np.float32)
    exposed(BlockRotation.apply)(BlockRotation(panels), vectors[35], out)
    assert np.array_equal(out, rotated(panels, vectors)[35])

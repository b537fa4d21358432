"""The centred, scaled float32 space in which vectors are hashed."""

import numpy as np

from bigLSH.families.base import Arrays
from bigLSH.kernels.embedding import Embedding, embed
from bigLSH.kernels.linear import padded
from bigLSH.kernels.rows import as_rows
from bigLSH.sets import Points

_SAMPLE_VALUES = 1 << 19


def fit_embedding(points: Points, metric: str) -> Arrays:
    """Medians, so that an outlier cannot push the other rows out of float32's reach."""
    assert isinstance(points, np.ndarray)
    wide = points[: max(16, _SAMPLE_VALUES // points.shape[1])].astype(np.float64)
    if metric == "cosine":
        wide /= np.linalg.norm(wide, axis=1, keepdims=True).clip(1e-300)
    mean = np.median(wide, axis=0)
    spreads = np.abs(wide - mean).max(axis=1)
    spread = np.median(spreads[spreads > 0]) if spreads.any() else 1.0
    return {"mean": mean, "scale": np.array([1 / max(spread, 1e-200)])}


def load_embedding(arrays: Arrays, metric: str) -> Embedding:
    return Embedding(arrays["mean"], float(arrays["scale"][0]), metric == "cosine")


def embedded(embedding: Embedding, points: Points) -> np.ndarray:
    out = np.zeros((len(points), padded(len(embedding.mean))), np.float32)
    embed(embedding, as_rows(points), out)
    return out

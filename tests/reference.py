"""Data, and exact answers from SciPy."""

import numpy as np
from scipy.spatial.distance import cdist


def folded(rows, dim=32, seed=0, intrinsic=10):
    """Clustered points near a low-dimensional sheet, sorted by cluster as real files often are."""
    shape = np.random.default_rng(0)
    centres, sheet = shape.normal(size=(40, intrinsic)) * 1.5, shape.normal(size=(intrinsic, dim))
    spreads = shape.uniform(0.4, 1.2, 40)
    rng = np.random.default_rng(seed + 1)
    owners = np.sort(rng.integers(40, size=rows))
    flat = centres[owners] + spreads[owners, None] * rng.normal(size=(rows, intrinsic))
    return (flat @ sheet + 0.1 * rng.normal(size=(rows, dim))).astype(np.float32)


def distances(queries, points, metric="euclidean"):
    name = {"manhattan": "cityblock"}.get(metric, metric)
    return cdist(np.asarray(queries, np.float64), np.asarray(points, np.float64), name)


def nearest(queries, points, k, metric="euclidean"):
    return np.sort(np.partition(distances(queries, points, metric), k - 1)[:, :k])


def recall_of(result, truth):
    """Counted by distance, so that either of two tied rows will do."""
    k = result.distances.shape[1]
    return (result.distances <= truth[:, k - 1 : k] * (1 + 1e-9) + 1e-15).mean()


def floor_for(recall, queries):
    """At most 0.01 short, less two standard errors of measuring it."""
    return recall - 0.01 - 2 * np.sqrt(recall * (1 - recall) / queries)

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


def hashed_among(promises, least):
    """Which queries the tables answered. A scan is always right, and says nothing of them."""
    hashed = np.array(promises) != "exact"
    assert hashed.mean() >= least and "gave_up" not in promises
    return hashed


def recall_of(result, truth, least_hashed=0.6):
    """Of the hashed queries. Counted by distance, so that either of two tied rows will do."""
    k = result.distances.shape[1]
    right = result.distances <= truth[:, k - 1 : k] * (1 + 1e-9) + 1e-15
    hashed = hashed_among(result.promise, least_hashed)
    assert right[~hashed].all()
    return right[hashed].mean() if hashed.any() else 1.0


def floor_for(recall, queries):
    """A tenth more misses than asked, at most 0.01, less two standard errors of measuring it."""
    return recall - min(0.01, (1 - recall) / 10) - 2 * np.sqrt(recall * (1 - recall) / queries)

"""FAISS's exact scans."""

from collections.abc import Callable
from typing import Any

import faiss
import numpy as np

from bench.oracle import unit

METRICS = {
    "euclidean": faiss.METRIC_L2,
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "dot": faiss.METRIC_INNER_PRODUCT,
    "manhattan": faiss.METRIC_L1,
}


def _prepared(points: np.ndarray, metric: str) -> np.ndarray:
    if metric == "hamming":
        return np.packbits(points, axis=1)
    points = np.ascontiguousarray(points, np.float32)
    return unit(points) if metric == "cosine" else points


def flat_index(points: np.ndarray, metric: str) -> Any:
    points = _prepared(points, metric)
    if metric == "hamming":
        index: Any = faiss.IndexBinaryFlat(8 * points.shape[1])
    else:
        index = faiss.IndexFlat(points.shape[1], METRICS[metric])
    index.add(points)
    return index


def scanner(points: np.ndarray, metric: str) -> Callable[[np.ndarray, int], np.ndarray]:
    """A function from (queries, k) to the ids of the k nearest rows."""
    index = flat_index(points, metric)
    return lambda queries, k: index.search(_prepared(queries, metric), k)[1]

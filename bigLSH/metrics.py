"""The distances that an index can use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from bigLSH.kernels import distances
from bigLSH.kernels.rows import as_rows
from bigLSH.sets import Points


@dataclass(frozen=True)
class Metric:
    name: str
    kind: Literal["vectors", "bits", "sets"]
    kernel: Callable[[int], distances.Distance]
    nanoseconds_per_value: float  # in a scan; a value is a number, a byte of bits or a member

    def as_queries(self, points: Points) -> Points:
        """Stored rows in the form that kernels take queries in."""
        if self.kind == "vectors" and isinstance(points, np.ndarray):
            return points.astype(np.float64)
        return points

    def between(self, queries: Points, points: Points, dim: int | None) -> np.ndarray:
        """The distance from each of some stored rows to each of others."""
        out = np.empty((len(queries), len(points)))
        rows = as_rows(self.as_queries(queries)), as_rows(points)
        distances.all_distances(self.kernel(dim or 0), *rows, out)
        return out


METRICS = {
    metric.name: metric
    for metric in (
        Metric("euclidean", "vectors", distances.Euclidean, 0.08),
        Metric("cosine", "vectors", distances.Cosine, 0.11),
        Metric("manhattan", "vectors", distances.Manhattan, 0.08),
        Metric("hamming", "bits", distances.Hamming, 0.05),
        Metric("jaccard", "sets", distances.Jaccard, 3.0),
    )
}

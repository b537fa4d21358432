"""Exact answers in float64 NumPy, which share no code with bigLSH."""

from collections.abc import Iterable

import numpy as np

PIECE_ROWS = 4096


def unit(points: np.ndarray) -> np.ndarray:
    return points / np.linalg.norm(points, axis=-1, keepdims=True).clip(1e-30)


def with_ties(distance: np.ndarray | float) -> np.ndarray:
    """The largest distance that counts as equal to this one."""
    return np.asarray(distance) * (1 + 1e-6) + 1e-9


def distances(query: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    query, rows = query.astype(np.float64), rows.astype(np.float64)
    if metric == "cosine":
        return ((unit(rows) - unit(query)) ** 2).sum(-1) / 2
    return np.linalg.norm(rows - query, ord=2 if metric == "euclidean" else 1, axis=-1)


def _squared_gaps(
    blocks: Iterable[np.ndarray], queries: np.ndarray, metric: str
) -> Iterable[np.ndarray]:
    """Squared Euclidean distances (between unit vectors for cosine), a piece of rows at a time."""

    def widen(points: np.ndarray) -> np.ndarray:
        return unit(points.astype(np.float64)) if metric == "cosine" else points.astype(np.float64)

    queries = widen(queries)
    centre = queries.mean(0)  # keeps the expansion below accurate far from the origin
    queries -= centre
    for block in blocks:
        for start in range(0, len(block), PIECE_ROWS):
            rows = widen(block[start : start + PIECE_ROWS])
            rows -= centre
            gaps = -2 * queries @ rows.T
            gaps += np.einsum("ij,ij->i", rows, rows)
            gaps += np.einsum("ij,ij->i", queries, queries)[:, None]
            yield gaps


def nearest(blocks: Iterable[np.ndarray], queries: np.ndarray, metric: str, k: int) -> np.ndarray:
    """Each query's k smallest Euclidean or cosine distances, ascending."""
    best = np.full((len(queries), k), np.inf)
    for gaps in _squared_gaps(blocks, queries, metric):
        improved = gaps.min(1) < best[:, -1]
        merged = np.hstack([best[improved], gaps[improved]])
        best[improved] = np.partition(merged, k - 1, axis=1)[:, :k]
    best = np.sort(best.clip(0), axis=1)
    return best / 2 if metric == "cosine" else np.sqrt(best)


def count_within(
    blocks: Iterable[np.ndarray], queries: np.ndarray, metric: str, radii: np.ndarray
) -> np.ndarray:
    """How many rows lie within each radius of each query, shaped (radii, queries)."""
    limits = 2 * radii if metric == "cosine" else radii**2
    counts = np.zeros((len(radii), len(queries)), np.int64)
    for gaps in _squared_gaps(blocks, queries, metric):
        counts += [np.count_nonzero(gaps <= limit, axis=1) for limit in limits]
    return counts

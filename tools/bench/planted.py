"""Queries made at a known distance from stored rows."""

import numpy as np

from bench.oracle import unit

INSIDE = 1 - 1e-5  # rounding to float32 must not push a query past the radius


def plant(rows: np.ndarray, distance: float, metric: str, seed: int = 0) -> np.ndarray:
    """One query for each row, in a random direction. Hamming rows are unpacked bits."""
    rng = np.random.default_rng(seed)
    if metric == "hamming":
        flips = np.arange(rows.shape[1]) < distance
        return rows ^ rng.permuted(np.broadcast_to(flips, rows.shape), axis=1)
    step, distance = rng.standard_normal(rows.shape), distance * INSIDE
    if metric == "cosine":
        rows = unit(rows.astype(np.float64))
        across = unit(step - (step * rows).sum(1, keepdims=True) * rows)
        moved = (1 - distance) * rows + np.sqrt(1 - (1 - distance) ** 2) * across
    else:
        length = np.linalg.norm(step, ord=2 if metric == "euclidean" else 1, axis=1, keepdims=True)
        moved = rows + step * distance / length
    return moved.astype(np.float32)


def some_rows(points: np.ndarray, count: int, seed: int = 0) -> np.ndarray:
    return np.array(points[np.random.default_rng(seed).integers(len(points), size=count)])


def displaced(queries: np.ndarray, rows: np.ndarray, metric: str) -> dict[str, np.ndarray]:
    """Queries scaled about the middle of these rows, and shifted by the rows' own spread."""
    if metric == "cosine":
        queries, rows = unit(queries), unit(rows)
    middle = np.median(rows, axis=0)
    spread = np.median(np.linalg.norm(rows - middle, axis=1))
    direction = unit(np.random.default_rng(0).standard_normal(len(middle)))
    kinds = {
        "scaled by 1/4": middle + (queries - middle) / 4,
        "scaled by 3": middle + (queries - middle) * 3,
        "shifted": queries + spread * direction,
    }
    return {kind: moved.astype(np.float32) for kind, moved in kinds.items()}

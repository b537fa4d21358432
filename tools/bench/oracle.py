"""Exact answers in NumPy, which share no code with bigLSH.

A float32 product gives a lower bound on every distance, and float64 decides among the rows left.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

PIECE_ROWS = 8192


class Points(Protocol):
    metric: str
    rows: int

    def blocks(self) -> Iterator[np.ndarray]: ...

    def take(self, places: np.ndarray) -> np.ndarray: ...


def unit(points: np.ndarray) -> np.ndarray:
    return points / np.linalg.norm(points, axis=-1, keepdims=True).clip(1e-30)


def with_ties(distance: np.ndarray | float) -> np.ndarray:
    """The largest distance that counts as equal to this one, which may be negative."""
    return np.asarray(distance) + 1e-9 * np.abs(distance) + 1e-14


def distances(query: np.ndarray, rows: np.ndarray, metric: str) -> np.ndarray:
    query, rows = query.astype(np.float64), rows.astype(np.float64)
    if metric == "dot":
        return -np.einsum("...i,...i", rows, query)
    gaps = unit(rows) - unit(query) if metric == "cosine" else rows - query
    if metric not in ("cosine", "euclidean"):
        return np.abs(gaps).sum(-1)
    squares = np.einsum("...i,...i", gaps, gaps)
    return squares / 2 if metric == "cosine" else np.sqrt(squares)


def _as_score(distance: np.ndarray, metric: str) -> np.ndarray:
    """Distances in the units of `_lower_bounds`."""
    return distance**2 if metric == "euclidean" else distance * (2 if metric == "cosine" else 1)


def _lower_bounds(points: Points, queries: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """For each piece of rows, its first place and scores that no true score is below.

    A score is -q.x or a squared distance. Further columns take off the worst rounding error.
    """
    metric, error = points.metric, (queries.shape[1] + 8) * 2.0**-22
    scaled = unit if metric == "cosine" else np.asarray
    # Centring keeps the bound tight far from the origin.
    centre = 0 if metric == "dot" else np.median(scaled(queries.astype(np.float64)), axis=0)

    def widened(vectors: np.ndarray, are_queries: bool) -> np.ndarray:
        vectors = (scaled(vectors.astype(np.float64)) - centre).astype(np.float32)
        squares = np.einsum("ij,ij->i", vectors, vectors)
        if metric == "dot":
            lengths = np.sqrt(squares)
            columns = (-vectors, -error * lengths) if are_queries else (vectors, lengths)
        else:
            lowered, ones = (1 - error) * squares, np.ones_like(squares)
            columns = (-2 * vectors, ones, lowered) if are_queries else (vectors, lowered, ones)
        return np.column_stack(columns)

    left, first = widened(queries, True), 0
    for block in points.blocks():
        for start in range(0, len(block), PIECE_ROWS):
            yield first + start, left @ widened(block[start : start + PIECE_ROWS], False).T
        first += len(block)


def within(points: Points, queries: np.ndarray, limits: np.ndarray) -> list[np.ndarray]:
    """For each query, the distances of all rows within its limit."""
    found = [[np.zeros(0)] for _ in queries]
    highest = _as_score(limits, points.metric)[:, None]
    for first, bounds in _lower_bounds(points, queries):
        passed = bounds <= highest
        for own in np.flatnonzero(passed.any(1)):
            rows = points.take(first + np.flatnonzero(passed[own]))
            exact = distances(queries[own], rows, points.metric)
            found[own].append(exact[exact <= limits[own]])
    return [np.concatenate(parts) for parts in found]


def _shortlist(points: Points, queries: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The places of each query's least bounds, and a score that no other row is below."""
    best = np.full((len(queries), size), np.inf, np.float32)
    places, worst = np.zeros(best.shape, np.int64), best[:, 0].copy()
    for first, bounds in _lower_bounds(points, queries):
        for own in np.flatnonzero(bounds.min(1) < worst):
            new = np.flatnonzero(bounds[own] < worst[own])
            merged = np.concatenate([best[own], bounds[own, new]])
            kept = np.argpartition(merged, size - 1)[:size]
            best[own], places[own] = merged[kept], np.concatenate([places[own], first + new])[kept]
            worst[own] = best[own, -1]
    return places, worst


def nearest(points: Points, queries: np.ndarray, k: int) -> np.ndarray:
    """Each query's k smallest Euclidean, cosine or dot distances, ascending."""
    places, floors = _shortlist(points, queries, min(points.rows, k + k // 4 + 32))
    best = np.array(
        [
            np.sort(distances(query, points.take(np.sort(own)), points.metric))[:k]
            for query, own in zip(queries, places, strict=True)
        ]
    )
    unsure = _as_score(best[:, -1], points.metric) > floors
    if unsure.any():
        found = within(points, queries[unsure], with_ties(best[unsure, -1]))
        best[unsure] = [np.sort(own)[:k] for own in found]
    return best

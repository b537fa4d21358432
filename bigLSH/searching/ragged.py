"""Rearranging hits, which have a run of slots for each query."""

import numpy as np

from bigLSH.kernels.ranking import Hits
from bigLSH.sets import places_of, starts_of


def _held(hits: Hits) -> np.ndarray:
    return np.minimum(hits.stats["count"], np.diff(hits.starts))


def taken(hits: Hits, queries: np.ndarray) -> Hits:
    """Those of some queries, with no slot left over."""
    counts, stats = _held(hits)[queries], hits.stats[queries]
    places, stats["count"] = places_of(hits.starts[queries], counts), counts
    return Hits(hits.rows[places], hits.distances[places], starts_of(counts), stats)


def replaced(hits: Hits, queries: np.ndarray, others: Hits) -> Hits:
    """With `others` for some of the queries, and no slot left over."""
    rows, distances, _, stats = map(np.concatenate, zip(hits, others, strict=True))
    starts = np.concatenate([hits.starts[:-1], hits.starts[-1] + others.starts])
    chosen = np.arange(len(hits.stats))
    chosen[queries] = len(chosen) + np.arange(len(queries))
    return taken(Hits(rows, distances, starts, stats), chosen)


def owners(hits: Hits) -> np.ndarray:
    """The query of each slot."""
    return np.repeat(np.arange(len(hits.stats)), np.diff(hits.starts))


def pairs_of(hits: Hits, query: int) -> set[tuple[float, int]]:
    start = hits.starts[query]
    own = slice(start, min(start + hits.stats["count"][query], hits.starts[query + 1]))
    return set(zip(hits.distances[own].tolist(), hits.rows[own].tolist(), strict=True))


def merge(hits: Hits, query: int, others: set[tuple[float, int]]) -> None:
    """Leave in a query's slots the nearest of its own (distance, row) and of `others`."""
    start = hits.starts[query]
    best = sorted(pairs_of(hits, query) | others)[: hits.starts[query + 1] - start]
    hits.distances[start : start + len(best)] = [distance for distance, _ in best]
    hits.rows[start : start + len(best)] = [row for _, row in best]
    hits.stats["count"][query] = len(best)

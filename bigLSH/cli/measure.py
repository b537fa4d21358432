"""Recall, speed and reads of single queries, against the index's own exact scan."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bigLSH.sets import Points, concatenate

_READS = ("probes", "postings", "fetched")
_TIE = 1 + 1e-9  # a scan and a probe may add the same terms in another order


@dataclass(frozen=True)
class Trial:
    index: Any
    queries: Points
    own_ids: np.ndarray | None  # of stored rows used as queries, which must not find themselves
    advance: Callable[[int], None] = lambda amount: None

    def true_distances(self, k: int) -> np.ndarray:
        if self.own_ids is None:
            return self.index.search(self.queries, k, recall=1).distances
        return self.index.search(self.queries, k + 1, recall=1).distances[:, 1:]

    def search(self, k: int, recall: float, truth: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
        """The figures, and the mean size of the buckets that each query read."""
        found, seconds, stats, promises = [], [], [], Counter[str]()
        for farthest, (result, taken) in zip(
            truth[:, -1], self._timed(self.index.search, k=k, recall=recall), strict=True
        ):
            found.append(np.mean(result.distances <= farthest * _TIE))
            seconds.append(taken)
            stats.append([result.stats[name][0] for name in _READS])
            promises.update(result.promise)
        figures = {
            "asked": recall,
            "measured": float(np.mean(found)),
            "standard_error": float(np.std(found) / np.sqrt(len(found))),
            **_costs(seconds, stats, promises),
        }
        return figures, np.array([postings / probes for probes, postings, _ in stats if probes])

    def near(self, r: float, c: float, recall: float | None, truth: np.ndarray) -> dict[str, Any]:
        """A query is answerable if some row lies within r."""
        timed = list(self._timed(self.index.near, r=r, c=c, recall=recall))
        results, answerable = [batch[0] for batch, _ in timed], truth[:, 0] <= r
        successes = int(np.sum([len(result) for result in results], where=answerable))
        promises = Counter(result.promise for result in results)
        stats = [[result.stats[name] for name in _READS] for result in results]
        promised = (result.recall for result in results if result.promise in ("proved", "measured"))
        return {
            "r": r,
            "c": c,
            "asked": next(promised, recall or self.index.info()["recall"]),
            "measured": successes / int(answerable.sum()) if answerable.any() else None,
            "answerable": int(answerable.sum()),
            "successes": successes,
            "gave_up": promises["gave_up"],
            **_costs([taken for _, taken in timed], stats, promises),
        }

    def _timed(self, ask: Callable[..., Any], **terms: Any) -> Iterator[tuple[Any, float]]:
        # Else the first setting alone would pay for loading kernels and mapping the tables.
        ask(self.queries, **terms)
        for place in range(len(self.queries)):
            query = self.queries[place : place + 1]
            own = None if self.own_ids is None else self.own_ids[place : place + 1]
            started = time.perf_counter()
            result = ask(query, exclude=own, threads=1, **terms)
            yield result, time.perf_counter() - started
            self.advance(1)


def _costs(seconds: list[float], stats: list[list[int]], promises: Counter[str]) -> dict[str, Any]:
    percentiles = 1000 * np.percentile(seconds, [50, 95, 99])
    return {
        "queries_per_second": len(seconds) / sum(seconds),
        "latency_ms": dict(zip(("p50", "p95", "p99"), percentiles.tolist(), strict=True)),
        "reads": dict(zip(_READS, np.mean(stats, axis=0).tolist(), strict=True)),
        "promises": dict(promises),
    }


def draw(
    blocks: Iterable[tuple[np.ndarray, Points]], count: int, seed: int
) -> tuple[np.ndarray, Points]:
    """A uniform sample of labelled points, in one pass and in random order."""
    rng = np.random.default_rng(seed)
    labels, draws = np.zeros(0, np.int64), np.zeros(0)
    points: Points = np.zeros((0, 0))
    for more_labels, more_points in blocks:
        more = rng.random(len(more_labels))
        enter = np.flatnonzero(more < (draws[-1] if len(draws) == count else 1))
        points = concatenate([points, more_points[enter]]) if len(draws) else more_points[enter]
        labels = np.concatenate([labels, more_labels[enter]])
        draws = np.concatenate([draws, more[enter]])
        order = np.argsort(draws)[:count]
        labels, points, draws = labels[order], points[order], draws[order]
    return labels, points

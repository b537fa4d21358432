"""What a query returns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

PROMISES = ("gave_up", "measured", "proved", "exact")  # weakest first
STRENGTH = {promise: strength for strength, promise in enumerate(PROMISES)}
STAT_NAMES = ("probes", "postings", "fetched", "far")


class Stats(dict[str, Any]):
    """`probes`, `postings`, `fetched` and `far`, as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(slots=True, eq=False)
class Result:
    """Neighbours, nearest first. For a batch of `search`, each field has one entry a query."""

    ids: np.ndarray
    distances: np.ndarray
    promise: Any  # "exact", "proved", "measured" or "gave_up"
    recall: Any  # the probability promised
    stats: Stats

    def __len__(self) -> int:
        return len(self.ids)


@dataclass
class Answers:
    """A batch's results as a few whole arrays."""

    counts: np.ndarray  # of hits, for each query
    ids: np.ndarray  # of all the hits, query after query
    distances: np.ndarray
    strengths: np.ndarray  # places in PROMISES
    recalls: np.ndarray
    stats: np.ndarray  # a row for each of STAT_NAMES
    width: int = 0  # for `search`, the hits of every query

    @classmethod
    def of_batch(cls, result: Result) -> Self:
        return cls(
            np.full(len(result), result.ids.shape[1]),
            result.ids.ravel(),
            result.distances.ravel(),
            np.array([STRENGTH[promise] for promise in result.promise], np.int8),
            result.recall,
            np.array([result.stats[name] for name in STAT_NAMES]),
            result.ids.shape[1],
        )

    @classmethod
    def of_each(cls, results: list[Result]) -> Self:
        return cls(
            np.array([len(result.ids) for result in results], np.int64),
            np.concatenate([result.ids for result in results] or [np.zeros(0, np.int64)]),
            np.concatenate([result.distances for result in results] or [np.zeros(0)]),
            np.array([STRENGTH[result.promise] for result in results], np.int8),
            np.array([result.recall for result in results]),
            np.array([[result.stats[name] for result in results] for name in STAT_NAMES], np.int64),
        )

    def as_batch(self) -> Result:
        shape = len(self.counts), self.width
        promises = [PROMISES[strength] for strength in self.strengths.tolist()]
        stats = Stats(zip(STAT_NAMES, self.stats, strict=True))
        ids, distances = self.ids.reshape(shape), self.distances.reshape(shape)
        return Result(ids, distances, promises, self.recalls, stats)

    def as_each(self) -> list[Result]:
        columns = self.counts.cumsum(), self.counts, self.strengths, self.recalls, *self.stats
        return [
            Result(
                self.ids[end - count : end],
                self.distances[end - count : end],
                PROMISES[strength],
                recall,
                Stats(probes=probes, postings=postings, fetched=fetched, far=far),
            )
            for end, count, strength, recall, probes, postings, fetched, far in zip(
                *(column.tolist() for column in columns), strict=True
            )
        ]

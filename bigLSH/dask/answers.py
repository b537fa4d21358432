"""A shard's answers to a batch as a few whole arrays, and merging those of all the shards."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigLSH.results import Result, Stats
from bigLSH.searching.ids import as_text

PROMISES = ("gave_up", "measured", "proved", "exact")  # weakest first
_STRENGTH = {promise: strength for strength, promise in enumerate(PROMISES)}
_STATS = ("probes", "postings", "fetched", "far")


@dataclass
class Answers:
    counts: np.ndarray  # of hits, for each query
    ids: np.ndarray  # of all the hits, query after query
    distances: np.ndarray
    strengths: np.ndarray  # places in PROMISES
    recalls: np.ndarray
    stats: np.ndarray  # a row for each of _STATS
    width: int = 0  # for `search`, the hits of every query

    @classmethod
    def of_batch(cls, result: Result) -> Self:
        return cls(
            np.full(len(result), result.ids.shape[1]),
            result.ids.ravel(),
            result.distances.ravel(),
            np.array([_STRENGTH[promise] for promise in result.promise], np.int8),
            result.recall,
            np.array([result.stats[name] for name in _STATS]),
            result.ids.shape[1],
        )

    @classmethod
    def of_each(cls, results: list[Result]) -> Self:
        return cls(
            np.array([len(result.ids) for result in results], np.int64),
            np.concatenate([result.ids for result in results] or [np.zeros(0, np.int64)]),
            np.concatenate([result.distances for result in results] or [np.zeros(0)]),
            np.array([_STRENGTH[result.promise] for result in results], np.int8),
            np.array([result.recall for result in results]),
            np.array([[result.stats[name] for result in results] for name in _STATS], np.int64),
        )

    def as_batch(self) -> Result:
        shape = len(self.counts), self.width
        promises = [PROMISES[strength] for strength in self.strengths.tolist()]
        stats = Stats(zip(_STATS, self.stats, strict=True))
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


# Each merge takes the shards in order and sorts stably, which leaves ties in global row order.


def nearest(parts: list[Answers], k: int) -> Answers:
    count = len(parts[0].counts)
    shapes = [(count, part.width) for part in parts]
    ids = np.hstack([own.reshape(shape) for own, shape in zip(_ids(parts), shapes, strict=True)])
    distances = np.hstack([p.distances.reshape(s) for p, s in zip(parts, shapes, strict=True)])
    best = np.argsort(distances, axis=1, kind="stable")[:, :k]
    ids, distances = (np.take_along_axis(values, best, 1).ravel() for values in (ids, distances))
    merged = _with_weakest(parts, np.full(count, best.shape[1]), ids, distances)
    merged.width = best.shape[1]
    return merged


def everything(parts: list[Answers]) -> Answers:
    order = _order(parts)
    ids, distances = np.concatenate(_ids(parts)), np.concatenate([p.distances for p in parts])
    counts = np.sum([part.counts for part in parts], axis=0)
    return _with_weakest(parts, counts, ids[order], distances[order])


def any_hit(parts: list[Answers]) -> Answers:
    """For `near`: the closest hit answers, with its own shard's promise, whatever others did."""
    merged = everything(parts)
    hit = merged.counts > 0
    firsts = (merged.counts.cumsum() - merged.counts)[hit]
    shard_of = np.repeat(np.arange(len(parts)), [len(part.ids) for part in parts])
    winners = shard_of[_order(parts)[firsts]], np.flatnonzero(hit)
    merged.strengths[hit] = np.array([part.strengths for part in parts])[winners]
    merged.recalls[hit] = np.array([part.recalls for part in parts])[winners]
    merged.counts = hit.astype(np.int64)
    merged.ids, merged.distances = merged.ids[firsts], merged.distances[firsts]
    return merged


def _order(parts: list[Answers]) -> np.ndarray:
    queries = np.concatenate([np.repeat(np.arange(len(p.counts)), p.counts) for p in parts])
    return np.lexsort((np.concatenate([part.distances for part in parts]), queries))


def _ids(parts: list[Answers]) -> list[np.ndarray]:
    """As in one index, ids read from text are integers only if all of them are."""
    text = any(part.ids.dtype == object for part in parts)
    return [as_text(part.ids) if text else part.ids for part in parts]


def _with_weakest(
    parts: list[Answers], counts: np.ndarray, ids: np.ndarray, distances: np.ndarray
) -> Answers:
    strengths = np.min([part.strengths for part in parts], axis=0)
    recalls = np.min([part.recalls for part in parts], axis=0)
    stats = np.sum([part.stats for part in parts], axis=0)
    return Answers(counts, ids, distances, strengths, recalls, stats)

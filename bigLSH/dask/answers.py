"""Merging the answers of all the shards."""

import numpy as np

from bigLSH.dataset.ids import as_text
from bigLSH.results import Answers
from bigLSH.sets import starts_of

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
    firsts = starts_of(merged.counts)[:-1][hit]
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

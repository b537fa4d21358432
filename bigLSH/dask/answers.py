"""Merging the answers of all the shards."""

import numpy as np

from bigLSH.dataset.ids import as_text
from bigLSH.extras import arrow
from bigLSH.results import Answers
from bigLSH.sets import starts_of

# Each merge takes the shards in order and sorts stably, which leaves ties in global row order.


def nearest(parts: list[Answers], k: int) -> Answers:
    starts = starts_of([len(part.ids) for part in parts])
    places = [
        p.in_rows(start + np.arange(len(p.ids)), -1)
        for p, start in zip(parts, starts, strict=False)
    ]
    distances = np.hstack([part.in_rows(part.distances, np.inf) for part in parts])
    best = np.argsort(distances, axis=1, kind="stable")[:, :k]
    best = np.take_along_axis(np.hstack(places), best, 1)
    merged = _taken(parts, (best >= 0).sum(axis=1), best[best >= 0])
    merged.width = best.shape[1]
    return merged


def everything(parts: list[Answers]) -> Answers:
    return _taken(parts, np.sum([part.counts for part in parts], axis=0), _order(parts))


def any_hit(parts: list[Answers]) -> Answers:
    """For `near`: the closest hit answers, with its own shard's promise, whatever others did."""
    counts = np.sum([part.counts for part in parts], axis=0)
    hit = counts > 0
    best = _order(parts)[starts_of(counts)[:-1][hit]]
    merged = _taken(parts, hit.astype(np.int64), best)
    shard_of = np.repeat(np.arange(len(parts)), [len(part.ids) for part in parts])
    winners = shard_of[best], np.flatnonzero(hit)
    merged.strengths[hit] = np.array([part.strengths for part in parts])[winners]
    merged.recalls[hit] = np.array([part.recalls for part in parts])[winners]
    return merged


def _order(parts: list[Answers]) -> np.ndarray:
    queries = np.concatenate([np.repeat(np.arange(len(p.counts)), p.counts) for p in parts])
    return np.lexsort((np.concatenate([part.distances for part in parts]), queries))


def _ids(parts: list[Answers]) -> list[np.ndarray]:
    """As in one index, ids read from text are integers only if all of them are."""
    text = any(part.ids.dtype == object for part in parts)
    return [as_text(part.ids) if text else part.ids for part in parts]


def _taken(parts: list[Answers], counts: np.ndarray, places: np.ndarray) -> Answers:
    """The hits in these places of the parts, laid end to end, with the weakest promise."""
    ids, distances = np.concatenate(_ids(parts)), np.concatenate([p.distances for p in parts])
    tables = [part.fields for part in parts if part.fields is not None]
    fields = arrow().concat_tables(tables).take(places) if tables else None
    strengths = np.min([part.strengths for part in parts], axis=0)
    recalls = np.min([part.recalls for part in parts], axis=0)
    stats = np.sum([part.stats for part in parts], axis=0)
    return Answers(counts, ids[places], distances[places], strengths, recalls, stats, 0, fields)

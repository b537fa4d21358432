"""Putting points in the order of a learned index's groups of buckets, by a merge sort on disk.

The points of one group then ask together, and find the pages that they need still in the cache.
"""

import heapq
import pickle
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np

from bigLSH.families.learned import Learned
from bigLSH.kernels.rows import as_rows
from bigLSH.searching.view import View

_LABEL_BYTES = 128  # an id may be text


def write_runs(
    view: View, blocks: Iterable[Any], file: IO[bytes], size: int, advance: Callable[[int], object]
) -> list[tuple[int, int]]:
    """Sort blocks of (labels, points), `size` bytes at a time. Return where each run starts."""
    family, heads = view.family, []
    assert isinstance(family, Learned)
    routed = (
        (labels, points, family.groups_of(as_rows(view.metric.as_queries(points)), len(labels)))
        for labels, points in blocks
    )
    for labels, points, groups in _gathered(routed, size):
        used, counts = np.unique(groups, return_counts=True)
        heads.append((int(used[0]), file.tell()))
        pieces = np.split(np.argsort(groups, kind="stable"), counts.cumsum()[:-1])
        for own, following in zip(pieces, [*used[1:].tolist(), None], strict=True):
            pickle.dump((labels[own], points[own], following), file, pickle.HIGHEST_PROTOCOL)
        advance(len(labels))
    return heads


def merged(file: IO[bytes], heads: list[tuple[int, int]], size: int) -> Iterator[Any]:
    """Blocks of (labels, points) of about `size` bytes."""

    def pieces() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        heapq.heapify(heads)
        while heads:
            file.seek(heapq.heappop(heads)[1])
            labels, points, following = pickle.load(file)
            if following is not None:
                heapq.heappush(heads, (following, file.tell()))
            step = max(1, size // (points[0].nbytes + _LABEL_BYTES))
            for start in range(0, len(labels), step):
                yield labels[start : start + step], points[start : start + step]

    return _gathered(pieces(), size)


def _gathered(blocks: Iterable[Any], size: int) -> Iterator[tuple[np.ndarray, ...]]:
    held: list[Any] = []
    room = size
    for block in blocks:
        own = block[1].nbytes + _LABEL_BYTES * len(block[0])
        if held and own > room:
            joined, held, room = tuple(map(np.concatenate, zip(*held, strict=True))), [], size
            yield joined
        held, room = held + [block] * bool(own), room - own
    if held:
        yield tuple(map(np.concatenate, zip(*held, strict=True)))

"""A worker's side of `pairs`, `join` and `neighbours`.

A task reads its own rows a block at a time, and sends each block straight to the workers of the
shards that it must meet. Pairs are written by the shard that finds them, and a row's neighbours by
the shard that holds the row.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from threading import Lock
from typing import Any

import numpy as np
from distributed import Worker

from bigLSH import options
from bigLSH.dask import answers, serving, shards
from bigLSH.dask.cluster import Unreachable, call_peers
from bigLSH.dask.held import Filter, Held, held_among
from bigLSH.dask.layout import Placed
from bigLSH.dask.parts import Columns, Part
from bigLSH.dask.pieces import PieceSource
from bigLSH.dask.shards import Opened
from bigLSH.dask.splitting import Cut
from bigLSH.dask.spool import Checked, Spool, portable
from bigLSH.dataset.appending import check_width
from bigLSH.dataset.ids import as_text
from bigLSH.inputs import Block, Reading, unpacked
from bigLSH.memory import Budget
from bigLSH.results import Answers
from bigLSH.sets import Points
from bigLSH.store.manifest import Manifest

_ABANDONED_SECONDS = 24 * 3600  # a job's client may have died
_FETCHED_BYTES = 4 << 20
Targets = dict[str, list[int]]  # shards, by worker


@dataclass
class Job:
    name: str
    terms: dict[str, Any]  # r or k, and the recall
    keywords: dict[str, Any]  # those of `bigLSH.open`
    empty: dict[str, np.ndarray]  # the results' columns; none for the other side of a join
    output: str | None = None


@dataclass
class Order:
    job: str
    targets: Targets
    budget: Budget
    index: Manifest  # as far as it says how wide a point is
    shard: tuple[str, int] | None = None  # the job and number of the shard that asks
    cut: Cut | None = None  # or else a piece of a source
    reading: Reading | None = None
    first_row: int = 0


class Side:
    """One commit of a shard, for the length of a job."""

    def __init__(self, worker: Worker, held: Held, job: Job, chosen: Filter) -> None:
        threads = serving.threads_of(worker, job.keywords.get("threads"))
        keywords: Any = job.keywords | {"threads": threads, "progress": False}
        self.held = Held(held.placed, Opened(index := held.index._pinned(**keywords)))
        self.rows, self.job = index.select(**self.held.keywords(chosen)), job
        self.terms: dict[str, Any] = job.terms | ({} if chosen.is_empty else {"only": self.rows})
        if job.terms:  # wrong ones are refused before any work is done
            (index.neighbours if "k" in job.terms else index.pairs)(**self.terms)
        self.results: Any = None
        if job.output:
            self.results = Part(shards.root_of(job.output), held.number, job.empty)
        elif job.empty:
            scratch = job.keywords.get("scratch") or worker.local_directory
            self.results = Spool(options.as_path("scratch", scratch))
        self.used = time.monotonic()

    def blocks(self, max_bytes: int) -> Iterator[tuple[np.ndarray, Points]]:
        view, selection = self.rows.resolved()
        for rows, points in view.live_blocks(max_bytes, selection.masked):
            yield self.held.global_ids(view.ids.of(rows)), points

    def write(self, columns: Columns) -> None:
        """As in one index, ids are integers only if all of them are."""
        pairs = zip(columns, self.job.empty.values(), strict=True)
        self.results.write(tuple(as_text(a) if like.dtype == object else a for a, like in pairs))


_sides: dict[tuple[str, str, int], Side] = {}  # by worker, job and shard
_answering = Lock()  # one peer's block at a time, or memory would grow with the cluster


def _side(worker: Worker, job: str, number: int) -> Side:
    if (side := _sides.get((worker.address, job, number))) is None:
        raise Unreachable(f"shard {number} has been released, or its worker restarted; ask again")
    side.used = time.monotonic()
    return side


def begin(
    worker: Worker, share: list[Placed], path: str, job: Job, chosen: Filter
) -> dict[int, int]:
    """Return the rows of each shard that pass."""
    for key, side in list(_sides.items()):
        if time.monotonic() - side.used > _ABANDONED_SECONDS:
            _release(key, keep=False)
    counts = {}
    for held in held_among(share, path):
        key, side = (worker.address, job.name, held.number), Side(worker, held, job, chosen)
        _release(key, keep=False)  # this is asked twice if another worker dies meanwhile
        _sides[key], counts[held.number] = side, len(side.rows)
    return counts


def publish(worker: Worker, share: list[Placed], path: str, job: str) -> dict[int, dict[str, Any]]:
    files = {}
    for placed in share:
        part = _side(worker, job, placed.shard.number).results
        part.publish()
        described = {"worker": worker.address, "path": str(part.path), "rows": part.rows}
        files[placed.shard.number] = described
    return files


def fetch(
    worker: Worker, share: list[Placed], path: str, job: str, offset: int
) -> dict[int, tuple[list[Columns], int]]:
    [number] = (placed.shard.number for placed in share)
    return {number: _side(worker, job, number).results.read(offset, _FETCHED_BYTES)}


def end(worker: Worker, share: list[Placed], job: str, keep: bool) -> None:
    for placed in share:
        _release((worker.address, job, placed.shard.number), keep)


def _release(key: tuple[str, str, int], keep: bool) -> None:
    side = _sides.pop(key, None)
    if side and side.results and not keep:
        side.results.close()


def pairs(worker: Worker, order: Order) -> int:
    assert order.shard
    side = _side(worker, *order.shard)
    for a, b, distances in side.held.index.pairs(**side.terms):
        ids = side.held.global_ids
        _side(worker, *order.shard).write((ids(a), ids(b), distances))
    return join(worker, order) if order.targets else 0


def join(worker: Worker, order: Order) -> int:
    """Return the bad rows that were skipped."""

    def send(ids: np.ndarray, points: Points, asker: int = -1) -> None:
        block = portable(Block(points, ids, np.arange(len(ids)), str))
        call_peers(worker, _meet, order.targets, order.job, block, asker)

    if order.shard:
        for ids, points in _side(worker, *order.shard).blocks(order.budget.block_bytes):
            send(ids, points, order.shard[1] if order.shard[0] == order.job else -1)
        return 0
    source = _opened(order)
    for block in source.blocks(order.budget.block_bytes):
        check_width(order.index, source, block)
        send(block.automatic_ids(order.first_row) if block.ids is None else block.ids, block.points)
    return source.skipped


def has_text_ids(worker: Worker, order: Order) -> bool:
    """Of a piece of a source, whose first rows tell."""
    ids = next((block.ids for block in _opened(order).blocks(1 << 16)), None)
    return ids is not None and ids.dtype == object


def _opened(order: Order) -> PieceSource:
    assert order.cut and order.reading
    return PieceSource(order.cut.piece, order.reading, order.cut.ids, None)


def _meet(worker: Worker, share: list[int], job: str, block: Block, asker: int) -> None:
    """In `pairs`, the row of the earlier shard comes first."""
    for number in share:
        side = _side(worker, job, number)
        source = Checked([block], len(block), side.held.manifest.dim)
        with _answering:
            for theirs, own, distances in side.held.index.join(source, **side.terms):
                ids = theirs, side.held.global_ids(own)
                side.write((*(ids[::-1] if number < asker else ids), distances))


def neighbours(worker: Worker, order: Order) -> int:
    assert order.shard
    side = _side(worker, *order.shard)
    k, info = side.terms["k"], side.held.index.info()
    step = max(1, order.budget.pairs // (k * max(1, sum(map(len, order.targets.values())))))
    for ids, points in side.blocks(order.budget.query_block_bytes):
        for rows in (slice(start, start + step) for start in range(0, len(ids), step)):
            queries = unpacked(points[rows], options.query_reading(info), info["dim"])
            asked = order.job, queries, side.held.number, ids[rows]
            replies = call_peers(worker, _nearest, order.targets, *asked).values()
            parts = dict(pair for reply in replies for pair in reply.items())
            merged = answers.nearest([parts[number] for number in sorted(parts)], k)
            shape = len(queries), merged.counts[0]
            side.write((ids[rows], merged.ids.reshape(shape), merged.distances.reshape(shape)))
    return 0


def _nearest(
    worker: Worker, share: list[int], job: str, queries: Points, asker: int, ids: np.ndarray
) -> dict[int, Answers]:
    found = {}
    for number in share:
        side = _side(worker, job, number)
        themselves = side.held.own_ids(ids)[:, None] if number == asker else None
        with _answering:
            hits = side.held.index.search(queries, exclude_each=themselves, **side.terms)
        found[number] = serving.answers_of(side.held, hits)
    return found

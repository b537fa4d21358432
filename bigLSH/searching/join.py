"""Joins: each row of an index, or of another collection, asks for the rows within r."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bigLSH.families.learned import Learned
from bigLSH.kernels.request import Request
from bigLSH.lazy import lazy
from bigLSH.memory import Budget
from bigLSH.progress import Progress
from bigLSH.resources import machine_memory
from bigLSH.searching import buckets, engine, links, ragged, regrouping
from bigLSH.searching.engine import Plan
from bigLSH.searching.links import Links
from bigLSH.searching.rare_members import RareMembers, if_cheaper
from bigLSH.searching.scratch import Scratch
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.store.integrity import size_of

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # the asking side, the other, distance
Blocks = Iterable[tuple[np.ndarray, Points]]  # rows or ids, and their points
LEAST_BATCH, MOST_BATCH = 16, 1 << 14
_CACHED_SHARE = (
    1 / 3
)  # of the machine's memory: points or tables that take more may not stay in its cache
_ROWS_A_READ = 16  # in order, for the cost of one that is scattered
_STRING_BYTES, _TEXT_COPIES = 64, 8


class Side(NamedTuple):
    """A collection that an index is joined with."""

    blocks: Blocks
    rows: int | None


class Join:
    """The pairs of one commit, in row numbers."""

    def __init__(
        self,
        view: View,
        request: Request,
        budget: Budget,
        progress: Progress,
        scratch: Path,
    ) -> None:
        view.pin()
        self.view, self.request, self.budget, self.progress = view, request, budget, progress
        self.rows = request.selection.available(view.live_rows)
        self.scratch = Scratch(budget.by_row_bytes, scratch)

    @lazy
    def rare_members(self) -> RareMembers | None:
        return if_cheaper(self)

    @lazy
    def links(self) -> Links | None:
        return None if self.rare_members else links.among_its_rows(self)

    @lazy
    def plan(self) -> Plan:
        return self.links.plan(self.probing) if self.links else self.probing

    @lazy
    def probing(self) -> Plan:
        # Each batch has its own first rows; these tell the family that it is in a join.
        later = self.request.selection.replace(first_rows=np.zeros(1, np.int64))
        return engine.plan(self.view, self.request.replace(selection=later))

    @property
    def is_cached(self) -> bool:
        """Whether the page cache is likely to hold the index."""
        manifest = self.view.manifest
        tables = sum(map(size_of, manifest.tables))
        points = manifest.rows * self.view.schema.row_bytes
        return max(points, tables) < _CACHED_SHARE * machine_memory()

    def blocks(self) -> Iterator[tuple[np.ndarray, Points]]:
        return self.view.live_blocks(self.budget.query_block_bytes, self.request.selection.masked)

    @contextmanager
    def by_bucket(self, planned: Plan, others: Side | None = None) -> Iterator[Blocks]:
        """The index's rows or others, so that those that probe the same buckets come together.

        Any order reads the disk once while the page cache holds the index. If it may not, the
        points are read in their own order, and sorted on disk.
        """
        view, size = self.view, self.budget.query_block_bytes
        blocks, count = others or (self.blocks(), self.rows)
        row_bytes = view.schema.row_bytes
        is_probed = planned.methods and isinstance(view.family, Learned)
        is_cached = self.is_cached
        needed = (count or self.rows) * row_bytes
        if is_probed and not is_cached and needed > size and self.scratch.can_take(needed):
            with self.scratch.file(needed) as file:
                with self.progress.phase("ordering", count) as advance:
                    run = self.budget.buffers // 3
                    heads = regrouping.write_runs(view, blocks, file, run, advance)
                yield regrouping.merged(file, heads, size)
        elif others or not is_probed:
            yield blocks
        else:
            if is_cached and _ROWS_A_READ * self.rows > view.manifest.rows:
                for own in view.points.runs(range(view.manifest.rows), self.budget.block_bytes):
                    view.points.run(own)  # into the cache, far sooner than a page at a time
            masked, most = self.request.selection.masked, max(1, size // (row_bytes + 64))
            yield ((rows, view.take(rows)) for rows in buckets.by_home(view, masked, most))

    def in_pieces(self, ids_a_row: int, *columns: np.ndarray) -> Iterator[list[np.ndarray]]:
        """Of an answer in row numbers: so short that its ids fit in memory, if they are text."""
        count, schema = len(columns[0]), self.view.schema
        row_bytes = ids_a_row * (_STRING_BYTES + _TEXT_COPIES * schema.id_text_bytes)
        step = max(1, self.budget.block_bytes // row_bytes if schema.text_ids else count)
        for start in range(0, count, step):
            yield [column[start : start + step] for column in columns]

    def apart_from(self, rows: np.ndarray, planned: Plan) -> Plan:
        """In which each of these rows, as a query, accepts all but itself."""
        runs = np.arange(len(rows))[:, None] + np.arange(2)
        others = planned.request.selection.replace(barred=rows, barred_runs=runs)
        return planned._replace(request=planned.request.replace(selection=others))

    def after(self, rows: np.ndarray, planned: Plan) -> Plan:
        """In which each of these rows, as a query, accepts only later ones."""
        later = planned.request.selection.replace(first_rows=rows + 1)
        return planned._replace(request=planned.request.replace(selection=later, places=rows))

    def later(self, rows: np.ndarray, points: Points, planned: Plan) -> Iterator[Pairs]:
        """The pairs that begin at `rows`, in their order, and no more at a time than fit."""
        if self.rare_members:
            return self.rare_members.later(rows, planned.request.selection)
        return self.partners(rows, points, self.after(rows, planned))

    def partners(self, labels: np.ndarray, points: Points, planned: Plan) -> Iterator[Pairs]:
        queries = self.view.metric.as_queries(points)
        for own, hits in engine.answer_in_parts(self.view, queries, planned, self.budget.pairs):
            if len(hits.rows):
                yield labels[own][ragged.owners(hits)], hits.rows, hits.distances


def pairs(join: Join) -> Iterator[Pairs]:
    def later(rows: np.ndarray, points: Points) -> Iterator[Pairs]:
        return join.later(rows, points, join.plan._replace(is_ordered=True))

    with join.by_bucket(join.plan) as blocks:
        for found in _in_batches(join, blocks, join.rows, later):
            for earlier, rows, distances in join.in_pieces(2, *found):
                yield join.view.ids.of(earlier), join.view.ids.of(rows), distances


def across(join: Join, blocks: Blocks, total: int | None) -> Iterator[Pairs]:
    """The pairs between `total` other points, which come with their ids, and the index's."""
    probing, done = engine.plan(join.view, join.request), 0

    def partners(ids: np.ndarray, points: Points) -> Iterable[Pairs]:
        nonlocal done
        request = planned.request.replace(places=np.arange(done, done := done + len(ids)))
        return join.partners(ids, points, planned._replace(request=request)) if join.rows else ()

    with links.with_others(join, probing, Side(blocks, total)) as (planned, ordered):
        for found in _in_batches(join, ordered, total, partners):
            for ids, rows, distances in join.in_pieces(2, *found):
                yield ids, join.view.ids.of(rows), distances


def _in_batches(
    join: Join,
    blocks: Blocks,
    total: int | None,
    ask: Callable[[np.ndarray, Points], Iterable[Pairs]],
) -> Iterator[Pairs]:
    size = LEAST_BATCH
    with join.progress.phase("joining", total) as advance:
        for labels, points in blocks:
            start = 0
            while start < len(labels):
                part, count = slice(start, start + size), 0
                for found in ask(labels[part], points[part]):
                    count += len(found[0])
                    yield found
                advance(len(labels[part]))
                start += size
                # Leave a row several times the slots that the last used, so that few ask twice.
                slots = max(16, 4 * count // len(labels[part]))
                size = max(LEAST_BATCH, min(4 * size, MOST_BATCH, join.budget.pairs // slots))

"""Joins under a random family, bucket against bucket: each table is read once, in key order.

No row then probes, and only rows that share a bucket are compared; see `kernels/links.py`.
"""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from bigLSH import costs
from bigLSH.families.base import Method
from bigLSH.families.random import Bands, RandomFamily
from bigLSH.kernels import links as kernels
from bigLSH.kernels.keys import as_postings, keys_in, rows_in
from bigLSH.kernels.ranking import Hits
from bigLSH.kernels.request import Request
from bigLSH.kernels.stages import BATCH, Rule
from bigLSH.searching import buckets, engine, scanning
from bigLSH.searching.engine import Plan
from bigLSH.searching.workspace import Queries

if TYPE_CHECKING:
    from bigLSH.searching.join import Blocks, Join, Side

_LEAST_ROWS = 2000
_WORKING_BYTES = 64  # for each posting that is linked at a time


def _bands(join: "Join", planned: Plan, askers: int, probe_cost: float) -> Bands | None:
    """None unless linking gives the recall, for less than the probes would cost."""
    family, rows = join.view.family, join.view.manifest.rows
    if not (isinstance(family, RandomFamily) and planned.methods and join.rows >= _LEAST_ROWS):
        return None
    if askers * probe_cost < rows * costs.LINKED_POSTING:
        return None
    return family.bands(join.request.limit, join.request.recall)


def among_its_rows(join: "Join") -> "Links | None":
    bands = _bands(join, join.probing, join.rows, costs.PROBE)
    if bands and join.scratch.can_hold(bands.linked_bytes(join.view.manifest.rows)):
        return Links(join, bands)
    return None


@contextmanager
def with_others(join: "Join", planned: Plan, others: "Side") -> Iterator[tuple[Plan, "Blocks"]]:
    """Where the page cache may not hold the index, the others are stored, and then linked to it."""
    count = join.rows if others.rows is None else others.rows
    bands, view = _bands(join, planned, count, costs.COLD_PROBE), join.view
    size = count * view.schema.row_bytes
    size += bands.linked_bytes(count + view.manifest.rows) if bands else 0
    if not bands or join.is_cached or not join.scratch.can_take(size):
        with join.by_bucket(planned, others) as blocks:
            yield planned, blocks
        return
    with join.scratch.file(size) as file:
        count = 0
        with join.progress.phase("reading", others.rows) as advance:
            for block in others.blocks:
                pickle.dump(block, file, pickle.HIGHEST_PROTOCOL)
                count += len(block[0])
                advance(len(block[0]))
        if _bands(join, planned, count, costs.COLD_PROBE):
            planned = Links(join, bands, _keys(join, bands, _stored(file, count), count)).plan(
                planned
            )
        yield planned, _stored(file, count)


def _stored(file: IO[bytes], count: int) -> Iterator[Any]:
    file.seek(0)
    while count:
        yield (block := pickle.load(file))
        count -= len(block[0])


def _keys(join: "Join", bands: Bands, blocks: "Blocks", count: int) -> np.ndarray:
    family, keys, done = join.view.family, join.scratch.zeros(np.uint32, bands.tables, count), 0
    assert family is not None
    step = max(1, join.budget.hashing_bytes(1) // family.hashing_bytes)
    with join.progress.phase("hashing", count) as advance:
        for _, points in blocks:
            for start in range(0, len(points), step):
                own = family.hash(points[start : start + step]).keys[: bands.tables]
                keys[:, done : (done := done + own.shape[1])] = own
            advance(len(points))
    return keys


class Links:
    def __init__(self, join: "Join", bands: Bands, keys: np.ndarray | None = None) -> None:
        """The `keys` of other points, table by table, are replaced by their first links."""
        self._view, self._masked = join.view, join.request.selection.masked
        self._step = max(1024, join.budget.block_bytes // _WORKING_BYTES)
        self._kept_bits = ~as_postings((1 << bands.loose_bits) - 1, 0)
        self._links = join.scratch.zeros(np.uint32, bands.tables, join.view.manifest.rows)
        self._heads = self._links if keys is None else keys
        room = join.scratch.zeros(np.int64, join.view.manifest.rows)
        others = join.scratch.zeros(np.int64, 0 if keys is None else keys.shape[1])
        with join.progress.phase("linking", bands.tables, "tables") as advance:
            for table in range(bands.tables):
                postings = self._link(table, room)
                if keys is not None:
                    self._link_others(keys[table], postings, others)
                advance(1)

    def _link(self, table: int, room: np.ndarray) -> np.ndarray:
        postings = buckets.gathered(self._view, self._masked, room, table)
        postings &= self._kept_bits
        postings.sort()
        for start in range(0, len(postings), self._step):
            own = postings[start : start + self._step + 1]
            shared = np.flatnonzero(keys_in(own[1:] ^ own[:-1]) == 0)
            self._links[table, rows_in(own[shared])] = rows_in(own[shared + 1]) + 1
        return postings

    def _link_others(self, keys: np.ndarray, postings: np.ndarray, others: np.ndarray) -> None:
        parts = [slice(start, start + self._step) for start in range(0, len(keys), self._step)]
        for part in parts:
            own = keys[part].astype(np.int64)
            others[part] = as_postings(own, part.start + np.arange(len(own))) & self._kept_bits
        others.sort()
        for own in (others[part] for part in parts):
            first = postings.take(postings.searchsorted(own - rows_in(own)), mode="clip")
            keys[rows_in(own)] = np.where(keys_in(first ^ own) == 0, rows_in(first) + 1, 0)

    def have_later(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of these ascending rows shares a bucket with a later one."""
        return self._links[:, rows[0] : rows[-1] + 1].max(axis=0)[rows - rows[0]] > 0

    def plan(self, probing: Plan) -> Plan:
        """Its requests need the queries' `places`."""
        own = Method(
            "proved", probing.request.recall, Rule(0, costs.FOLLOWED_LINK), search=self._follow
        )
        return engine.plan(self._view, probing.request, [own])

    def _follow(
        self, queries: Queries, request: Request, rule: Rule, hits: Hits, chosen: np.ndarray
    ) -> int:
        scratch = np.empty(len(self._links), np.int64), np.empty(BATCH, np.int64)
        prices = rule.posting_cost, rule.fetch_cost, rule.next_cost
        chains = kernels.Chains(self._heads, self._links, *prices, *scratch)
        ranker = scanning.borrow_ranker(self._view, request)
        unanswered = kernels.follow(chains, ranker, *queries, hits, chosen)
        self._view.idle_scans.append(ranker)
        return unanswered

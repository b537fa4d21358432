"""Joining sets on their rarest members, where hashing cannot tell them apart.

Texts from one template share most of their members, and so most of their buckets, though no two
are near. Their rare members differ. The join is exact; see `kernels/prefixes.py`.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bigLSH import costs
from bigLSH.kernels import prefixes as kernels
from bigLSH.kernels.distances import Jaccard
from bigLSH.kernels.request import ANY, NEVER, Selection
from bigLSH.searching import engine

if TYPE_CHECKING:
    from bigLSH.searching.join import Join, Pairs

_LEAST_TRIALS, _ROWS_A_TRIAL = 64, 256
_COUNTERS, _COUNTED_MEMBERS = 1 << 21, 1 << 23
_MOST_SKETCH_WORDS, _MOST_EXTRA = 64, 16
_MOST_TOUCHES, _MOST_ASKED_BYTES = 10**7, 1 << 25  # in one call, which holds up an interrupt


def if_cheaper(join: "Join") -> "RareMembers | None":
    """Some rows try each way. Each looks for just one later row, so a clump costs them little."""
    view = join.view
    if view.schema.kind != "sets" or join.request.limit >= 1 or not join.rows:
        return None
    among, rng = view.manifest.rows, np.random.default_rng(0)
    count = max(_LEAST_TRIALS, join.rows // _ROWS_A_TRIAL) * among // join.rows
    rows = view.live_sample(count, rng)
    rows = rng.permutation(rows[join.request.selection.masked.lacks(rows)])
    filing = costs.FILED_MEMBER * view.schema.values + costs.PREFIX_SETUP / join.rows
    any_one = join.probing._replace(request=join.probing.request.replace(wanted=ANY))
    spent = done = 0
    most = max(1, join.budget.query_block_bytes // view.schema.row_bytes)
    while done < len(rows) and spent <= 2 * filing * len(rows):
        own = np.sort(rows[done : (done := done + min(most, max(8, done)))])
        stats = engine.answer(view, view.take(own), join.after(own, any_one)).stats
        spent += costs.POSTING * stats["postings"].sum() + view.row_cost * stats["fetched"].sum()
    if spent <= filing * len(rows):
        return None
    rare = RareMembers(join)
    return rare if rare.cost_of(rows[:done], join.request.selection) < spent else None


class RareMembers:
    def __init__(self, join: "Join") -> None:
        view, radius = join.view, join.request.limit
        self._view, self._room, masked = view, join.budget.pairs, join.request.selection.masked
        rows = range(view.manifest.rows)
        runs = list(view.points.runs(rows, join.budget.block_bytes, 64))
        counts, longest, members = np.zeros(_COUNTERS, np.uint16), 0, 0
        stride = 1 + join.rows * view.schema.values // _COUNTED_MEMBERS
        for run in runs:
            sizes = np.diff(view.points.span(run)[1])  # which also checks them
            own = np.arange(run.start, run.stop)
            sizes, own = sizes[passing := masked.lacks(own)], own[passing]
            longest, members = max(longest, sizes.max(initial=0)), members + int(sizes.sum())
            kernels.count_members(view.points.rows, own[::stride].copy(), counts)
        levels = (3 * np.log2(np.arange(1, kernels.MOST_COUNT + 2))).astype(np.uint8)[counts]
        size = members // join.rows
        words, extra = min(_MOST_SKETCH_WORDS, 8 + size // 256 * 8), min(_MOST_EXTRA, size // 64)
        lists, zeros = min(2**31, int(radius * members) + join.rows), join.scratch.zeros
        self._own = prefixes = kernels.Prefixes(
            points=view.points.rows,
            metric=Jaccard(0),
            radius=radius,
            levels=levels,
            sketches=zeros(np.int64, len(rows), words),
            extra=extra,
            met=zeros(np.uint32, len(rows)),
            starts=zeros(np.int64, lists + 2),
            filed=np.zeros(0, np.uint32),
            prefix=np.empty(int(radius * longest) + extra + 4, np.int64),
            ranks=np.empty(kernels.LEVELS, np.int64),
        )
        with join.progress.phase("filing rare members", 2 * len(rows)) as advance:
            for counting in (True, False):
                for run in runs:
                    kernels.file_rows(prefixes, run.start, run.stop, masked, counting)
                    advance(len(run))
                if counting:
                    np.cumsum(prefixes.starts, out=prefixes.starts)
                    prefixes.filed = zeros(np.uint32, int(prefixes.starts[-1]))

    def cost_of(self, rows: np.ndarray, selection: Selection) -> float:
        own = self._own
        own.touched = own.sketched = own.measured = 0
        self.any_later(np.sort(rows), selection)
        filtering = costs.COUNTED_POSTING * own.touched + costs.SKETCH * own.sketched
        return filtering + self._view.row_cost * own.measured

    def any_later(self, rows: np.ndarray, selection: Selection) -> np.ndarray:
        """For each of these ascending rows a later one that is near, or -1."""
        partners = np.full(len(rows), -1)
        for earlier, later, _ in self._later(rows, selection, 1):
            partners[np.searchsorted(rows, earlier)] = later
        return partners

    def later(self, rows: np.ndarray, selection: Selection) -> Iterator["Pairs"]:
        """As `Join.later`."""
        return self._later(rows, selection, NEVER)

    def _later(self, rows: np.ndarray, selection: Selection, most: int) -> Iterator["Pairs"]:
        view, room = self._view, self._room
        selection = selection.replace(first_rows=rows[:0])
        found, distances = np.empty(room + 1, np.int64), np.empty(room + 1)

        done = 0

        def ask(own: np.ndarray, start: int, stop: int) -> Iterator["Pairs"]:
            nonlocal done
            counts = np.empty(len(own), np.int64)
            limits = start, stop, selection, most, _MOST_TOUCHES
            done = kernels.later_rows(self._own, own, *limits, counts, found, distances)
            if len(places := np.repeat(np.arange(done), counts[:done])):
                order = np.lexsort((found[: len(places)], distances[: len(places)], places))
                yield own[places], found[order], distances[order]

        step = max(1, _MOST_ASKED_BYTES // view.schema.row_bytes)
        while len(rows):
            yield from ask(rows[:step], 0, NEVER)
            if not done:  # it has more than fit, and gets them a stretch of the rows at a time
                for start in range(int(rows[0]), view.manifest.rows, room):
                    yield from ask(rows[:1], start, start + room)
            rows = rows[done:]

"""Joining an index with itself: each row asks the search loop for the later rows within r."""

from collections.abc import Iterator

import numpy as np

from bigLSH.kernels.request import Request
from bigLSH.memory import Budget
from bigLSH.searching import engine, ragged
from bigLSH.searching.engine import Plan
from bigLSH.searching.view import View
from bigLSH.sets import Points

Pairs = tuple[np.ndarray, np.ndarray, np.ndarray]  # earlier, later, distance
LEAST_BATCH, MOST_BATCH = 16, 1 << 14


class Join:
    """The pairs of one commit, in row numbers."""

    def __init__(self, view: View, request: Request, budget: Budget) -> None:
        view.pin()
        self.view, self.budget = view, budget
        # Each batch has its own first rows; these tell the family that it is in a join.
        later = request.selection.replace(first_rows=np.zeros(1, np.int64))
        self.plan = engine.plan(view, request.replace(selection=later))

    def blocks(self) -> Iterator[tuple[np.ndarray, Points]]:
        return self.view.live_blocks(
            self.budget.query_block_bytes, self.plan.request.selection.hidden
        )

    def after(self, rows: np.ndarray, planned: Plan) -> Plan:
        """In which each of these rows, as a query, accepts only later ones."""
        later = planned.request.selection.replace(first_rows=rows + 1)
        return planned._replace(request=planned.request.replace(selection=later))

    def later(self, rows: np.ndarray, points: Points, planned: Plan) -> Iterator[Pairs]:
        """The pairs that begin at `rows`, in their order, and no more at a time than fit."""
        queries, planned = self.view.metric.as_queries(points), self.after(rows, planned)
        for own, hits in engine.answer_in_parts(self.view, queries, planned, self.budget.pairs):
            if len(hits.rows):
                yield rows[own][ragged.owners(hits)], hits.rows, hits.distances


def pairs(join: Join) -> Iterator[Pairs]:
    ids, size = join.view.ids, LEAST_BATCH
    for rows, points in join.blocks():
        start = 0
        while start < len(rows):
            part, found = slice(start, start + size), 0
            for earlier, later, distances in join.later(rows[part], points[part], join.plan):
                found += len(earlier)
                yield ids.of(earlier), ids.of(later), distances
            start += size
            # Leave a row several times the slots that the last ones used, so that few ask twice.
            slots = max(16, 4 * found // len(rows[part]))
            size = max(LEAST_BATCH, min(4 * size, MOST_BATCH, join.budget.pairs // slots))

"""Bucket against bucket, in hash tables whose rows have been linked.

In each table a row is linked to the next in its bucket. A query follows one chain a table, all in
step, and so meets each row once, in the order of the file. A link is a row plus one, or 0 for none.
"""

import numpy as np

from bigLSH.kernels.keys import LAST_ROW
from bigLSH.kernels.ranking import ANSWERED, DAMAGED, UNANSWERED, Hits, Ranker
from bigLSH.kernels.request import ANY
from bigLSH.kernels.scan import fetch
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.structs import Struct


class Chains(Struct):
    heads: np.ndarray  # (tables, places): the first row that each query meets
    links: np.ndarray  # (tables, rows)
    link_cost: float
    fetch_cost: float
    most_cost: float  # of a query, past which it is left to the scan
    cursors: np.ndarray  # the row that each chain has come to, or LAST_ROW
    batch: np.ndarray

    @step
    def next_row(self, stats: np.record) -> int:
        cursors, row = self.cursors, LAST_ROW
        for table in range(len(cursors)):
            row = min(row, cursors[table])
        for table in range(len(cursors) if row < LAST_ROW else 0):
            if cursors[table] == row:
                cursors[table] = np.int64(self.links[table, row]) - 1 & LAST_ROW
                stats.postings += 1
        return row

    @step
    def follow(self, ranker: Ranker, query: int) -> int:
        """Return the outcome."""
        request, stats, size = ranker.request, ranker.stats[query], 1
        for table in range(len(self.cursors)):
            self.cursors[table] = np.int64(self.heads[table, request.places[query]]) - 1 & LAST_ROW
        while stats.postings * self.link_cost + stats.fetched * self.fetch_cost <= self.most_cost:
            count = row = 0
            for _ in range(size):
                self.batch[count] = row = self.next_row(stats)
                if row == LAST_ROW:
                    break
                count += request.selection.admits(query, row)
            rows, size = self.batch[:count], min(2 * size, len(self.batch))
            ranker.points.read_ahead(rows, 1)
            if not fetch(ranker.points, rows):
                return DAMAGED
            for own in rows:
                distance = ranker.metric.of_row(ranker.queries, query, ranker.points, own)
                stats.fetched += 1
                if distance <= ranker.bound(query):
                    ranker.offer(query, own, distance)
                    if request.wanted == ANY:
                        return ANSWERED
            if row == LAST_ROW:
                return ANSWERED
        return UNANSWERED


@kernel
def follow(
    chains: Chains,
    ranker: Ranker,
    data: np.ndarray,
    offsets: np.ndarray,
    hits: Hits,
    chosen: np.ndarray,
) -> int:
    """Answer the chosen queries, as `search` does."""
    ranker.bind(data, offsets, hits)
    unanswered = 0
    for query in chosen:
        hits.stats[query].outcome = outcome = chains.follow(ranker, query)
        ranker.sort(query)
        unanswered += outcome != ANSWERED
    return unanswered

"""The neighbour graph: each row asks the search loop for its k nearest, but for itself."""

from collections.abc import Iterator

import numpy as np

from bigLSH.searching import engine
from bigLSH.searching.join import MOST_BATCH, Join

Neighbours = tuple[np.ndarray, np.ndarray, np.ndarray]  # ids; and (rows, k) ids and distances


def neighbours(join: Join) -> Iterator[Neighbours]:
    view, k = join.view, min(join.request.k, join.rows - 1)
    planned = engine.plan(
        view, join.request.replace(k=max(k, 1)), None if k < join.rows - 1 else []
    )
    size = max(1, min(MOST_BATCH, join.budget.pairs // max(k, 1)))
    with join.progress.phase("finding neighbours", join.rows) as advance:
        for block, points in join.blocks():
            for start in range(0, len(block), size):
                rows = block[start : start + size]
                runs = np.arange(len(rows))[:, None] + np.arange(2)
                others = planned.request.selection.replace(barred=rows, barred_runs=runs)
                asked = planned._replace(request=planned.request.replace(selection=others))
                queries = view.metric.as_queries(points[start : start + size])
                hits, shape = engine.answer(view, queries, asked), (len(rows), k)
                found = view.ids.of(hits.rows[: len(rows) * k]).reshape(shape)
                yield view.ids.of(rows), found, hits.distances[: len(rows) * k].reshape(shape)
                advance(len(rows))

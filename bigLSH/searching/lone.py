"""One vector a call, on the same terms, as a server asks.

A query's codes push the interpreter out of the processor's caches, so that each step in Python
costs it about a percent. Here all that calls have in common is checked and made only once.
"""

import numpy as np

from bigLSH.inputs.queries import SERIAL_BLAS_VALUES, SQUARED_LIMIT
from bigLSH.kernels.rows import as_buffers
from bigLSH.results import Result
from bigLSH.searching import engine
from bigLSH.searching.queries import one_result
from bigLSH.searching.view import View

_MOST_K = 1024  # as the room for the hits is kept


class Lone:
    """Room for a query and its hits, which one thread has at a time."""

    def __init__(self, view: View, planned: engine.Plan) -> None:
        self._planned, self._query = planned, np.zeros(view.schema.values)
        self._buffers, self._hits = as_buffers(self._query), engine.lone_hits(planned.request.k)
        self._stats = self._hits.stats.view(np.uint8).data
        self._zeros = bytes(self._stats)

    @staticmethod
    def serves(view: View, k: int) -> bool:
        is_narrow = 0 < view.schema.values <= SERIAL_BLAS_VALUES
        return view.schema.kind == "vectors" and is_narrow and k <= _MOST_K

    def search(self, view: View, q: np.ndarray) -> Result | None:
        """None for all but a vector that is in order."""
        query = self._query
        if q.shape != query.shape or q.dtype.kind not in "fiu":
            return None
        query[:], self._stats[:] = q, self._zeros
        if not np.vdot(query, query) < SQUARED_LIMIT:
            return None
        engine.fill_alone(view, self._buffers, self._planned, self._hits)
        result = one_result(view, self._planned, self._hits)
        result.ids, result.distances = result.ids.copy(), result.distances.copy()
        return result

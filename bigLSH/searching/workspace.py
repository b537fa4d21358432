"""One thread's scratch for one view, which is lent from call to call."""

import weakref
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from bigLSH.kernels.btree import PROBE
from bigLSH.kernels.candidates import LEAST_ROOM, SLOT, Candidates
from bigLSH.kernels.ordering import DIGITS
from bigLSH.kernels.paging import sparsely_used
from bigLSH.kernels.ranking import STATS, Hits, Ranker
from bigLSH.kernels.request import ALL, NO_ROWS, Request
from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.search import Search, search
from bigLSH.kernels.simd.compiler import specialised
from bigLSH.kernels.stages import BATCH, MOST_IN_RECORD, MOST_PROBES, Rule
from bigLSH.lazy import lazy
from bigLSH.searching.view import View

Queries = tuple[np.ndarray, np.ndarray]  # as `as_buffers` gives them

_MOST_CANDIDATES = 1 << 20
_WAVE_BYTES = 8 << 20  # of probe states and probes
# A long wave saves disk reads, and a short one stays in cache.
_WARM_WAVE, _PROOF_WAVE, _COLD_WAVE = 8, 48, 256


def new_ranker(view: View, request: Request) -> Ranker:
    no_queries = view.metric.as_queries(view.take(NO_ROWS))
    no_hits = NO_ROWS, np.zeros(0), NO_ROWS, np.zeros(0, STATS)
    metric, queries = view.metric.distance(view.manifest.dim), as_rows(no_queries)
    return Ranker(metric, view.points.rows, queries, request, *no_hits)


def hand_over(earlier: View, view: View) -> None:
    """Give the idle workspaces to a later commit of the same rows."""
    with suppress(IndexError):  # other threads take them too
        while workspace := earlier.idle.pop():
            if workspace.follow(view):
                view.idle.append(workspace)


class Workspace:
    def __init__(self, view: View, request: Request) -> None:
        # The view holds its workspaces, and a cycle would keep replaced files on the disk.
        self._view, self._request = weakref.proxy(view), request
        self._ranker = new_ranker(view, request)
        self._search: Search | None = None
        self._kernel: Callable[..., int] | None = None
        self._rule: Rule | None = None

    def search(
        self, queries: Queries, request: Request, rule: Rule, hits: Hits, chosen: np.ndarray
    ) -> int:
        """Return how many of the chosen queries were not answered."""
        if request is not self._request:
            self._ranker.request = self._request = request
        wave = 1 if len(chosen) == 1 else self._wave(request)
        state, kernel = self._search, self._kernel
        if state is None or kernel is None or (wave > 1 and wave > len(state.slots)):
            state = self._search = self._new_search(rule, wave)
            kernel = self._kernel = specialised(search, state, *queries, hits, chosen, wave)
        elif rule is not self._rule:
            state.rule = rule
        self._rule = rule
        return kernel(state, *queries, hits, chosen, wave)

    def follow(self, view: View) -> bool:
        """Whether it could. Making a new one takes as long as ten queries."""
        state, family, room = self._search, view.family, self._room
        was, codes, self._view = self._view.family, self._view.codes.rows, weakref.proxy(view)
        if state is None or family is None or self._room != room:
            return False
        self._ranker.points = view.points.rows
        if family is not was:
            self._search = None
            return True
        if view.codes.rows is not codes:
            state.scanner = family.codec.scanner(view.codes.rows, len(state.slots))
        state.tables = view.tables
        state.indexed_rows, state.rows = view.manifest.indexed_rows, view.manifest.rows
        return True

    @property
    def _room(self) -> int:
        return min(_MOST_CANDIDATES, 8 * LEAST_ROOM << (self._view.manifest.rows >> 9).bit_length())

    @lazy
    def _candidates(self) -> Candidates:
        return Candidates.with_room(self._room)

    def _wave(self, request: Request) -> int:
        family, is_cold = self._view.family, self._view.tables.coldness > 0
        if family is None or not family.slot_bytes:
            return 1
        each = 8 * LEAST_ROOM + 32 * (1024 if request.wanted == ALL else request.k)
        wanted = _COLD_WAVE if is_cold else _PROOF_WAVE if request.guarantee else _WARM_WAVE
        slot_bytes = family.slot_bytes + MOST_PROBES * PROBE.itemsize
        return max(1, min(wanted, _WAVE_BYTES // slot_bytes, self._room // each))

    def _new_search(self, rule: Rule, slots: int) -> Search:
        view, family, room = self._view, self._view.family, self._room
        assert family is not None
        return Search(
            family.prober(slots),
            family.codec.scanner(view.codes.rows, slots),
            view.tables,
            self._ranker,
            rule,
            view.manifest.indexed_rows,
            view.manifest.rows,
            np.zeros(slots, SLOT),
            self._candidates,
            sparsely_used(slots * MOST_PROBES, PROBE),
            np.empty(MOST_PROBES, PROBE),
            np.empty(2 * slots * MOST_PROBES + DIGITS, np.int64),
            np.empty(MOST_IN_RECORD, np.int64),
            sparsely_used(2 * max(room, MOST_IN_RECORD) + DIGITS, np.int64),
            np.empty((2, BATCH), np.int64),
            np.empty((2, BATCH), np.float32),
        )

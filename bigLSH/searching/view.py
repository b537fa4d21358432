"""One commit, ready to be read."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bigLSH.families import FAMILIES, Family
from bigLSH.kernels.hits import Allowed
from bigLSH.kernels.paging import announce_rows, announce_run
from bigLSH.kernels.rows import as_rows
from bigLSH.kernels.search import Prober, Workspace, new_workspace
from bigLSH.lazy import lazy
from bigLSH.metrics import METRICS
from bigLSH.searching.ids import Ids
from bigLSH.sets import Points, Sets
from bigLSH.settings import Settings
from bigLSH.store.snapshot import Snapshot

NO_ROWS = np.zeros(0, np.int64)
_TAKE_BATCH = 4096
_MOST_MEMO_SLOTS = 1 << 17
_LEAST_SEEN_SLOTS, _MOST_SEEN_SLOTS = 1 << 16, 1 << 21


class View:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.manifest = snapshot, snapshot.manifest
        self.settings = Settings(**self.manifest.settings)
        self.metric = METRICS[self.settings.metric]
        self.distance = self.metric.kernel(self.manifest.dim or 0)
        self.live_rows, self.indexed_rows = self.manifest.live_rows, self.manifest.indexed_rows
        self.ids = Ids(snapshot)
        self.points = snapshot.points() if self.manifest.rows else self._no_points()
        self.rows = as_rows(self.points)
        self.everything = Allowed(self.ids.dead, NO_ROWS, False, NO_ROWS)
        self.row_bytes = max(8, self.points.nbytes // max(1, self.manifest.rows))
        values = self.row_bytes // 8 if self.metric.kind == "sets" else self.rows.stride
        if self.metric.kind == "vectors":
            values = self.manifest.dim or 0
        self.row_cost = 1.5 + values * self.metric.nanoseconds_per_value
        self.idle: list[tuple[Prober, Workspace]] = []
        self.search_kernel: Callable[..., int] | None = None
        self._rules: dict[tuple[float, float], np.ndarray] = {}

    def _no_points(self) -> Points:
        if self.metric.kind == "sets":
            return Sets(NO_ROWS, np.zeros(1, np.int64))
        column = self.manifest.columns.get("points")
        return np.zeros((0, *column.row_shape), column.dtype) if column else np.zeros((0, 1))

    def pin(self) -> None:
        """Load all that is loaded lazily, before a writer can remove it."""
        _ = self.ids.tables, self.family, self.segments, self.codes

    @lazy
    def family(self) -> Family | None:
        plan = self.manifest.plan
        if plan is None:
            return None
        arrays = self.snapshot.model()
        return FAMILIES[plan["family"]](self.settings, self.manifest.dim, plan, arrays)

    @lazy
    def segments(self) -> np.ndarray:
        return self.snapshot.segments(self.manifest.tables)

    @lazy
    def codes(self) -> np.ndarray:
        has_codes = "codes" in self.manifest.columns
        return self.snapshot.column("codes") if has_codes else np.zeros((0, 0), np.uint8)

    def rule(self, family: Family, recall: float, rank: float) -> np.ndarray:
        rule = self._rules.get((recall, rank))
        if rule is None:
            if len(self._rules) > 256:
                self._rules.clear()
            rule = self._rules[recall, rank] = family.rule(recall, rank)
        return rule

    def borrow_scratch(self, family: Family) -> tuple[Prober, Workspace]:
        """Append it to `idle` after use."""
        try:
            return self.idle.pop()
        except IndexError:
            slots = min(1 << (self.manifest.rows // 4).bit_length(), _MOST_SEEN_SLOTS)
            slots = max(slots, _LEAST_SEEN_SLOTS) if family.repeats_rows else 0
            memo_slots = min(family.numbered_keys, _MOST_MEMO_SLOTS)
            costs = (*family.costs, 50 + 1.5 * self.row_cost)
            return family.prober(self.codes), new_workspace(slots, memo_slots, costs)

    def take(self, rows: np.ndarray) -> Any:
        """Copies of some rows, their reads announced together."""
        rows, coldness = np.array(rows, np.int64), np.zeros(1, np.int64)
        spans = np.empty((min(len(rows), _TAKE_BATCH), 2), np.int64)
        for start in range(0, len(rows), _TAKE_BATCH):
            announce_rows(self.rows, rows[start : start + _TAKE_BATCH], spans, coldness)
        return self.points[rows]

    def read_ahead(self, start: int, stop: int, coldness: np.ndarray) -> None:
        stop = min(stop, self.manifest.rows)
        if start < stop:
            announce_run(self.rows, start, stop, np.empty((64, 2), np.int64), coldness)

    def live_blocks(self, size: int) -> Iterator[tuple[np.ndarray, Points]]:
        """(rows, their points) in order, about `size` bytes at a time."""
        start, coldness = 0, np.zeros(1, np.int64)
        while start < self.manifest.rows:
            stop = min(self.manifest.rows, start + max(1, size // (self.row_bytes + 64)))
            if isinstance(self.points, Sets):
                offsets = self.points.offsets[start : stop + 1]
                stop = start + max(1, int(np.searchsorted(offsets[1:], offsets[0] + size // 8)))
            self.read_ahead(start, stop, coldness)
            rows = np.arange(start, stop)
            rows = rows[self.ids.is_live(rows)]
            if len(rows):
                yield rows, self.points[rows]
            start = stop

    def live_sample(self, count: int, rng: np.random.Generator, first: int = 0) -> np.ndarray:
        among = self.manifest.rows - first
        drawn = min(among, int(count * self.manifest.rows / max(1, self.live_rows)))
        # A random row from each of equal strata: memory follows the count, not the rows.
        step, found = among / max(1, drawn), [NO_ROWS]
        for start in range(0, drawn, 1 << 18):
            edges = (np.arange(start, min(drawn, start + (1 << 18)) + 1) * step).astype(np.int64)
            rows = first + rng.integers(edges[:-1], edges[1:])
            found.append(rows[self.ids.is_live(rows)])
        return np.concatenate(found)

    def deleted_sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        deleted = self.ids.deleted
        places = rng.integers(len(deleted), size=count) if len(deleted) else NO_ROWS
        return np.unique(deleted[places]).astype(np.int64)

"""The rows of one commit, or of a draft as it stands."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigLSH.dataset.attribute import Attribute
from bigLSH.dataset.fields import Fields
from bigLSH.dataset.ids import Ids
from bigLSH.dataset.schema import POINTS, QUERIES, Schema
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.request import NO_ROWS
from bigLSH.lazy import lazy
from bigLSH.sets import Points, Sets
from bigLSH.store.snapshot import Snapshot

_STRATA_A_BATCH = 1 << 18
_NONE_DELETED = RowBitmap.empty(0)


class Dataset:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.manifest = snapshot, snapshot.manifest
        self.schema, self.live_rows = Schema.of(self.manifest), self.manifest.live_rows
        self.lineage, self.deleted_rows = snapshot.lineage(), NO_ROWS
        self.deleted = _NONE_DELETED
        if self.manifest.deleted_rows:
            self.deleted_rows, self.deleted = snapshot.deleted()

    @lazy
    def ids(self) -> Ids:
        return Ids(self.snapshot, self.deleted)

    @lazy
    def points(self) -> Attribute:
        is_ragged = self.schema.kind == "sets"
        absent = Sets(NO_ROWS, np.zeros(1, np.int64)) if is_ragged else np.zeros((0, 1))
        return Attribute(self.snapshot, POINTS, absent)

    @lazy
    def fields(self) -> Fields:
        return Fields(self.snapshot)

    def given_queries(self, most: int) -> np.ndarray:
        """Spread evenly over all that `calibrate` was given."""
        count = self.manifest.columns[QUERIES].rows if QUERIES in self.manifest.columns else 0
        stored = Attribute(self.snapshot, (QUERIES, ""), np.zeros((0, 1)))
        return stored.take(np.linspace(0, count - 1, min(count, most)).astype(np.int64))

    def take(self, rows: np.ndarray) -> Any:
        return self.points.take(rows)

    def live_blocks(
        self, size: int, masked: RowBitmap | None = None, among: range | None = None
    ) -> Iterator[tuple[np.ndarray, Points]]:
        """(rows, their points) in order, about `size` bytes at a time."""
        among = range(self.manifest.rows) if among is None else among
        for run in self.points.runs(among, size, 64):
            self.points.read_ahead(run)
            rows = np.arange(run.start, run.stop)
            if len(rows := rows[(masked or self.deleted).lacks(rows)]):
                yield rows, self.take(rows)

    def live_sample(self, count: int, rng: np.random.Generator, first: int = 0) -> np.ndarray:
        """About `count` distinct live rows from `first` on, ascending."""
        among = self.manifest.rows - first
        drawn = min(among, int(count * self.manifest.rows / max(1, self.live_rows)))
        # A random row from each of equal strata: memory follows the count, not the rows.
        step, found = among / max(1, drawn), [NO_ROWS]
        for start in range(0, drawn, _STRATA_A_BATCH):
            edges = np.arange(start, min(drawn, start + _STRATA_A_BATCH) + 1) * step
            rows = first + rng.integers(edges[:-1].astype(np.int64), edges[1:].astype(np.int64))
            found.append(rows[self.deleted.lacks(rows)])
        return np.concatenate(found)

"""What a row is made of, and which columns hold it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bigLSH.metrics import METRICS
from bigLSH.store.manifest import Manifest

# Each attribute of a row has a column of values, and one of offsets if its length varies.
POINTS, IDS, CODES = ("points", "offsets"), ("ids", "id_offsets"), ("codes", "")
DELETED, QUERIES = "deleted", "queries"  # the second are those given to `calibrate`
SOURCE_ROLES = (*POINTS, *IDS, DELETED, QUERIES)  # all else can be made again from these
ID_BYTES = 14  # a row's stored id, or the offset of its string, and its posting in the id table


@dataclass(frozen=True)
class Schema:
    kind: str  # of the points: "vectors", "bits" or "sets"
    dim: int | None
    stored: np.ndarray | None  # no rows, of the type and width of the points, once those are known
    text_ids: bool
    row_bytes: int  # on average, of a point
    id_text_bytes: int

    @classmethod
    def of(cls, manifest: Manifest) -> Self:
        columns, rows = manifest.columns, max(1, manifest.rows)
        points, text_ids = columns.get(POINTS[0]), IDS[1] in columns
        size = sum(
            columns[role].rows * columns[role].row_bytes for role in POINTS if role in columns
        )
        return cls(
            METRICS[manifest.settings["metric"]].kind,
            manifest.dim,
            np.zeros((0, *points.row_shape), points.dtype) if points else None,
            text_ids,
            max(8, size // rows),
            columns[IDS[0]].rows // rows if text_ids else 0,
        )

    @property
    def values(self) -> int:
        """In a point, on average: numbers, bytes of bits, or members."""
        if self.kind == "sets":
            return self.row_bytes // 8
        return 0 if self.stored is None else self.stored.shape[1]

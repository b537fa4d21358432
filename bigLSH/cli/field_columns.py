"""Stored fields among the output's records, in the forms that the writers need."""

import json
import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from bigLSH.extras import arrow
from bigLSH.fields import types


@dataclass(frozen=True)
class FieldColumns:
    """A row of the Arrow `table` for each record; or with `offsets`, a run of rows."""

    table: Any
    offsets: np.ndarray | None = None

    @classmethod
    def empty(cls, names: list[str], known: dict[str, str]) -> "FieldColumns":
        table = arrow().table({n: arrow().nulls(0, types.arrow_type(known[n])) for n in names})
        return cls(table, np.zeros(1, np.int64))

    def arrays(self) -> dict[str, Any]:
        return {name: self.table[name].combine_chunks() for name in self.table.column_names}

    def plain(self) -> dict[str, list[Any]]:
        """A value for each row, as JSON can hold it."""
        return {name: _plain(array) for name, array in self.arrays().items()}

    def tolist(self) -> list[dict[str, Any]]:
        assert self.offsets is not None
        columns = self.plain()
        return [
            {name: values[start:stop] for name, values in columns.items()}
            for start, stop in pairwise(self.offsets.tolist())
        ]

    def without_objects(self) -> dict[str, np.ndarray]:
        """For .npz, where an array of `nulls` marks the values that only fill a place."""
        found: dict[str, np.ndarray] = {}
        for name, array in self.arrays().items():
            own = types.name_of(array.type)
            if own in (types.STRING, types.STRINGS, types.NULL):
                values = np.array([as_text(value) for value in array.to_pylist()], object)
            else:
                filler = {types.INTEGER: 0, types.BOOL: False}.get(own)
                filled = array if filler is None else array.fill_null(filler)
                values = filled.to_numpy(zero_copy_only=False)
            nulls = array.is_null().to_numpy(zero_copy_only=False)
            found |= {f"fields.{name}": values, f"nulls.{name}": nulls}
        return found


def as_text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)


def _plain(array: Any) -> list[Any]:
    own = types.name_of(array.type)
    if types.is_time(own):
        times = array.to_numpy(zero_copy_only=False)
        zone: Any = "UTC" if getattr(array.type, "tz", None) else "naive"
        texts = np.datetime_as_string(times, timezone=zone).tolist()
        return [None if text == "NaT" else text for text in texts]
    if own in (types.FLOAT32, types.FLOAT):
        # By way of its text, a float32 is printed with no more digits than it has.
        floats = (
            array.cast("string").cast("float64") if own == types.FLOAT32 else array
        ).to_pylist()
        return [None if value is None or not math.isfinite(value) else value for value in floats]
    return array.to_pylist()

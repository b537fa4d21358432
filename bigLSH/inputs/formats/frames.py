"""Tables in memory. pandas is read without pyarrow; other libraries go through Arrow."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bigLSH.errors import WrongType
from bigLSH.inputs.columns import Column, Kind, choose_columns
from bigLSH.inputs.members import is_collection
from bigLSH.inputs.numbers import usual_width
from bigLSH.inputs.objects import rows_dtype
from bigLSH.inputs.parts import Chunk, Part, batched, empty_part, shown
from bigLSH.inputs.reading import Reading

_SAMPLE_ROWS = 100
_OBJECT_ROWS = 1024


def table_part(table: Any, reading: Reading, name: str) -> Part:
    if not hasattr(table, "iloc"):
        from bigLSH.inputs.formats.arrow import arrow_part

        return arrow_part(table, reading, name)
    if table.shape == (0, 0):
        return empty_part(name)
    series = [column for _, column in table.items()]
    columns = [Column(str(column.name), _kind(column)) for column in series]
    # The index is never a coordinate, but may be the ids.
    index, label = table.index.to_series(), str(table.index.name)
    is_named = label not in map(str, table.columns) and label in ("id", reading.id_column)
    series.append(index)
    columns.append(Column(label if is_named else "", _kind(index)))
    choice = choose_columns(columns, reading, name)
    points = series[choice.points[0]]

    def ids(start: int, stop: int) -> list | None:
        return None if choice.id is None else _objects(series[choice.id].iloc[start:stop])

    def whole_points(max_bytes: int, start: int) -> Iterator[Chunk]:
        steps = range(start, len(table), _OBJECT_ROWS)
        rows = (row for at in steps for row in _objects(points.iloc[at : at + _OBJECT_ROWS]))
        for batch in batched(rows, max_bytes):
            yield Chunk(start, batch, ids(start, start + len(batch)))
            start += len(batch)

    if reading.kind == "sets":
        return Part(name, whole_points, len(table))
    if not choice.spread:
        width = usual_width(points.iloc[:_SAMPLE_ROWS])
        return Part(name, whole_points, len(table), width, rows_dtype(points, name))
    dtype = np.result_type(*{_dtype(series[place], name) for place in choice.points})

    def spread_points(max_bytes: int, start: int) -> Iterator[Chunk]:
        step = max(1, max_bytes // (8 * len(choice.points) + 100))
        for at in range(start, len(table), step):
            rows = table.iloc[at : at + step].iloc[:, choice.points]
            missing = dtype.kind == "f" or rows.isna().to_numpy().any()
            floats = np.result_type(dtype, np.float16)
            values = rows.to_numpy(floats, na_value=np.nan) if missing else rows.to_numpy(dtype)
            yield Chunk(at, values, ids(at, at + step))

    return Part(name, spread_points, len(table), len(choice.points), dtype, columns=choice.names)


def _objects(column: Any) -> list:
    """Python values, with None for each of pandas's kinds of missing."""
    return [None if gap else v for v, gap in zip(column.tolist(), column.isna(), strict=True)]


def _dtype(column: Any, name: str) -> np.dtype:
    if column.dtype.kind in "biuf":
        return np.dtype(getattr(column.dtype, "numpy_dtype", column.dtype))
    if _kind(column) in ("integer", "number"):
        return np.dtype(np.float64)
    raise WrongType(f"{name}: column {shown(column.name)} is not numeric; choose others by column=")


def _kind(column: Any) -> Kind:
    if column.dtype.kind in "biuf":
        return "integer" if column.dtype.kind in "iu" else "number"
    sample = [value for value in _objects(column.iloc[:_SAMPLE_ROWS]) if value is not None]
    if any(map(is_collection, sample)):
        members = (member for value in sample if is_collection(value) for member in value)
        return "tokens" if isinstance(next(members, None), str) else "list"
    if any(isinstance(value, str) for value in sample):
        return "text"
    return "number" if sample and isinstance(sample[0], int | float) else "other"

"""Tables in memory. pandas is read without pyarrow; other libraries go through Arrow."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.choice import Choice
from bigLSH.inputs.columns import ID_LIKE, Column, dig
from bigLSH.inputs.meaning import choose_columns
from bigLSH.inputs.numbers import rows_dtype
from bigLSH.inputs.parts import Chunk, Part, batched, empty_part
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
    columns = [_column(str(cells.name), place, cells) for place, cells in enumerate(series)]
    for label, cells in _index_levels(table):
        columns.append(replace(_column(label, len(series), cells), is_index=True))
        series.append(cells)
    choice = choose_columns(columns, reading, name)
    places = [column.place for column in choice.points]
    dtypes = [series[place].dtype for place in places]
    if not choice.spread or reading.packed or any(dtype.kind not in "biuf" for dtype in dtypes):
        return _cells_part(name, choice, series, len(table))
    dtype = np.result_type(*{np.dtype(getattr(dtype, "numpy_dtype", dtype)) for dtype in dtypes})

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        step = max(1, max_bytes // (8 * len(places) + 100))
        for at in range(start, len(table), step):
            rows = table.iloc[at : at + step].iloc[:, places]
            missing = dtype.kind == "f" or rows.isna().to_numpy().any()
            floats = np.result_type(dtype, np.float16)
            values = rows.to_numpy(floats, na_value=np.nan) if missing else rows.to_numpy(dtype)
            yield _chunk(choice, series, at, values)

    return choice.part(name, chunks, len(table), dtype)


def batch_part(batch: Mapping[Any, Any], reading: Reading, name: str) -> Part:
    """A mapping from names to whole columns, as a DataLoader yields it."""
    series = [
        np.asarray(cells) if hasattr(cells, "__array__") else cells for cells in batch.values()
    ]
    if len(lengths := set(map(len, series))) > 1:
        raise InvalidInput(
            f"{name} has columns of {min(lengths)} and {max(lengths)} rows; match them"
        )
    columns = [_column(str(key), place, series[place]) for place, key in enumerate(batch)]
    return _cells_part(name, choose_columns(columns, reading, name), series, lengths.pop())


def _cells_part(name: str, choice: Choice, series: list[Any], rows: int) -> Part:
    point_of = choice.point_maker(name)

    def points(start: int) -> Iterator[Any]:
        for at in range(start, rows, _OBJECT_ROWS):
            cells = (_objects(series[c.place], at, at + _OBJECT_ROWS) for c in choice.points)
            yield from map(point_of, zip(*cells, strict=True))

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        for batch in batched(points(start), max_bytes):
            yield _chunk(choice, series, start, batch)
            start += len(batch)

    holds_vectors = choice.reading.kind == "vectors" and not choice.spread
    return choice.part(name, chunks, rows, rows_dtype(points(0) if holds_vectors else (), name))


def _index_levels(table: Any) -> Iterator[tuple[str, Any]]:
    """The default index says nothing, and is left out."""
    index = table.index
    if (index.name, getattr(index, "start", None), getattr(index, "step", None)) == (None, 0, 1):
        return
    for level, label in enumerate(index.names):
        unnamed = label is None or label in table.columns
        cells = index.get_level_values(level).to_series()
        yield f"__index_level_{level}__" if unnamed else str(label), cells


def _column(name: str, place: int, cells: Any) -> Column:
    is_flat = getattr(cells, "ndim", 0) == 1
    if is_flat and cells.dtype.kind in "bf" and not ID_LIKE.fullmatch(name):
        return Column.of(name, place, (), kind="number")
    kind = "integer" if is_flat and cells.dtype.kind in "iu" else None
    return Column.of(name, place, _objects(cells, 0, _SAMPLE_ROWS), kind=kind)


def _chunk(choice: Choice, series: list[Any], start: int, values: Any) -> Chunk:
    stop = start + len(values)
    fields = choice.field_cells(lambda at: getattr(series[at], "iloc", series[at])[start:stop])
    return Chunk(start, values, _labels(choice, series, start, stop), fields=fields)


def _labels(choice: Choice, series: list[Any], start: int, stop: int) -> list | None:
    if (label := choice.label) is None:
        return None
    cells = _objects(series[label.place], start, stop)
    return [dig(cell, label.path) for cell in cells] if label.path else cells


def _objects(cells: Any, start: int, stop: int) -> list:
    """Python values, with None for each of pandas's kinds of missing."""
    if not hasattr(cells, "iloc"):
        cells = cells[start:stop]
        return cells.tolist() if getattr(cells, "ndim", 0) == 1 else list(cells)
    cells = cells.iloc[start:stop]
    return [None if gap else v for v, gap in zip(cells.tolist(), cells.isna(), strict=True)]

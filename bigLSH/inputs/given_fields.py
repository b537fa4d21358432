"""The `fields` argument: names of the source's columns, or a table that comes apart from it."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.extras import arrow
from bigLSH.inputs.blocks import Block
from bigLSH.inputs.failures import explained
from bigLSH.inputs.field_files import Pieces, of_batches, of_file, of_records
from bigLSH.inputs.field_tables import FieldCursor, tables_of
from bigLSH.inputs.formats import format_of
from bigLSH.inputs.locations import Location, is_url, location
from bigLSH.inputs.reading import Reading

_SHARED_ROWS = 4096  # at a time, of values that all rows share


@dataclass
class GivenFields:
    name: str
    count: int | None  # None for a stream, and for values that all rows share
    pieces: Callable[[], Pieces]
    path: Location | None = None
    is_endless: bool = False
    names: Sequence[str] = ()  # as far as they are known in advance

    def tables(self, max_bytes: int) -> Iterator[tuple[int, Any]]:
        first = 0
        with explained(self.name):
            for rows, cells in self.pieces():
                yield from tables_of(cells, rows, max_bytes, partial(self.locate, first))
                first += rows

    def attached(
        self, blocks: Iterable[Block], max_bytes: int, total: Callable[[], int]
    ) -> Iterator[Block]:
        """`total` counts the input's rows, skipped ones too, once all the blocks are read."""
        cursor = FieldCursor(self.tables(max_bytes))
        for block in blocks:
            yield from cursor.attach(replace(block, fields_from=self.name))
            if cursor.end <= block.positions[-1]:
                raise self.mismatch(cursor.end, "more points")
        self.check_end(cursor, total())

    def check_end(self, cursor: FieldCursor, rows: int) -> None:
        if not self.is_endless and (cursor.reaches(rows) or cursor.end != rows):
            raise self.mismatch(
                cursor.end if cursor.end < rows else f"over {rows}", f"{rows} points"
            )

    def locate(self, first: int, place: int) -> str:
        return f"{self.name}, row {first + place}"

    def mismatch(self, own: int | str, rows: int | str) -> InvalidInput:
        return InvalidInput(f"{self.name} has {own} rows for {rows}; give a row of fields for each")


@dataclass
class HeldFields(GivenFields):
    """Tables that have been converted already, and can be sent to another process."""

    pieces: Any = None
    held: Sequence[tuple[int, Any]] = ()

    def tables(self, max_bytes: int) -> Iterator[tuple[int, Any]]:
        return iter(self.held)


def field_names(fields: Any) -> tuple[str, ...] | None:
    """If `fields` names columns."""
    if isinstance(fields, str):
        is_file = format_of(fields) and (is_url(fields) or os.path.isfile(fields))
        return None if is_file else (fields,)
    is_list = isinstance(fields, list | tuple | Set | np.ndarray) or hasattr(fields, "get_loc")
    if is_list and all(isinstance(name, str) for name in fields):
        return tuple(dict.fromkeys(sorted(fields) if isinstance(fields, set) else map(str, fields)))
    return None


def with_fields(reading: Reading, fields: Any) -> tuple[Reading, GivenFields | None]:
    """Fields that are asked for take the place of the index's own."""
    if fields is None:
        return reading, None
    names = field_names(fields)
    given = open_fields(fields, reading) if names is None else None
    if names:
        arrow()
    return replace(reading, fields=names or (), known_fields=()), given


def open_fields(fields: Any, reading: Reading, marks_absent: bool = False) -> GivenFields:
    """`marks_absent` tells a key that a record lacks from one whose value is null."""
    if isinstance(fields, GivenFields):
        return fields
    arrow()
    if isinstance(fields, str | os.PathLike):
        path = location(fields)
        return GivenFields(str(path), None, of_file(path, reading, marks_absent), path)
    if hasattr(fields, "iloc"):
        frame = fields if fields.ndim == 2 else fields.to_frame()
        return _from_columns(dict(frame.items()), len(frame))
    if isinstance(fields, np.ndarray) and fields.dtype.names:
        fields = {name: fields[name] for name in fields.dtype.names}
    if isinstance(fields, Mapping):
        return _from_mapping(fields)
    if hasattr(fields, "__arrow_c_stream__"):
        count = len(fields) if hasattr(fields, "__len__") else None
        stream = arrow().RecordBatchReader.from_stream
        names = getattr(fields, "column_names", ())
        return GivenFields("fields", count, lambda: of_batches(stream(fields)), names=names)
    if isinstance(fields, Sequence) and all(isinstance(r, Mapping | None) for r in fields):
        return GivenFields("fields", len(fields), lambda: of_records(fields, marks_absent))
    raise WrongType(
        f"fields cannot be read from this {type(fields).__name__}; give names of columns, a dict "
        "of columns, a table, a list of dicts or a file"
    )


def _from_mapping(fields: Mapping[Any, Any]) -> GivenFields:
    """A value that is no column is given to every row."""
    columns = {}
    for name, cells in fields.items():
        if isinstance(cells, str | bytes | Mapping | Set) or not isinstance(cells, Iterable):
            continue
        if hasattr(cells, "__arrow_c_stream__") and not hasattr(cells, "iloc"):
            cells = arrow().chunked_array(cells)
        elif not (isinstance(cells, Sequence | arrow().Array) or hasattr(cells, "iloc")):
            cells = np.asanyarray(cells) if hasattr(cells, "__array__") else list(cells)
        columns[name] = cells
    if len(lengths := set(map(len, columns.values()))) > 1:
        raise InvalidInput(
            f"fields has columns of {min(lengths)} and {max(lengths)} rows; match them"
        )
    rows = max(lengths, default=_SHARED_ROWS)
    filled = {
        name: columns[name] if name in columns else [own] * rows for name, own in fields.items()
    }
    given = _from_columns(filled, rows)
    if columns:
        return given
    return GivenFields("fields", None, lambda: cycle(given.pieces()), is_endless=True)


def _from_columns(columns: Mapping[Any, Any], rows: int) -> GivenFields:
    named = {str(name): cells for name, cells in columns.items()}
    return GivenFields("fields", rows, lambda: iter([(rows, named)]), names=list(named))

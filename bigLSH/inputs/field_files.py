"""Reading a table that holds only fields, a piece at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.fields.cells import Untyped, columns_of
from bigLSH.inputs.field_tables import Cells
from bigLSH.inputs.files import File
from bigLSH.inputs.formats import file_at, format_of
from bigLSH.inputs.formats.arrow_files import all_batches
from bigLSH.inputs.formats.layout import csv_reader, find_delimiter, is_spaced
from bigLSH.inputs.locations import Location
from bigLSH.inputs.parts import batched
from bigLSH.inputs.reading import Reading, flag

Pieces = Iterator[tuple[int, Cells]]  # (rows, their cells) in turn

ABSENT = "\0"  # before a key, it names the column that tells which records lack that key

_TABLES = ("parquet", "arrow", "csv", "tsv", "jsonl")
_TEXT_BYTES = 1 << 20


def of_batches(batches: Iterable[Any]) -> Pieces:
    for batch in batches:
        names = [name for name in batch.schema.names if not name.startswith("__index_level_")]
        yield len(batch), {name: batch.column(name) for name in names}


def of_records(records: Iterable[Any], marks_absent: bool) -> Pieces:
    for batch in batched(records, _TEXT_BYTES):
        cells: dict[str, Any] = columns_of(batch)
        if marks_absent:
            keys = [set(_keys_of(record or {})) for record in batch]
            for key in set.union(*keys) - set.intersection(*keys):
                cells[ABSENT + key] = np.array([key not in own for own in keys])
        yield len(batch), cells


def _keys_of(record: Mapping[Any, Any], parent: str = "") -> Iterator[str]:
    for key, cell in record.items():
        name = f"{parent}{key}"
        yield from _keys_of(cell, f"{name}.") if isinstance(cell, Mapping) else [name]


def of_file(path: Location, reading: Reading, marks_absent: bool) -> Callable[[], Pieces]:
    if format_of(path.name) not in _TABLES:
        raise InvalidInput(f"{path}: a file of {flag('fields')} must be {', '.join(_TABLES)}")
    file, form = file_at(path, None)
    if form in ("parquet", "arrow"):
        return lambda: of_batches(all_batches(file, form))
    read = _json_records if form == "jsonl" else partial(_csv_records, form)
    return lambda: of_records(read(file, reading), marks_absent and form == "jsonl")


def _json_records(file: File, reading: Reading) -> Iterator[Any]:
    for number, line in enumerate(file.lines(reading.encoding), 1):
        if line.strip():
            try:
                yield {**json.loads(line)}
            except (ValueError, TypeError):
                raise InvalidInput(
                    f"{file.name}, line {number} is not a JSON object; correct it"
                ) from None


def _csv_records(form: str, file: File, reading: Reading) -> Iterator[Any]:
    lines = replace(file, has_quotes=True).lines(reading.encoding)
    top = next(filter(str.strip, lines), "\n")
    as_text = replace(reading, kind="sets", format=form)  # only the header is evidence
    delimiter = reading.delimiter or find_delimiter([top], as_text)
    top = "\n" if top.lower().startswith("sep=") else top  # Excel's hint
    spaced = is_spaced(top, delimiter)
    rows = csv_reader(chain([top], lines), delimiter, strict=True, skipinitialspace=spaced)
    names = [name.strip() for name in next(filter(None, rows), [])]
    if len(set(named := list(filter(None, names)))) < len(named):
        raise InvalidInput(f"{file.name} repeats a name in its header; rename that column")
    blank = 0
    for cells in rows:
        if not cells or (len(cells) == 1 < len(names) and not cells[0].strip()):
            blank += 1
            continue
        if len(names) == 1:  # an empty cell is then an empty line, though not at the file's end
            yield from [{names[0]: None}] * blank
        blank = 0
        if len(cells) != len(names):
            raise InvalidInput(
                f"{file.name}, line {rows.line_num} has {len(cells)} cells under a header of "
                f"{len(names)}; correct it, or give {flag('delimiter')}"
            )
        yield {name: Untyped(cell) for name, cell in zip(names, cells, strict=True) if name}

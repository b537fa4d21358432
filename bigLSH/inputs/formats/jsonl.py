"""JSON Lines, a list or an object on each line; and a small JSON file that is a list of those."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.cells import preview
from bigLSH.inputs.columns import Column, dig, kind_of, plain
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.record_fields import RecordFields
from bigLSH.inputs.limits import MAX_LINE
from bigLSH.inputs.meaning import ID_NAMES, choose_columns, table_within
from bigLSH.inputs.members import HoldsText
from bigLSH.inputs.parts import Chunk, Part, Record, empty_part, record_chunks, shown
from bigLSH.inputs.reading import NO_IDS, Reading, flag

_SAMPLE_ROWS = 200


def json_part(file: File, reading: Reading) -> Part:
    """Either layout is found under either suffix, so the first lines decide."""

    def parsed(lines: Iterable[str]) -> Iterator[Record]:
        return (_parse(number, line) for number, line in enumerate(lines, 1) if line.strip())

    head = preview(line for line in file.lines(reading.encoding, preview=True) if line.strip())
    if head and _is_document(head):
        return _document_part(file, reading)
    sample = list(parsed(head))
    if len(sample) == 1 and _rows_within(sample[0].value, reading):
        return _document_part(file, reading)
    part = records_part(file.name, sample, lambda: parsed(file.lines(reading.encoding)), reading)
    return replace(part, form="jsonl")


def _is_document(head: list[str]) -> bool:
    first = head[0].strip()
    if first in ("[", "{"):
        return True
    return first.startswith("[") and (len(head) == 1 or first.endswith((",", "{", "[")))


def _document_part(file: File, reading: Reading) -> Part:
    def records() -> Iterator[Record]:
        lines, held = [], 0
        for line in file.lines(reading.encoding, preview=True):
            lines.append(line)
            if (held := held + len(line)) > MAX_LINE:
                raise InvalidInput(
                    f"{file.name} is one JSON document past the limit of {MAX_LINE:,} characters; "
                    "save it as JSON Lines"
                )
        document = json.loads("".join(lines))
        many = isinstance(document, list) and (
            reading.shingle is not None
            or all(isinstance(row, list | dict | str) for row in document[:1])
        )
        rows = document if many else _rows_within(document, reading) or [document]
        return (Record(0, row) for row in rows)

    part = records_part(file.name, list(islice(records(), _SAMPLE_ROWS)), records, reading)
    return replace(part, form="json")


def _rows_within(document: Any, reading: Reading) -> list | None:
    """The rows of an object that holds many vectors, as an embedding service answers."""
    if not isinstance(document, dict) or reading.kind == "sets":
        return None
    lists = dict(_lists(document, ""))
    columns = [Column.of(key, 0, items[:_SAMPLE_ROWS]) for key, items in lists.items()]
    table = table_within(columns, reading)
    if table is None:
        return None
    rows = lists[table.name]
    if table.kind == "nested":
        return rows
    beside = {key: items for key, items in lists.items() if len(items) == len(rows)}
    return [dict(zip(beside, cells, strict=True)) for cells in zip(*beside.values(), strict=True)]


def _lists(fields: dict, prefix: str) -> Iterator[tuple[str, list]]:
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _lists(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, value


def _parse(number: int, line: str) -> Record:
    try:
        return Record(number, json.loads(line))
    except (ValueError, RecursionError) as error:
        return Record(number, None, None, f"not valid JSON ({getattr(error, 'msg', error)})")


def records_part(
    name: str, sample: list[Record], records: Callable[[], Iterator[Record]], reading: Reading
) -> Part:
    """Rows that are each a mapping from names to cells, or each a point."""
    if not sample:
        return empty_part(name)
    objects = [record.value for record in sample if isinstance(record.value, Mapping)]
    if not objects:
        return _points_part(name, sample, records, reading)
    keys = list(dict.fromkeys(key for fields in objects for key in fields))
    columns = [
        Column.of(str(key), place, [fields.get(key) for fields in objects])
        for place, key in enumerate(keys)
    ]
    kept = RecordFields(columns, keys, reading)
    choice = choose_columns(columns, kept.reading, name)
    point_keys = [keys[column.place] for column in choice.points]
    point_of, label = choice.point_maker(name), choice.label

    seen = set(keys)

    def check_late(fields: Mapping, line: int) -> None:
        """Writers leave out nulls, so a field may first appear after the choice was made."""
        for key in fields.keys() - seen:
            if (kind := kind_of([fields[key]])) == "empty" or kept.names(key):
                continue
            if plain(str(key)) in ID_NAMES and not (choice.id or reading.id_column):
                remedy = f"give ids for all rows, or {flag('id_column')} none"
            elif choice.spread and reading.column is None and kind not in ("text", "other"):
                remedy = f"name the points with {flag('column')}"
            else:
                continue
            where = f"{name}, line {line}" if line else name
            raise InvalidInput(f"{where}: {shown(key)} is not in the first rows; {remedy}")

    def pick(record: Record) -> Record:
        line, fields, _, fault, _ = record
        if fault or not isinstance(fields, Mapping):
            return Record(line, None, None, fault or f"{shown(fields)} is not a JSON object")
        if not fields.keys() <= seen:
            check_late(fields, line)
        point = point_of(list(map(fields.get, point_keys)))
        if point is None or (choice.spread and None in point):
            missing = choice.points[0 if point is None else point.index(None)]
            return Record(line, None, None, f"it has no {shown(missing.name)}")
        return Record(line, point, label and dig(fields.get(keys[label.place]), label.path))

    def chunks(size: int, start: int) -> Iterator[Chunk]:
        return record_chunks(kept.picked(records(), pick, choice, name), size, bool(label))

    return choice.part(name, chunks)


def _points_part(
    name: str, sample: list[Record], records: Callable[[], Iterator[Record]], reading: Reading
) -> Part:
    if reading.column is not None or reading.id_column not in (None, NO_IDS):
        raise InvalidInput(f"{name} holds no JSON objects; leave out --column and --id-column")
    column = Column.of("", 0, [record.value for record in sample])
    if reading.text_shingle and column.kind == "text":
        raise HoldsText(name)
    part = Part(name, lambda size, start: record_chunks(records(), size, False))
    if reading.kind != "sets":
        part.width, part.dtype = column.width, np.dtype(np.float64)
    return part

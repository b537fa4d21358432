"""JSON Lines, a list or an object on each line; and a small JSON file that is a list of those."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.columns import Choice, Column, Kind, choose_columns
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.cells import preview
from bigLSH.inputs.limits import MAX_LINE
from bigLSH.inputs.numbers import usual_width
from bigLSH.inputs.parts import Part, Record, empty_part, record_chunks, shown
from bigLSH.inputs.reading import NO_IDS, Reading

_SAMPLE_ROWS = 200
_KINDS: dict[type, Kind] = {int: "integer", float: "number", bool: "number", str: "text"}
_LIST_KINDS: dict[type, Kind] = {str: "tokens", dict: "other"}


def json_part(file: File, reading: Reading) -> Part:
    """Either layout is found under either suffix, so the first lines decide."""

    def parsed(lines: Iterable[str]) -> Iterator[Record]:
        return (_parse(number, line) for number, line in enumerate(lines, 1) if line.strip())

    head = preview(line for line in file.lines(reading.encoding, preview=True) if line.strip())
    if head and _is_document(head):
        return _document_part(file, reading)
    return _part(file, list(parsed(head)), lambda: parsed(file.lines(reading.encoding)), reading)


def _is_document(head: list[str]) -> bool:
    first = head[0].strip()
    if first in ("[", "{"):
        return True
    return first.startswith("[") and (len(head) == 1 or first.endswith(","))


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
            reading.shingle is not None or all(isinstance(row, list | dict) for row in document[:1])
        )
        return (Record(0, row) for row in (document if many else [document]))

    return _part(file, list(islice(records(), _SAMPLE_ROWS)), records, reading)


def _parse(number: int, line: str) -> Record:
    try:
        return Record(number, json.loads(line))
    except (ValueError, RecursionError) as error:
        return Record(number, None, None, f"not valid JSON ({getattr(error, 'msg', error)})")


def _part(
    file: File, sample: list[Record], records: Callable[[], Iterator[Record]], reading: Reading
) -> Part:
    if not sample:
        return empty_part(file.name)
    objects = [record.value for record in sample if isinstance(record.value, dict)]
    pick: Callable[[Record], Record] = lambda record: record  # noqa: E731
    has_ids, names = False, []
    if objects:
        columns = _columns(objects)
        choice = choose_columns(columns, reading, file.name)
        pick, has_ids = _picker(columns, choice), choice.id is not None
        names = choice.names
    elif reading.column is not None or reading.id_column not in (None, NO_IDS):
        raise InvalidInput(f"{file.name} holds no JSON objects; leave out --column and --id-column")
    part = Part(file.name, lambda size, start: record_chunks(map(pick, records()), size, has_ids))
    part.columns = names
    if reading.kind != "sets":
        part.width = usual_width(pick(record).value for record in sample)
        part.dtype = np.dtype(np.float64)
    return part


def _columns(objects: list[dict]) -> list[Column]:
    kinds: dict[str, set[Kind]] = {}
    for fields in objects:
        for key, value in fields.items():
            kinds.setdefault(key, set()).add(_kind(value))
    # A few bad values must not change what a column is taken for.
    ranked: tuple[Kind, ...] = ("list", "tokens", "text", "number", "integer", "other")
    return [Column(key, min(found, key=ranked.index)) for key, found in kinds.items()]


def _kind(value: Any) -> Kind:
    if isinstance(value, list) and value:
        return _LIST_KINDS.get(type(value[0]), "list")
    return _KINDS.get(type(value), "other")


def _picker(columns: list[Column], choice: Choice) -> Callable[[Record], Record]:
    keys = choice.names
    id_key = None if choice.id is None else columns[choice.id].name

    def pick(record: Record) -> Record:
        line, fields, _, fault = record
        if fault or not isinstance(fields, dict):
            return Record(line, None, None, fault or f"{shown(fields)} is not a JSON object")
        try:
            value = [fields[key] for key in keys] if choice.spread else fields[keys[0]]
        except KeyError as error:
            return Record(line, None, None, f"it has no {shown(error.args[0])}")
        return Record(line, value, fields.get(id_key))

    return pick

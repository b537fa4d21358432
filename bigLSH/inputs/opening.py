"""From whatever the caller passed to a `Source`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.inputs.bits import is_hex
from bigLSH.inputs.formats import file_at, format_of, read_header
from bigLSH.inputs.given_fields import with_fields
from bigLSH.inputs.given_ids import open_ids
from bigLSH.inputs.locations import Location, absolute, is_url
from bigLSH.inputs.members import HoldsText
from bigLSH.inputs.objects import object_part
from bigLSH.inputs.parts import Part
from bigLSH.inputs.paths import expand, fingerprint
from bigLSH.inputs.reading import NO_IDS, Reading, flag
from bigLSH.inputs.source import Source, count_rows


def open_source(
    source: Any,
    reading: Reading,
    ids: Any = None,
    copy_pipes_to: Path | None = None,
    fields: Any = None,
) -> Source:
    """Read headers, and check all that can be checked before any row is loaded.

    A source that is open already is returned as it is.
    """
    if isinstance(source, Source):
        return source
    if ids is not None:
        if reading.id_column not in (None, NO_IDS):
            raise InvalidInput(f"give either ids or {flag('id_column')}, not both")
        reading = replace(reading, id_column=NO_IDS)
    reading, table = with_fields(reading, fields)
    names = named_paths(source, reading)
    if not names:
        part = object_part(source, reading, "queries" if reading.role == "queries" else "input")
        given = None if ids is None else open_ids(ids, reading, part.rows)
        return Source([part], reading, given, fields=table)
    passed_over: list[str] = []
    ids_file = ids if isinstance(ids, str | os.PathLike) else None
    paths = expand(names, reading.format, ids_file, passed_over)
    if table and table.path and paths[1:]:  # it may lie among the shards
        paths = [path for path in paths if absolute(str(path)) != absolute(str(table.path))]
    parts, reading = _file_parts(paths, reading, copy_pipes_to)
    given = None if ids is None else open_ids(ids, reading, count_rows(parts))
    read = [*paths, *(Path(name) for part in parts for name in part.linked)]
    beside = [own.path for own in (given, table) if own]
    stamp = fingerprint([*read, *filter(None, beside)]) if all(beside) else None
    return Source(parts, reading, given, list(map(str, paths)), stamp, passed_over, table)


def _file_parts(
    paths: list[Location], reading: Reading, copy_pipes_to: Path | None
) -> tuple[list[Part], Reading]:
    """Where texts are allowed too, the first file with rows settles what all hold."""
    parts = []
    for number, path in enumerate(paths):
        copy = copy_pipes_to / f"pipe-{number}" if copy_pipes_to else None
        file, form = file_at(path, reading.format, copy)
        try:
            parts.append(read_header(file, form, reading))
        except HoldsText:
            if not reading.text_shingle:
                raise
            reading = replace(reading, kind="sets", shingle=reading.text_shingle, text_shingle=None)
            parts.append(read_header(file, form, reading))
        if parts[-1].rows != 0:
            reading = replace(reading, text_shingle=None)
    return parts, reading


def named_paths(source: Any, reading: Reading) -> list[str | os.PathLike]:
    """The paths that `source` gives, or nothing if it is data."""
    items = source if isinstance(source, list | tuple) else [source]
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        return []
    if reading.packed and any(map(is_hex, items)) and not os.path.exists(items[0]):
        return []
    if reading.kind == "sets" and items is source and all(isinstance(item, str) for item in items):
        are_files = all(map(_names_a_file, items))
        if reading.shingle is None:
            return list(items) if are_files or any(map(_has_suffix, items)) else []
        # A text must never be opened as a file, nor a file's name be indexed as its text.
        if are_files and reading.role == "points":
            raise InvalidInput(
                f"{items[0]!r} could be a text or a file; give pathlib.Path objects, a folder or "
                "a glob for files, or iter(texts) for texts"
            )
        return []
    return list(items)


def _names_a_file(name: str) -> bool:
    return os.path.isfile(name) or (is_url(name) and format_of(name) is not None)


def _has_suffix(name: str) -> bool:
    return os.path.splitext(name)[1][1:].isalnum()

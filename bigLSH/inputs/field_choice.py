"""Which of a table's columns are kept as fields."""

from collections.abc import Sequence
from dataclasses import replace

from bigLSH.fields.names import ALL_FIELDS
from bigLSH.inputs.columns import UNNAMED_INDEX, Column, find, matches
from bigLSH.inputs.reading import Reading


def named_fields(columns: Sequence[Column], reading: Reading, name: str) -> list[Column]:
    """Each takes the name that it was asked for by."""
    wanted = [own for own in reading.fields if own != ALL_FIELDS]
    wanted += [own for own in reading.known_fields if matches(columns, own)]
    return [replace(find(columns, own, "fields", name), name=own) for own in wanted]


def other_fields(
    columns: Sequence[Column], taken: Sequence[Column | None], reading: Reading
) -> list[Column]:
    """What `*` stands for."""
    if ALL_FIELDS not in reading.fields:
        return []
    used = {(column.place, column.path) for column in taken if column}
    entered = {place for place, path in used if path}
    return [
        own
        for column in columns
        if not UNNAMED_INDEX.fullmatch(column.name) and (column.place, ()) not in used
        for own in (column.leaves() if column.place in entered else [column])
        if (own.place, own.path) not in used
    ]

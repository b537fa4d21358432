"""What every reader returns: a part of a source, which yields its rows unchecked."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import length_hint
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bigLSH.fields.cells import columns_of
from bigLSH.sets import Sets

if TYPE_CHECKING:
    from bigLSH.inputs.files import File

Faults = dict[int, str]  # why each unusable row is unusable, by its place in the chunk

_OBJECT_BYTES = 40  # a Python number and the pointer to it
_ROW_BYTES = 200
_MAX_OBJECT_BATCH = 4_000_000  # larger batches of Python objects are no faster


class UnusedIds(NamedTuple):
    """Values that may be ids, in a column that was not taken for them."""

    first: int | None  # if they count up from it, as automatic ids would
    question: str


class Taken(NamedTuple):
    """What a reader made of a table, or of a file of named arrays."""

    points: str
    ids: str | None
    passed_over: list[str]
    fields: Sequence[str] = ()


@dataclass
class Chunk:
    """Consecutive rows as they were read. A faulty row keeps its place, with any value."""

    first: int  # the row number in its part
    values: np.ndarray | Sets | list
    ids: np.ndarray | list | None = None
    faults: Faults = field(default_factory=dict)
    lines: np.ndarray | range | None = None
    typed: bool | None = None  # whether the numbers have a declared type; None: if they are arrays
    unused_ids: UnusedIds | None = None
    fields: dict[str, Any] | None = None  # columns by name, from a reader of tables


@dataclass
class Part:
    """One file or object.

    `chunks(max_bytes, start)` may begin before row `start` where it cannot seek.
    `id_texts` is set where ids are untyped text, and yields all that can be seen in advance,
    in batches.
    """

    name: str
    chunks: Callable[[int, int], Iterator[Chunk]]
    rows: int | None = None
    width: int | None = None
    dtype: np.dtype | None = None
    id_texts: Callable[[], Iterable[list[str]]] | None = None
    columns: list[str] = field(default_factory=list)  # if each holds one coordinate
    taken: Taken | None = None
    linked: list[str] = field(default_factory=list)  # other files that its rows come from
    file: "File | None" = None
    form: str = ""  # the format that the file turned out to have
    heading: Any = None  # what the files of a table must share to be joined line by line


class Record(NamedTuple):
    """One row of a text file."""

    line: int  # 0 if unknown
    value: Any
    id: Any = None
    fault: str | None = None
    fields: dict[str, Any] | None = None


def empty_part(name: str) -> Part:
    return Part(name, lambda max_bytes, start: iter(()), rows=0)


def weight(row: Any) -> int:
    """Roughly the bytes that a row takes while it is converted."""
    if isinstance(row, np.ndarray):
        return _ROW_BYTES + row.nbytes
    if isinstance(row, str):
        return _ROW_BYTES + 8 * len(row)
    if isinstance(row, dict):  # a sparse vector becomes a dense one
        size = row.get("size")
        return sum(map(weight, row.values()), _ROW_BYTES + (8 * size if type(size) is int else 0))
    if isinstance(row, list) and row and isinstance(row[0], list | dict):
        return sum(map(weight, row))
    return _ROW_BYTES + _OBJECT_BYTES * length_hint(row, 1)


def batched(
    rows: Iterable[Any], max_bytes: int, weigh: Callable[[Any], int] = weight
) -> Iterator[list]:
    batch, held, room = [], 0, min(max_bytes, _MAX_OBJECT_BATCH)
    for row in rows:
        batch.append(row)
        held += weigh(row)
        if held >= room:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def record_chunks(records: Iterable[Record], max_bytes: int, has_ids: bool) -> Iterator[Chunk]:
    first = 0
    for batch in batched(records, max_bytes, _record_weight):
        lines, values, ids, faults, kept = zip(*batch, strict=True)
        found = {place: fault for place, fault in enumerate(faults) if fault}
        labels, numbers = list(ids) if has_ids else None, np.array(lines) if lines[0] else None
        fields = columns_of(kept) if any(own is not None for own in kept) else None
        yield Chunk(first, list(values), labels, found, numbers, typed=False, fields=fields)
        first += len(batch)


def _record_weight(row: Record) -> int:
    return weight(row.value) + weight(row.id) + (weight(row.fields) if row.fields else 0)


def shown(value: Any) -> str:
    """A user's value, short enough for a one-line message."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return " ".join((text if len(text) <= 40 else text[:37] + "...").splitlines())


def listed(names: Sequence[str]) -> str:
    shortened = names if len(names) <= 8 else [*names[:5], "...", names[-1]]
    return ", ".join(name if name == "..." else shown(name) for name in shortened)

"""Ids that come apart from the points: the `ids` argument, as values or as a file."""

import os
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.failures import explained
from bigLSH.inputs.files import File
from bigLSH.inputs.formats import format_of
from bigLSH.inputs.formats.binary import npy_array
from bigLSH.inputs.formats.layout import csv_reader
from bigLSH.inputs.ids import as_ids, is_canonical_integer
from bigLSH.inputs.locations import Location, location
from bigLSH.inputs.reading import Reading

_STEP = 16_384


@dataclass
class GivenIds:
    name: str
    count: int
    batches: Callable[[], Iterator[Any]]
    id_type: str | None = None  # how untyped text is to be read
    path: Location | None = None

    def mismatch(self, rows: int | str) -> InvalidInput:
        return InvalidInput(
            f"{self.name}: there are {self.count} ids for {rows} rows; give one id for each row"
        )


class IdCursor:
    """Hands out ids by input row number, moving forward only."""

    def __init__(self, given: GivenIds) -> None:
        self._given, self._batches = given, given.batches()
        self._batch: Any = ()
        self._end = 0

    def take(self, start: int, stop: int) -> np.ndarray:
        if stop > self._given.count:
            raise self._given.mismatch(f"at least {stop}")
        pieces = []
        while start < stop:
            while self._end <= start:
                with explained(self._given.name):
                    self._batch = next(self._batches)
                self._end += len(self._batch)
            first = self._end - len(self._batch)
            pieces.append(self._batch[start - first : stop - first])
            start += len(pieces[-1])
        return np.concatenate(pieces)


def open_ids(ids: Any, reading: Reading, rows: int | None) -> GivenIds:
    """A str is a path, unless it is the id of a source's only row and names no file."""
    if isinstance(ids, os.PathLike) or (
        isinstance(ids, str) and (rows != 1 or os.path.isfile(ids))
    ):
        with explained(str(ids)):
            return _from_file(File.at(location(ids)), reading)
    if isinstance(ids, Set) and not hasattr(ids, "mapping") and len(ids) > 1:
        raise WrongType("ids is a set, which has no order to match the rows; give a list")
    if isinstance(ids, range):
        steps = range(0, len(ids), _STEP)
        return GivenIds("ids", len(ids), lambda: (as_ids(ids[at : at + _STEP]) for at in steps))
    plain = isinstance(ids, np.ndarray) and ids.ndim == 1 and ids.dtype.kind in "iU"
    values = ids if plain else as_ids(ids)
    return GivenIds("ids", len(values), lambda: iter([values]))


def _from_file(file: File, reading: Reading) -> GivenIds:
    if file.one_pass:
        raise InvalidInput(f"{file.name}: ids cannot come from a pipe; save them to a file")
    form = "npy" if file.head(6) == b"\x93NUMPY" else format_of(file.name)
    if form == "npy":
        array = npy_array(file)
        if array.shape[1:] not in ((), (1,)) or not array.shape:
            raise InvalidInput(f"{file.name} has shape {array.shape}; ids must be a flat array")
        count = array.shape[0]
        return GivenIds(
            file.name, count, lambda: map(np.ravel, array.slabs(_STEP, 0)), path=file.path
        )
    if form not in (None, "text", "csv", "tsv"):
        raise InvalidInput(f"{file.name}: a file of ids must be .npy, or text with one id a line")

    def texts() -> Iterator[str]:
        lines = file.lines(reading.encoding)
        if form in ("csv", "tsv"):
            return _only_column(file.name, lines, "," if form == "csv" else "\t")
        return filter(None, (line.rstrip("\r\n") for line in lines))

    def batches() -> Iterator[np.ndarray]:
        rest = texts()
        while batch := list(islice(rest, _STEP)):
            yield np.array(batch, object)

    count, integers = 0, True
    for text in texts():
        count += 1
        integers = integers and is_canonical_integer(text)
    return GivenIds(file.name, count, batches, "int" if integers else "str", file.path)


def _only_column(name: str, lines: Iterator[str], delimiter: str) -> Iterator[str]:
    rows = filter(None, csv_reader(lines, delimiter, strict=True))
    for place, cells in enumerate(rows):
        if len(cells) > 1:
            raise InvalidInput(f"{name} has {len(cells)} columns; a file of ids must have one")
        if place or cells[0].lower() not in ("id", "ids"):
            yield cells[0]

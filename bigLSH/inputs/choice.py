"""The columns that were chosen, and making points and ids of their cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from bigLSH.inputs import bits
from bigLSH.inputs.cells import parse_members
from bigLSH.inputs.columns import Column, dig, names_of
from bigLSH.inputs.ids import doubting
from bigLSH.inputs.parts import Chunk, Part, Taken
from bigLSH.inputs.reading import Reading

_BETWEEN_TEXTS = "\n"


@dataclass(frozen=True)
class Choice:
    columns: Sequence[Column]  # all of the table's
    points: list[Column]
    id: Column | None
    doubted: Column | None  # may hold ids; it is read only to see whether it numbers the rows
    spread: bool  # a number in each column, rather than a whole point in one
    reading: Reading
    fields: Sequence[Column] = ()

    @property
    def label(self) -> Column | None:
        """The column that a reader gives as each chunk's ids."""
        return self.id or self.doubted

    @property
    def width(self) -> int | None:
        if self.reading.kind == "sets":
            return None
        return len(self.points) if self.spread else self.points[0].width

    def part(
        self,
        name: str,
        chunks: Callable[[int, int], Iterator[Chunk]],
        rows: int | None = None,
        dtype: Any = np.float64,
    ) -> Part:
        used = {column.place for column in (*self.points, self.id, *self.fields) if column}
        passed = [column.title for column in self.columns if column.place not in used]
        ids, fields = names_of([self.id]) if self.id else None, [c.name for c in self.fields]
        taken = Taken(names_of(self.points), ids, passed, fields)
        names = [column.name for column in self.points] if self.spread else []
        dtype = None if self.reading.kind == "sets" else np.dtype(dtype)
        part = Part(name, chunks, rows, self.width, dtype, columns=names, taken=taken)
        return doubting(part, self.doubted.title if self.doubted else None)

    def field_cells(self, cells_at: Callable[[int], Any]) -> dict[str, Any]:
        """A chunk's fields, from the cells of the column in each place."""

        def cells_of(column: Column) -> Any:
            cells = cells_at(column.place)
            if not column.path:
                return cells
            objects = cells.to_pylist() if hasattr(cells, "to_pylist") else cells
            return [dig(cell, column.path) for cell in objects]

        return {column.name: cells_of(column) for column in self.fields}

    def point_maker(self, name: str) -> Callable[[Sequence[Any]], Any]:
        """A function from a row's cells in the places of `points` to its point."""
        paths, finish = [column.path for column in self.points], self._finisher(name)
        if any(paths):
            return lambda cells: finish(list(map(dig, cells, paths)))
        return finish

    def _finisher(self, name: str) -> Callable[[Sequence[Any]], Any]:
        column, reading = self.points[0], self.reading
        if self.spread or len(self.points) > 1:
            return list if self.spread else _document
        if reading.kind == "sets" and reading.shingle is None and column.is_text:
            return lambda cells: parse_members(cells[0])
        if reading.packed and bits.are_decimal(column.sample, name):
            return lambda cells: bits.decimal_hash(cells[0])
        return itemgetter(0)


def _document(texts: Sequence[Any]) -> Any:
    present = [text for text in texts if text is not None]
    odd = [text for text in present if not isinstance(text, str)]
    if odd or not present:
        return next(iter(odd), None)
    return _BETWEEN_TEXTS.join(filter(None, present))

"""Fields on their way in: converted a piece at a time, and put beside their points."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.fields.cells import arrays_of, described, rows_that_fit
from bigLSH.fields.types import Unfit
from bigLSH.inputs.blocks import Block

Cells = Mapping[str, Any]  # columns of equal length, by name

_FIRST_ROWS = 16


def tables_of(
    cells: Cells, rows: int, max_bytes: int, locate: Callable[[int], str]
) -> Iterator[tuple[int, Any]]:
    """(rows, their table) in turn. A table without columns cannot tell its length."""
    start, step = 0, _FIRST_ROWS if cells else rows
    while start < rows:
        stop, arrays = min(rows, start + step), {}
        for own in cells.values():
            if isinstance(own, arrow().Array):
                stop = start + rows_that_fit(own[start:stop], max_bytes // 2)
        for column, own in cells.items():
            try:
                piece = own.iloc[start:stop] if hasattr(own, "iloc") else own[start:stop]
                for name, array in arrays_of(column, piece):
                    if not name or name in arrays:
                        raise InvalidInput(
                            f"{locate(start)}: each field needs a name of its own, and one has "
                            f"{name!r}; rename that column"
                        )
                    arrays[name] = array
            except Unfit as unfit:
                raise refusal(unfit, locate(start + unfit.place)) from None
        table = arrow().table(arrays)
        yield stop - start, table
        step = max(1, min(16 * step, (stop - start) * max_bytes // 2 // max(1, table.nbytes)))
        start = stop


def refusal(unfit: Unfit, where: str) -> InvalidInput:
    return InvalidInput(
        f"{where}: {unfit.why}; correct it, or leave that column out of --fields (fields=)"
    )


def unfit_value(unfit: Unfit, name: str, array: Any, locate: Callable[[int], str]) -> InvalidInput:
    """The error for a value that the field's type cannot hold."""
    value = array[unfit.place].as_py()
    value = value.decode() if isinstance(value, bytes) else value
    return refusal(described(unfit, name, value), locate(unfit.place))


class FieldCursor:
    """Hands out fields by input row number, moving forward only."""

    def __init__(self, tables: Iterator[tuple[int, Any]], first: int = 0) -> None:
        self._tables = tables
        self._table: Any = None
        self._start = self.end = first

    def attach(self, block: Block) -> Iterator[Block]:
        """The block with its fields, in as many pieces as they came. Ends early if they do."""
        done = 0
        while done < len(block) and self.reaches(int(block.positions[done])):
            stop = int(block.positions.searchsorted(self.end))
            piece, table = block[done:stop], self._table
            places, done = piece.positions - self._start, stop
            if table.num_columns:
                whole = places[-1] - places[0] < len(places)
                own = table.slice(places[0], len(places)) if whole else table.take(places)
                piece = replace(piece, fields=own)
            yield piece

    def between(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Copies of these rows, as (rows, their table). Ends early if the fields do."""
        while start < stop and self.reaches(start):
            places, table = np.arange(start, min(stop, self.end)) - self._start, self._table
            yield len(places), table.take(places) if table.num_columns else table
            start += len(places)

    def reaches(self, row: int) -> bool:
        while self.end <= row:
            rows, self._table = next(self._tables, (0, None))
            if not rows:
                return False
            self._start, self.end = self.end, self.end + rows
        return True

"""Records as JSON Lines or CSV."""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from bigLSH.cli import console
from bigLSH.cli.field_columns import FieldColumns, as_text
from bigLSH.cli.records import Lists, Records, flattened
from bigLSH.results import beside
from bigLSH.sets import places_of

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # also at full width
_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')


class JsonLines:
    def __init__(self, emit: Callable[[str], object]) -> None:
        self._emit = emit

    def write(self, records: Records) -> None:
        records = flattened(records, FieldColumns.plain)
        columns = (own if isinstance(own, list) else own.tolist() for own in records.values())
        rows = zip(*columns, strict=True)
        self._emit("".join(json.dumps(dict(zip(records, row, strict=True))) + "\n" for row in rows))

    def finish(self) -> None:
        pass

    def close(self) -> None:
        pass


class Csv:
    """A line for each neighbour of an answer, and for each record of any other kind."""

    def __init__(self, emit: Callable[[str], object]) -> None:
        self._emit, self._started, self._escaped = emit, False, 0

    def write(self, records: Records) -> None:
        columns = self._neighbours(records) if "distances" in records else self._plain(records)
        if not self._started:
            self._emit(",".join(map(self._text, columns)) + "\n")
            self._started = True
        self._emit("".join(",".join(row) + "\n" for row in zip(*columns.values(), strict=True)))

    def finish(self) -> None:
        if self._escaped:
            console.say(
                f"biglsh: escaped {self._escaped:,} of the texts in the CSV with a leading ', so "
                "that no spreadsheet runs them as formulas; the other formats keep them exact"
            )

    def close(self) -> None:
        pass

    def _neighbours(self, answers: Records) -> dict[str, list[str]]:
        """A query with no neighbour keeps one line, for its promise."""
        ids, distances = Lists.of(answers["ids"]), Lists.of(answers["distances"])
        counts = np.diff(ids.offsets)
        lines = np.maximum(counts, 1)
        found = np.repeat(counts > 0, lines)

        def repeated(name: str) -> list[str]:
            return np.repeat(
                np.array(self._cells(np.asarray(answers[name])), object), lines
            ).tolist()

        def spread(values: np.ndarray | list[Any]) -> list[str]:
            cells = np.full(len(found), "", object)
            cells[found] = np.array(self._cells(values), object)
            return cells.tolist()

        fields = answers["fields"].plain() if "fields" in answers else {}
        columns: dict[str, list[str]] = {
            **{name: repeated(name) for name in ("query", "query_id") if name in answers},
            "rank": spread(places_of(np.ones_like(counts), counts)),
            "id": spread(ids.values),
            "distance": spread(distances.values),
            "promise": repeated("promise"),
        }
        return beside(columns, {name: spread(values) for name, values in fields.items()})

    def _plain(self, records: Records) -> dict[str, list[str]]:
        columns = {}
        for name, column in flattened(records, FieldColumns.plain).items():
            if isinstance(column, Lists):
                columns[name] = [f'"{members}"' for members in column.tolist()]
            elif getattr(column, "ndim", 1) == 2:
                columns |= {f"x{at}": self._cells(values) for at, values in enumerate(column.T)}
            else:
                columns[name] = self._cells(column)
        return columns

    def _cells(self, values: np.ndarray | list[Any]) -> list[str]:
        if isinstance(values, list):  # of a field
            return [self._field(value) for value in values]
        if values.dtype == bool:
            return np.where(values, "true", "false").tolist()
        return list(map(self._text if values.dtype == object else repr, values.tolist()))

    def _field(self, value: Any) -> str:
        if isinstance(value, str | list):
            return self._text(as_text(value)) or '""'
        return as_text(value)

    def _text(self, text: str) -> str:
        if _FORMULA.match(text):
            self._escaped += 1
            text = "'" + text
        return '"' + text.replace('"', '""') + '"' if _NEEDS_QUOTES.search(text) else text

"""The fields of rows that are mappings, where a key may first appear in any row."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bigLSH.fields.names import ALL_FIELDS
from bigLSH.inputs.choice import Choice
from bigLSH.inputs.columns import Column, dig, find, matches
from bigLSH.inputs.parts import Record
from bigLSH.inputs.reading import Reading


class RecordFields:
    def __init__(self, columns: Sequence[Column], keys: list[Any], reading: Reading) -> None:
        """`columns` and their `keys` are those of the first rows."""
        self._columns, self._keys, self._seen = columns, keys, set(keys)
        self._takes_all = ALL_FIELDS in reading.fields
        asked = [name for name in reading.fields if name != ALL_FIELDS]
        self._late = [n for n in (*asked, *reading.known_fields) if not matches(columns, n)]
        self._required = [name for name in asked if name in self._late]
        early = tuple(name for name in reading.fields if name not in self._late)
        self.reading = replace(reading, fields=early)  # for choosing among the first rows' keys

    def names(self, key: Any) -> bool:
        """Whether a key that the first rows lack was asked for by name."""
        return any(f"{name}.".startswith(f"{key}.") for name in self._late)

    def picked(
        self, records: Iterator[Record], pick: Callable[[Record], Record], choice: Choice, name: str
    ) -> Iterator[Record]:
        """What `pick` makes of each record, with its fields."""
        if not (choice.fields or self._late or self._takes_all):
            yield from map(pick, records)
            return
        unseen = set(self._required)
        for record in records:
            picked = pick(record)
            cells = {} if picked.fault else self._cells(record.value, choice)
            unseen -= cells.keys()
            yield picked._replace(fields=cells)
        for wanted in sorted(unseen):
            find(self._columns, wanted, "fields", name)  # raises, with the names that it has

    def _cells(self, row: Mapping[Any, Any], choice: Choice) -> dict[str, Any]:
        cells = {c.name: dig(row.get(self._keys[c.place]), c.path) for c in choice.fields}
        for name in self._late:
            if name in row:
                cells[name] = row[name]
            elif (nested := dig(row, name.split("."))) is not None:
                cells[name] = nested
        if self._takes_all:
            cells |= {str(key): cell for key, cell in row.items() if key not in self._seen}
        return cells

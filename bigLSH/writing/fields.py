"""Writing fields: which type each has, and the values that fit it.

A committed field keeps its type. The write that first gives it a value may still widen it.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.field_appending import append_field
from bigLSH.dataset.fields import Fields
from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.fields import casting, types
from bigLSH.fields.types import NULL, UNTYPED, Unfit
from bigLSH.inputs.field_tables import unfit_value
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import FORMAT_VERSION, Field

Kept = dict[str, tuple[np.ndarray, Any]]  # a field's rows that take other values, and the values

MAX_FIELDS = 1000  # each takes files, and maps in every reader


class FieldWriter:
    def __init__(self, draft: Draft, expected_rows: int, block_bytes: int, lossy: bool) -> None:
        self._draft, self._fields = draft, draft.manifest.fields
        self._expected_rows, self._block_bytes, self._lossy = expected_rows, block_bytes, lossy
        fixed = [name for name, field in self._fields.items() if field.type != NULL]
        self._fixed = set(draft.progress.setdefault("fixed_fields", fixed))

    def append(
        self, table: Any, start: int, locate: Callable[[int], str], kept: Kept | None = None
    ) -> None:
        """The fields of the rows from `start` on."""
        for name, column in zip(table.column_names, table.columns, strict=True):
            array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
            self.declare(name, locate(0))
            try:
                if name not in self._fixed:
                    self._widen(name, array)
                array = casting.converted(array, self._fields[name].type, self._lossy)
            except Unfit as unfit:
                raise unfit_value(unfit, name, array, locate) from None
            if kept and name in kept:
                array = arrow().compute.if_else(*kept[name], array)
            field, expected = self._fields[name], self._expected_rows
            self._fields[name] = append_field(self._draft, field, array, start, expected)

    def settle(self) -> None:
        """Give each field that came as text its type, now that all of it has been seen."""
        for name, field in list(self._fields.items()):
            if field.type == UNTYPED:
                self._retype(name, self._spelled_type(name))
            elif field.type == NULL and any(own.startswith(f"{name}.") for own in self._fields):
                del self._fields[name]  # the rows in which an object was missing

    def declare(self, name: str, where: str) -> None:
        if name in self._fields:
            return
        manifest = self._draft.manifest
        if manifest.version < FORMAT_VERSION:
            raise InvalidInput(
                f"{self._draft.folder} has format {manifest.version}, which has no fields; "
                "compact it first"
            )
        if len(self._fields) >= MAX_FIELDS:
            raise InvalidInput(
                f"{where}: an index holds at most {MAX_FIELDS:,} fields; name those to keep"
            )
        for known in self._fields:
            if known.lower() == name.lower():
                raise InvalidInput(
                    f"{where}: SQL could not tell the fields {name!r} and {known!r} apart; "
                    "spell them alike, or rename one"
                )
        self._fields[name] = Field(self._next_number(), NULL)

    def _next_number(self) -> int:
        return max((field.number + 1 for field in self._fields.values()), default=0)

    def _widen(self, name: str, array: Any) -> None:
        own = types.name_of(array.type)
        if self._fields[name].type == UNTYPED and own not in (UNTYPED, NULL):
            self._retype(name, own if own == types.STRING else self._spelled_type(name))
        known = self._fields[name].type
        if (wider := types.common(known, own)) not in (None, known):
            try:
                self._retype(name, str(wider))
            except Unfit:
                raise Unfit(0, f"earlier rows have values that {wider} cannot hold") from None

    def _pieces(self, name: str) -> Iterator[tuple[int, Any]]:
        field, stored = self._fields[name], Fields(self._draft.snapshot())
        stop = field.first_row + field.stored_rows(self._draft.manifest.columns)
        for run in stored.runs([name], range(field.first_row, stop), self._block_bytes):
            yield run.start, stored.array(name, run)

    def _spelled_type(self, name: str) -> str:
        possible, is_empty = list(casting.SPELLINGS), True
        for _, texts in self._pieces(name):
            possible = [own for own in possible if casting.is_spelled_as(texts, own)]
            is_empty = False
        return NULL if is_empty else next(iter(possible), types.STRING)

    def _retype(self, name: str, type_: str) -> None:
        old, columns = self._fields[name], self._draft.manifest.columns
        rows = old.stored_rows(columns)
        if not rows or (old.type, type_) == (UNTYPED, types.STRING):
            self._fields[name] = replace(old, type=type_)
            return
        new, expected = Field(self._next_number(), type_), max(rows, self._expected_rows)
        for start, array in self._pieces(name):
            new = append_field(self._draft, new, casting.converted(array, type_), start, expected)
        for role in old.roles:
            columns.pop(role, None)
        self._fields[name] = new


def copy_live(data: Dataset, draft: Draft, among: range, first: int, block_bytes: int) -> None:
    """The fields of the live rows among these, which are the draft's rows from `first` on."""
    copied, fields = draft.manifest.fields, dict[str, Field]()
    numbers = itertools.count(max((field.number + 1 for field in copied.values()), default=0))
    for name, type_ in data.fields.types.items():
        field, start = replace(copied.get(name) or Field(next(numbers), type_), type=type_), first
        for run in data.fields.runs([name], among, block_bytes):
            array = data.fields.array(name, run)
            array = array.filter(data.deleted.lacks(np.arange(run.start, run.stop)))
            field = append_field(draft, field, array, start, data.live_rows)
            start += len(array)
            draft.checkpoint_if_due()
        fields[name] = field
    draft.manifest.fields = fields

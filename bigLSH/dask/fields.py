"""The fields of all the shards as one index's. A shard may lack one, or hold it more narrowly."""

from collections.abc import Callable
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.fields import casting, types
from bigLSH.inputs.field_tables import unfit_value


def common_fields(by_shard: dict[str, dict[str, str]]) -> dict[str, str]:
    """The type of each field, from those in each shard."""
    found: dict[str, str] = {}
    for shard, fields in by_shard.items():
        for name, own in fields.items():
            if (common := types.common(found.get(name, own), own)) is None:
                raise InvalidInput(
                    f"the field {name!r} has the type {own} in {shard}, and {found[name]} in an "
                    "earlier shard; give it one type in all the files, as Parquet can"
                )
            found[name] = common
    return found


def conformed(table: Any, rows: int, wanted: dict[str, str]) -> Any:
    """A shard's table, or None, with just these fields and types."""
    pa, own = arrow(), () if table is None else table.column_names
    columns = {}
    for name, type_ in wanted.items():
        array = table[name].combine_chunks() if name in own else pa.nulls(rows)
        columns[name] = casting.converted(array, type_)
    return pa.table(columns)


class FieldTypes:
    """The types of a source's fields, which every shard must take the same way."""

    def __init__(self) -> None:
        self._types: dict[str, str] = {}
        self._spellings: dict[str, list[str]] = {}  # that all the cells of a text file have

    def note(self, table: Any) -> None:
        for name in () if table is None else table.column_names:
            known = self._types.setdefault(name, types.NULL)
            own, column = types.name_of(table[name].type), table[name].combine_chunks()
            if own != types.UNTYPED:  # a clash is found, with its row, as the rows are cast
                self._types[name] = types.common(known, own) or known
            elif column.null_count < len(column):
                possible = self._spellings.get(name, list(casting.SPELLINGS))
                self._spellings[name] = [s for s in possible if casting.is_spelled_as(column, s)]

    def settled(self, stored: dict[str, str]) -> dict[str, str]:
        """A stored field keeps its type."""
        found, spelled = dict(self._types), {name.lower(): name for name in stored}
        for name, own in self._types.items():
            if (other := spelled.setdefault(name.lower(), name)) != name:
                raise InvalidInput(
                    f"SQL could not tell the fields {name!r} and {other!r} apart; "
                    "spell them alike, or rename one"
                )
            if stored.get(name, types.NULL) != types.NULL:
                found[name] = stored[name]
            elif name in self._spellings:
                found[name] = types.common(own, [*self._spellings[name], types.STRING][0]) or own
        return found


def cast(table: Any, wanted: dict[str, str], lossy: bool, locate: Callable[[int], str]) -> Any:
    columns = {}
    for name in table.column_names:
        try:
            columns[name] = casting.converted(table[name].combine_chunks(), wanted[name], lossy)
        except types.Unfit as unfit:
            raise unfit_value(unfit, name, table[name], locate) from None
    return arrow().table(columns)

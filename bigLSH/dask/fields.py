"""The fields of all the shards as one index's. A shard may lack one, or hold it more narrowly."""

from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.fields import casting, types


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

"""Parquet and Arrow files with all their columns, a batch at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from bigLSH.extras import arrow, require
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.arrow import opened_parquet, parquet_batches, range_index

_MOST_ROWS, _BATCH_BYTES = 4096, 1 << 20


@contextmanager
def _opened(file: File, form: str) -> Iterator[Any]:
    if form == "parquet":
        with opened_parquet(file) as table:
            yield table
        return
    pa = arrow()
    with pa.memory_map(file.local) if file.local else file.open() as stream:
        yield (pa.ipc.open_file if _has_footer(file) else pa.ipc.open_stream)(stream)


def _has_footer(file: File) -> bool:
    return file.head(6) == b"ARROW1"


def schema_of(file: File, form: str) -> Any:
    with _opened(file, form) as table:
        return table.schema_arrow if form == "parquet" else table.schema


def all_batches(file: File, form: str) -> Iterator[Any]:
    with _opened(file, form) as table:
        if form == "parquet":
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            widest = max((own.total_byte_size // max(1, own.num_rows) for own in groups), default=0)
            step = min(_MOST_ROWS, _BATCH_BYTES // max(1, widest, 8 * len(table.schema)))
            for _, batch in parquet_batches(
                file, 1 << 16, table.schema_arrow.names, max(1, step), 0
            ):
                yield batch
            return
        if _has_footer(file):
            table = map(table.get_batch, range(table.num_record_batches))
        for batch in table:
            batch.validate(full=True)
            yield batch


def with_index_column(schema: Any, rows: int | None) -> tuple[Any, range | None]:
    """pandas may keep a named index as a range, which cannot say that rows are missing.

    Gives the schema with a column for it, and that column's values.
    """
    name, labels = range_index(schema) or ("", range(0))
    if not name or len(labels) != rows:
        return schema, None
    frame = schema.pandas_metadata | {"index_columns": [name]}
    types = {"pandas_type": "int64", "numpy_type": "int64", "metadata": None}
    frame["columns"].append({"name": name, "field_name": name, **types})
    wider = schema.append(arrow().field(name, "int64"))
    return wider.with_metadata(schema.metadata | {b"pandas": json.dumps(frame)}), labels


def labelled(batches: Iterator[Any], schema: Any, labels: range | None) -> Iterator[Any]:
    """The batches under a schema from `with_index_column`, in pieces of bounded size."""
    for whole in batches:
        step = max(1, _BATCH_BYTES * len(whole) // max(1, whole.nbytes))
        for batch in (whole[at : at + step] for at in range(0, len(whole), step)):
            columns = batch.columns
            if labels is not None:
                columns.append(np.array(labels[: len(batch)], np.int64))
                labels = labels[len(batch) :]
            yield arrow().record_batch(columns, schema=schema)


def writer_like(file: File, form: str, schema: Any, out: IO[bytes]) -> Any:
    """In the file's own layout, and with its codec if it is Parquet."""
    ipc = arrow().ipc
    if form == "arrow":
        return (ipc.new_file if _has_footer(file) else ipc.new_stream)(out, schema)
    with _opened(file, form) as table:
        codec = table.metadata.row_group(0).column(0).compression if table.num_row_groups else None
    codec = {"UNCOMPRESSED": "NONE", "LZ4_RAW": "LZ4"}.get(codec or "", codec)
    return require("pyarrow.parquet", "arrow", file.name).ParquetWriter(
        out, schema, compression=codec
    )

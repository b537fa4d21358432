"""Parquet files, Arrow files and Arrow tables."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from bigLSH.errors import WrongType
from bigLSH.inputs.columns import Choice, Column, Kind, choose_columns
from bigLSH.inputs.files import File, require
from bigLSH.inputs.limits import check_size
from bigLSH.inputs.members import sorted_sets
from bigLSH.inputs.numbers import wrong_length
from bigLSH.inputs.parts import Chunk, Faults, Part, shown
from bigLSH.inputs.reading import Reading

# (column names, rows wanted at a time, first row wanted) -> (first row, record batch) in turn
Batches = Callable[[list[str], int, int], Iterable[tuple[int, Any]]]

_SAMPLE_ROWS = 32
_READ_BUFFER = 1 << 20
_DECODED_BYTES = 2_000_000  # Parquet's decoder needs several times this, and is fastest in cache


def parquet_part(file: File, reading: Reading) -> Part:
    parquet = require("pyarrow.parquet", "arrow", file.name)

    def opened() -> Any:
        # With a buffer and no prefetch, a row group is read page by page instead of whole.
        return parquet.ParquetFile(file.name, buffer_size=_READ_BUFFER, pre_buffer=False)

    def batches(names: list[str], step: int, start: int) -> Iterator[tuple[int, Any]]:
        with opened() as table:
            first = 0
            for group in range(table.num_row_groups):
                rows = table.metadata.row_group(group).num_rows
                if rows and first + rows > start:
                    read = table.iter_batches(step, [group], names, use_threads=False)
                    yield from _numbered(read, first)
                first += rows

    with opened() as table:
        schema, rows = table.schema_arrow, table.metadata.num_rows
    return _part(file.name, schema, rows, batches, reading, _DECODED_BYTES)


def ipc_part(file: File, reading: Reading) -> Part:
    """Mapped, because a record batch can only be had whole and may be the whole file."""
    pa = require("pyarrow", "arrow", file.name)
    opener = pa.ipc.open_file if file.head(6) == b"ARROW1" else pa.ipc.open_stream

    def batches(names: list[str], step: int, start: int) -> Iterator[tuple[int, Any]]:
        with pa.memory_map(file.name) as mapped:
            reader = opener(mapped)
            if opener is pa.ipc.open_file:
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for first, batch in _numbered(reader, 0):
                batch.validate(full=True)  # damaged offsets would be followed blindly
                yield first, batch

    with pa.memory_map(file.name) as mapped:
        schema = opener(mapped).schema
    return _part(file.name, schema, None, batches, reading)


def arrow_part(source: Any, reading: Reading, name: str) -> Part:
    pa = require("pyarrow", "arrow", name)
    if isinstance(source, pa.RecordBatchReader):
        head = next(filter(len, source), None)  # kept, because it is read twice
        stream = chain([head], source) if head else ()
        passes = iter([[head] if head else [], stream])
        return _part(name, source.schema, None, lambda *_: _numbered(next(passes), 0), reading)
    if not hasattr(source, "schema"):
        source = {"points": pa.chunked_array(source if _is_stream(source) else [source])}
    table = pa.table(source)
    return _part(
        name, table.schema, len(table), lambda *_: _numbered(table.to_batches(), 0), reading
    )


def _is_stream(source: Any) -> bool:
    return hasattr(source, "__arrow_c_stream__")


def _numbered(batches: Iterable[Any], first: int) -> Iterator[tuple[int, Any]]:
    for batch in batches:
        if len(batch):
            yield first, batch
            first += len(batch)


def _part(
    name: str,
    schema: Any,
    rows: int | None,
    batches: Batches,
    reading: Reading,
    most_bytes: int | None = None,
) -> Part:
    choice = choose_columns([Column(f.name, _kind(f.type)) for f in schema], reading, name)
    fields = [schema.field(place) for place in choice.points]
    id_name = None if choice.id is None else schema.field(choice.id).name
    names = choice.names
    wanted = list(dict.fromkeys(names if id_name is None else [*names, id_name]))
    dtype = None if reading.kind == "sets" else _dtype(name, fields, choice)
    sample = next((batch[:_SAMPLE_ROWS] for _, batch in batches(wanted, _SAMPLE_ROWS, 0)), None)
    width = None if dtype is None else _width(fields, choice, sample)
    check_size(name, rows, width)
    row_bytes = 100.0
    if sample is not None:
        growth = 8 if dtype is None else 1  # a character becomes a 64-bit member
        row_bytes += growth * sample.select(wanted).nbytes / len(sample)

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        step = max(1, int(min(max_bytes, most_bytes or max_bytes) / row_bytes))
        for first, whole in batches(wanted, step, start):
            for at in range(0, len(whole), step):
                batch, faults = whole[at : at + step], dict[int, str]()
                columns = [_plain(batch.column(column)) for column in names]
                if dtype is None:
                    values = _members(columns[0])
                elif choice.spread:
                    values = np.array([_numbers(column) for column in columns]).T
                else:
                    values = _vectors(columns[0], width, faults)
                ids = None if id_name is None else _ids(_plain(batch.column(id_name)))
                yield Chunk(first + at, values, ids, faults)

    return Part(name, chunks, 0 if sample is None else rows, width, dtype, columns=names)


def _storage(type_: Any) -> Any:
    type_ = getattr(type_, "storage_type", type_)
    return type_.value_type if hasattr(type_, "index_type") else type_


def _plain(column: Any) -> Any:
    column = getattr(column, "storage", column)
    return column.dictionary_decode() if hasattr(column, "dictionary_decode") else column


def _kind(type_: Any) -> Kind:
    from pyarrow import types

    type_ = _storage(type_)
    if hasattr(type_, "value_field"):
        inner = _kind(type_.value_type)
        return (
            "list" if inner in ("integer", "number") else "tokens" if inner == "text" else "other"
        )
    if types.is_integer(type_):
        return "integer"
    if types.is_floating(type_) or types.is_boolean(type_) or types.is_decimal(type_):
        return "number"
    return "text" if "string" in str(type_).split("<")[0] else "other"


def _dtype(name: str, fields: list[Any], choice: Choice) -> np.dtype:
    dtypes = set()
    for field in fields:
        if _kind(field.type) not in (("integer", "number") if choice.spread else ("list",)):
            raise WrongType(
                f"{name}: column {shown(field.name)} holds {field.type}, not numbers; "
                "choose another with --column"
            )
        type_ = _storage(field.type) if choice.spread else _storage(field.type).value_type
        spelled = {"halffloat": "float16", "float": "float32"}.get(str(type_), str(type_))
        dtypes.add(np.dtype("float64" if spelled.startswith("decimal") else spelled))
    return np.result_type(*dtypes)


def _width(fields: list[Any], choice: Choice, sample: Any) -> int | None:
    if choice.spread:
        return len(fields)
    if hasattr(type_ := _storage(fields[0].type), "list_size"):
        return type_.list_size
    return None if sample is None else _commonest(_lengths(_plain(sample.column(fields[0].name))))


def _commonest(lengths: np.ndarray) -> int | None:
    found, first, counts = np.unique(lengths[lengths > 0], return_index=True, return_counts=True)
    return int(found[np.lexsort((first, -counts))[0]]) if len(found) else None


def _lengths(lists: Any) -> np.ndarray:
    """-1 for a null list."""
    lengths = lists.value_lengths()
    return _numbers(lengths.fill_null(-1) if lengths.null_count else lengths)


def _numbers(column: Any) -> np.ndarray:
    """Nulls become NaN."""
    if column.null_count or str(column.type).startswith("decimal"):
        return column.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    if str(column.type) == "bool":
        return _numbers(column.cast("uint8")).view(bool)
    return np.asarray(column.to_tensor())  # to_numpy would import pandas


def _vectors(lists: Any, width: int | None, faults: Faults) -> np.ndarray:
    lengths, flat = _lengths(lists), _numbers(lists.flatten())
    width = width or _commonest(lengths) or 0
    good = (lengths == width) & (lengths > 0)
    if good.all():
        return flat.reshape(len(lists), width)
    for place in np.flatnonzero(~good).tolist():
        length = int(lengths[place])
        faults[place] = "the list is null" if length < 0 else wrong_length(length, width)
    values = np.zeros((len(lists), width), flat.dtype)
    values[good] = flat[np.repeat(good, np.maximum(lengths, 0))].reshape(good.sum(), width)
    return values


def _members(column: Any) -> Any:
    if _kind(column.type) == "list" and _kind(column.type.value_type) == "integer":
        flat = column.flatten()
        if not column.null_count and not flat.null_count:
            return sorted_sets(_numbers(flat).astype(np.int64), _lengths(column))
    return column.to_pylist()


def _ids(column: Any) -> np.ndarray | list:
    whole = _kind(column.type) == "integer" and not column.null_count
    return _numbers(column) if whole else column.to_pylist()

"""Parquet files, Arrow files, and tables of any library that speaks Arrow."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from bigLSH.fields.cells import rows_that_fit
from bigLSH.inputs.columns import ID_LIKE, Column
from bigLSH.inputs.failures import explained, require
from bigLSH.inputs.files import File
from bigLSH.inputs.formats import arrow_arrays as arrays
from bigLSH.inputs.limits import check_size
from bigLSH.inputs.meaning import choose_columns
from bigLSH.inputs.parts import Chunk, Faults, Part, empty_part
from bigLSH.inputs.reading import Reading

# (column names, rows wanted at a time, first row wanted) -> (first row, record batch) in turn
Batches = Callable[[list[str], int, int], Iterable[tuple[int, Any]]]

_SAMPLE_ROWS = 32
_READ_BUFFERS = 16 << 20  # for all columns together
_DECODED_BYTES = 2_000_000  # Parquet's decoder needs several times this, and is fastest in cache
_PYTHON_BYTES = 8  # for each byte of Arrow's


def parquet_part(file: File, reading: Reading) -> Part:
    def batches(names: list[str], step: int, start: int) -> Iterator[tuple[int, Any]]:
        most = 1 << 20 if file.local or step == _SAMPLE_ROWS else 4 << 20  # a request is slow
        buffer = max(1 << 14, min(most, _READ_BUFFERS // max(1, len(names))))
        return parquet_batches(file, buffer, names, step, start)

    with opened_parquet(file) as table:
        schema, rows = table.schema_arrow, table.metadata.num_rows
    return _part(file.name, schema, rows, batches, reading)


@contextmanager
def opened_parquet(file: File, **options: Any) -> Iterator[Any]:
    parquet = require("pyarrow.parquet", "arrow", file.name)
    # With a buffer and no prefetch, a row group is read page by page instead of whole.
    options |= {"pre_buffer": False, "page_checksum_verification": True}
    with file.open() as stream, parquet.ParquetFile(file.local or stream, **options) as table:
        yield table


def parquet_batches(
    file: File, buffer: int, names: list[str], step: int, start: int
) -> Iterator[tuple[int, Any]]:
    """They are shorter where texts are long, as the first may not be."""
    prefixes, first = tuple(f"{name}." for name in names), 0
    with ExitStack() as stack:
        table = stack.enter_context(opened_parquet(file, buffer_size=buffer))
        texts = {
            place: leaf.path
            for place, leaf in enumerate(table.schema)
            if leaf.physical_type == "BYTE_ARRAY" and f"{leaf.path}.".startswith(prefixes)
        }
        if texts:
            as_coded = {"metadata": table.metadata, "read_dictionary": list(texts)}
            coded = stack.enter_context(opened_parquet(file, buffer_size=buffer, **as_coded))
        for number in range(table.num_row_groups):
            rows = (group := table.metadata.row_group(number)).num_rows
            if rows and first + rows > start:
                size = sum(group.column(place).total_uncompressed_size for place in texts)
                most = min(step, max(1, _DECODED_BYTES * rows // max(1, size)))
                for place, path in texts.items():
                    if most > _SAMPLE_ROWS and group.column(place).has_dictionary_page:
                        most = _rows_for_dictionary(coded, number, path, most)
                read = table.iter_batches(most, [number], names, use_threads=False)
                yield from _numbered(read, first)
            first += rows


def _rows_for_dictionary(coded: Any, group: int, path: str, step: int) -> int:
    """The stored size counts a text of the dictionary once, however many rows have it."""
    fitting, least = step, None
    for batch in coded.iter_batches(step, [group], [path], use_threads=False):
        if (fit := rows_that_fit(batch[0], 2 * _DECODED_BYTES)) < len(batch):
            fitting = min(fitting, fit)
        held = batch.get_total_buffer_size()
        # Past a full dictionary, texts are stored plainly, and this reader would keep them all.
        if held > (least := least or held) + _DECODED_BYTES:
            break
    return fitting


def ipc_part(file: File, reading: Reading) -> Part:
    """Mapped, because a record batch can only be had whole and may be the whole file."""
    pa = require("pyarrow", "arrow", file.name)
    opener = pa.ipc.open_file if file.head(6) == b"ARROW1" else pa.ipc.open_stream

    def opened() -> Any:
        return pa.memory_map(file.local) if file.local else file.open()

    def batches(names: list[str], step: int, start: int) -> Iterator[tuple[int, Any]]:
        with opened() as stream:
            reader = opener(stream)
            if opener is pa.ipc.open_file:
                reader = map(reader.get_batch, range(reader.num_record_batches))
            for first, batch in _numbered(reader, 0):
                batch.validate(full=True)  # damaged offsets would be followed blindly
                yield first, batch

    with opened() as stream:
        schema = opener(stream).schema
    rows = sum(len(b) for _, b in batches([], 1, 0)) if range_index(schema) else None
    return _part(file.name, schema, rows, batches, reading)


def arrow_part(source: Any, reading: Reading, name: str) -> Part:
    pa = require("pyarrow", "arrow", name)
    if hasattr(source, "with_format"):
        return _hugging_face_part(source, reading, name)
    if hasattr(source, "scanner"):
        return _dataset_part(source, reading, name)
    if hasattr(source, "projected_schema"):  # a dataset's scanner
        source = source.to_reader()
    is_stream = hasattr(source, "columns") or isinstance(source, Iterator)  # DuckDB's, polars's
    if is_stream and not hasattr(source, "schema"):
        source = pa.RecordBatchReader.from_stream(source)
    if isinstance(source, pa.RecordBatchReader):
        head = next(filter(len, source), None)  # kept, because it is read twice
        stream = chain([head], source) if head else ()
        passes = iter([[head] if head else [], stream])
        return _part(name, source.schema, None, lambda *_: _numbered(next(passes), 0), reading)
    if not hasattr(source, "schema"):
        column = pa.chunked_array(source if hasattr(source, "__arrow_c_stream__") else [source])
        source = {"points": column}
    table = pa.table(source)
    return _part(
        name, table.schema, len(table), lambda *_: _numbered(table.to_batches(), 0), reading
    )


def _dataset_part(dataset: Any, reading: Reading, name: str) -> Part:
    from pyarrow.dataset import ParquetFileFormat, ParquetFragmentScanOptions

    is_parquet = isinstance(getattr(dataset, "format", None), ParquetFileFormat)
    checked = ParquetFragmentScanOptions(
        use_buffered_stream=True, pre_buffer=False, page_checksum_verification=True
    )
    options = {"use_threads": False, "fragment_scan_options": checked} if is_parquet else {}

    def scanners(**wanted: Any) -> Iterator[Any]:
        """A scanner reads ahead without bound, so each gets one row group."""
        try:
            fragments = dataset.get_fragments() if is_parquet else None
        except ValueError:  # it is filtered
            fragments = None
        if fragments is None:
            yield dataset.scanner(**wanted, **options)
        for fragment in fragments or ():
            for group in fragment.split_by_row_group():
                yield group.scanner(dataset.schema, **wanted, **options)

    def batches(names: list[str], step: int, start: int) -> Iterator[tuple[int, Any]]:
        with explained(name):
            found = scanners(columns=names, batch_size=step)
            yield from _numbered((batch for one in found for batch in one.to_batches()), 0)

    return _part(name, dataset.schema, None, batches, reading)


def _hugging_face_part(dataset: Any, reading: Reading, name: str) -> Part:
    """Through its own iterator, since its table still holds the rows that were filtered out."""

    def batches(names: list[str], step: int, start: int) -> Iterator[tuple[int, Any]]:
        tables = dataset.with_format("arrow").iter(batch_size=step)
        return _numbered((b for table in tables for b in table.combine_chunks().to_batches()), 0)

    for _, first in batches([], 1, 0):
        rows = len(dataset) if hasattr(dataset, "__len__") else None
        return _part(name, first.schema.remove_metadata(), rows, batches, reading)
    return empty_part(name)


def _numbered(batches: Iterable[Any], first: int) -> Iterator[tuple[int, Any]]:
    for batch in batches:
        if len(batch):
            yield first, batch
            first += len(batch)


def _frame_index(schema: Any) -> list[Any]:
    return (schema.pandas_metadata or {}).get("index_columns", [])


def range_index(schema: Any) -> tuple[str, range] | None:
    """pandas keeps a RangeIndex in the metadata alone. Its default one says nothing."""
    for index in _frame_index(schema):
        is_range = isinstance(index, dict)
        if is_range and (index["name"], index["start"], index["step"]) != (None, 0, 1):
            name = "" if index["name"] in (None, *schema.names) else str(index["name"])
            return name, range(index["start"], index["stop"], index["step"])
    return None


def _columns(schema: Any, batches: Batches, reading: Reading) -> tuple[list[Column], Any]:
    """With the first rows, or None if there are none. Images and the like are not read for it."""
    index = _frame_index(schema)
    named = f"{reading.column},{reading.id_column},id,_id".lower().split(",")

    def is_sampled(field: Any) -> bool:
        asked = any(f"{name}.".startswith(f"{field.name.lower()}.") for name in named)
        return asked or reading.packed or not re.search(r"(?<!fixed_size_)binary", str(field.type))

    sampled = list(dict.fromkeys(field.name for field in schema if is_sampled(field)))
    found = batches(sampled or schema.names[:1], _SAMPLE_ROWS, 0)
    sample = next((batch[:_SAMPLE_ROWS] for _, batch in found), None)
    columns = []
    for place, field in enumerate(schema):
        kind, cells = arrays.kind(field.type), []
        readable = field.name in sampled and schema.get_field_index(field.name) == place
        telling = kind not in ("number", "other") or ID_LIKE.fullmatch(field.name)
        if sample is not None and readable and telling:
            cells = arrays.objects(sample.column(field.name))
        column = Column.of(field.name, place, cells, is_index=field.name in index)
        by_cells = kind in ("text", "tokens", "nested", "binary") and column.kind != "empty"
        columns.append(column if by_cells else replace(column, kind=kind))
    return columns, sample


def _part(name: str, schema: Any, rows: int | None, batches: Batches, reading: Reading) -> Part:
    columns, sample = _columns(schema, batches, reading)
    if sample is None and any(column.kind in ("text", "nested") for column in columns):
        return empty_part(name)  # only cells could tell what these hold
    index_name, labels = range_index(schema) or ("", range(0))
    if labels and len(labels) == rows:  # else the table has been cut since
        columns.append(Column.of(index_name, len(schema), labels[:_SAMPLE_ROWS], is_index=True))
    choice = choose_columns(columns, reading, name)
    label, point_of = choice.label, choice.point_maker(name)
    stored = [c for c in (*choice.points, label, *choice.fields) if c and c.place < len(schema)]
    wanted = list(dict.fromkeys(columns[column.place].name for column in stored))
    dtypes = [arrays.number_type(schema.field(c.place).type, c.path) for c in choice.points]
    typed = all(dtype is not None for dtype in dtypes)
    dtype = np.result_type(*{np.float64 if dtype is None else dtype for dtype in dtypes})
    width = choice.width
    if reading.kind != "sets" and not choice.spread and not choice.points[0].path:
        width = getattr(arrays.storage(schema.field(choice.points[0].place).type), "list_size", 0)
        width = choice.width or width or None
    check_size(name, rows, width)
    # 64-bit words would be rounded if a null made floats of them.
    in_bulk = typed and reading.shingle is None and not (reading.packed and dtype.itemsize == 8)

    def points(batch: Any, faults: Faults) -> Any:
        cells = [batch.column(columns[column.place].name) for column in choice.points]
        found = [arrays.field(*pair) for pair in zip(cells, choice.points, strict=True)]
        if in_bulk and all(array is not None for array in found):
            if choice.spread:
                return np.array(list(map(arrays.numbers, found))).T
            sets = reading.kind == "sets"
            values = arrays.members(found[0]) if sets else arrays.vectors(found[0], width, faults)
            if values is not None:
                return values
        return list(map(point_of, zip(*map(arrays.objects, cells), strict=True)))

    def ids(batch: Any, first: int) -> Any:
        if label is None or label.place == len(schema):
            return label and list(labels[first : first + len(batch)])
        return arrays.ids(batch.column(columns[label.place].name), label.path)

    def fields(batch: Any, first: int) -> dict[str, Any]:
        own = labels[first : first + len(batch)]
        return choice.field_cells(
            lambda place: own if place == len(schema) else batch.column(columns[place].name)
        )

    row_bytes = 100.0 + (width or 0) * dtype.itemsize
    if sample is not None:
        held = sample.select([name for name in wanted if name in sample.schema.names]).nbytes
        is_plain = in_bulk and reading.kind != "sets" and "0" not in choice.points[0].path
        row_bytes = max(row_bytes, 100 + (1 if is_plain else _PYTHON_BYTES) * held / len(sample))

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        step = max(1, int(min(max_bytes, _DECODED_BYTES) / row_bytes))
        for first, whole in batches(wanted, step, start):
            for at in range(0, len(whole), step):
                batch, faults = whole[at : at + step], dict[int, str]()
                values = points(batch, faults)
                chunk = Chunk(first + at, values, ids(batch, first + at), faults, typed=typed)
                chunk.fields = fields(batch, first + at)
                yield chunk

    part = choice.part(name, chunks, 0 if sample is None else rows, dtype)
    return replace(part, width=width)

"""Points that the caller holds: arrays, lists, sparse matrices, tables and iterables of them."""

import io
from collections.abc import Iterable, Iterator, Mapping, Set
from copy import copy
from dataclasses import replace
from itertools import groupby, islice
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.arrays import array_part, sliced
from bigLSH.inputs.cells import as_vector, is_sequence
from bigLSH.inputs.columns import order_by_name
from bigLSH.inputs.failures import cause_of, explained
from bigLSH.inputs.ids import as_ids
from bigLSH.inputs.members import sorted_sets
from bigLSH.inputs.numbers import rows_dtype, stored_dtype, usual_width
from bigLSH.inputs.parts import Chunk, Part, Record, batched, empty_part
from bigLSH.inputs.reading import Reading
from bigLSH.inputs.shapes import (
    collated,
    is_batch,
    is_columns,
    is_one_point,
    is_pair,
    is_record,
    is_table,
    refuse_if_collated,
    unboxed,
)
from bigLSH.sets import Sets

_SAMPLE_ROWS = 100


def object_part(source: Any, reading: Reading, name: str) -> Part:
    if isinstance(source, Sets):
        return _sets_part(source, name)
    if hasattr(source, "tocsr"):
        return _sparse_part(source, reading, name)
    source = unboxed(source)
    if reading.packed and isinstance(source, str | bytes | int | np.integer):
        return _rows_part([source], reading, name)
    if isinstance(source, Mapping) and is_columns(source, reading):
        from bigLSH.inputs.formats.frames import batch_part

        return batch_part(source, reading, name)
    if isinstance(source, Mapping) and is_record(source, reading):
        return _records_part([source], reading, name)
    if hasattr(source, "with_transform") and source.format["type"] == "custom":
        # Hugging Face applies a transform as rows are read, and never to the stored table.
        return _Blocks(source.iter(_SAMPLE_ROWS), reading, name).part
    if hasattr(source, "collect_batches"):  # a polars LazyFrame
        source = source.collect_batches()
    if is_table(source):
        from bigLSH.inputs.formats.frames import table_part

        return table_part(source, reading, name)
    if isinstance(source, list | tuple):
        return _list_part(source, reading, name)
    if hasattr(source, "__array__") or isinstance(source, memoryview | range):
        return _array_like_part(source, reading, name)
    if isinstance(source, Set) and reading.kind == "sets" and is_one_point(source, reading):
        return _rows_part([source], reading, name)
    unordered_or_raw = Mapping | Set | str | bytes | bytearray | io.BufferedIOBase | io.RawIOBase
    if isinstance(source, Iterable) and not isinstance(source, unordered_or_raw):
        return _Blocks(source, reading, name).part
    raise WrongType(
        f"{name}: points cannot be read from a {type(source).__name__}; give an array, a list of "
        "rows, a table, a path, or an iterable of blocks"
    )


def _records_part(rows: Any, reading: Reading, name: str) -> Part:
    from bigLSH.inputs.formats.jsonl import records_part

    def records() -> Iterator[Record]:
        return (Record(0, row) for row in rows)

    part = records_part(name, list(islice(records(), _SAMPLE_ROWS)), records, reading)
    cells = [cell for cell in rows[0].values() if isinstance(cell, np.ndarray) and cell.ndim]
    if not cells or reading.kind == "sets":
        return replace(part, rows=len(rows))

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        return (replace(chunk, typed=None) for chunk in part.chunks(max_bytes, start))

    return replace(part, chunks=chunks, rows=len(rows), dtype=None)


def _list_part(items: list | tuple, reading: Reading, name: str) -> Part:
    if not items:
        return empty_part(name)
    if hasattr(items[0], "as_py"):
        items = list(map(unboxed, items))
    if isinstance(items[0], Mapping) and not is_columns(items[0], reading):
        return _records_part(items, reading, name)
    if is_pair(items, reading) and not isinstance(items[0], str):
        return _Blocks([items], reading, name).part
    if is_one_point(items, reading) and not isinstance(items[0], str):
        return _rows_part([items], reading, name)
    if is_batch(items[0], reading) or is_pair(items[0], reading) or isinstance(items[0], Mapping):
        arrays = [item for item in items if isinstance(item, np.ndarray) and item.ndim == 2]
        part = _Blocks(items, reading, name).part
        if len(arrays) == len(items) and reading.kind != "sets":
            part.rows, part.width = sum(map(len, arrays)), arrays[0].shape[1]
            part.dtype = np.result_type(*{stored_dtype(array.dtype, name) for array in arrays})
        return part
    return _rows_part(items, reading, name)


def _rows_part(rows: Any, reading: Reading, name: str) -> Part:
    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        for batch in batched(islice(rows, start, None), max_bytes):
            if reading.coordinates:
                batch = [_in_order(row, reading) for row in batch]
            yield Chunk(start, batch)
            start += len(batch)

    if reading.kind == "sets":
        return Part(name, chunks, len(rows))
    if isinstance(rows[0], Set):
        raise WrongType(f"{name} holds sets, which need metric='jaccard'")
    width = usual_width(as_vector(row)[0] for row in rows[:_SAMPLE_ROWS])
    return Part(name, chunks, len(rows), width, rows_dtype(rows, name))


def _in_order(point: Any, reading: Reading) -> Any:
    """A row of a data frame has its columns' names as labels."""
    if not hasattr(point, "iloc") or point.ndim != 1 or len(point) != len(reading.coordinates):
        return point
    return point.iloc[order_by_name(list(map(str, point.index)), reading.coordinates)]


def _array_like_part(source: Any, reading: Reading, name: str) -> Part:
    if hasattr(source, "store_path"):
        _refuse_if_stale(source, name)
    if getattr(source, "is_virtual", False):
        from bigLSH.inputs.formats.hdf5 import files_behind

        list(files_behind(source, name))
    source = _in_order(source, reading)
    lazy = isinstance(getattr(source, "dtype", None), np.dtype) and hasattr(source, "__getitem__")
    if not lazy or hasattr(source, "iloc") or isinstance(source, np.generic):
        try:
            source = np.asarray(source)
        except (TypeError, ValueError, RuntimeError) as error:
            raise WrongType(f"{name} cannot be made a NumPy array: {cause_of(error)}") from error
    if isinstance(source, np.ndarray) and source.dtype == object and source.ndim in (1, 2):
        if not len(source):
            return empty_part(name)
        single = is_one_point(source, reading) and not isinstance(source[0], str)
        return _rows_part([source] if single else source, reading, name)
    return array_part(name, sliced(source), reading)


def _refuse_if_stale(array: Any, name: str) -> None:
    """An open zarr array keeps its metadata, and would read rows that are gone as zeros."""
    import zarr

    with explained(name):
        now = zarr.open_array(array.store, path=array.path, mode="r")
    # An index's `points` are one commit's, while the stored array may have grown.
    grown = now.shape[1:] == array.shape[1:] and now.shape >= array.shape and not array.path
    if (now.shape != array.shape and not grown) or now.dtype != array.dtype:
        raise InvalidInput(
            f"{name}: the zarr array has changed since it was opened or consolidated; "
            "give its path, or open it again with use_consolidated=False"
        )


def _spans(offsets: np.ndarray, max_bytes: int, start: int) -> Iterator[tuple[int, int]]:
    while start < len(offsets) - 1:
        reach = offsets[start : start + max_bytes // 16 + 2]
        fit = int(np.searchsorted(reach, int(reach[0]) + max_bytes // 16, "right")) - 1
        yield start, start + max(1, fit)
        start += max(1, fit)


def _sets_part(sets: Sets, name: str) -> Part:
    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        for first, stop in _spans(sets.offsets, max_bytes, start):
            offsets = sets.offsets[first : stop + 1]
            yield Chunk(first, Sets(sets.values[offsets[0] : offsets[-1]], offsets - offsets[0]))

    return Part(name, chunks, len(sets))


def _sparse_part(matrix: Any, reading: Reading, name: str) -> Part:
    matrix = (matrix.reshape(1, -1) if matrix.ndim == 1 else matrix).tocsr()
    if reading.kind != "sets":
        return array_part(name, sliced(matrix), reading)

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        for first, stop in _spans(matrix.indptr, max_bytes, start):
            rows = matrix[first:stop].copy()
            rows.sum_duplicates()
            rows.eliminate_zeros()
            yield Chunk(first, sorted_sets(rows.indices.astype(np.int64), np.diff(rows.indptr)))

    return Part(name, chunks, matrix.shape[0])


class _Blocks:
    """An iterable of blocks, of `(points, ids)`, or of single points.

    All is copied before the next item is asked for, as a generator may refill one buffer.
    """

    def __init__(self, items: Iterable[Any], reading: Reading, name: str) -> None:
        self._items, self._reading, self._name, self._spent = items, reading, name, False
        self._columns: list[str] = []

    @property
    def part(self) -> Part:
        return Part(self._name, self.chunks, columns=self._columns)

    def chunks(self, max_bytes: int, start: int) -> Iterator[Chunk]:
        if self._spent:
            raise InvalidInput(f"{self._name}: an iterator can be read only once; give a new one")
        self._spent = isinstance(self._items, Iterator)
        base = 0
        for points, ids in self._batches(max_bytes):
            name = f"{self._name} (the block from row {base})"
            part, count = object_part(points, self._reading, name), 0
            if len(part.columns) > 1 and not self._columns:  # later tables follow the first
                self._columns += part.columns
                order = self._reading.coordinates or tuple(part.columns)
                self._reading = replace(self._reading, coordinates=order)
            if ids is not None and part.rows not in (None, len(ids)):
                raise InvalidInput(f"{name} has {part.rows} rows and {len(ids)} ids; match them")
            for chunk in part.chunks(max_bytes, 0):
                count = chunk.first + len(chunk.values)
                labels = chunk.ids if ids is None else ids[chunk.first : count]
                if labels is not None and len(labels) != len(chunk.values):
                    break
                unused = None if ids is not None else chunk.unused_ids
                first, values = base + chunk.first, _owned(chunk.values)
                chunk.fields = chunk.fields and {n: _own_cells(c) for n, c in chunk.fields.items()}
                yield replace(chunk, first=first, values=values, ids=labels, unused_ids=unused)
            if ids is not None and count != len(ids):
                raise InvalidInput(f"{name} has {count} rows and {len(ids)} ids; match them")
            base += count

    def _batches(self, max_bytes: int) -> Iterator[tuple[Any, np.ndarray | None]]:
        """Blocks as they come, and runs of single points gathered into lists."""
        for (single, labelled), run in groupby(map(self._split, self._items), lambda it: it[0]):
            if not single:
                yield from ((points, as_ids(ids) if labelled else None) for _, points, ids in run)
                continue
            labels: list[Any] = []
            for rows in batched(_copies(run, labels), max_bytes):
                yield rows, as_ids(labels) if labelled else None
                labels.clear()

    def _split(self, item: Any) -> tuple[tuple[bool, bool], Any, Any]:
        loader = getattr(self._items, "iterable", self._items)  # within tqdm
        collate = getattr(loader, "collate_fn", None)
        if getattr(collate, "__name__", "") == "default_collate":
            item = collated(item, self._name)
        elif collate is None and self._reading.kind != "sets":
            refuse_if_collated(item, self._name)
        points, ids = item if is_pair(item, self._reading) else (item, None)
        points = unboxed(points)
        single = is_one_point(points, self._reading) and not hasattr(points, "tocsr")
        if self._reading.kind == "sets" and self._reading.shingle is None:
            # As a list of sets reads it; dropping it as an empty block would shift later ids.
            single = single or (isinstance(points, list | tuple) and not points and ids is None)
        if single and ids is not None and is_sequence(ids) and len(ids) == 1:
            ids = ids[0]
        if getattr(ids, "ndim", None) == 0:
            ids = np.asarray(ids)[()]
        points = _in_order(points, self._reading)
        return (single, ids is not None), points, ids


def _copies(run: Iterable[tuple[Any, Any, Any]], labels: list) -> Iterator[Any]:
    for _, point, label in run:
        labels.append(label)
        yield _copy(point)


def _copy(point: Any) -> Any:
    if isinstance(point, Mapping):
        return {key: _copy(cell) for key, cell in point.items()}
    if hasattr(point, "__array__"):
        return np.asarray(point).copy()[()]
    return copy(point)


def _own_cells(cells: Any) -> Any:
    """Arrow would share the memory of an array of numbers."""
    return (
        cells.take(np.arange(len(cells)))
        if getattr(cells, "ndim", 1) == 1 and hasattr(cells, "take")
        else cells
    )


def _owned(values: np.ndarray | Sets | list) -> np.ndarray | Sets | list:
    if isinstance(values, Sets):
        return Sets(values.values.copy(), values.offsets.copy())
    return values.copy()

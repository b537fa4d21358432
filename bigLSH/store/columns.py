"""Append-only columns, as uncompressed zarr v3 arrays whose chunks are written by offset."""

import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.store import disk, sums
from bigLSH.store.manifest import Column
from bigLSH.store.mapping import map_files

_PAGE = 64 << 10  # the largest page of any system, so that chunks map side by side on all
_ONE_CHUNK, _USUAL_LARGEST_CHUNK = 16 << 20, 64 << 20
_USUAL_CHUNKS = 64
_MOST_CHUNKS = 8192  # a process may have about 65,000 mappings


def chunk_rows_for(row_bytes: int, expected_rows: int, asked: int | None = None) -> int:
    """The rows `asked` for are given unless the chunks would be too many to map."""
    total = row_bytes * expected_rows
    usual = min(total, max(_ONE_CHUNK, total // _USUAL_CHUNKS), _USUAL_LARGEST_CHUNK)
    size = max(asked * row_bytes if asked else usual, total // _MOST_CHUNKS)
    return whole_pages(row_bytes, -(-size // row_bytes))


def is_outgrown(column: Column, asked: int | None = None) -> bool:
    """Whether the rows have come to need much larger chunks than they were expected to."""
    is_small = column.rows * column.row_bytes < _ONE_CHUNK
    if column.chunks <= (2 if is_small else 8 * _USUAL_CHUNKS):
        return False
    return chunk_rows_for(column.row_bytes, 4 * column.rows, asked) >= 8 * column.chunk_rows


def will_be_outgrown(column: Column, asked: int | None = None) -> bool:
    """Whether a large one may be, by the time that it has thrice the rows."""
    is_large = column.rows * column.row_bytes >= _ONE_CHUNK
    return is_large and is_outgrown(replace(column, rows=3 * column.rows), asked)


def whole_pages(row_bytes: int, rows: int) -> int:
    """At least `rows`, such that they fill whole pages."""
    unit = _PAGE // math.gcd(row_bytes, _PAGE)
    return max(1, -(-rows // unit)) * unit


def chunk_path(folder: Path, column: Column, chunk: int) -> Path:
    return folder / column.name / chunk_name(column, chunk)


def chunk_name(column: Column, chunk: int) -> str:
    # Dots, not slashes, in chunk keys: one folder to sync, not one for each chunk.
    return f"c.{chunk}{'.0' * len(column.row_shape)}"


def _spans(column: Column, start: int, stop: int) -> Iterator[tuple[int, int, slice]]:
    """(chunk, offset in it, the bytes of rows [start, stop) that lie there)."""
    first, last, size = start * column.row_bytes, stop * column.row_bytes, column.chunk_bytes
    for chunk in range(first // size, -(-last // size) if last > first else 0):
        low, high = max(first, chunk * size), min(last, (chunk + 1) * size)
        yield chunk, low - chunk * size, slice(low - first, high - first)


def _checked_path(folder: Path, column: Column, chunk: int) -> Path:
    path = chunk_path(folder, column, chunk)
    disk.check_size(path, column.chunk_bytes, folder / column.name)
    return path


def append(
    folder: Path, column: Column, rows: np.ndarray, block: int, unsynced: set[Path]
) -> Column:
    data = disk.as_bytes(rows.astype(column.dtype, copy=False))
    for chunk, offset, part in _spans(column, column.rows, column.rows + len(rows)):
        # Resizing a chunk that lost its end would turn stored rows into zeros.
        path = (_checked_path if offset else chunk_path)(folder, column, chunk)
        disk.write(path, data[part], offset, column.chunk_bytes)
        unsynced.update([path] if offset else [path, path.parent])
    if column.tail_sum is not None:
        own, before = folder / column.name, column.rows * column.row_bytes
        tail_sum = sums.extend(own, np.asarray(data), before, column.tail_sum, block, unsynced)
        column = replace(column, tail_sum=tail_sum)
    checksum = zlib.crc32(data, column.checksum)
    return replace(column, rows=column.rows + len(rows), checksum=checksum)


def read(folder: Path, column: Column, start: int, stop: int) -> np.ndarray:
    rows = np.empty((stop - start, *column.row_shape), column.dtype)
    data = disk.as_bytes(rows)
    for chunk, offset, part in _spans(column, start, stop):
        disk.read_into(_checked_path(folder, column, chunk), data[part], offset)
    return rows


def map_column(folder: Path, column: Column) -> np.ndarray:
    """Every row of the column's chunks: more than exist, so that the map outlives appends."""
    part = folder / column.name  # Path objects for the chunks would take longer than their maps
    paths = [f"{part}/{chunk_name(column, chunk)}" for chunk in range(column.chunks)]
    for path in paths:
        disk.check_size(path, column.chunk_bytes, part)
    mapped = map_files(paths, column.chunk_bytes).view(column.dtype)
    return mapped.reshape(column.chunks * column.chunk_rows, *column.row_shape)


def metadata(column: Column) -> Any:
    grid = {"chunk_shape": [column.chunk_rows, *column.row_shape]}
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": [column.rows, *column.row_shape],
        "data_type": column.dtype,
        "chunk_grid": {"name": "regular", "configuration": grid},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}],
    }


def publish(folder: Path, column: Column) -> None:
    """Bring zarr.json up to date for other programs. bigLSH itself goes by the manifest."""
    path, wanted = folder / column.name / "zarr.json", json.dumps(metadata(column)).encode()
    if not path.exists() or path.read_bytes() != wanted:
        disk.replace_file(path, wanted)


def drop_uncommitted(folder: Path, column: Column) -> None:
    chunk = column.chunks
    while chunk_path(folder, column, chunk).exists():
        chunk += 1
    for extra in reversed(range(column.chunks, chunk)):
        disk.remove(chunk_path(folder, column, extra))


def as_zarr(folder: Path, column: Column) -> Any:
    from bigLSH.store.zarr_reader import read_only_array

    for chunk in range(column.chunks):
        _checked_path(folder, column, chunk)
    return read_only_array(folder / column.name, metadata(column))

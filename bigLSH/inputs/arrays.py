"""Arrays, wherever they live, read a slab of rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.limits import check_size
from bigLSH.inputs.numbers import stored_dtype
from bigLSH.inputs.parts import Chunk, Part, batched, empty_part
from bigLSH.inputs.reading import Reading

_ID_BYTES = 100
_TEXTS_AT_ONCE = 1024
_STRETCH = 4  # how far a slab may outgrow its size to decode fewer chunks twice


@dataclass
class Array:
    """`slabs(step, start)` yields the rows from `start` on, `step` at a time."""

    shape: tuple[int, ...]
    dtype: np.dtype
    slabs: Callable[[int, int], Iterator[np.ndarray]]
    chunk_rows: int = 1  # rows that are compressed together


def sliced(array: Any) -> Array:
    """Anything with NumPy's slicing: ndarray, zarr, h5py, Dask."""

    def slabs(step: int, start: int) -> Iterator[np.ndarray]:
        for at in range(start, array.shape[0], step):
            yield _dense(array[at : at + step])

    return Array(tuple(array.shape), np.dtype(array.dtype), slabs, chunk_rows(array))


def chunk_rows(array: Any) -> int:
    chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
    return max(1, chunks[0]) if isinstance(chunks, tuple) and isinstance(chunks[0], int) else 1


def _dense(slab: Any) -> np.ndarray:
    if hasattr(slab, "toarray"):
        return slab.toarray()
    if getattr(slab, "mask", None) is not None and isinstance(slab, np.ndarray):
        return np.where(np.ma.getmaskarray(slab), np.float16("nan"), np.ma.getdata(slab))
    return np.asarray(slab)


def array_part(name: str, points: Array, reading: Reading, ids: Array | None = None) -> Part:
    shape, dtype = points.shape, points.dtype
    if shape == (0,):
        return empty_part(name)
    if reading.kind == "sets" and dtype.kind in "OUT" and len(shape) in (1, 2):
        _check_ids(name, ids, shape[0])
        return Part(name, lambda size, start: _objects(points, ids, size, start), shape[0])
    if len(shape) not in (1, 2):
        raise InvalidInput(
            f"{name} has {len(shape)} axes, shape {shape}; reshape it to (rows, dimension)"
        )
    rows, width = (1, shape[0]) if len(shape) == 1 else shape
    check_size(name, rows, None if reading.kind == "sets" else width)
    _check_ids(name, ids, rows)
    stored = np.dtype(reading.dtype or stored_dtype(dtype, name))
    item_bytes = {"vectors": stored.itemsize, "bits": 1, "sets": 8}[reading.kind]
    row_bytes = width * max(dtype.itemsize, item_bytes) + 8 + (_ID_BYTES if ids else 0)

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        step = _step(max(1, max_bytes // row_bytes), points.chunk_rows)
        start -= start % math.gcd(step, points.chunk_rows)
        slabs = points.slabs(step, start) if len(shape) == 2 else points.slabs(width, 0)
        for slab, labels in zip(slabs, _id_slabs(ids, step, start), strict=False):
            values = slab if slab.ndim == 2 else slab[None]
            yield Chunk(start, values, labels)
            start += len(values)

    return Part(name, chunks, rows, width, dtype)


def _step(step: int, chunk_rows: int) -> int:
    if chunk_rows <= step:
        return step - step % chunk_rows
    return min(chunk_rows, _STRETCH * step)


def _check_ids(name: str, ids: Array | None, rows: int) -> None:
    if ids and ids.shape != (rows,):
        raise InvalidInput(
            f"{name} has {rows} rows, but its ids have shape {ids.shape}; "
            "choose others with --id-column, or --id-column none"
        )


def _id_slabs(ids: Array | None, step: int, start: int) -> Iterator[Any]:
    return ids.slabs(step, start) if ids else repeat(None)


def _objects(points: Array, ids: Array | None, max_bytes: int, start: int) -> Iterator[Chunk]:
    slabs = points.slabs(_TEXTS_AT_ONCE, start)
    for slab, labels in zip(slabs, _id_slabs(ids, _TEXTS_AT_ONCE, start), strict=False):
        at = 0
        for rows in batched(slab.tolist(), max_bytes):
            yield Chunk(start + at, rows, None if labels is None else labels[at : at + len(rows)])
            at += len(rows)
        start += at

"""Arrays, wherever they live, read a slab of rows at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.bits import WORD_BITS, are_words
from bigLSH.inputs.limits import check_size
from bigLSH.inputs.members import HoldsText
from bigLSH.inputs.numbers import stored_dtype
from bigLSH.inputs.parts import Chunk, Part, batched, empty_part
from bigLSH.inputs.reading import Reading

_ID_BYTES = 100
_TEXTS_AT_ONCE = 1024
_MEMBERS_AT_ONCE = 1 << 16
_LARGE_CHUNK = 1 << 20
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
            yield _slab(array, slice(at, at + step))

    return Array(tuple(array.shape), np.dtype(array.dtype), slabs, chunk_rows(array))


def _slab(array: Any, rows: slice) -> np.ndarray:
    """zarr decodes ten chunks at once, so large ones that lie side by side are taken in turn."""
    chunks = getattr(array, "chunks", None) if hasattr(array, "store_path") else None
    if not chunks or len(chunks) != 2 or math.prod(chunks) * array.dtype.itemsize < _LARGE_CHUNK:
        return _dense(array[rows])
    starts = range(0, array.shape[1], chunks[1])
    return np.hstack([array[rows, at : at + chunks[1]] for at in starts])


def ragged(name: str, members: Array, sizes: Array) -> Array:
    """Sets that lie end to end, as rows of objects."""
    total = sum(int(slab.sum()) for slab in sizes.slabs(_MEMBERS_AT_ONCE, 0))
    if (total,) != members.shape:
        raise InvalidInput(
            f"{name} has {members.shape[0]:,} members, but its sizes add up to {total:,}; "
            "save it again"
        )

    def slabs(step: int, start: int) -> Iterator[np.ndarray]:
        before = islice(chain.from_iterable(sizes.slabs(_MEMBERS_AT_ONCE, 0)), start)
        flat = members.slabs(_MEMBERS_AT_ONCE, sum(map(int, before)))
        held = np.zeros(0, members.dtype)
        for counts in sizes.slabs(step, start):
            sets = np.empty(len(counts), object)
            for place, count in enumerate(counts.tolist()):
                while len(held) < count:
                    held = np.concatenate([held, next(flat)])
                sets[place], held = held[:count], held[count:]
            yield sets

    return Array(sizes.shape, np.dtype(object), slabs)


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
    if reading.text_shingle and dtype.kind in "UT" and len(shape) == 1:
        raise HoldsText(name)
    if len(shape) == 3 and shape[1] == 1:  # as a model returns each vector
        return array_part(name, _reshaped(points, shape[2]), reading, ids)
    if reading.packed and len(shape) == 1 and _is_a_hash_a_row(points, reading):
        return array_part(name, _reshaped(points, 1), reading, ids)
    holds_objects = reading.kind == "sets" or (reading.packed and len(shape) == 1)
    if holds_objects and dtype.kind in "OUT" and len(shape) in (1, 2):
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


def _reshaped(points: Array, width: int) -> Array:
    def slabs(step: int, start: int) -> Iterator[np.ndarray]:
        return (slab.reshape(len(slab), width) for slab in points.slabs(step, start))

    return replace(points, shape=(points.shape[0], width), slabs=slabs)


def _is_a_hash_a_row(flat: Array, reading: Reading) -> bool:
    """Rather than the bytes, or the words, of one row."""
    if flat.dtype.kind not in "iu" or flat.dtype.itemsize < 8:
        return False
    if reading.index_bits not in (None, WORD_BITS):
        return False
    return flat.dtype.kind == "u" or are_words(next(flat.slabs(_TEXTS_AT_ONCE, 0), np.zeros(0)))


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

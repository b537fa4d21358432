"""Formats that are a small header and raw numbers: .npy, .fvecs and kin, .fbin and kin."""

import io
import math
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.arrays import Array, array_part
from bigLSH.inputs.files import File
from bigLSH.inputs.limits import MAX_DIM, MAX_LINE
from bigLSH.inputs.parts import Chunk, Part, empty_part
from bigLSH.inputs.reading import Reading

_DTYPES = {
    "fvecs": "<f4",
    "bvecs": "u1",
    "ivecs": "<i4",
    "fbin": "<f4",
    "f16bin": "<f2",
    "u8bin": "u1",
    "i8bin": "i1",
    "ibin": "<i4",
}
_TILE_BYTES = 1 << 19  # read and rearranged while still in cache
_MAX_NPY_HEADER = 10_000
_MAX_UNSEEKABLE_FORTRAN = 64_000_000
_MAX_ROW_BYTES = 4 * MAX_LINE


def npy_part(file: File, reading: Reading) -> Part:
    return array_part(file.name, npy_array(file), reading)


def npy_array(file: File) -> Array:
    # NumPy would read as long a header as the file claims, so it gets only the first bytes.
    header = io.BytesIO(file.head(_MAX_NPY_HEADER))
    if not header.getvalue().startswith(b"\x93NUMPY"):
        raise InvalidInput(f"{file.name} does not begin as a .npy file does; check its --format")
    npy = np.lib.format
    read = (
        npy.read_array_header_1_0 if npy.read_magic(header)[0] == 1 else npy.read_array_header_2_0
    )
    shape, fortran, dtype = read(header)
    if dtype.hasobject:
        raise InvalidInput(
            f"{file.name} holds pickled Python objects, which are never loaded; "
            "save a plain array, such as np.stack(rows) or ids.astype(str)"
        )
    _check_length(file, header.tell(), shape, dtype)
    return raw_array(file, header.tell(), shape, dtype, fortran and len(shape) == 2)


def bin_part(file: File, reading: Reading) -> Part:
    header = file.head(8)
    if len(header) < 8:
        raise _cut_short(file)
    shape, dtype = struct.unpack("<II", header), np.dtype(_DTYPES[str(reading.format)])
    _check_length(file, 8, shape, dtype)
    return array_part(file.name, raw_array(file, 8, shape, dtype), reading)


def _check_length(file: File, offset: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
    expected = offset + math.prod(shape) * dtype.itemsize
    if min(shape, default=0) < 0 or math.prod(shape[1:]) * dtype.itemsize > _MAX_ROW_BYTES:
        raise InvalidInput(f"{file.name}: the header claims shape {shape}; check its --format")
    if file.size is None and expected == offset and len(file.head(offset + 1)) > offset:
        raise InvalidInput(f"{file.name} has bytes after a header that claims none; save it again")
    if file.size not in (None, expected):
        state = "is cut short" if expected > (file.size or 0) else "has bytes after its last row"
        raise InvalidInput(
            f"{file.name} {state}: its header claims {shape} {dtype.name}, {expected:,} bytes, "
            f"and it has {file.size:,}; copy or save it again"
        )


def raw_array(
    file: File,
    offset: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    fortran: bool = False,
) -> Array:
    """Plain reads, since a map of a large file would count against the process."""

    def by_rows(step: int, start: int) -> Iterator[np.ndarray]:
        with file.open() as stream:
            _skip(file, stream, offset + start * math.prod(shape[1:]) * dtype.itemsize)
            for at in range(start, shape[0], step):
                slab = _read(file, stream, (min(step, shape[0] - at), *shape[1:]), dtype)
                # Reaching the end is also what makes a decompressor test their checksums.
                if at + step >= shape[0] and file.size is None and stream.read(1):
                    raise InvalidInput(f"{file.name} has bytes after its last row; save it again")
                yield slab

    def by_columns(step: int, start: int) -> Iterator[np.ndarray]:
        with file.open() as stream:
            for at in range(start, shape[0], step):
                slab = np.empty((shape[1], min(step, shape[0] - at)), dtype)
                for column, values in enumerate(slab):
                    stream.seek(offset + (column * shape[0] + at) * dtype.itemsize)
                    values[:] = _read(file, stream, values.shape, dtype)
                yield slab.T

    def at_once(step: int, start: int) -> Iterator[np.ndarray]:
        if math.prod(shape) * dtype.itemsize > _MAX_UNSEEKABLE_FORTRAN:
            raise InvalidInput(
                f"{file.name} is in Fortran order, which streams only from a plain .npy file; "
                "unpack it, or save np.ascontiguousarray(points)"
            )
        (columns,) = raw_array(file, offset, shape[::-1], dtype).slabs(shape[1], 0)
        yield from (columns.T[at : at + step] for at in range(start, shape[0], step))

    if not fortran:
        return Array(shape, dtype, by_rows)
    return Array(shape, dtype, at_once if file.size is None else by_columns)


def vecs_part(file: File, reading: Reading) -> Part:
    """Each row is its length as an int32, then its values."""
    header = file.head(4)
    if not header:
        return empty_part(file.name)
    if len(header) < 4:
        raise _cut_short(file)
    width, dtype = int.from_bytes(header, "little", signed=True), _DTYPES[str(reading.format)]
    if not 0 < width <= MAX_DIM:
        raise InvalidInput(
            f"{file.name}, row 0: the length prefix is {width:,}, outside 1 to the limit of "
            f"{MAX_DIM:,}; check its --format"
        )
    record = np.dtype([("length", "<i4"), ("values", dtype, (width,))])
    if file.size is not None and file.size % record.itemsize:
        first_rows = np.frombuffer(file.head(_TILE_BYTES + record.itemsize), np.uint8)
        _check_prefixes(file, first_rows, record, 0)
        raise InvalidInput(
            f"{file.name} is cut short, or has a row with another length prefix: {file.size:,} "
            f"bytes are not whole rows of {width} values; copy or save it again"
        )

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        step = max(1, max_bytes // (width * (8 if dtype == "<i4" else record[1].base.itemsize) + 8))
        start = 0 if file.size is None else start
        with file.open() as stream:
            _skip(file, stream, start * record.itemsize)
            while len(values := _read_records(file, stream, record, start, step)):
                yield Chunk(start, values)
                start += len(values)

    rows = None if file.size is None else file.size // record.itemsize
    return Part(file.name, chunks, rows, width, np.dtype(dtype))


def _read_records(file: File, stream: Any, record: np.dtype, first: int, count: int) -> np.ndarray:
    if file.size is not None:
        count = min(count, file.size // record.itemsize - first)
    values = np.empty((count, *record[1].shape), record[1].base)
    step = max(1, _TILE_BYTES // record.itemsize)
    tile = np.empty(step * record.itemsize, np.uint8)
    for at in range(0, count, step):
        wanted = min(step, count - at) * record.itemsize
        got = tile[: stream.readinto(tile[:wanted].data)]
        _check_prefixes(file, got, record, first + at)
        if len(got) % record.itemsize or (len(got) < wanted and file.size is not None):
            raise _cut_short(file)
        rows = got.view(record)["values"]
        values[at : at + len(rows)] = rows
        if len(got) < wanted:
            return values[: at + len(rows)]
    return values


def _check_prefixes(file: File, data: np.ndarray, record: np.dtype, first: int) -> None:
    (width,) = record[1].shape
    count = (len(data) - 4) // record.itemsize + 1
    lengths = np.ndarray(count, "<i4", data, strides=record.itemsize)
    if len(odd := np.flatnonzero(lengths != width)):
        raise InvalidInput(
            f"{file.name}, row {first + odd[0]}: the length prefix is {lengths[odd[0]]} where the "
            f"first row's is {width}; all points need the same dimension"
        )


def _skip(file: File, stream: Any, count: int) -> None:
    if file.size is not None:
        stream.seek(count)
        return
    while count:
        if not (got := len(stream.read(min(count, _TILE_BYTES)))):
            raise _cut_short(file)
        count -= got


def _read(file: File, stream: Any, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    array = np.empty(shape, dtype)
    if array.nbytes and stream.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
        raise _cut_short(file)
    return array


def _cut_short(file: File) -> InvalidInput:
    return InvalidInput(f"{file.name} is cut short; copy or save it again")

"""The arrays of a hash family, one .npy file each."""

import io
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np

from bigLSH.kernels.simd.lanes import aligned
from bigLSH.store import disk
from bigLSH.store.manifest import Blob
from bigLSH.store.mapping import map_files

_LARGEST_IN_MEMORY = 32 << 20


def write(path: Path, array: np.ndarray) -> Blob:
    header, data = io.BytesIO(), disk.as_bytes(array)
    fields = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(header, fields)
    size = header.tell() + len(data)
    disk.write(path, header.getvalue(), size=size)
    disk.write(path, data, header.tell())
    return Blob(path.name, size, zlib.crc32(data, zlib.crc32(header.getvalue())))


def load(folder: Path, blob: Blob) -> np.ndarray:
    """Aligned for vector loads. Large arrays are mapped, to keep a reader's memory fixed."""
    path = folder / blob.name
    disk.check_size(path, blob.size, path)
    if blob.size > _LARGEST_IN_MEMORY:
        data, checksum = map_files([path], blob.size), disk.checksum(path)
    else:
        data = aligned((blob.size,), np.uint8)
        disk.read_into(path, data.data)
        checksum = zlib.crc32(data.data)
    if checksum != blob.checksum:
        raise disk.damaged(path, "fails its checksum")
    start = 10 + int(data[8:10].view("<u2")[0])
    shape, dtype = _parsed(data[8:start].tobytes())
    return data[start:].view(dtype).reshape(shape)


@lru_cache(256)
def _parsed(header: bytes) -> tuple[tuple[int, ...], np.dtype]:
    shape, _, dtype = np.lib.format.read_array_header_1_0(io.BytesIO(header))
    return shape, dtype

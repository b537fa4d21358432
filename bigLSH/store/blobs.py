"""The arrays of a hash family, one .npy file each."""

import io
import zlib
from pathlib import Path

import numpy as np

from bigLSH.store import disk
from bigLSH.store.manifest import Blob
from bigLSH.store.mapping import map_files

_LARGEST_IN_MEMORY = 32 << 20
_CACHE_LINE = 64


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
        room = np.empty(blob.size + _CACHE_LINE, np.uint8)
        data = room[-room.ctypes.data % _CACHE_LINE :][: blob.size]
        disk.read_into(path, data.data)
        checksum = zlib.crc32(data.data)
    if checksum != blob.checksum:
        raise disk.damaged(path, "fails its checksum")
    header = io.BytesIO(data[:256].tobytes())
    np.lib.format.read_magic(header)
    shape, _, dtype = np.lib.format.read_array_header_1_0(header)
    return data[header.tell() :].view(dtype).reshape(shape)

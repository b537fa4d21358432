"""A filter's file: a preamble, a JSON header, the arrays, and a checksum of them all."""

import json
import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH import atomic
from bigLSH.errors import AlreadyExists, Damaged, InvalidInput, NotFound, WrongType
from bigLSH.store import disk
from bigLSH.store.manifest import refuse_if_newer

FORMAT_VERSION = 1
_MAGIC = b"bigLSH filter\r\n\0"
_PREAMBLE = struct.Struct("<16sIIQ")  # magic, version, the header's size, the file's size
_CHECKSUM = struct.Struct("<I")

Header = dict[str, Any]


def as_file(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise WrongType(f"path must be the path of a file, not {path!r:.40}")
    return Path(os.path.realpath(os.path.expanduser(path)))


def _encoded(header: Header) -> bytes:
    text = json.dumps(header).encode()
    return text + b" " * (-len(text) % 8)  # so that the arrays are aligned


def size(header: Header, arrays: list[np.ndarray]) -> int:
    body = len(_encoded(header)) + sum(array.nbytes for array in arrays)
    return _PREAMBLE.size + body + _CHECKSUM.size


def _is_filter(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def check_target(path: Path, overwrite: bool) -> None:
    with disk.explained(path):
        if path.exists() and not _is_filter(path):
            raise AlreadyExists(f"{path} exists and is not a filter; choose another path")
        if path.exists() and not overwrite:
            raise AlreadyExists(f"{path} is already a filter; give --overwrite (overwrite=True)")


def write(path: Path, header: Header, arrays: list[np.ndarray], overwrite: bool) -> None:
    check_target(path, overwrite)
    text = _encoded(header)
    preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text), size(header, arrays))
    with disk.explained(path):
        disk.make_folder(path.parent)
        with atomic.replacing(path) as temporary:
            offset = checksum = 0
            for piece in (memoryview(preamble + text), *map(disk.as_bytes, arrays)):
                disk.write(temporary, piece, offset)
                offset, checksum = offset + len(piece), zlib.crc32(piece, checksum)
            disk.write(temporary, _CHECKSUM.pack(checksum), offset)
            disk.sync(temporary)  # now, for the long wait leaves time for a file to appear
            check_target(path, overwrite)
        disk.sync(path.parent)


def damaged(path: Path, fault: str) -> Damaged:
    return Damaged(f"{path} {fault}; restore it from a backup, or build the filter again")


def read(path: Path) -> tuple[bytes, np.ndarray]:
    """The header's JSON, and the bytes of the arrays."""
    with disk.explained(path):
        if not path.exists():
            raise NotFound(f"there is no filter at {path}; check the path")
        if not _is_filter(path):
            raise InvalidInput(f"{path} is not a filter; give a file that NearFilter.save wrote")
        data = np.fromfile(path, np.uint8)
    if len(data) < _PREAMBLE.size + _CHECKSUM.size:
        raise damaged(path, "is cut short")
    _, version, header_size, file_size = _PREAMBLE.unpack_from(data.data)
    refuse_if_newer(path, version, FORMAT_VERSION)
    if len(data) != file_size:
        raise damaged(path, f"has {len(data)} bytes, not {file_size}")
    body = data[: -_CHECKSUM.size]
    if _CHECKSUM.unpack_from(data.data, len(body)) != (zlib.crc32(body.data),):
        raise damaged(path, "does not match its checksum")
    return body[_PREAMBLE.size :][:header_size].tobytes(), body[_PREAMBLE.size + header_size :]

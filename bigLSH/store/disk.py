"""Every write, sync and removal in an index, so that a test can fail each in turn."""

import errno
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bigLSH import atomic
from bigLSH.errors import Damaged, Error, ReadOnly, StorageError
from bigLSH.resources import format_size

SYNC_BYTES = 256 << 20  # long writes sync this often, so that no one sync holds up an interrupt
_READ_BYTES = 4 << 20
_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


class NoRoom(StorageError):
    """Nothing else is wrong with the disk, so work that needs less of it may go on."""


@contextmanager
def _descriptor(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def as_bytes(array: np.ndarray) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def write(path: Path, data: bytes | memoryview, offset: int = 0, size: int | None = None) -> None:
    """Write into a file, made if need be, and give it `size` bytes if that is set."""
    with _descriptor(path, os.O_WRONLY | os.O_CREAT) as descriptor:
        if size is not None and os.fstat(descriptor).st_size != size:
            os.ftruncate(descriptor, size)
        rest = memoryview(data)
        while rest:
            written = os.pwrite(descriptor, rest, offset)
            rest, offset = rest[written:], offset + written


def sync(path: Path) -> None:
    atomic.sync(path)


def sync_all(paths: set[Path]) -> None:
    """Files before their folders. The set is left empty."""
    for path in sorted(paths, reverse=True):
        sync(path)
    paths.clear()


def make_folder(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def swap_file(path: Path, data: bytes) -> None:
    """The new contents are durable once the folder is synced."""
    with atomic.replacing(path, path.with_name(path.name + ".tmp")) as temporary:
        write(temporary, data, size=len(data))


def replace_file(path: Path, data: bytes) -> None:
    swap_file(path, data)
    sync(path.parent)


def damaged(path: Path, fault: str, file: str = "") -> Damaged:
    fault = f"({file}) {fault}" if file and file != path.name else fault
    if path.suffix == ".zarr" and not path.name.startswith("codes-"):
        return Damaged(f"{path} {fault}; restore the index from a backup, or build it again")
    return Damaged(f"{path} {fault}; `biglsh compact` rebuilds it from the stored points")


def check_size(path: Path | str, size: int, part: Path, at_least: bool = False) -> None:
    """`part` is the file or folder of the index that `path` belongs to."""
    try:
        found = os.stat(path).st_size
    except FileNotFoundError:
        found = -1
    if found < size or (found > size and not at_least):
        path, fault = Path(path), "is missing" if found < 0 else f"has {found} bytes, not {size}"
        raise damaged(
            path if path.name == "sums" else part, fault, "" if path == part else path.name
        )


def read_into(path: Path, out: memoryview, offset: int = 0) -> None:
    with _descriptor(path, os.O_RDONLY) as descriptor:
        while out:
            if not (read := os.preadv(descriptor, [out], offset)):
                raise Damaged(f"{path} is cut short; restore the index from a backup")
            out, offset = out[read:], offset + read


def checksum(path: Path) -> int:
    running = 0
    with path.open("rb") as file:
        while piece := file.read(_READ_BYTES):
            running = zlib.crc32(piece, running)
    return running


def require_space(needs: dict[Path, int], remedy: str) -> None:
    """Refuse unless each folder's disk has the bytes needed, shared disks counted once."""
    by_device: dict[int, tuple[Path, int]] = {}
    for folder, size in needs.items():
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        first, total = by_device.get(existing.stat().st_dev, (existing, 0))
        by_device[existing.stat().st_dev] = first, total + size
    for folder, size in by_device.values():
        free = shutil.disk_usage(folder).free
        if size > free:
            raise NoRoom(
                f"this needs {format_size(size)} more on the disk of {folder}, "
                f"which has {format_size(free)} free; {remedy}"
            )


@contextmanager
def explained(folder: Path) -> Iterator[None]:
    """Turn the system's refusals into errors that say what to do."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        cause = f"{error.filename or folder}: {error.strerror or error}"
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
            raise ReadOnly(f"{cause}; check the folder's permissions") from error
        if error.errno in _FULL:
            raise NoRoom(f"{cause}; free some space and try again") from error
        raise StorageError(f"{cause}; check the path and the disk and try again") from error

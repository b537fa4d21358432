"""Files that appear whole or not at all, also after a power cut."""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def sync(path: Path) -> None:
    """Make a file's contents, or a folder's names, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
            try:
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
                return
            except OSError as error:  # some disks lack it; but a second try could hide a lost write
                if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                    raise
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def rename(source: Path, target: Path) -> None:
    os.replace(source, target)


def temporary_in(folder: Path) -> Path:
    """Hidden, so that it is never taken for a shard of an input folder."""
    return folder / f".biglsh-{os.urandom(6).hex()}.tmp"


@contextmanager
def replacing(path: Path, temporary: Path | None = None) -> Iterator[Path]:
    """A file to write and close, which takes the place of `path` if the block ends well.

    The new contents are durable once the folder is synced.
    """
    temporary = temporary or temporary_in(path.parent)
    try:
        yield temporary
        sync(temporary)
        rename(temporary, path)
    except BaseException:
        with suppress(OSError):
            temporary.unlink()
        raise

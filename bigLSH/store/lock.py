"""The writer's lock. The system releases it when its process ends, however it ends.

It is taken on the folder itself: a lock file could be deleted, and so let a second writer in.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bigLSH.errors import Locked

_POLL_SECONDS = 0.005
_held: set[int] = set()


def _forget_in_child() -> None:
    """A child that kept the descriptor would hold the lock after its parent died."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_forget_in_child)


@contextmanager
def writer_lock(folder: Path, timeout: float) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    _held.add(descriptor)
    try:
        deadline = time.monotonic() + timeout
        while not _try_lock(descriptor):
            if time.monotonic() >= deadline:
                raise still_locked(folder, timeout)
            time.sleep(_POLL_SECONDS)
        if not (folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat())):
            raise Locked(f"{folder} was moved or removed during the wait for it; try again")
        yield
    finally:
        if descriptor in _held:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            _held.remove(descriptor)
            os.close(descriptor)


def still_locked(index: object, timeout: float) -> Locked:
    return Locked(
        f"another writer still holds {index} after {timeout:g} s; "
        "wait for it, or raise lock_timeout (--lock-timeout)"
    )


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

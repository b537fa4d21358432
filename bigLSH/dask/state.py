"""Telling a change made through the whole index from one made to a shard on its own.

`state.json` holds a digest of the shard's rows. A change marks it before its commit, and renews it
afterwards, both under a lock that the system releases if the worker dies.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bigLSH.dask.shards import Opened, Shard, read_record, write_record
from bigLSH.dataset.schema import DELETED, IDS, POINTS
from bigLSH.errors import Damaged
from bigLSH.store import disk
from bigLSH.store.lock import writer_lock
from bigLSH.store.manifest import Manifest
from bigLSH.store.snapshot import Commit

STATE, CHANGE = "state.json", "change"


@dataclass
class State:
    digest: str | None  # none during a change


def _digest(manifest: Manifest) -> str:
    """Compacting a shard that has no deleted rows leaves it the same."""
    fields = (role for own in manifest.fields.values() for role in own.roles)
    columns = filter(None, map(manifest.columns.get, (*POINTS, *IDS, DELETED, *fields)))
    sums = sorted((column.rows, column.checksum) for column in columns if column.rows)
    return hashlib.sha256(repr((sums, sorted(manifest.fields))).encode()).hexdigest()[:32]


def record(folder: Path) -> None:
    write_record(folder / STATE, State(_digest(Commit(folder).manifest)))


@contextmanager
def locked(folder: Path, timeout: float) -> Iterator[Path]:
    """Give the folder in which a change keeps its rows until it is made."""
    with disk.explained(folder):
        disk.make_folder(folder / CHANGE)
        with writer_lock(folder / CHANGE, timeout):
            yield folder / CHANGE


@contextmanager
def changing(folder: Path) -> Iterator[None]:
    """For the holder of the lock."""
    write_record(folder / STATE, State(None))
    try:
        yield
    finally:
        with suppress(OSError):  # the next to read the shard does it
            record(folder)


def check(opened: Opened, shard: Shard) -> None:
    folder = opened.index.path
    while (manifest := opened.index._reader.manifest()) is not opened.checked:
        state = read_record(folder / STATE, State)
        if state == State(None):
            return _settle(folder)
        # The first release kept no state, and never changed a shard.
        is_as_built = (manifest.rows, manifest.deleted_rows) == (shard.rows, 0)
        if state.digest == _digest(manifest) if state else is_as_built:
            opened.checked = manifest
        elif manifest is opened.index._reader.manifest():
            raise Damaged(
                f"shard {shard.number} in {folder} was changed on its own, so its ids may clash "
                "with others; undo that, or take it as it is with bigLSH.dask.accept"
            )
    return None


def _settle(folder: Path) -> None:
    """If the lock is free, the worker died in its change, which was made wholly or not at all."""
    with suppress(OSError), locked(folder, 0):
        if read_record(folder / STATE, State) == State(None):
            record(folder)

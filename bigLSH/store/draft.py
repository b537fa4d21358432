"""The one writer. A draft adds files and appends rows that no reader sees until it commits."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.errors import StorageError
from bigLSH.progress import LOG
from bigLSH.store import blobs, columns, disk, integrity, recovery, segments
from bigLSH.store.lock import writer_lock
from bigLSH.store.manifest import CHECKPOINT, MANIFEST, Column, Manifest, Segment, encode
from bigLSH.store.segments import RecordsOf, Unfinished
from bigLSH.store.snapshot import Commit, Snapshot
from bigLSH.store.tombstones import Tombstones

_COPY_BYTES = 8 << 20


class Draft:
    def __init__(self, folder: Path, serial: int) -> None:
        """New files are numbered above `serial`."""
        self.folder, self._serial = folder, serial
        self.manifest = Manifest({})
        self.resume_key: str | None = None  # set where an interrupted write may be continued
        self.progress: dict[str, Any] = {}  # what a checkpoint holds beside the manifest
        self.tombstones = Tombstones()
        self.tried: dict[str, Snapshot] = {}
        self._unsynced: set[Path] = set()
        self._unsynced_bytes = 0
        self._sync_failed = False
        self._made: list[str] = []
        self._snapshot: Snapshot | None = None

    def resume(self, manifest: Manifest, progress: dict[str, Any]) -> None:
        """Go on from a checkpoint. Raises if its files are no longer what it says."""
        integrity.check_stored(self.folder, manifest.parts())
        self.manifest, self.progress = manifest, progress
        # The interrupted writer may have named a zarr.json without syncing the name.
        self._unsynced.update(self.folder / column.name for column in manifest.columns.values())

    def new_name(self, role: str, suffix: str) -> str:
        self.manifest.serial = self._serial = max(self._serial, self.manifest.serial) + 1
        self._unsynced.add(self.folder)
        self._made.append(f"{role}-{self._serial:06}.{suffix}")
        return self._made[-1]

    @contextmanager
    def working_on(self, manifest: Manifest) -> Iterator[None]:
        """Meanwhile, what is written goes into another manifest."""
        own, self.manifest = self.manifest, manifest
        try:
            yield
        finally:
            self.manifest = own

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Work that a write can do without. If it raises, the draft is as it was before."""
        manifest, before, made = self.manifest, self.manifest.copy(), len(self._made)
        unsynced, progress = set(self._unsynced), dict(self.progress)
        try:
            with disk.explained(self.folder):
                yield
        except Exception:
            manifest.take(before)
            self.manifest, self._unsynced, self.progress = manifest, unsynced, progress
            self.discard(self._made[made:])
            raise

    def discard(self, names: Iterable[str]) -> None:
        """Free their space now, unless they are parts of the draft or of the last commit."""
        if names := set(names):
            parts = *self.manifest.parts(), *Commit(self.folder).manifest.parts()
            names -= {part.name for part in parts}
            self._unsynced = {path for path in self._unsynced if names.isdisjoint(path.parts)}
            for name in sorted(names):
                disk.remove(self.folder / name)

    def remove_outgrown(self) -> None:
        """Columns that it made, and then copied to larger chunks. No checkpoint may name them."""
        for name in sorted(set(self._made) - self.manifest.files()):
            disk.remove(self.folder / name)

    def bytes_of(self, names: Iterable[str]) -> int:
        """That these files and folders take on the disk."""
        paths = [self.folder / name for name in names]
        files = [file for path in paths for file in (path, *path.glob("*")) if file.exists()]
        return 512 * sum(file.stat().st_blocks for file in files)

    def new_column(self, role: str, like: np.ndarray, expected_rows: int) -> None:
        column = Column(self.new_name(role, "zarr"), like.dtype.name, list(like.shape[1:]), 0)
        chunk_rows = columns.chunk_rows_for(column.row_bytes, expected_rows, self._asked_rows(role))
        disk.make_folder(self.folder / column.name)
        tail_sum = 0 if self.manifest.block_bytes else None
        self.manifest.columns[role] = replace(column, chunk_rows=chunk_rows, tail_sum=tail_sum)

    def append(self, role: str, rows: np.ndarray, expected_rows: int = 0) -> None:
        """`expected_rows` sizes the chunks if the column is new."""
        if role not in self.manifest.columns:
            self.new_column(role, rows, expected_rows)
        column, block = self.manifest.columns[role], self.manifest.block_bytes
        column = columns.append(self.folder, column, rows, block, self._unsynced)
        self.manifest.columns[role] = column
        self._unsynced_bytes += rows.nbytes
        if columns.is_outgrown(column, self._asked_rows(role)):
            self.rewrite(role, 4 * column.rows)

    def _asked_rows(self, role: str) -> int | None:
        return self.manifest.settings.get("chunk_rows") if role == "points" else None

    def rewrite(self, role: str, expected_rows: int) -> None:
        """Copy a column to a new one, in the manifest's format."""
        old = self.manifest.columns.pop(role)
        self.new_column(role, np.zeros((0, *old.row_shape), old.dtype), expected_rows)
        self._unsynced = {path for path in self._unsynced if old.name not in path.parts}
        step = max(1, _COPY_BYTES // old.row_bytes)
        for start in range(0, old.rows, step):
            rows = columns.read(self.folder, old, start, min(old.rows, start + step))
            self.append(role, rows)
            if self._unsynced_bytes >= disk.SYNC_BYTES:
                self._sync()
        if self.manifest.columns[role].checksum != old.checksum:
            raise disk.damaged(self.folder / old.name, "fails its checksum")

    def append_ragged(
        self, roles: tuple[str, str], values: np.ndarray, offsets: np.ndarray, expected_rows: int
    ) -> None:
        """Add rows of varying length to a column of values and one of offsets."""
        values_role, offsets_role = roles
        if offsets_role not in self.manifest.columns:
            self.append(offsets_role, np.zeros(1, np.int64), expected_rows)
        self.append(values_role, values, expected_rows * len(values) // max(1, len(offsets) - 1))
        before = self.manifest.columns[values_role].rows - len(values)
        self.append(offsets_role, offsets[1:] + before)

    def save_model(self, arrays: dict[str, np.ndarray]) -> None:
        for role, array in arrays.items():
            path = self.folder / self.new_name(role, "model.npy")
            self.manifest.model[role] = blobs.write(path, array)
            self._unsynced.add(path)

    def write_segment(self, role: str, rows: range, tables: int, records: RecordsOf) -> Segment:
        unfinished = Unfinished(self.new_name(role, "lmdb"))
        self.extend_segment(unfinished, range(tables), records)
        return self.finish_segment(unfinished, rows)

    def extend_segment(self, unfinished: Unfinished, tables: range, records: RecordsOf) -> None:
        folder = self.folder / unfinished.name
        segments.extend(folder, unfinished, tables, self.manifest.block_bytes, records)
        self._unsynced.update([*folder.iterdir(), folder])

    def finish_segment(self, unfinished: Unfinished, rows: range) -> Segment:
        folder = self.folder / unfinished.name
        return segments.finish(folder, unfinished, rows, self.manifest.block_bytes)

    def snapshot(self) -> Snapshot:
        """The draft as it stands, for the writer's own reads."""
        manifest = self.manifest.copy()
        self._snapshot = Snapshot(self.folder, manifest, self._snapshot, tombstones=self.tombstones)
        return self._snapshot

    def snapshot_for_trials(self, task: str) -> Snapshot:
        """It keeps the maps, and the blocks that passed, from the task's last slice.

        Checking them again would take longer than a slice. Nothing that trials read is stored.
        """
        earlier = self.tried.get(task)
        self.tried[task] = Snapshot(
            self.folder, self.manifest.copy(), earlier, True, self.tombstones
        )
        return self.tried[task]

    def _sync(self) -> None:
        # The system reports a lost write only once, so no later sync can be trusted.
        if self._sync_failed:
            raise StorageError(f"{self.folder} could not be synced; check the disk and try again")
        self._sync_failed = True
        disk.sync_all(self._unsynced)
        self._sync_failed = False
        self._unsynced_bytes = 0

    def checkpoint_if_due(self) -> None:
        if self._unsynced_bytes >= disk.SYNC_BYTES:
            self.checkpoint()

    def checkpoint(self) -> None:
        self._sync()
        if self.resume_key:
            state = encode(self.manifest, key=self.resume_key, progress=self.progress)
            disk.replace_file(self.folder / CHECKPOINT, state)

    def commit(self) -> None:
        self.manifest.serial = max(self._serial, self.manifest.serial)
        integrity.check_invariants(self.folder, self.manifest)
        for column in self.manifest.columns.values():
            if not (self.folder / column.name / "zarr.json").exists():
                columns.publish(self.folder, column)
        unused = set(self._made) - self.manifest.files()
        self._unsynced = {path for path in self._unsynced if unused.isdisjoint(path.parts)}
        self._sync()
        disk.swap_file(self.folder / MANIFEST, encode(self.manifest))
        LOG.info("committed %s, with %d rows", self.folder, self.manifest.live_rows)
        try:
            disk.sync(self.folder)
        except OSError as error:
            raise StorageError(
                f"{self.folder}: {error.strerror}; the change was made, but may not survive a "
                "power cut; check the disk"
            ) from error


@contextmanager
def writing(folder: Path, lock_timeout: float) -> Iterator[Draft]:
    """Lock the folder and give an empty draft. What it does not commit is removed."""
    with disk.explained(folder), writer_lock(folder, lock_timeout):
        disk.sync(folder)  # a killed writer's last commit must be durable before it is relied on
        recovery.tidy(folder)
        try:
            yield Draft(folder, recovery.last_serial(folder))
        finally:
            # What a failure here leaves is unused, and the next writer removes it.
            with suppress(OSError):
                recovery.tidy(folder)

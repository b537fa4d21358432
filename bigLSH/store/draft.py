"""The one writer. A draft adds files and appends rows that no reader sees until it commits."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.errors import Damaged
from bigLSH.store import blobs, columns, disk, segments
from bigLSH.store.lock import writer_lock
from bigLSH.store.manifest import MANIFEST, Column, Manifest, Segment, decode, encode
from bigLSH.store.snapshot import Snapshot

CHECKPOINT = "resume.json"
_COPY_BYTES = 8 << 20
_OWN_NAME = re.compile(
    r"[a-z_]+-(\d{6,})\.(zarr|lmdb|model\.npy|runs)|resume\.json|(manifest|resume)\.json\.tmp"
)


class Draft:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = Manifest({})
        self.resume_key: str | None = None  # set where an interrupted write may be continued
        self.progress: dict[str, Any] = {}  # what a checkpoint holds beside the manifest
        self._unsynced: set[Path] = set()
        self._unsynced_bytes = 0
        found = (_OWN_NAME.fullmatch(path.name) for path in folder.iterdir())
        self._serial = max((int(name[1]) for name in found if name and name[1]), default=0)

    def new_name(self, role: str, suffix: str) -> str:
        self.manifest.serial = self._serial = max(self._serial, self.manifest.serial) + 1
        self._unsynced.add(self.folder)
        return f"{role}-{self._serial:06}.{suffix}"

    def new_column(self, role: str, like: np.ndarray, expected_rows: int) -> None:
        column = Column(self.new_name(role, "zarr"), like.dtype.name, list(like.shape[1:]), 0)
        chunk_rows = columns.chunk_rows_for(column.row_bytes, expected_rows)
        if fixed := self._fixed_chunk_rows(role):
            chunk_rows = columns.whole_pages(column.row_bytes, fixed)
        disk.make_folder(self.folder / column.name)
        self.manifest.columns[role] = replace(column, chunk_rows=chunk_rows)

    def append(self, role: str, rows: np.ndarray, expected_rows: int = 0) -> None:
        """`expected_rows` sizes the chunks if the column is new."""
        if role not in self.manifest.columns:
            self.new_column(role, rows, expected_rows)
        column = self.manifest.columns[role]
        self.manifest.columns[role] = columns.append(self.folder, column, rows, self._unsynced)
        self._unsynced_bytes += rows.nbytes
        if columns.is_outgrown(self.manifest.columns[role]) and not self._fixed_chunk_rows(role):
            self._rechunk(role)

    def _fixed_chunk_rows(self, role: str) -> int | None:
        return self.manifest.settings.get("chunk_rows") if role == "points" else None

    def _rechunk(self, role: str) -> None:
        old = self.manifest.columns.pop(role)
        step = max(1, _COPY_BYTES // old.row_bytes)
        for start in range(0, old.rows, step):
            rows = columns.read(self.folder, old, start, min(old.rows, start + step))
            self.append(role, rows, 4 * old.rows)
        if self.manifest.columns[role].checksum != old.checksum:
            raise disk.damaged(self.folder / old.name, "fails its checksum")
        self._unsynced = {path for path in self._unsynced if old.name not in path.parts}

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

    def write_segment(
        self, role: str, rows: range, tables: int, records: Callable[[int, int], segments.Records]
    ) -> Segment:
        folder = self.folder / self.new_name(role, "lmdb")
        segment = segments.write(folder, rows, tables, records)
        self._unsynced.update([folder / segments.DATA, folder])
        return segment

    def snapshot(self) -> Snapshot:
        """The draft as it stands, for the writer's own reads."""
        return Snapshot(self.folder, deepcopy(self.manifest))

    def _sync(self) -> None:
        for path in sorted(self._unsynced, reverse=True):  # files before their folders
            disk.sync(path)
        self._unsynced.clear()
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
        for column in self.manifest.columns.values():
            if not (self.folder / column.name / "zarr.json").exists():
                columns.publish(self.folder, column)
        self._sync()
        disk.replace_file(self.folder / MANIFEST, encode(self.manifest))


def read_checkpoint(folder: Path) -> tuple[Manifest, dict[str, Any]] | None:
    with suppress(FileNotFoundError, Damaged):
        return decode((folder / CHECKPOINT).read_bytes(), folder / CHECKPOINT)
    return None


def tidy(folder: Path) -> None:
    """Remove what neither the last commit nor a checkpoint uses. Needs the writer's lock."""
    manifest = Manifest({})
    if (folder / MANIFEST).exists():
        manifest = decode((folder / MANIFEST).read_bytes(), folder / MANIFEST)[0]
    kept = {part.name for part in manifest.parts()}
    checkpoint = read_checkpoint(folder)
    if checkpoint and checkpoint[0].serial > manifest.serial:
        kept.update(part.name for part in checkpoint[0].parts())
        kept.update([CHECKPOINT, Path(checkpoint[1]["progress"].get("scratch", "")).name])
    unused = [p for p in folder.iterdir() if _OWN_NAME.fullmatch(p.name) and p.name not in kept]
    if unused:
        disk.sync(folder)  # an older manifest must not come back after its files are gone
    for path in sorted(unused):
        disk.remove(path)
    for column in manifest.columns.values():
        if (folder / column.name).is_dir():
            columns.publish(folder, column)
            columns.drop_uncommitted(folder, column)


@contextmanager
def writing(folder: Path, lock_timeout: float) -> Iterator[Draft]:
    """Lock the folder and give an empty draft. What it does not commit is removed."""
    with disk.explained(folder), writer_lock(folder, lock_timeout):
        with suppress(Damaged):  # only a build that overwrites gets past a damaged manifest
            tidy(folder)
        try:
            yield Draft(folder)
        finally:
            # What a failure here leaves is unused, and the next writer removes it.
            with suppress(OSError):
                tidy(folder)

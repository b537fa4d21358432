"""Reading one commit. Its files are mapped once, and stay readable after a writer removes them."""

import os
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from bigLSH.errors import Damaged, NotFound, StorageError
from bigLSH.sets import Points, Sets
from bigLSH.store import blobs, columns, disk, integrity, segments
from bigLSH.store.manifest import MANIFEST, MARKER, Blob, Manifest, Segment, decode, has_committed

Loaded = TypeVar("Loaded")


class Commit:
    """The manifest as it is now, and a cheap way to learn that it was replaced."""

    def __init__(self, folder: Path) -> None:
        self._path = str(folder / MANIFEST)
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            raise _no_manifest(folder) from None
        # While the file is open, no later manifest can have its inode number.
        weakref.finalize(self, os.close, descriptor)
        status = os.fstat(descriptor)
        self._inode = status.st_ino
        self.manifest = decode(os.read(descriptor, status.st_size), folder / MANIFEST)[0]
        integrity.check_invariants(folder, self.manifest)

    def is_current(self) -> bool:
        try:
            return os.stat(self._path).st_ino == self._inode
        except OSError:  # the folder was moved or removed: what is mapped still answers
            return True


def _no_manifest(folder: Path) -> OSError:
    # A first build may have committed, and marked the folder, since the manifest was looked for.
    if has_committed(folder) and not (folder / MANIFEST).exists():
        return Damaged(f"{folder / MANIFEST} is missing; restore the index from a backup")
    if (folder / MARKER).exists():
        return NotFound(
            f"{folder} has no {MANIFEST}: its build has not finished; "
            "wait for it, or run the build again"
        )
    return NotFound(f"there is no index at {folder}; check the path, or build one")


def load_latest(folder: Path, load: Callable[[Commit], Loaded]) -> Loaded:
    """`load` the last commit, again if a writer replaces it and removes its files meanwhile."""
    while True:
        with disk.explained(folder):
            commit = Commit(folder)
        try:
            with disk.explained(folder):
                return load(commit)
        except StorageError:
            if commit.is_current():
                raise


@dataclass(frozen=True)
class StoredSets(Sets):
    """Sets whose offsets come from a file, and so are checked before they size a copy."""

    offsets_path: Path

    def __getitem__(self, rows: slice | np.ndarray) -> Sets:
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        check_spans(self.offsets_path, starts, ends, len(self.values))
        return super().__getitem__(rows)


def check_spans(offsets_path: Path, starts: np.ndarray, ends: np.ndarray, values: int) -> None:
    if ((starts < 0) | (ends < starts) | (ends > values)).any():
        raise disk.damaged(offsets_path, "is changed")


def _inode(path: Path) -> int | None:
    """Names repeat if the folder is built anew or restored, but a mapped file's inode does not."""
    try:
        return path.stat().st_ino
    except OSError:  # mapping the file says what is wrong
        return None


class Snapshot:
    """The arrays behind a manifest. `earlier` lends those that have not changed."""

    def __init__(self, folder: Path, manifest: Manifest, earlier: "Snapshot | None" = None) -> None:
        self.folder, self.manifest = folder, manifest
        self._lent = earlier._loaded if earlier else {}
        self._loaded: dict[Hashable, np.ndarray] = {}

    def _once(self, key: Hashable, load: Callable[[], np.ndarray]) -> np.ndarray:
        if key not in self._loaded:
            with disk.explained(self.folder):
                self._loaded.setdefault(key, self._lent[key] if key in self._lent else load())
        return self._loaded[key]

    def return_loans(self) -> None:
        self._lent = {}

    def path(self, role: str) -> Path:
        return self.folder / self.manifest.columns[role].name

    def column(self, role: str) -> np.ndarray:
        column = self.manifest.columns[role]
        key = (column.name, column.chunks, _inode(columns.chunk_path(self.folder, column, 0)))
        return self._once(key, lambda: columns.map_column(self.folder, column))[: column.rows]

    def segments(self, listed: list[Segment]) -> np.ndarray:
        """A row for each, as `segments.describe` gives it; valid while this snapshot lives."""
        rows = [segments.describe(segment, self._segment(segment)) for segment in listed]
        return np.array(rows, np.int64) if rows else np.zeros((0, 4), np.int64)

    def _segment(self, segment: Segment) -> np.ndarray:
        key = (segment.name, _inode(self.folder / segment.name / segments.DATA))
        return self._once(key, lambda: segments.map_segment(self.folder, segment))

    def model(self) -> dict[str, np.ndarray]:
        def load(blob: Blob) -> np.ndarray:
            return self._once(blob, lambda: blobs.load(self.folder, blob))

        return {role: load(blob) for role, blob in self.manifest.model.items()}

    def points(self) -> Points:
        if "offsets" in self.manifest.columns:
            return StoredSets(self.column("points"), self.column("offsets"), self.path("offsets"))
        return self.column("points")


def _read_offsets(folder: Path, manifest: Manifest, start: int, stop: int) -> np.ndarray:
    column = manifest.columns["offsets"]
    offsets = columns.read(folder, column, start, stop + 1)
    check_spans(folder / column.name, offsets[:-1], offsets[1:], manifest.columns["points"].rows)
    return offsets


def read_points(folder: Path, manifest: Manifest, start: int, stop: int) -> Points:
    """A run of rows by plain reads, which leave nothing mapped."""
    if "offsets" not in manifest.columns:
        return columns.read(folder, manifest.columns["points"], start, stop)
    offsets = _read_offsets(folder, manifest, start, stop)
    values = columns.read(folder, manifest.columns["points"], int(offsets[0]), int(offsets[-1]))
    return Sets(values, offsets - offsets[0])


def row_ranges(
    folder: Path, manifest: Manifest, rows: range, size: int, more: int = 0
) -> Iterator[range]:
    """Split rows into ranges of about `size` bytes, counting `more` bytes for each row."""
    start, ragged = rows.start, "offsets" in manifest.columns
    row_bytes = manifest.columns["points"].row_bytes + more if rows else 1
    while start < rows.stop:
        stop = min(rows.stop, start + max(1, size // row_bytes))
        if ragged:
            offsets = _read_offsets(folder, manifest, start, stop)
            sizes = 8 * (offsets[1:] - offsets[0]) + row_bytes * np.arange(1, len(offsets))
            stop = start + max(1, int(np.searchsorted(sizes, size, "right")))
        yield range(start, stop)
        start = stop

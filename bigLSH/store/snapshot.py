"""Reading one commit. Its files are mapped once, and stay readable after a writer removes them."""

import os
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bigLSH.errors import Damaged, NotFound, StorageError
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.btree import Tables
from bigLSH.kernels.checksums import unguarded
from bigLSH.store import blobs, columns, disk, integrity, segments, sums
from bigLSH.store.manifest import (
    MANIFEST,
    MARKER,
    Blob,
    Column,
    Manifest,
    Segment,
    decode,
    has_committed,
)
from bigLSH.store.mapping import hold_inode
from bigLSH.store.sums import Guarded
from bigLSH.store.tombstones import Tombstones

Loaded = TypeVar("Loaded")


class Commit:
    """The manifest as it is now, and a cheap way to learn that it was replaced."""

    def __init__(self, folder: Path) -> None:
        self._path = str(folder / MANIFEST)
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            raise _no_manifest(folder) from None
        try:
            status = os.fstat(descriptor)
            self.manifest = decode(os.read(descriptor, status.st_size), folder / MANIFEST)[0]
            hold_inode(descriptor, self)  # so that no later manifest can have its number
        finally:
            os.close(descriptor)
        self._inode = status.st_ino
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


def load_latest(
    folder: Path, load: Callable[[Commit], Loaded], commit: Commit | None = None
) -> Loaded:
    """`load` the last commit, again if a writer replaces it and removes its files meanwhile."""
    while True:
        if commit is None or not commit.is_current():
            with disk.explained(folder):
                commit = Commit(folder)
        try:
            with disk.explained(folder):
                return load(commit)
        except StorageError:
            if commit.is_current():
                raise


def _inode(path: Path) -> int | None:
    """Names repeat if the folder is built anew or restored, but a mapped file's inode does not."""
    try:
        return path.stat().st_ino
    except OSError:  # mapping the file says what is wrong
        return None


class Snapshot:
    """The arrays behind a manifest. `earlier` lends those that have not changed.

    Without `checked`, the caller must check the parts that it reads.
    """

    def __init__(
        self,
        folder: Path,
        manifest: Manifest,
        earlier: "Snapshot | None" = None,
        checked: bool = True,
        tombstones: Tombstones | None = None,
    ) -> None:
        self._tombstones = tombstones or Tombstones()
        self.folder, self.manifest, self._checked = folder, manifest, checked
        self._lent = earlier._loaded if earlier else {}
        self._loaded: dict[Hashable, Any] = {}
        self._segments: dict[str, Guarded] = {}

    def _once(self, key: Hashable, load: Callable[[], Loaded]) -> Loaded:
        if key not in self._loaded:
            with disk.explained(self.folder):
                self._loaded.setdefault(key, self._lent[key] if key in self._lent else load())
        return self._loaded[key]

    def return_loans(self) -> None:
        self._lent = {}

    def _guarded(
        self, part: Column | Segment, identity: Hashable, map_part: Callable[[], np.ndarray]
    ) -> Guarded:
        """A map outlives appends, and so does the record of the blocks that passed."""
        mapped, block = self._once(identity, map_part).reshape(-1), self.manifest.block_bytes
        path, data = self.folder / part.name, mapped.view(np.uint8)[: integrity.size_of(part)]
        if block and self._checked:
            marks = self._once((identity, "marks"), lambda: sums.new_marks(mapped.nbytes, block))
            tail_sum = getattr(part, "tail_sum", 0)
            guard = partial(Guarded.by_blocks, path, data, tail_sum, block, marks)
        else:
            guard = partial(Guarded.at_once, path, data, part.checksum if self._checked else None)
        return self._once((identity, len(data), part.checksum), guard)

    def column(self, role: str) -> tuple[np.ndarray, Guarded]:
        """Its rows, which are not to be used before the guard has passed them."""
        column = self.manifest.columns[role]
        identity = column.name, column.chunks, _inode(columns.chunk_path(self.folder, column, 0))
        guarded = self._guarded(column, identity, partial(columns.map_column, self.folder, column))
        return guarded.data.view(column.dtype).reshape(column.rows, *column.row_shape), guarded

    def deleted(self) -> tuple[np.ndarray, RowBitmap]:
        """The deleted rows in the order of their deletion, and as a bitmap."""
        rows, column = self.column("deleted")[0], self.manifest.columns["deleted"]
        return rows, self._tombstones.bitmap(self.folder, column, rows, self.manifest.rows)

    def lineage(self) -> object:
        """The same for a later commit only if that has kept these rows, under their numbers."""
        if (points := self.manifest.columns.get("points")) is None or not points.rows:
            return object()
        inode = _inode(columns.chunk_path(self.folder, points, 0))
        return self._once(("lineage", points.name, inode), object)

    def segment(self, segment: Segment) -> Guarded:
        if segment.name not in self._segments:  # once it is removed, it has no inode to look up
            # A small one is not mapped, so another may come to have its inode.
            identity = (
                segment.name,
                segment.checksum,
                _inode(self.folder / segment.name / segments.DATA),
            )
            map_part = partial(segments.map_segment, self.folder, segment)
            self._segments[segment.name] = self._guarded(segment, identity, map_part)
        return self._segments[segment.name]

    def tables(self, listed: list[Segment], numbered_keys: int = 0) -> Tables:
        """Valid while this snapshot lives."""
        guards = np.concatenate([unguarded(0), *(self.segment(own).guard for own in listed)])
        first = guards[:1].tobytes(), *(segment.name for segment in listed[:1]), numbered_keys
        directory = self._once(first, lambda: np.zeros(numbered_keys, np.int64))
        sizes = np.array([segment.size for segment in listed], np.int64)
        pages = np.array([segment.page_size for segment in listed], np.int64)
        roots = np.array([segment.roots for segment in listed], np.int64, ndmin=2)
        return Tables(guards, sizes, pages, roots, directory)

    def model(self) -> dict[str, np.ndarray]:
        def load(blob: Blob) -> np.ndarray:
            return self._once(blob, lambda: blobs.load(self.folder, blob))

        return {role: load(blob) for role, blob in self.manifest.model.items()}

    def damage(self, suspect: str = "") -> Damaged:
        """The error for a kernel that met damage: in the `suspect`, if no checksum failed."""
        for loaded in list(self._loaded.values()):
            if isinstance(loaded, Guarded) and loaded.has_failed:
                return disk.damaged(loaded.path, "fails its checksum")
        return disk.damaged(self.folder / suspect, "has a broken page")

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
from bigLSH.kernels.checksums import GUARD
from bigLSH.store import blobs, columns, disk, integrity, segments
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
from bigLSH.store.sums import Guarded, Mapped
from bigLSH.store.tombstones import Tombstones

Loaded = TypeVar("Loaded")
Part = TypeVar("Part", Column, Segment)


class Commit:
    """The manifest as it is now, and a cheap way to learn that it was replaced."""

    def __init__(self, folder: Path) -> None:
        self._path = f"{folder}/{MANIFEST}"
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except (FileNotFoundError, NotADirectoryError):
            raise _no_manifest(folder) from None
        try:
            status = os.fstat(descriptor)
            self.manifest = decode(os.read(descriptor, status.st_size), self._path)[0]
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
        self._arrays: dict[str, tuple[Blob, np.ndarray]] = (
            earlier._arrays if earlier and manifest.model else {}
        )
        self._loaded: dict[Hashable, Any] = {}
        self._inodes: dict[str, int | None] = {}
        self._guarded: dict[str, Guarded] = {}

    def once(self, key: Hashable, load: Callable[[], Loaded]) -> Loaded:
        """What is loaded must not refer to the snapshot, since the next one may borrow it."""
        found = self._loaded.get(key) or self._lent.get(key)
        if found is None:
            with disk.explained(self.folder):
                found = (load(),)
        return self._loaded.setdefault(key, found)[0]

    def return_loans(self) -> None:
        self._lent = {}

    def _inode(self, part: Column | Segment) -> int | None:
        """Names repeat if the folder is built anew, but a mapped file's inode does not."""
        if part.name not in self._inodes:  # once it is removed, it has none to look up
            file = columns.chunk_name(part, 0) if isinstance(part, Column) else segments.DATA
            try:
                self._inodes[part.name] = os.stat(f"{self.folder}/{part.name}/{file}").st_ino
            except OSError:  # mapping the file says what is wrong
                return None
        return self._inodes[part.name]

    def _guard(self, part: Part, extent: int, map_part: Callable[[Path, Part], Any]) -> Guarded:
        def mapped() -> Mapped:
            data = map_part(self.folder, part).reshape(-1).view(np.uint8)
            return Mapped(self.folder / part.name, data, self.manifest.block_bytes, self._checked)

        if part.name not in self._guarded:
            files = self.once((part.name, extent, self._inode(part)), mapped)
            size, tail_sum = integrity.size_of(part), getattr(part, "tail_sum", 0)
            self._guarded.setdefault(part.name, files.guarded(size, part.checksum, tail_sum))
        return self._guarded[part.name]

    def column(self, role: str) -> Guarded:
        """Its bytes are not to be used before the guard has passed them."""
        column = self.manifest.columns[role]
        return self._guard(column, column.chunks, columns.map_column)

    def deleted(self) -> tuple[np.ndarray, RowBitmap]:
        """The deleted rows in the order of their deletion, and as a bitmap."""
        column = self.manifest.columns["deleted"]
        rows = self.column("deleted").data.view(column.dtype)
        return rows, self._tombstones.bitmap(self.folder, column, rows, self.manifest.rows)

    def lineage(self) -> object:
        """The same for a later commit only if that has kept these rows, under their numbers."""
        if (points := self.manifest.columns.get("points")) is None or not points.rows:
            return object()
        return self.once(("lineage", points.name, self._inode(points)), object)

    def segment(self, segment: Segment) -> Guarded:
        # A small one is not mapped, so another may come to have its inode.
        return self._guard(segment, segment.checksum, segments.map_segment)

    def tables(self, listed: list[Segment], numbered_keys: int = 0) -> Tables:
        """Valid while this snapshot lives."""
        parts = list(map(self.segment, listed))
        empty = partial(np.zeros, numbered_keys, np.int64)
        directories = [self.once((own, numbered_keys), empty) for own in parts]

        def joined() -> Tables:
            guards = np.frombuffer(bytearray().join(own.guard.tobytes() for own in parts), GUARD)
            sizes = np.array([segment.size for segment in listed], np.int64)
            pages = np.array([segment.page_size for segment in listed], np.int64)
            roots = np.array([segment.roots for segment in listed], np.int64, ndmin=2)
            addresses = np.array([own.ctypes.data for own in directories], np.int64)
            return Tables(guards, sizes, pages, roots, addresses, numbered_keys)

        return self.once(("tables", numbered_keys, *parts), joined)

    def model(self) -> dict[str, np.ndarray]:
        known, arrays = self._arrays, {}
        with disk.explained(self.folder):
            for role, blob in self.manifest.model.items():
                is_known = role in known and (known[role][0] is blob or known[role][0] == blob)
                arrays[role] = known[role] if is_known else (blob, blobs.load(self.folder, blob))
        self._arrays = arrays
        return {role: array for role, (_, array) in arrays.items()}

    def damage(self, suspect: str = "") -> Damaged:
        """The error for a kernel that met damage: in the `suspect`, if no checksum failed."""
        for guarded in list(self._guarded.values()):
            if guarded.has_failed:
                return disk.damaged(guarded.path, "fails its checksum")
        return disk.damaged(self.folder / suspect, "has a broken page")

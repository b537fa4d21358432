"""Checking and copying the files of one commit."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bigLSH.errors import Damaged
from bigLSH.store import columns, disk, segments
from bigLSH.store.manifest import Blob, Column, Manifest, Segment
from bigLSH.store.mapping import map_files, read_ahead

Part = Column | Segment | Blob
_PIECE_BYTES = 8 << 20


def size_of(part: Part) -> int:
    """On disk, without the unwritten end of a column's last chunk."""
    return part.rows * part.row_bytes if isinstance(part, Column) else part.size


def pin(folder: Path, part: Part) -> np.ndarray:
    """A part's bytes, which stay readable if a writer removes its files."""
    if isinstance(part, Column):
        return columns.map_column(folder, part)[: part.rows].reshape(-1).view(np.uint8)
    if isinstance(part, Segment):
        return segments.map_segment(folder, part)
    disk.check_size(folder / part.name, part.size, folder / part.name)
    return map_files([folder / part.name], part.size)


def _checked_pieces(folder: Path, part: Part, data: np.ndarray) -> Iterator[np.ndarray]:
    row = part.row_bytes if isinstance(part, Column) else 1
    running, size = 0, max(1, _PIECE_BYTES // row) * row
    read_ahead(data[:size])
    for start in range(0, len(data), size):
        read_ahead(data[start + size : start + 2 * size])
        running = zlib.crc32(data[start : start + size].data, running)
        yield data[start : start + size]
    if running != part.checksum:
        raise disk.damaged(folder / part.name, "fails its checksum")


def check(folder: Path, part: Part, data: np.ndarray) -> None:
    for _ in _checked_pieces(folder, part, data):
        pass


def check_stored(folder: Path, parts: Iterable[Part]) -> None:
    """For the writer, before it makes new files from old ones, or replaces old ones unread."""
    for part in parts:
        check(folder, part, pin(folder, part))


def check_description(folder: Path, column: Column) -> None:
    """zarr.json follows each commit, so its row count alone may differ from the manifest's."""
    try:
        found = json.loads((folder / column.name / "zarr.json").read_bytes())
        intact = found == columns.metadata(replace(column, rows=found["shape"][0]))
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        intact = False
    if not intact:
        raise disk.damaged(folder / column.name / "zarr.json", "is missing or changed")


def copy(folder: Path, part: Part, data: np.ndarray, target: Path) -> None:
    """Copy a part durably, checking it on the way."""
    unsynced, copied_bytes = {target / part.name}, 0
    if not isinstance(part, Blob):
        disk.make_folder(target / part.name)
    for count, piece in enumerate(_checked_pieces(folder, part, data), 1):
        if isinstance(part, Column):
            before = replace(part, rows=copied_bytes // part.row_bytes)
            rows = piece.view(part.dtype).reshape(-1, *part.row_shape)
            columns.append(target, before, rows, unsynced)
        else:
            path = target / part.name / (segments.DATA if isinstance(part, Segment) else "")
            disk.write(path, piece.data, copied_bytes)
            unsynced.add(path)
        copied_bytes += len(piece)
        if count * _PIECE_BYTES % disk.SYNC_BYTES < _PIECE_BYTES:
            disk.sync_all(unsynced)
    disk.sync_all(unsynced)


def check_invariants(folder: Path, manifest: Manifest) -> None:
    for fault in _broken_invariants(manifest):
        raise Damaged(f"in {folder}, {fault}; restore the index from a backup")


def _broken_invariants(manifest: Manifest) -> Iterator[str]:
    rows, found = manifest.rows, {role: c.rows for role, c in manifest.columns.items()}
    if rows and found.get("offsets", found.get("points", 0) + 1) != rows + 1:
        yield "the points are not as many as the rows"
    if found.get("id_offsets", found.get("ids", 0) + 1) != rows - manifest.implicit_ids + 1:
        yield "the ids are not as many as the rows"
    if found.get("codes", manifest.indexed_rows) != manifest.indexed_rows:
        yield "the codes are not as many as the hashed rows"
    for listed, start in ((manifest.tables, 0), (manifest.id_tables, manifest.implicit_ids)):
        if [segment.start for segment in listed] != [start, *(s.stop for s in listed)][:-1]:
            yield "the segments leave a gap"
    id_rows = manifest.id_tables[-1].stop if manifest.id_tables else manifest.implicit_ids
    if manifest.indexed_rows > rows or id_rows != rows:
        yield "the segments do not end with the rows"
    if manifest.live_rows < 0:
        yield "more rows are deleted than exist"
    if any(len(s.roots) != (manifest.plan or {}).get("n_tables") for s in manifest.tables):
        yield "a segment's tables are not those of the plan"

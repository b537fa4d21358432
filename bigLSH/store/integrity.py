"""Checking and copying the files of one commit."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from bigLSH.errors import Damaged
from bigLSH.store import columns, disk, segments, sums
from bigLSH.store.manifest import LAYOUT, Blob, Column, Manifest, Segment
from bigLSH.store.mapping import map_files, read_ahead

Part = Column | Segment | Blob
Pinned = list[tuple[Part, np.ndarray, np.ndarray | None]]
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


def pin_all(folder: Path, manifest: Manifest) -> tuple[Manifest, Pinned]:
    """Each part, with its bytes and its blocks' sums. Unfinished upkeep is no part of the index."""
    pinned: Pinned = []
    for part in manifest.parts():
        data, block = pin(folder, part), 0 if isinstance(part, Blob) else manifest.block_bytes
        pinned.append(
            (part, data, sums.load(folder / part.name, len(data), block) if block else None)
        )
    for column in manifest.columns.values():
        check_description(folder, column)
    return replace(manifest, upkeep={}), pinned


def check(
    folder: Path, part: Part, data: np.ndarray, stored_sums: np.ndarray | None = None
) -> None:
    block, done, running, agree = LAYOUT["block_bytes"], 0, 0, True
    for piece in _checked_pieces(folder, part, data):
        if stored_sums is not None:
            found, running = sums.compute(piece, done, running, block)
            agree &= np.array_equal(found, stored_sums[done // block :][: len(found)])
            done += len(piece)
    if not agree:
        raise disk.damaged(folder / part.name / sums.SUMS, "is changed")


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


def copy(folder: Path, part: Part, data: np.ndarray, block: int, own: Path) -> None:
    """Copy a part durably to the path `own`, checking it on the way."""
    unsynced, done = {own}, 0
    if not isinstance(part, Blob):
        disk.make_folder(own)
    if isinstance(part, Column):
        copied = replace(part, name=own.name, rows=0, checksum=0, tail_sum=0 if block else None)
    for count, piece in enumerate(_checked_pieces(folder, part, data), 1):
        if isinstance(part, Column):
            rows = piece.view(part.dtype).reshape(-1, *part.row_shape)
            copied = columns.append(own.parent, copied, rows, block, unsynced)
        else:
            path = own / segments.DATA if isinstance(part, Segment) else own
            disk.write(path, piece.data, done)
            unsynced.add(path)
            if block and isinstance(part, Segment):
                sums.extend(own, piece, done, 0, block, unsynced)
        done += len(piece)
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
    for name, own in manifest.fields.items():
        stored = own.stored_rows(manifest.columns)
        if own.first_row + stored > rows or found.get(own.roles[3], 0) > stored:
            yield f"the field {name!r} has more values than there are rows"
    if found.get("codes", manifest.indexed_rows) != manifest.indexed_rows:
        yield "the codes are not as many as the hashed rows"
    for listed, start in ((manifest.tables, 0), (manifest.id_tables, manifest.implicit_ids)):
        if [segment.start for segment in listed] != [start, *(s.stop for s in listed)][:-1]:
            yield "the segments leave a gap"
    id_rows = manifest.id_tables[-1].stop if manifest.id_tables else manifest.implicit_ids
    if manifest.indexed_rows > rows or id_rows != rows:
        yield "the segments do not end with the rows"
    if any((c.tail_sum is None) != (manifest.version == 1) for c in manifest.columns.values()):
        yield "a column is of another format"
    if manifest.live_rows < 0:
        yield "more rows are deleted than exist"
    if any(len(s.roots) != (manifest.plan or {}).get("n_tables") for s in manifest.tables):
        yield "a segment's tables are not those of the plan"

"""Checking and copying the files of one commit."""

import zlib
from collections.abc import Iterator
from pathlib import Path

from bigLSH.store import columns, disk, segments
from bigLSH.store.manifest import Blob, Column, Manifest, Segment

Part = Column | Segment | Blob


def _files(folder: Path, part: Part) -> Iterator[tuple[Path, int]]:
    if isinstance(part, Column):
        yield from columns.files(folder, part)
    else:
        path = folder / part.name / (segments.DATA if isinstance(part, Segment) else "")
        disk.check_size(path, part.size, folder / part.name)
        yield path, part.size


def size_of(part: Part) -> int:
    """On disk, without the unwritten end of a column's last chunk."""
    return part.rows * part.row_bytes if isinstance(part, Column) else part.size


def check(folder: Path, part: Part) -> None:
    running = 0
    for path, used in _files(folder, part):
        running = disk.checksum(path, used, running)
    if running != part.checksum:
        raise disk.damaged(folder / part.name, "fails its checksum")


def copy(folder: Path, part: Part, target: Path) -> None:
    """Copy a part durably, checking it on the way."""
    if not isinstance(part, Blob):
        disk.make_folder(target / part.name)
    running = 0
    for path, used in _files(folder, part):
        copied, offset = target / path.relative_to(folder), 0
        for piece in disk.pieces(path, used):
            disk.write(copied, piece, offset, path.stat().st_size)
            running, offset = zlib.crc32(piece, running), offset + len(piece)
        disk.sync(copied)
    if running != part.checksum:
        raise disk.damaged(folder / part.name, "fails its checksum")
    if isinstance(part, Column):
        columns.publish(target, part)
    disk.sync(target / part.name)


def broken_invariants(manifest: Manifest) -> Iterator[str]:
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

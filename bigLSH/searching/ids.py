"""Users' ids and the rows that bear them.

Rows before `implicit_ids` have their own numbers as ids. Later ones have theirs in a column, and
are found through a table from a hash of the id to the row.
"""

import re
import zlib
from hashlib import blake2b

import numpy as np

from bigLSH.kernels.btree import CURSOR_FIELDS
from bigLSH.kernels.postings import KEY_BITS, MOST_IN_RECORD, look_up
from bigLSH.store import disk
from bigLSH.store.snapshot import Snapshot, check_spans

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_BATCH = 1 << 16


def encoded(ids: np.ndarray) -> list[bytes]:
    return [text.encode("utf-8", "surrogatepass") for text in ids.tolist()]


def id_keys(ids: np.ndarray) -> np.ndarray:
    if ids.dtype == object:
        # Strings often come from outside, and a CRC's collisions could be made to order.
        digests = [blake2b(text, digest_size=8).digest() for text in encoded(ids)]
        ids = np.frombuffer(b"".join(digests), "<i8")
    mixed = ids.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 32) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> 64 - KEY_BITS).astype(np.uint32)


def as_text(ids: np.ndarray) -> np.ndarray:
    return ids if ids.dtype == object else ids.astype(str).astype(object)


class Ids:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, manifest = snapshot, snapshot.manifest
        self._implicit = manifest.implicit_ids
        self.are_text = "id_offsets" in manifest.columns
        self._values = snapshot.column("ids") if "ids" in manifest.columns else None
        self._offsets = snapshot.column("id_offsets") if self.are_text else np.zeros(0, np.int64)
        self.deleted = snapshot.column("deleted") if manifest.deleted_rows else np.zeros(0, "u4")
        self.dead = np.zeros(-(-manifest.rows // 8) if manifest.deleted_rows else 0, np.uint8)
        checksum = zlib.crc32(self.deleted.data)
        if manifest.deleted_rows and checksum != manifest.columns["deleted"].checksum:
            raise disk.damaged(snapshot.path("deleted"), "fails its checksum")
        for start in range(0, len(self.deleted), _BATCH):
            rows = self.deleted[start : start + _BATCH]
            # No row is deleted twice, so adding bits sets them; NumPy's `at` is fast only for this.
            np.add.at(self.dead, rows >> 3, (1 << (rows & 7)).astype(np.uint8))
        self._tables: np.ndarray | None = None

    @property
    def tables(self) -> np.ndarray:
        if self._tables is None:
            self._tables = self._snapshot.segments(self._snapshot.manifest.id_tables)
        return self._tables

    def is_live(self, rows: np.ndarray) -> np.ndarray:
        if not len(self.dead):
            return np.ones(len(rows), bool)
        return self.dead[rows >> 3] >> (rows & 7) & 1 == 0

    def of(self, rows: np.ndarray) -> np.ndarray:
        if self._values is None:
            return rows
        if self.are_text:
            data, flat = self._values.data, rows.ravel()
            starts, stops = self._offsets[flat], self._offsets[flat + 1]
            check_spans(self._snapshot.path("id_offsets"), starts, stops, len(data))
            spans = zip(starts.tolist(), stops.tolist(), strict=True)
            try:
                texts = [str(data[start:stop], "utf-8", "surrogatepass") for start, stop in spans]
            except UnicodeDecodeError:
                raise disk.damaged(self._snapshot.path("ids"), "is changed") from None
            return np.array(texts, object).reshape(rows.shape)
        if not self._implicit:
            return self._values[rows]
        stored = self._values[np.maximum(rows - self._implicit, 0)]
        return np.where(rows < self._implicit, rows, stored)

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each (place in `ids`, live row that has that id). 7 and "7" are the same id."""
        places = np.arange(len(ids))
        if self.are_text:
            ids = as_text(ids)
        elif ids.dtype == object:
            numeric = [bool(_INTEGER.fullmatch(i)) and -(2**63) <= int(i) < 2**63 for i in ids]
            places = places[numeric]
            ids = np.array([int(text) for text in ids[places]], np.int64)
        found = [np.zeros((2, 0), np.int64)]
        if not self.are_text:
            implicit = np.flatnonzero((ids >= 0) & (ids < self._implicit))
            found.append(np.array([implicit, ids[implicit]]))
        for start in range(0, len(ids) if len(self.tables) else 0, _BATCH):
            batch = ids[start : start + _BATCH]
            targets = np.zeros((len(batch), 2), np.int64)
            targets[:, 1] = id_keys(batch).astype(np.int64) << 32
            for index in range(len(self.tables)):
                owners, rows = self._filed_under(index, targets)
                live = self.is_live(rows)  # first, since an id may have had many rows
                owners, rows = owners[live], rows[live]
                found.append(np.array([start + owners, rows])[:, self.of(rows) == batch[owners]])
        owners, rows = np.concatenate(found, axis=1)
        live = self.is_live(rows)
        return places[owners[live]], rows[live]

    def _filed_under(self, index: int, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cursors, coldness = np.empty((64, CURSOR_FIELDS), np.int64), np.zeros(1, np.int64)
        counts, room = np.zeros(len(targets), np.int64), 2 * len(targets)
        while True:
            rows = np.empty(room + MOST_IN_RECORD, np.int64)
            total = look_up(self.tables[index], targets, cursors, coldness, rows, counts)
            if total <= room:
                break
            room = 4 * total
        segment, rows = self._snapshot.manifest.id_tables[index], rows[: max(total, 0)]
        if total < 0 or ((rows < segment.start) | (rows >= segment.stop)).any():
            raise disk.damaged(self._snapshot.folder / segment.name, "has a broken page")
        return np.repeat(np.arange(len(targets)), counts), rows

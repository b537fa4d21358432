"""Users' ids and the rows that bear them.

Rows before `implicit_ids` have their own numbers as ids. Later ones have theirs in a column, and
are found through a table from a hash of the id to the row.
"""

from hashlib import blake2b
from itertools import repeat

import numpy as np

from bigLSH.codecs.packed import look_up
from bigLSH.dataset.attribute import Attribute
from bigLSH.dataset.schema import IDS
from bigLSH.errors import UnknownId
from bigLSH.inputs.ids import is_canonical_integer
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.btree import PROBE, Tables
from bigLSH.kernels.keys import KEY_BITS
from bigLSH.kernels.request import NO_ROWS
from bigLSH.kernels.rows import read_ids, read_spans
from bigLSH.kernels.simd.compiler import specialised
from bigLSH.kernels.stages import MOST_IN_RECORD
from bigLSH.lazy import lazy
from bigLSH.store import disk
from bigLSH.store.snapshot import Snapshot

_BATCH, _ROW = 1 << 15, np.dtype(np.int64)
_TEXTS_TOGETHER = 4096  # their spans, as Python's lists, take twice the room of short ids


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


def integers_among(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places and values of the ids that are integers. 7 and "7" are the same id."""
    if ids.dtype != object:
        return np.arange(len(ids)), ids
    places = np.flatnonzero([is_canonical_integer(text) for text in ids])
    return places, np.array([int(text) for text in ids[places]], np.int64)


def unknown_ids(index: object, missing: list[int | str]) -> UnknownId:
    others = f" (nor {len(missing) - 1:,} more of those given)" if missing[1:] else ""
    return UnknownId(f"{index} has no row with the id {missing[0]!r}{others}")


class Ids:
    def __init__(self, snapshot: Snapshot, deleted: RowBitmap) -> None:
        self._snapshot, self._deleted, manifest = snapshot, deleted, snapshot.manifest
        self._implicit, self.are_text = manifest.implicit_ids, IDS[1] in manifest.columns
        self._stored = Attribute(snapshot, IDS, NO_ROWS) if IDS[0] in manifest.columns else None

    @lazy
    def tables(self) -> Tables:
        return self._snapshot.tables(self._snapshot.manifest.id_tables)

    def of(self, rows: np.ndarray) -> np.ndarray:
        if self._stored is None:
            return rows
        if self.are_text and len(rows) > _TEXTS_TOGETHER:
            starts = range(0, len(rows), _TEXTS_TOGETHER)
            return np.concatenate([self.of(rows[at : at + _TEXTS_TOGETHER]) for at in starts])
        if self.are_text:
            asked = self._stored.rows, np.array(rows, _ROW), np.empty((len(rows), 2), _ROW)
            if not specialised(read_spans, *asked)(*asked):
                raise self._snapshot.damage(self._snapshot.manifest.columns[IDS[1]].name)
            data = self._stored.unchecked.values.data
            try:
                texts = [str(data[a:b], "utf-8", "surrogatepass") for a, b in asked[-1].tolist()]
            except UnicodeDecodeError:
                path = self._snapshot.folder / self._snapshot.manifest.columns[IDS[0]].name
                raise disk.damaged(path, "is changed") from None
            return np.array(texts, object)
        terms = self._stored.rows, self._implicit, np.array(rows, _ROW), np.empty(len(rows), _ROW)
        if not specialised(read_ids, *terms)(*terms):
            raise self._snapshot.damage(self._snapshot.manifest.columns[IDS[0]].name)
        return terms[-1]

    def _comparable(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (np.arange(len(ids)), as_text(ids)) if self.are_text else integers_among(ids)

    def find_among(self, ids: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `find`, in a few live rows alone. That takes no read for each id."""
        places, ids = self._comparable(ids)
        row_of = dict(zip(self.of(rows).tolist(), rows.tolist(), strict=True))
        found = np.fromiter(map(row_of.get, ids.tolist(), repeat(-1)), np.int64, len(ids))
        return places[found >= 0], found[found >= 0]

    def find(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each (place in `ids`, live row that has that id)."""
        places, ids = self._comparable(ids)
        found = [np.zeros((2, 0), np.int64)]
        if not self.are_text:
            implicit = np.flatnonzero((ids >= 0) & (ids < self._implicit))
            found.append(np.array([implicit, ids[implicit]])[:, self._deleted.lacks(ids[implicit])])
        segments = range(len(self._snapshot.manifest.id_tables))
        for start in range(0, len(ids) if segments else 0, _BATCH):
            batch = ids[start : start + _BATCH]
            probes = np.zeros(len(batch), PROBE)
            probes["first_key"] = probes["last_key"] = id_keys(batch)
            for segment in segments:
                owners, rows = self._filed_under(segment, probes)
                live = self._deleted.lacks(rows)  # first, since an id may have had many rows
                owners, rows = owners[live], rows[live]
                found.append(np.array([start + owners, rows])[:, self.of(rows) == batch[owners]])
        owners, rows = np.concatenate(found, axis=1)
        return places[owners], rows

    def rows_of(self, ids: np.ndarray) -> np.ndarray:
        """The live row of each id, all of which must have one."""
        places, found = self.find(ids)
        rows = np.full(len(ids), -1)
        rows[places] = found
        if (rows < 0).any():
            raise unknown_ids(self._snapshot.folder, ids[rows < 0].tolist())
        return rows

    def _filed_under(self, place: int, probes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, room, total = np.zeros(len(probes), np.int64), 0, 2 * len(probes)
        while total > room:
            room, rows = total, np.empty(total + MOST_IN_RECORD, np.int64)
            total = look_up(self.tables, place, probes, rows, counts)
        segment, rows = self._snapshot.manifest.id_tables[place], rows[: max(total, 0)]
        if total < 0 or ((rows < segment.start) | (rows >= segment.stop)).any():
            raise self._snapshot.damage(segment.name)
        return np.repeat(np.arange(len(probes)), counts), rows

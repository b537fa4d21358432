"""The external sort of postings: sorted runs, spilled to scratch files, merged table by table."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from bigLSH.families.base import Hashed
from bigLSH.kernels.keys import as_postings, rows_in
from bigLSH.resources import map_ahead
from bigLSH.store import disk

_GATHER_BYTES = 4 << 20


class Run:
    """The postings of consecutive rows. Only a single table has payloads, or copies of a row."""

    def __init__(self, rows: range, tables: int, copies: int, words: int) -> None:
        self.rows, self._copies = rows, copies
        # Until they are read, postings hold their payloads' places in place of their rows.
        self._postings = np.empty((tables, len(rows) * copies), np.int64)
        self._payloads = np.empty((len(rows) * copies, words), np.uint32)

    def fill(self, rows: range, hashed: Hashed) -> None:
        first, stop = ((row - self.rows.start) * self._copies for row in (rows.start, rows.stop))
        for copy, keys in enumerate(np.split(hashed.keys, self._copies)):
            places = slice(first + copy, stop, self._copies)
            own = np.arange(first + copy, stop, self._copies)
            for table, table_keys in enumerate(keys):
                self._postings[table, places] = as_postings(table_keys.astype(np.int64), own)
            if hashed.payloads is not None:
                self._payloads[places] = hashed.payloads[copy]

    def sort(self, threads: int) -> None:
        list(map_ahead(np.ndarray.sort, self._postings, threads))
        self._postings = self._postings[:, np.searchsorted(self._postings[0], 0) :]

    def __len__(self) -> int:
        """The postings in each table."""
        return self._postings.shape[1]

    def blocks(self, table: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = max(1, _GATHER_BYTES // (32 + 4 * self._payloads.shape[1]))
        for start in range(0, len(self), size):
            postings = self._postings[table, start : start + size]
            places = rows_in(postings)
            rows = self.rows.start + (places // self._copies if self._copies > 1 else places)
            yield postings - places + rows, self._payloads.take(places, axis=0)

    def spill(self, path: Path) -> tuple["SpilledRun", int]:
        """The run as a file, and that file's checksum."""
        spilled = SpilledRun(path, len(self), len(self._postings), self._payloads.shape[1])
        offset = checksum = 0
        for table in range(spilled.tables):
            for postings, payloads in self.blocks(table):
                data = disk.as_bytes(np.hstack([postings[:, None].view(np.uint32), payloads]))
                disk.write(path, data, offset, spilled.size)
                offset, checksum = offset + len(data), zlib.crc32(data, checksum)
        return spilled, checksum


@dataclass(frozen=True)
class SpilledRun:
    """A file of each table's sorted postings, each followed by its payload."""

    path: Path
    count: int
    tables: int
    words: int

    @property
    def size(self) -> int:
        return self.count * self.tables * (8 + 4 * self.words)

    def read(self, table: int, start: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        words = np.empty((min(most, self.count - start), 2 + self.words), np.uint32)
        offset = (table * self.count + start) * (8 + 4 * self.words)
        disk.read_into(self.path, disk.as_bytes(words), offset)
        return np.ascontiguousarray(words[:, :2]).view(np.int64)[:, 0], words[:, 2:]


class Stored(Protocol):
    """Sorted postings on the disk."""

    @property
    def count(self) -> int: ...

    @property
    def words(self) -> int: ...

    def read(self, table: int, start: int, most: int) -> tuple[np.ndarray, np.ndarray]: ...


def merge(
    runs: Sequence[Stored], table: int, budget: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """One table's postings in order. No descriptor stays open, so the runs may be many."""
    buffers = min(budget // 6, max(4 << 20, len(runs) << 18))
    most = max(16, buffers // (len(runs) * (8 + 4 * runs[0].words)))
    held = [run.read(table, 0, most) for run in runs]
    used = [0] * len(runs)
    while any(len(postings) for postings, _ in held):
        # Nothing unread can come before the least of the unfinished runs' last postings.
        limits = (
            int(postings[-1])
            for run, start, (postings, _) in zip(runs, used, held, strict=True)
            if start + len(postings) < run.count
        )
        limit, ready = min(limits, default=2**63 - 1), []
        for i, (postings, payloads) in enumerate(held):
            count = int(np.searchsorted(postings, limit, "right"))
            ready.append((postings[:count], payloads[:count]))
            used[i] += count
            held[i] = postings[count:], payloads[count:]
            if len(held[i][0]) < min(most // 2, runs[i].count - used[i]):
                held[i] = runs[i].read(table, used[i], most)
        postings, payloads = (np.concatenate(parts) for parts in zip(*ready, strict=True))
        if runs[0].words:
            order = np.argsort(postings)
            yield postings[order], payloads.take(order, axis=0)
        else:
            postings.sort()
            yield postings, payloads

"""The external sort of postings: sorted runs, spilled to scratch files, merged table by table."""

import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bigLSH.kernels.postings import ROW_MASK
from bigLSH.resources import map_ahead
from bigLSH.store import disk

_GATHER_BYTES = 4 << 20


@dataclass
class Run:
    """The postings of consecutive rows. Only a family of one table has payloads."""

    rows: range
    postings: np.ndarray  # (tables, rows)
    payloads: np.ndarray  # (rows, words), in row order

    @classmethod
    def empty(cls, rows: range, tables: int, words: int) -> "Run":
        postings = np.empty((tables, len(rows)), np.int64)
        return cls(rows, postings, np.empty((len(rows), words), np.uint32))

    def fill(self, rows: range, keys: np.ndarray, payloads: np.ndarray) -> None:
        part = slice(rows.start - self.rows.start, rows.stop - self.rows.start)
        np.left_shift(keys, 32, out=self.postings[:, part], dtype=np.int64)
        self.postings[:, part] |= np.arange(rows.start, rows.stop)
        self.payloads[part] = payloads

    def sort(self, threads: int) -> None:
        list(map_ahead(np.ndarray.sort, self.postings, threads))

    def blocks(self, table: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        size = max(1, _GATHER_BYTES // (16 + 4 * self.payloads.shape[1]))
        for start in range(0, len(self.rows), size):
            postings = self.postings[table, start : start + size]
            yield postings, self.payloads.take((postings & ROW_MASK) - self.rows.start, axis=0)

    def spill(self, path: Path) -> tuple["SpilledRun", int]:
        """The run as a file, and that file's checksum."""
        spilled = SpilledRun(path, len(self.rows), len(self.postings), self.payloads.shape[1])
        payloads = (block[1] for block in (self.blocks(0) if spilled.words else ()))
        offset = checksum = 0
        for data in map(disk.as_bytes, itertools.chain([self.postings], payloads)):
            disk.write(path, data, offset, spilled.size)
            offset, checksum = offset + len(data), zlib.crc32(data, checksum)
        return spilled, checksum


@dataclass(frozen=True)
class SpilledRun:
    """A file of each table's sorted postings, and then the payloads in the first table's order."""

    path: Path
    count: int
    tables: int
    words: int

    @property
    def size(self) -> int:
        return self.count * (8 * self.tables + 4 * self.words)

    def read(self, table: int, start: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        count = min(most, self.count - start)
        postings, payloads = np.empty(count, np.int64), np.empty((count, self.words), np.uint32)
        disk.read_into(self.path, disk.as_bytes(postings), 8 * (table * self.count + start))
        if self.words:
            offset = 8 * self.tables * self.count + 4 * self.words * start
            disk.read_into(self.path, disk.as_bytes(payloads), offset)
        return postings, payloads


def merge(
    runs: list[SpilledRun], table: int, budget: int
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

"""Segments: LMDB environments that are written once, in key order, and never changed."""

import errno
import shutil
import struct
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.kernels.simd.lanes import aligned
from bigLSH.store import disk, sums
from bigLSH.store.manifest import Segment
from bigLSH.store.mapping import map_files

DATA = "data.mdb"
_TRANSACTION_BYTES = 8 << 20
_LARGEST_IN_MEMORY = 256 << 10  # each small change leaves one, and a process has few maps
_SPARE_BYTES = 16  # that a kernel may load past the end
_ROOT_IN_DESCRIPTOR = 40  # where LMDB's record of a named database keeps its root page

Records = Iterable[tuple[int, bytes | memoryview]]


def write(
    folder: Path, rows: range, tables: int, block: int, records_of: Callable[[int, int], Records]
) -> Segment:
    """`records_of(table, page size)` gives a table's (key, value) in ascending key order."""
    import lmdb

    disk.make_folder(folder)
    try:
        with lmdb.open(
            str(folder), max_dbs=tables, lock=False, sync=False, mode=0o666, lib_version=0
        ) as environment:
            page_size = environment.stat()["psize"]
            names = [f"table-{table}".encode() for table in range(tables)]
            for table, name in enumerate(names):
                _fill(environment, name, records_of(table, page_size), page_size)
            with environment.begin() as reading:
                descriptors: list[Any] = [reading.get(name) for name in names]
    except lmdb.Error as error:
        # LMDB reports a short write as an I/O error, whatever its cause.
        full = shutil.disk_usage(folder).free < _TRANSACTION_BYTES
        raise OSError(errno.ENOSPC if full else errno.EIO, str(error), str(folder)) from error
    roots = [struct.unpack_from("<q", found, _ROOT_IN_DESCRIPTOR)[0] for found in descriptors]
    size = (folder / DATA).stat().st_size
    checksum = running = 0
    with (folder / DATA).open("rb") as file:
        for start in range(0, size, _TRANSACTION_BYTES):
            piece = np.fromfile(file, np.uint8, _TRANSACTION_BYTES)
            checksum = zlib.crc32(piece.data, checksum)
            if block:
                running = sums.extend(folder, piece, start, running, block, set())
    return Segment(folder.name, rows.start, rows.stop, size, page_size, roots, checksum)


def _fill(environment: Any, name: bytes, records: Records, page_size: int) -> None:
    batch: list[tuple[bytes, bytes | memoryview]] = []
    size = unsynced = 0
    for key, value in records:
        batch.append((key.to_bytes(8, "big"), value))
        size += len(value) + page_size
        if size > _TRANSACTION_BYTES:
            _put(environment, name, batch, size, page_size)
            batch, size, unsynced = [], 0, unsynced + size
        if unsynced > disk.SYNC_BYTES:
            disk.sync(Path(environment.path(), DATA))
            unsynced = 0
    _put(environment, name, batch, size, page_size)


def _put(environment: Any, name: bytes, batch: list[Any], size: int, page_size: int) -> None:
    used = (environment.info()["last_pgno"] + 1) * page_size
    if used + 2 * size + _TRANSACTION_BYTES > environment.info()["map_size"]:
        environment.set_mapsize(2 * (used + 2 * size + _TRANSACTION_BYTES) & -page_size)
    with environment.begin(write=True) as transaction:
        cursor = transaction.cursor(environment.open_db(name, txn=transaction))
        # LMDB skips, without a word, keys that are out of order.
        if cursor.putmulti(batch, append=True) != (len(batch), len(batch)):
            raise AssertionError(f"records for {name!r} are not in key order")


def map_segment(folder: Path, segment: Segment) -> np.ndarray:
    path = folder / segment.name / DATA
    disk.check_size(path, segment.size, path.parent)
    if segment.size > _LARGEST_IN_MEMORY:
        return map_files([path], segment.size, _SPARE_BYTES)
    data = aligned((segment.size + _SPARE_BYTES,), np.uint8)[: segment.size]
    disk.read_into(path, data.data)
    return data

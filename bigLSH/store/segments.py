"""Segments: LMDB environments that are written once, in key order, and never changed.

While one is written, only its two meta pages are ever overwritten. So its writing can stop at any
commit, and go on from there whatever a crash has added since.
"""

import errno
import shutil
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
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
# The start of a meta page, and within it the depth, counts and root of the tree of free pages.
_META_BYTES, _FREE_TREE, _EMPTY_TREE = 152, slice(46, 88), bytes(34) + b"\xff" * 8

Records = Iterable[tuple[int, bytes | memoryview]]
RecordsOf = Callable[[int, int], Records]  # from a table and the page size, in key order
_Batch = dict[int, list[tuple[bytes, bytes | memoryview]]]  # by table


@dataclass
class Unfinished:
    """A segment as far as it is written. Its checksums leave out the meta pages."""

    name: str
    page_size: int = 0
    metas: list[str] = field(default_factory=list)  # in hexadecimal
    size: int = 0
    checksum: int = 0
    earlier_size: int = 0  # before the last transaction
    earlier_checksum: int = 0
    roots: list[int] = field(default_factory=list)

    def meta_pages(self) -> np.ndarray:
        pages = (bytearray.fromhex(meta).ljust(self.page_size, b"\0") for meta in self.metas)
        return np.frombuffer(bytearray().join(pages), np.uint8)


def write(folder: Path, rows: range, tables: int, block: int, records_of: RecordsOf) -> Segment:
    unfinished = Unfinished(folder.name)
    extend(folder, unfinished, range(tables), block, records_of)
    return finish(folder, unfinished, rows, block)


def extend(
    folder: Path, state: Unfinished, tables: range, block: int, records_of: RecordsOf
) -> None:
    """Append to these tables, which begin with the last that was written, or with the next."""
    import lmdb

    disk.make_folder(folder)
    if state.metas:
        _check_last_transaction(folder, state)
        _forget_free_pages(folder, state)
    try:
        with lmdb.open(
            str(folder), max_dbs=len(tables), lock=False, sync=False, mode=0o666, lib_version=0
        ) as environment:
            page = state.page_size = environment.stat()["psize"]
            records = ((table, records_of(table, page)) for table in tables)
            for count, (batch, size) in enumerate(_batches(records, page)):
                if count:
                    _forget_free_pages(folder, state)
                _put(environment, batch, size, page)
                _note_growth(folder, state, block)
                if state.size // disk.SYNC_BYTES > state.earlier_size // disk.SYNC_BYTES:
                    disk.sync(folder / DATA)
            with environment.begin() as reading:
                found: list[Any] = [reading.get(_name_of(table)) for table in tables]
    except lmdb.Error as error:
        # LMDB reports a short write as an I/O error, whatever its cause.
        full = shutil.disk_usage(folder).free < _TRANSACTION_BYTES
        raise OSError(errno.ENOSPC if full else errno.EIO, str(error), str(folder)) from error
    roots = [struct.unpack_from("<q", own, _ROOT_IN_DESCRIPTOR)[0] for own in found]
    state.roots[tables.start :] = roots


def finish(folder: Path, state: Unfinished, rows: range, block: int) -> Segment:
    """Straight after `extend`."""
    head = state.meta_pages()
    if block:
        sums.extend(folder, head, 0, 0, block, set())
    checksum = sums.joined_crc32(zlib.crc32(head.data), state.checksum, state.size - len(head))
    sizes = state.size, state.page_size
    return Segment(folder.name, rows.start, rows.stop, *sizes, state.roots, checksum)


def _name_of(table: int) -> bytes:
    return b"table-%d" % table


def _batches(tables: Iterable[tuple[int, Records]], page: int) -> Iterator[tuple[_Batch, int]]:
    """One for each transaction, with the most bytes that it takes."""
    batch: _Batch = {}
    size = 0
    for table, records in tables:
        own = batch[table] = []
        for key, value in records:
            if size > _TRANSACTION_BYTES:
                yield batch, size
                own = []
                batch, size = {table: own}, 0
            own.append((key.to_bytes(8, "big"), value))
            size += len(value) + page
    yield batch, size


def _put(environment: Any, batch: _Batch, size: int, page_size: int) -> None:
    used = (environment.info()["last_pgno"] + 1) * page_size
    if used + 2 * size + _TRANSACTION_BYTES > environment.info()["map_size"]:
        environment.set_mapsize(2 * (used + 2 * size + _TRANSACTION_BYTES) & -page_size)
    with environment.begin(write=True) as transaction:
        for table, records in batch.items():
            cursor = transaction.cursor(environment.open_db(_name_of(table), txn=transaction))
            # LMDB skips, without a word, keys that are out of order.
            if cursor.putmulti(records, append=True) != (len(records), len(records)):
                raise AssertionError(f"records for table {table} are not in key order")


def _forget_free_pages(folder: Path, state: Unfinished) -> None:
    """LMDB would write over those. This also cuts off whatever came after the state."""
    pages = state.meta_pages()
    pages.reshape(2, -1)[:, _FREE_TREE] = np.frombuffer(_EMPTY_TREE, np.uint8)
    disk.write(folder / DATA, pages.data, size=state.size)


def _note_growth(folder: Path, state: Unfinished, block: int) -> None:
    head = np.fromfile(folder / DATA, np.uint8, 2 * state.page_size)
    state.metas = [page[:_META_BYTES].tobytes().hex() for page in head.reshape(2, -1)]
    added = np.fromfile(folder / DATA, np.uint8, offset=state.size)
    if block:
        sums.extend(folder, added, state.size, 0, block, set())
    state.earlier_size, state.earlier_checksum = state.size or len(head), state.checksum
    state.checksum = zlib.crc32(added[state.earlier_size - state.size :].data, state.checksum)
    state.size += len(added)


def _check_last_transaction(folder: Path, state: Unfinished) -> None:
    """It wrote the pages that LMDB goes on from, and LMDB does not survive damaged ones."""
    disk.check_size(folder / DATA, state.size, folder, at_least=True)
    count, start = state.size - state.earlier_size, state.earlier_size
    written = np.fromfile(folder / DATA, np.uint8, count, offset=start)
    if zlib.crc32(written.data, state.earlier_checksum) != state.checksum:
        raise disk.damaged(folder, "fails its checksum")


def map_segment(folder: Path, segment: Segment) -> np.ndarray:
    path = folder / segment.name / DATA
    disk.check_size(path, segment.size, path.parent)
    if segment.size > _LARGEST_IN_MEMORY:
        return map_files([path], segment.size, _SPARE_BYTES)
    data = aligned((segment.size + _SPARE_BYTES,), np.uint8)[: segment.size]
    disk.read_into(path, data.data)
    return data

"""The rows of each bucket of a table. Rows taken in that order read the same pages."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.btree import PROBE, Tables, list_records
from bigLSH.kernels.keys import LAST_KEY, as_postings, keys_in, rows_in
from bigLSH.searching.view import View
from bigLSH.store.manifest import Segment
from bigLSH.store.mapping import read_ahead

Held = TypeVar("Held")
_RECORDS_A_CALL, _AHEAD_BYTES = 24, 4 << 20


def records(
    view: View,
    decode: Callable[[int, np.ndarray], Held],
    stored: Tables,
    place: int,
    segment: Segment,
    table: int = 0,
    after: int = -1,
) -> Iterator[tuple[np.ndarray, list[Held]]]:
    """Runs of the records of the segment in that place: what each is filed under, and holds."""
    data, probes = view.snapshot.segment(segment).data, np.zeros(1 + _RECORDS_A_CALL, PROBE)
    probes[0]["table"], probes[0]["last_key"], probes[0]["filed_under"] = table, LAST_KEY, after
    ahead = 0
    while count := list_records(stored, place, probes):
        if count < 0:
            raise view.snapshot.damage(segment.name)
        found = probes[1 : 1 + count]
        ends, starts = found["filed_under"].copy(), found["address"] - data.ctypes.data
        if (at := int(starts[-1])) + _AHEAD_BYTES // 2 > ahead:
            read_ahead(data[max(at, ahead) : (ahead := at + _AHEAD_BYTES)])
        extents = zip(ends.tolist(), starts.tolist(), found["length"].tolist(), strict=True)
        yield ends, [decode(end, data[at : at + size]) for end, at, size in extents]


def postings(
    view: View, masked: RowBitmap, only_homes: bool = False, table: int = 0
) -> Iterator[np.ndarray]:
    """Runs of the unmasked rows' postings: each segment's by key, and then the later rows'."""
    family, manifest = view.family, view.manifest
    assert family is not None
    last_key = family.numbered_keys - 1 if family.numbered_keys else LAST_KEY
    decode = family.codec.homes if only_homes else family.codec.postings
    for place, segment in enumerate(manifest.tables):
        for _, held in records(view, decode, view.tables, place, segment, table):
            own = np.concatenate(held)
            if (
                rows_in(own).max(initial=0) >= segment.stop
                or keys_in(own.max(initial=0)) > last_key
            ):
                raise view.snapshot.damage(segment.name)
            yield own[masked.lacks(rows_in(own))]
    rows = np.arange(manifest.indexed_rows, manifest.rows)
    if len(rows := rows[masked.lacks(rows)]):
        keys = family.hash(view.take(rows)).keys[table :: family.tables].astype(np.int64)
        keys = keys[: 1 if only_homes else None]
        yield np.sort(as_postings(keys, rows)[keys >= 0])


def gathered(view: View, masked: RowBitmap, room: np.ndarray, table: int = 0) -> np.ndarray:
    """All those postings, at the start of `room`."""
    size = 0
    for run in postings(view, masked, table=table):
        if size + len(run) > len(room):
            raise view.snapshot.damage()
        room[size : (size := size + len(run))] = run
    return room[:size]


def by_home(view: View, masked: RowBitmap, size: int) -> Iterator[np.ndarray]:
    """Each unmasked row once, in blocks of `size`."""
    waiting = np.zeros(0, np.int64)
    for run in postings(view, masked, only_homes=True):
        waiting = np.r_[waiting, rows_in(run)]
        while len(waiting) >= size:
            yield waiting[:size]
            waiting = waiting[size:]
    if len(waiting):
        yield waiting

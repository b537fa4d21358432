"""The rows of each bucket of a learned table. Rows taken in that order read the same pages."""

from collections.abc import Callable, Iterator

import numpy as np

from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.btree import PROBE, Tables, list_records
from bigLSH.kernels.keys import LAST_KEY, as_postings, keys_in, rows_in
from bigLSH.searching.view import View
from bigLSH.store.manifest import Segment

Decoder = Callable[[int, np.ndarray], np.ndarray]
_RECORDS_A_CALL = 256


def records(
    view: View, decode: Decoder, stored: Tables, place: int, segment: Segment, table: int = 0
) -> Iterator[tuple[np.ndarray, list[np.ndarray]]]:
    """Runs of the records of the segment in that place: what each is filed under, and holds."""
    data, probes = view.snapshot.segment(segment).data, np.zeros(1 + _RECORDS_A_CALL, PROBE)
    probes[0]["table"], probes[0]["last_key"], probes[0]["filed_under"] = table, LAST_KEY, -1
    while count := list_records(stored, place, probes):
        if count < 0:
            raise view.snapshot.damage(segment.name)
        found = probes[1 : 1 + count]
        ends, starts = found["filed_under"].copy(), found["address"] - data.ctypes.data
        extents = zip(ends.tolist(), starts.tolist(), found["length"].tolist(), strict=True)
        yield ends, [decode(end, data[at : at + size]) for end, at, size in extents]


def postings(view: View, masked: RowBitmap, only_homes: bool = False) -> Iterator[np.ndarray]:
    """Runs of the unmasked rows' postings: each segment's by key, and then the later rows'."""
    family, manifest = view.family, view.manifest
    assert family is not None
    decode = family.codec.homes if only_homes else family.codec.postings
    for place, segment in enumerate(manifest.tables):
        for _, held in records(view, decode, view.tables, place, segment):
            own = np.concatenate(held)
            if (rows_in(own) >= segment.stop).any() or (keys_in(own) >= family.numbered_keys).any():
                raise view.snapshot.damage(segment.name)
            yield own[masked.lacks(rows_in(own))]
    rows = np.arange(manifest.indexed_rows, manifest.rows)
    if len(rows := rows[masked.lacks(rows)]):
        keys = family.hash(view.take(rows)).keys[: 1 if only_homes else None].astype(np.int64)
        yield np.sort(as_postings(keys, rows)[keys >= 0])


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

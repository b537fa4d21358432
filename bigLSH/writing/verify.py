"""Checking one commit: its bytes against their checksums, and its tables against its rows."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from bigLSH.errors import Damaged
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.btree import Tables
from bigLSH.kernels.keys import keys_in, rows_in
from bigLSH.kernels.request import ANY, Request, Selection
from bigLSH.resources import map_ahead
from bigLSH.searching import buckets, engine
from bigLSH.searching.engine import Plan
from bigLSH.searching.view import View
from bigLSH.store import disk, integrity
from bigLSH.store.manifest import Segment
from bigLSH.store.snapshot import Commit, Snapshot, load_latest
from bigLSH.writing import id_tables, tables
from bigLSH.writing.job import Job
from bigLSH.writing.segments import Content

# Another CPU may have rounded a few rows into the next bucket. Queries must still find those.
_ROUNDED_SHARE, _ROUNDED_ROWS = 0.01, 4


def verify(folder: Path, job: Job) -> dict[str, int]:
    def pin(commit: Commit) -> tuple[View | Damaged, integrity.Pinned]:
        pinned = integrity.pin_all(folder, commit.manifest)[1]
        try:
            view = View(Snapshot(folder, commit.manifest))
            view.pin()
        except Damaged as damage:  # the checks below can tell damaged sums from damaged data
            if not commit.is_current():
                raise
            return damage, pinned
        return view, pinned

    view, pinned = load_latest(folder, pin)
    for part, data, sums in pinned:
        integrity.check(folder, part, data, sums)
    if isinstance(view, Damaged):
        raise view
    _audit(
        view, id_tables.content(view), view.manifest.id_tables, view.ids.tables, job, np.zeros_like
    )
    if view.family:
        content = tables.content(view, view.family, job)
        _audit(view, content, view.manifest.tables, view.tables, job, lambda r: _are_found(view, r))
    return {"rows": view.live_rows, "bytes_checked": sum(len(data) for _, data, _ in pinned)}


def _audit(
    view: View,
    content: Content,
    listed: list[Segment],
    stored: Tables,
    job: Job,
    excused: Callable[[np.ndarray], np.ndarray],
) -> None:
    """Each row's keys, summed as they are stored and as they are hashed again, must agree."""
    for place, segment in enumerate(listed):
        whole, size = range(segment.start, segment.stop), job.budget.by_row_bytes // 4
        for rows in (whole[start : start + size] for start in range(0, len(whole), size)):
            sums = np.zeros(len(rows), np.uint32)
            for table in range(content.tables):
                for postings in _postings(view, content, stored, place, segment, table):
                    own = rows_in(postings) - rows.start
                    inside = (own >= 0) & (own < len(rows))
                    if not inside.all() and len(rows) == len(whole):
                        raise _misfiled(view, segment, int(own[~inside][0]) + rows.start)
                    np.add.at(sums, own[inside], _mixed(keys_in(postings[inside]), table))
            # A merge leaves out the rows that were deleted by then.
            is_due = (sums != 0) | view.deleted.lacks(np.arange(rows.start, rows.stop))
            blocks = list(content.blocks(rows))
            for block, hashed in zip(
                blocks, map_ahead(content.hash, blocks, job.threads), strict=True
            ):
                own = sums[block.start - rows.start : block.stop - rows.start]
                for line, keys in enumerate(hashed.keys):
                    own -= _mixed(keys, line % content.tables)
            astray = rows.start + np.flatnonzero(sums * is_due)
            if len(astray) <= _ROUNDED_SHARE * len(rows) + _ROUNDED_ROWS:
                astray = astray[excused(astray) == 0]
            if len(astray):
                raise _misfiled(view, segment, int(astray[0]))


def _mixed(keys: np.ndarray, table: int) -> np.ndarray:
    """0 for the negative key of a copy that was not made."""
    words = ((keys.astype(np.int64) + 1) * (2 * table + 1)).astype(np.uint32) * np.uint32(
        0x9E3779B1
    )
    return words ^ words >> 15


def _postings(
    view: View, content: Content, stored: Tables, place: int, segment: Segment, table: int
) -> Iterator[np.ndarray]:
    before, decode = -1, content.codec.postings
    for ends, records in buckets.records(view, decode, stored, place, segment, table):
        postings = np.concatenate(records)
        # A lookup goes to the first record filed at or after a posting, and trusts its key order.
        owners = np.repeat(np.arange(1, len(ends) + 1), [len(own) for own in records])
        lost = np.searchsorted(np.r_[before, ends], postings) != owners
        lost[1:] |= np.diff(keys_in(postings)) < 0
        if lost.any():
            raise _misfiled(view, segment, int(rows_in(postings[lost][0])))
        before = int(ends[-1])
        yield postings


def _are_found(view: View, rows: np.ndarray) -> np.ndarray:
    """Whether the tables lead a query at each row to that row."""
    family, found = view.family, np.zeros(len(rows), bool)
    assert family is not None
    for place, row in enumerate(rows if view.schema.kind == "vectors" else []):
        query = view.metric.as_queries(view.take(rows[place : place + 1]))
        itself = Selection(RowBitmap.empty(0), np.array([row]), True)
        request = Request(
            ANY, itself, 0.5, limit=view.metric.between(query, query, family.dim)[0, 0]
        )
        methods = family.methods(request, view)[:1]
        stats = engine.answer(view, query, Plan(request, methods)).stats[0]
        found[place] = stats["count"] and stats["method"] < len(methods)
    return found


def _misfiled(view: View, segment: Segment, row: int) -> Damaged:
    return disk.damaged(
        view.snapshot.folder / segment.name, f"does not file row {row} under its keys"
    )

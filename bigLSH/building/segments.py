"""Writing a segment: hash rows into sorted runs, and merge those into LMDB."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.building.job import Job
from bigLSH.building.sorting import Run, SpilledRun, merge
from bigLSH.families.base import Hashed, SortedBlocks
from bigLSH.resources import map_ahead
from bigLSH.store import disk, integrity
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Segment

_MERGE_RATIO = 2


@dataclass(frozen=True)
class Content:
    """What goes into a segment."""

    role: str
    tables: int
    payload_words: int
    blocks: Callable[[range], Iterator[range]]
    hash: Callable[[range], Hashed]
    records: Callable[[SortedBlocks, range, int], Iterator[tuple[int, Any]]]


def run_bytes(tables: int, payload_words: int) -> int:
    """For each row."""
    return 8 * tables + 4 * payload_words


def extend(draft: Draft, listed: list[Segment], first: int, content: Content, job: Job) -> None:
    """Cover the rows from `first` on, absorbing the last segments while they are no larger.

    Sizes then fall by half or more along the list. So n rows take at most log2(n) segments,
    and each row is written about log2(n) times in all.
    """
    start, stop = listed[-1].stop if listed else first, draft.manifest.rows
    while listed and listed[-1].stop - listed[-1].start < _MERGE_RATIO * (stop - start):
        # Earlier writes went by this segment, so damage to it must not vanish unnoticed.
        integrity.check_stored(draft.folder, listed[-1:])
        start = listed.pop().start
    listed.append(_write(draft, range(start, stop), content, job))
    draft.progress.pop("runs", None)


def _write(draft: Draft, rows: range, content: Content, job: Job) -> Segment:
    run_rows = max(1, job.budget // run_bytes(content.tables, content.payload_words))
    spilled = _resumed_runs(draft, content, job)
    start, run = rows.start + sum(run.count for run in spilled), None
    in_memory = not spilled and len(rows) <= run_rows
    try:
        with job.progress.phase(
            f"hashing {content.role}", len(rows), done=start - rows.start
        ) as advance:
            for first in range(start, rows.stop, run_rows):
                run = None  # freed before the next is made
                own = range(first, min(rows.stop, first + run_rows))
                run = _sorted_run(draft, own, content, job, advance)
                if not in_memory:
                    spilled.append(_spill(draft, run, job))
                    run = None
        with job.progress.phase(
            f"writing {content.role}", len(rows) * content.tables, "postings"
        ) as advance:

            def blocks(table: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
                for block in run.blocks(table) if run else merge(spilled, table, job.budget):
                    yield block
                    advance(len(block[0]))

            def records(table: int, page: int) -> Iterator[tuple[int, Any]]:
                return content.records(blocks(table), rows, page)

            segment = draft.write_segment(content.role, rows, content.tables, records)
    except BaseException as error:
        if isinstance(error, Exception) or not draft.resume_key:
            _remove_scratch(draft, job)
        raise
    _remove_scratch(draft, job)
    return segment


def _sorted_run(
    draft: Draft, rows: range, content: Content, job: Job, advance: Callable[[int], object]
) -> Run:
    run = Run.empty(rows, content.tables, content.payload_words)

    def hash_block(block: range) -> tuple[range, np.ndarray]:
        hashed = content.hash(block)
        run.fill(block, hashed.keys, hashed.payloads)
        return block, hashed.codes

    for block, codes in map_ahead(hash_block, content.blocks(rows), job.threads):
        if codes.shape[1]:
            column = draft.manifest.columns.get("codes")
            # Rows that are hashed again for a merge already have their codes.
            known = (column.rows if column else 0) - block.start
            draft.append("codes", codes[known:], draft.manifest.rows)
        advance(len(block))
    run.sort(job.threads)
    return run


def _scratch_folder(draft: Draft, job: Job) -> Path:
    """One in job.scratch for each index, so that its next sort clears what a killed one left."""
    if job.scratch:
        own = f"{draft.folder.stat().st_ino:x}-{zlib.crc32(bytes(draft.folder)):08x}"
        return job.scratch / f"biglsh-{own}.runs"
    return draft.folder / draft.progress["scratch"]


def _spill(draft: Draft, run: Run, job: Job) -> SpilledRun:
    if "scratch" not in draft.progress:
        draft.progress["scratch"] = draft.new_name("sort", "runs")
    folder = _scratch_folder(draft, job)
    disk.make_folder(folder)
    saved = draft.progress["runs"]
    spilled, checksum = run.spill(folder / str(len(saved)))
    saved.append([spilled.count, checksum])
    if draft.resume_key:
        disk.sync_all({spilled.path, folder})
    draft.checkpoint()
    return spilled


def _resumed_runs(draft: Draft, content: Content, job: Job) -> list[SpilledRun]:
    """The runs of an interrupted build, up to the first that did not survive."""
    runs: list[SpilledRun] = []
    saved = draft.progress.setdefault("runs", [])
    for number, (count, checksum) in enumerate(saved):
        path = _scratch_folder(draft, job) / str(number)
        if not path.exists() or disk.checksum(path) != checksum:
            break
        runs.append(SpilledRun(path, count, content.tables, content.payload_words))
    del saved[len(runs) :]
    return runs


def _remove_scratch(draft: Draft, job: Job) -> None:
    if job.scratch or "scratch" in draft.progress:
        disk.remove(_scratch_folder(draft, job))
    draft.progress.pop("scratch", None)

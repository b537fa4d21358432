"""Writing a segment: hash rows into sorted runs, and merge those into LMDB."""

import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bigLSH.codecs.base import Codec, Records, SortedBlocks
from bigLSH.dataset.schema import CODES
from bigLSH.families.base import Hashed
from bigLSH.resources import map_ahead
from bigLSH.store import disk, integrity
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Segment
from bigLSH.writing.job import Job
from bigLSH.writing.sorting import Run, SpilledRun, merge

_MERGE_RATIO = 2


@dataclass(frozen=True)
class Content:
    """What goes into a segment."""

    role: str
    codec: Codec
    blocks: Callable[[range], Iterator[range]]
    hash: Callable[[range], Hashed]
    tables: int = 1
    copies: int = 1
    records: Callable[[SortedBlocks, range, int], Records] | None = None  # if not the codec's own


def run_bytes(codec: Codec, tables: int, copies: int) -> int:
    """For each row."""
    return copies * (8 * tables + 4 * codec.payload_words)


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
    run_rows = max(
        1, job.budget.buffers // run_bytes(content.codec, content.tables, content.copies)
    )
    spilled = _resumed_runs(draft, content, job)
    start, run = rows.start + sum(saved[0] for saved in draft.progress["runs"]), None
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
        postings = content.tables * (len(run) if run else sum(own.count for own in spilled))
        with job.progress.phase(f"writing {content.role}", postings, "postings") as advance:

            def blocks(table: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
                for block in (
                    run.blocks(table) if run else merge(spilled, table, job.budget.buffers)
                ):
                    yield block
                    advance(len(block[0]))

            def records(table: int, page: int) -> Records:
                return (content.records or content.codec.records)(blocks(table), rows, page)

            segment = draft.write_segment(content.role, rows, content.tables, records)
    except BaseException as error:
        if isinstance(error, Exception) or not draft.resume_key:
            _remove_scratch(draft, job)
        raise
    _remove_scratch(draft, job)
    return replace(segment, postings=postings)


def _sorted_run(
    draft: Draft, rows: range, content: Content, job: Job, advance: Callable[[int], object]
) -> Run:
    run = Run(rows, content.tables, content.copies, content.codec.payload_words)

    def hash_block(block: range) -> tuple[range, np.ndarray | None]:
        hashed = content.hash(block)
        run.fill(block, hashed)
        return block, hashed.codes

    for block, codes in map_ahead(hash_block, content.blocks(rows), job.threads):
        if codes is not None:
            column = draft.manifest.columns.get(CODES[0])
            # Rows that are hashed again for a merge already have their codes.
            known = (column.rows if column else 0) - block.start
            draft.append(CODES[0], codes[known:], draft.manifest.rows)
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
    saved.append([len(run.rows), spilled.count, checksum])
    if draft.resume_key:
        disk.sync_all({spilled.path, folder})
    draft.checkpoint()
    return spilled


def _resumed_runs(draft: Draft, content: Content, job: Job) -> list[SpilledRun]:
    """The runs of an interrupted build, up to the first that did not survive."""
    runs: list[SpilledRun] = []
    saved = draft.progress.setdefault("runs", [])
    for number, (_, count, checksum) in enumerate(saved):
        path = _scratch_folder(draft, job) / str(number)
        if not path.exists() or disk.checksum(path) != checksum:
            break
        runs.append(SpilledRun(path, count, content.tables, content.codec.payload_words))
    del saved[len(runs) :]
    return runs


def _remove_scratch(draft: Draft, job: Job) -> None:
    if job.scratch or "scratch" in draft.progress:
        disk.remove(_scratch_folder(draft, job))
    draft.progress.pop("scratch", None)

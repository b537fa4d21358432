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
from bigLSH.store import disk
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
        start = listed.pop().start
    listed.append(_write(draft, range(start, stop), content, job))
    draft.progress.pop("runs", None)


def _write(draft: Draft, rows: range, content: Content, job: Job) -> Segment:
    run_rows = max(1, job.budget // run_bytes(content.tables, content.payload_words))
    spilled = _resumed_runs(draft, content)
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
            _remove_scratch(draft)
        raise
    _remove_scratch(draft)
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


def _spill(draft: Draft, run: Run, job: Job) -> SpilledRun:
    if "scratch" not in draft.progress:
        # One name an index, so that its next write reuses what a killed one left in job.scratch.
        own = f"biglsh-{zlib.crc32(bytes(draft.folder)):08x}.runs"
        folder = job.scratch / own if job.scratch else Path(draft.new_name("sort", "runs"))
        draft.progress["scratch"] = str(folder)
    folder = draft.folder / draft.progress["scratch"]
    disk.make_folder(folder)
    counts = draft.progress.setdefault("runs", [])
    spilled = run.spill(folder / str(len(counts)))
    counts.append(spilled.count)
    if draft.resume_key:
        disk.sync(spilled.path)
    draft.checkpoint()
    return spilled


def _resumed_runs(draft: Draft, content: Content) -> list[SpilledRun]:
    """The runs of an interrupted build, up to the first that did not survive."""
    runs: list[SpilledRun] = []
    for number, count in enumerate(draft.progress.get("runs", [])):
        path = draft.folder / draft.progress["scratch"] / str(number)
        run = SpilledRun(path, count, content.tables, content.payload_words)
        if not path.exists() or path.stat().st_size != run.size:
            break
        runs.append(run)
    draft.progress["runs"] = [run.count for run in runs]
    return runs


def _remove_scratch(draft: Draft) -> None:
    if "scratch" in draft.progress:
        disk.remove(draft.folder / draft.progress.pop("scratch"))

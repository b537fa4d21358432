"""Writing a segment: hash rows into sorted runs, and merge those into LMDB."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bigLSH import costs
from bigLSH.codecs.base import Codec, Records, SortedBlocks
from bigLSH.dataset.schema import CODES
from bigLSH.families.base import Hashed
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.metrics import Arrays
from bigLSH.resources import map_ahead
from bigLSH.store import disk, integrity
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import FORMAT_VERSION, Manifest, Segment
from bigLSH.writing.job import Job
from bigLSH.writing.sorting import Run, SpilledRun, merge

ROLES = TABLES, ID_TABLE = "tables", "id_table"
# A segment is merged with the later ones once it is less than this many times as large. A query
# pays for each segment of the tables, and so those are kept fewer.
_MERGE_RATIOS = {TABLES: 4, ID_TABLE: 2}
_MERGED_TO_NEW = 8  # rows that a write may hash again for each of its own


@dataclass(frozen=True)
class Content:
    """What goes into a segment."""

    role: str
    codec: Codec
    blocks: Callable[[range], Iterator[range]]
    hash: Callable[[range], Hashed]
    deleted: RowBitmap
    hashing_cost: float  # of a row, in nanoseconds
    tables: int = 1
    copies: int = 1
    records: Callable[[SortedBlocks, range, int], Records] | None = None  # if not the codec's own
    bounds: Callable[[], Arrays] = dict  # the model arrays that making records has changed

    def records_of(self, blocks: SortedBlocks, rows: range, page: int) -> Records:
        return (self.records or self.codec.records)(blocks, rows, page)

    @property
    def run_bytes(self) -> int:
        return run_bytes(self.codec, self.tables, self.copies)

    @property
    def posting_cost(self) -> float:
        """Of merging one and writing it."""
        return costs.SORTED_POSTING + costs.COPIED_BYTE * (8 + 4 * self.codec.payload_words)

    @property
    def row_cost(self) -> float:
        return self.hashing_cost + self.tables * self.copies * self.posting_cost


def run_bytes(codec: Codec, tables: int, copies: int) -> int:
    """For each row."""
    return copies * (8 * tables + 4 * codec.payload_words)


def run_rows(content: Content, job: Job) -> int:
    return max(1, job.budget.buffers // content.run_bytes)


def _listed(manifest: Manifest, role: str) -> list[Segment]:
    return manifest.tables if role == TABLES else manifest.id_tables


def unfiled(manifest: Manifest, role: str) -> range:
    """The rows that no segment covers yet."""
    listed, first = _listed(manifest, role), 0 if role == TABLES else manifest.implicit_ids
    return range(listed[-1].stop if listed else first, manifest.rows)


def place(manifest: Manifest, role: str, segment: Segment) -> None:
    """In the place of those that had its rows."""
    listed = _listed(manifest, role)
    others = [own for own in listed if not segment.start <= own.start < segment.stop]
    listed[:] = sorted([*others, segment], key=lambda own: own.start)


def due_for_merge(
    manifest: Manifest, role: str, spared: int = 0, stop: int = 0, most: float = math.inf
) -> range:
    """The rows of the last segments that should be one, with any new ones up to `stop`.

    It leaves the first `spared` alone, and those that upkeep is merging.
    """
    listed = _listed(manifest, role)
    tasks = (task for task in manifest.upkeep.get("tasks", ()) if task["kind"] == role)
    first = max((task["state"]["filing"]["stop"] for task in tasks), default=0)
    stop = stop or unfiled(manifest, role).start
    for own in listed[spared:]:
        is_small = own.stop - own.start < _MERGE_RATIOS[role] * (stop - own.stop)
        if is_small and own.start >= first and stop - own.start <= most:
            return range(own.start, stop)
    return range(0)


def extension(manifest: Manifest, content: Content) -> range:
    """The unfiled rows, with those of the last segments if they are soon merged."""
    rows, most = unfiled(manifest, content.role), math.inf  # format 1 cannot leave it to upkeep
    if manifest.version == FORMAT_VERSION:
        most = max(_MERGED_TO_NEW * len(rows), costs.UPKEEP_UNSLICED / content.row_cost)
    return due_for_merge(manifest, content.role, stop=rows.stop, most=most) or rows


def extend(draft: Draft, content: Content, job: Job) -> None:
    """Cover the unfiled rows, by a segment for their `extension` if there is room."""
    manifest, role = draft.manifest, content.role
    if (merged := extension(manifest, content)) != (rows := unfiled(manifest, role)):
        # Earlier writes went by these segments, so damage to them must not vanish unnoticed.
        absorbed = (own for own in _listed(manifest, role) if own.start in merged)
        integrity.check_stored(draft.folder, absorbed)
        with suppress(disk.NoRoom), draft.attempt():
            place(manifest, role, _write(draft, merged, content, job))
    if unfiled(manifest, role):
        place(manifest, role, _write(draft, rows, content, job))
    draft.save_model(content.bounds())
    draft.progress.pop("runs", None)


def _write(draft: Draft, rows: range, content: Content, job: Job) -> Segment:
    most = run_rows(content, job)
    spilled = _resumed_runs(draft, content, job)
    start, run = rows.start + sum(saved[0] for saved in draft.progress["runs"]), None
    in_memory = not spilled and len(rows) <= most
    try:
        with job.progress.phase(
            f"hashing {content.role}", len(rows), done=start - rows.start
        ) as advance:
            for first in range(start, rows.stop, most):
                run = None  # freed before the next is made
                own = range(first, min(rows.stop, first + most))
                run = sorted_run(draft, own, content, job, advance)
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
                return content.records_of(blocks(table), rows, page)

            segment = draft.write_segment(content.role, rows, content.tables, records)
    except BaseException as error:
        if isinstance(error, Exception) or not draft.resume_key:
            _remove_scratch(draft, job)
        raise
    _remove_scratch(draft, job)
    return replace(segment, postings=postings)


def sorted_run(
    draft: Draft, rows: range, content: Content, job: Job, advance: Callable[[int], object]
) -> Run:
    run = Run(rows, content.tables, content.copies, content.codec.payload_words)

    def hash_block(block: range) -> tuple[range, np.ndarray | None]:
        hashed = content.hash(block)
        is_filed = content.deleted.lacks(np.arange(block.start, block.stop))
        is_filed[0] |= block.start == rows.start  # a table cannot be empty
        if not is_filed.all():
            hashed = hashed._replace(keys=np.where(is_filed, hashed.keys, np.int64(-1)))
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

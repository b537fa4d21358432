"""Building an index: load the points, plan, write the tables, and commit."""

import hashlib
import itertools
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bigLSH.dataset.appending import side_bytes
from bigLSH.dataset.schema import POINTS
from bigLSH.errors import Damaged, InvalidInput
from bigLSH.families.base import Sample
from bigLSH.inputs import Block, Source
from bigLSH.metrics import METRICS
from bigLSH.settings import Settings
from bigLSH.store import disk
from bigLSH.store.claim import claimed
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import CHECKPOINT, Manifest
from bigLSH.store.recovery import read_checkpoint, tidy
from bigLSH.writing import id_tables, loading, planning, tables
from bigLSH.writing.job import Job


def build(
    source: Source, folder: Path, settings: Settings, reading: str, job: Job, overwrite: bool
) -> None:
    """`reading` describes how the source is read: a resumed build must read it the same way."""
    remedy = None if overwrite else "replace it with overwrite=True (--overwrite)"
    with claimed(folder, remedy, job.lock_timeout) as draft:
        draft.manifest = Manifest(asdict(settings), [Path(name).name for name in source.files])
        if source.fingerprint:
            described = repr((source.fingerprint, settings, reading))
            draft.resume_key = hashlib.sha256(described.encode()).hexdigest()
        resumed = _resume(draft, overwrite, job)
        try:
            _fill(draft, source, settings, job)
        except (InvalidInput, MemoryError) as error:
            # The same run would end the same way. Earlier work is kept for one with more memory.
            if not (resumed and isinstance(error, MemoryError)):
                disk.remove(folder / CHECKPOINT)
            raise
        draft.commit()


def _fill(draft: Draft, source: Source, settings: Settings, job: Job) -> None:
    progress, manifest = draft.progress, draft.manifest
    if not progress.get("loaded"):
        blocks = source.blocks(job.budget.block_bytes, progress.get("consumed", 0))
        head = list(itertools.islice(blocks, 1))
        if head and source.rows:
            _refuse_if_too_large(draft, source, head[0], settings, job)
        loading.load(draft, source, itertools.chain(head, blocks), job, lossy=False)
        if not manifest.rows and source.dim and source.dtype is not None:
            manifest.dim = source.dim
            if METRICS[settings.metric].kind == "vectors":
                draft.new_column(POINTS[0], np.zeros((0, source.dim), source.dtype), 0)
        progress["loaded"] = True
        if draft.resume_key:
            draft.checkpoint()
        draft.remove_outgrown()  # the tables may need their disk
    if not progress.get("ids_settled"):
        id_tables.index_ids(draft, job)
        id_tables.settle_ids(draft, source.files, 0, replace=False)
        progress["ids_settled"] = True
    tables.update(draft, job)


def _refuse_if_too_large(
    draft: Draft, source: Source, first: Block, settings: Settings, job: Job
) -> None:
    """Plan from the first block, before anything is copied."""
    assert source.rows is not None
    row_bytes = max(1, first.points.nbytes // len(first.points))
    needed = (source.rows - draft.manifest.rows) * (row_bytes + side_bytes(first) // len(first))
    if draft.manifest.rows:  # a resumed build's first block may be too small to plan from
        disk.require_space({draft.folder: needed}, "free some, and run the build again")
        return
    order = planning.random_stream(settings, 0).permutation(len(first.points))
    sample = Sample(first.points[order[: planning.sample_size(row_bytes)]], source.rows, source.dim)
    cost = planning.Cost.of(planning.plan_family(sample, settings), source.rows, job)
    cost.require(draft.folder, job, needed)


def _resume(draft: Draft, overwrite: bool, job: Job) -> bool:
    checkpoint = read_checkpoint(draft.folder)
    if checkpoint is None:
        return False
    manifest, state = checkpoint
    if state["key"] == draft.resume_key and manifest.version == draft.manifest.version:
        try:
            draft.resume(manifest, state["progress"])
        except Damaged:
            job.progress.say("the files of an interrupted build are damaged; starting afresh")
        else:
            job.progress.say(f"resuming an interrupted build, with {manifest.rows:,} rows loaded")
            return True
    elif state["key"] != draft.resume_key and not overwrite:
        raise InvalidInput(
            f"cannot resume the interrupted build in {draft.folder}: its files or options have "
            "changed; start afresh with overwrite=True (--overwrite)"
        )
    disk.remove(draft.folder / CHECKPOINT)
    tidy(draft.folder)
    return False

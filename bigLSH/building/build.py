"""Building an index: load the points, plan, write the tables, and commit."""

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bigLSH.building import planning, rows, tables
from bigLSH.building.job import Job
from bigLSH.errors import AlreadyExists, InvalidInput
from bigLSH.families.base import Sample
from bigLSH.inputs import Block, Source
from bigLSH.settings import Settings
from bigLSH.store import disk
from bigLSH.store.draft import CHECKPOINT, Draft, read_checkpoint, tidy, writing
from bigLSH.store.manifest import LOCK, MANIFEST, Manifest


def build(
    source: Source, folder: Path, settings: Settings, reading: str, job: Job, overwrite: bool
) -> None:
    """`reading` describes how the source is read: a resumed build must read it the same way."""
    with claimed(folder, overwrite, job.lock_timeout) as draft:
        draft.manifest = Manifest(asdict(settings), [Path(name).name for name in source.files])
        if source.fingerprint:
            described = repr((source.fingerprint, settings, reading))
            draft.resume_key = hashlib.sha256(described.encode()).hexdigest()
        _resume(draft, overwrite, job)
        try:
            _fill(draft, source, settings, job)
        except (InvalidInput, MemoryError):  # the same run would end the same way
            disk.remove(folder / CHECKPOINT)
            raise
        draft.commit()


def _fill(draft: Draft, source: Source, settings: Settings, job: Job) -> None:
    progress, manifest = draft.progress, draft.manifest
    if not progress.get("loaded"):
        blocks = source.blocks(job.block_bytes, progress.get("consumed", 0))
        head = list(itertools.islice(blocks, 1))
        if head and source.rows and source.rows > len(head[0].points):
            _refuse_if_too_large(draft, source, head[0], settings, job)
        rows.load(draft, source, itertools.chain(head, blocks), job, lossy=False)
        if not manifest.rows and source.dim and source.dtype is not None:
            manifest.dim = source.dim
            if settings.metric != "hamming":
                draft.new_column("points", np.zeros((0, source.dim), source.dtype), 0)
        progress["loaded"] = True
        if draft.resume_key:
            draft.checkpoint()
    if not progress.get("ids_settled"):
        rows.index_ids(draft, job)
        rows.settle_ids(draft, source, 0, replace=False)
        progress["ids_settled"] = True
    tables.update(draft, job)


def _refuse_if_too_large(
    draft: Draft, source: Source, first: Block, settings: Settings, job: Job
) -> None:
    """Plan from the first block, before anything is copied."""
    assert source.rows is not None
    row_bytes = max(1, first.points.nbytes // len(first.points))
    order = planning.random_stream(settings, 0).permutation(len(first.points))
    sample = Sample(first.points[order[: planning.sample_size(row_bytes)]], source.rows, source.dim)
    cost = planning.Cost.of(planning.plan_family(sample, settings), source.rows, job)
    cost.require(draft.folder, job, (source.rows - draft.manifest.rows) * row_bytes)


def _resume(draft: Draft, overwrite: bool, job: Job) -> None:
    checkpoint = read_checkpoint(draft.folder)
    if checkpoint is None:
        return
    manifest, state = checkpoint
    if state["key"] == draft.resume_key:
        draft.manifest, draft.progress = manifest, state["progress"]
        job.progress.say(f"resuming an interrupted build, with {manifest.rows:,} rows loaded")
    elif overwrite:
        disk.remove(draft.folder / CHECKPOINT)
        tidy(draft.folder)
    else:
        raise InvalidInput(
            f"cannot resume the interrupted build in {draft.folder}: its files or options have "
            "changed; start afresh with overwrite=True (--overwrite)"
        )


def _refuse_if_taken(folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        return
    if (folder / MANIFEST).is_file() and b'"bigLSH"' in _head(folder / MANIFEST):
        is_index = True
    elif (folder / LOCK).exists():
        is_index = (folder / MANIFEST).exists()
    elif folder.is_dir() and not any(folder.iterdir()):
        is_index = False
    else:
        raise AlreadyExists(f"{folder} exists and is not a bigLSH index; choose another path")
    if is_index and not overwrite:
        raise AlreadyExists(
            f"{folder} is already an index; replace it with overwrite=True (--overwrite)"
        )


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(b'{"format": "bigLSH"'))


@contextmanager
def claimed(folder: Path, overwrite: bool, lock_timeout: float) -> Iterator[Draft]:
    """A draft in a folder that is new, empty or ours. A failure that saves nothing leaves none."""
    with disk.explained(folder):
        _refuse_if_taken(folder, overwrite)
        created = [path for path in (folder, *folder.parents) if not path.exists()]
        disk.make_folder(folder)
        for path in created:
            disk.sync(path.parent)
    with writing(folder, lock_timeout) as draft:
        _refuse_if_taken(folder, overwrite)  # another build may have finished during the wait
        try:
            yield draft
        except BaseException:
            with suppress(OSError):
                tidy(folder)
                if [path.name for path in folder.iterdir()] == [LOCK]:
                    disk.remove(folder if created else folder / LOCK)
            raise

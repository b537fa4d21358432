"""Changing a live index. Each function is one commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from bigLSH import families
from bigLSH.dataset import appending
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import POINTS, QUERIES
from bigLSH.errors import InvalidInput
from bigLSH.families.learned.trials import MOST_GIVEN
from bigLSH.inputs import Block, Source
from bigLSH.searching.filters import RowFilter
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.store import disk
from bigLSH.store.draft import Draft, writing
from bigLSH.store.manifest import FORMAT_VERSION
from bigLSH.store.snapshot import Commit
from bigLSH.writing import copying, id_tables, loading, tables
from bigLSH.writing.job import Job
from bigLSH.writing.novelty import new_rows
from bigLSH.writing.upkeep import schedule


@contextmanager
def changing(folder: Path, job: Job) -> Iterator[Draft]:
    with disk.explained(folder):
        Commit(folder)  # a folder that is no index must not be locked and tidied
    with writing(folder, job.lock_timeout) as draft:
        draft.manifest, draft.tombstones = Commit(folder).manifest, job.tombstones
        draft.tried = job.tried.copy()
        job.tried.clear()  # after a failure they would know rows that were never committed
        try:
            with disk.explained(folder):
                yield draft
            for kind, snapshot in draft.tried.items():
                if schedule.has_journal(draft.manifest, kind):
                    job.tried[kind] = snapshot
        except disk.NoRoom:
            draft.manifest = Commit(folder).manifest
            schedule.make_room(draft)  # for the next try
            raise


def add(
    folder: Path,
    source: Source,
    metric: str,
    job: Job,
    lossy: bool,
    delete: np.ndarray | None,
    on_ids: Callable[[np.ndarray], object] | None,
    unless_within: float | None = None,
) -> np.ndarray | int:
    """With `delete`, even an empty one, this is an upsert.

    Return the new rows' ids; or pass them to `on_ids` in blocks, and return their number.
    """
    with changing(folder, job) as draft:
        manifest, first, deleted = draft.manifest, draft.manifest.rows, draft.manifest.deleted_rows
        if manifest.settings["metric"] != metric:
            raise InvalidInput(f"{folder} was just rebuilt for another metric; check the input")
        if source.rows and source.dim and POINTS[0] in manifest.columns:
            _require_room(draft, source.rows * manifest.columns[POINTS[0]].row_bytes)
        blocks = source.blocks(job.budget.block_bytes)
        if unless_within is not None:
            blocks = new_rows(draft, source, unless_within, lossy, job)
        if delete is not None:
            _mark_deleted(draft, delete)
            blocks = map(_with_ids, blocks)
        loading.load(draft, source, blocks, job, lossy)
        id_tables.index_ids(draft, job)
        id_tables.settle_ids(draft, source.files, first, replace=delete is not None)
        count = manifest.rows - first
        # Before upkeep, which may give the rows other numbers.
        added = id_tables.ids_from(draft, first) if on_ids is None else count
        new_ids = id_tables.id_blocks_from(draft, first) if on_ids else ()
        schedule.after_change(draft, job, max(count, manifest.deleted_rows - deleted))
        draft.commit()
        if on_ids:
            for ids in new_ids:
                on_ids(ids)
        return added


def _require_room(draft: Draft, size: int) -> None:
    require = partial(disk.require_space, {draft.folder: size}, "free some, or add fewer rows")
    try:
        require()
    except disk.NoRoom:
        schedule.make_room(draft)
        require()


def _with_ids(block: Block) -> Block:
    if block.ids is None:
        raise InvalidInput("upsert needs the id of each row; give ids (--ids or --id-column)")
    return block


def _mark_deleted(draft: Draft, ids: np.ndarray) -> int:
    return appending.mark_deleted(draft, Dataset(draft.snapshot()).ids.find(ids)[1])


def delete(folder: Path, doomed: np.ndarray | RowFilter, job: Job) -> int:
    """The rows with these ids, or those that pass a filter once the lock is held."""
    with changing(folder, job) as draft:
        if isinstance(doomed, RowFilter):
            blocks = doomed.row_blocks(Dataset(draft.snapshot()))
            count = sum(appending.mark_deleted(draft, rows) for rows in blocks)
        else:
            count = _mark_deleted(draft, doomed)
        if count:
            schedule.after_change(draft, job, count)
            draft.commit()
        return count


def trial_queries(view: View, batch: Points) -> np.ndarray:
    """Those that `calibrate` keeps."""
    folder = view.snapshot.folder
    family = view.family or families.choose(view.settings)
    if not family.is_calibrated or not isinstance(batch, np.ndarray):
        raise InvalidInput(f"{folder} proves its recall for any query; leave calibrate out")
    if not len(batch):
        raise InvalidInput("there is no query to calibrate on; give a few hundred")
    return batch[np.linspace(0, len(batch) - 1, min(len(batch), MOST_GIVEN)).astype(np.int64)]


def calibrate(folder: Path, queries: np.ndarray, job: Job) -> None:
    with changing(folder, job) as draft:
        manifest = draft.manifest
        if manifest.dim != queries.shape[1]:
            raise InvalidInput(f"{folder} has no rows of the queries' dimension; add some first")
        if manifest.version < FORMAT_VERSION:
            raise InvalidInput(f"{folder} has format {manifest.version}; compact it first")
        draft.append(QUERIES, queries, len(queries))
        schedule.after_new_queries(draft, job)
        draft.commit()


def compact(folder: Path, job: Job) -> None:
    """Write the live rows afresh. Only points, ids, fields and deletions need be intact."""
    with changing(folder, job) as draft:
        schedule.make_room(draft)
        copying.keep_live_rows(draft, job)
        tables.update(draft, job)
        draft.commit()

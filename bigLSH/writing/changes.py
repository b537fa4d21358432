"""Changing a live index. Each function is one commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bigLSH import families
from bigLSH.dataset import appending
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import ID_BYTES, POINTS, QUERIES, SOURCE_ROLES
from bigLSH.errors import Damaged, InvalidInput
from bigLSH.families.learned.trials import MOST_GIVEN
from bigLSH.inputs import Block, Source
from bigLSH.resources import format_size
from bigLSH.searching.filters import RowFilter
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.settings import Settings
from bigLSH.store import disk, integrity
from bigLSH.store.draft import Draft, writing
from bigLSH.store.manifest import FORMAT_VERSION, Manifest
from bigLSH.store.snapshot import Commit, Snapshot
from bigLSH.writing import fields, id_tables, loading, planning, tables
from bigLSH.writing.job import Job
from bigLSH.writing.novelty import new_rows


@contextmanager
def changing(folder: Path, job: Job) -> Iterator[Draft]:
    with disk.explained(folder):
        Commit(folder)  # a folder that is no index must not be locked and tidied
    with writing(folder, job.lock_timeout) as draft:
        draft.manifest, draft.tombstones = Commit(folder).manifest, job.tombstones
        yield draft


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
        manifest, first = draft.manifest, draft.manifest.rows
        if manifest.settings["metric"] != metric:
            raise InvalidInput(f"{folder} was just rebuilt for another metric; check the input")
        if source.rows and source.dim and POINTS[0] in manifest.columns:
            needed = source.rows * manifest.columns[POINTS[0]].row_bytes
            disk.require_space({folder: needed}, "free some, or add fewer rows")
        blocks = source.blocks(job.budget.block_bytes)
        if unless_within is not None:
            blocks = new_rows(draft, source, unless_within, lossy, job)
        if delete is not None:
            _mark_deleted(draft, delete)
            blocks = map(_with_ids, blocks)
        loading.load(draft, source, blocks, job, lossy)
        id_tables.index_ids(draft, job)
        id_tables.settle_ids(draft, source.files, first, replace=delete is not None)
        tables.update(draft, job)
        if on_ids is None:
            added = id_tables.ids_from(draft, first)
            draft.commit()
            return added
        new_ids = id_tables.id_blocks_from(draft, first)
        draft.commit()
        for ids in new_ids:  # still under the lock, so that no writer removes their files
            on_ids(ids)
        return manifest.rows - first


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
            tables.update(draft, job)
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
        tables.calibrate(draft, job)
        draft.commit()


def compact(folder: Path, job: Job) -> None:
    """Write the live rows afresh. Only points, ids, fields and deletions need be intact."""
    with changing(folder, job) as draft:
        old = draft.manifest
        roles = {*SOURCE_ROLES, *(role for own in old.fields.values() for role in own.roles)}
        sources = [column for role, column in old.columns.items() if role in roles]
        integrity.check_stored(folder, sources)
        data = Dataset(Snapshot(folder, old, checked=False))
        schema = data.schema
        _require_room(folder, data, sum(map(integrity.size_of, sources)), job)
        draft.manifest = Manifest(
            old.settings,
            old.sources,
            old.dim,
            next_id=old.next_id,
            skipped_rows=old.skipped_rows,
            coordinates=old.coordinates,
        )
        if not data.live_rows:
            appending.keep_schema(draft, schema)
        # Long ids take memory too, so they leave less of a block to the points.
        size = (
            job.budget.block_bytes * schema.row_bytes // (schema.row_bytes + schema.id_text_bytes)
        )
        with job.progress.phase("copying", old.live_rows) as advance:
            for live, points in data.live_blocks(size):
                appending.append(draft, points, data.ids.of(live), old.live_rows)
                draft.checkpoint_if_due()
                advance(len(live))
        fields.copy_live(data, draft, job.budget.block_bytes)
        if QUERIES in old.columns:
            draft.manifest.columns[QUERIES] = old.columns[QUERIES]
            draft.rewrite(QUERIES, old.columns[QUERIES].rows)
        id_tables.index_ids(draft, job)
        try:
            integrity.check_stored(folder, old.id_tables)
        except Damaged:
            id_tables.keep_last_of_each_id(draft)
        tables.update(draft, job)
        draft.commit()


def _require_room(folder: Path, data: Dataset, stored_bytes: int, job: Job) -> None:
    settings = Settings(**data.manifest.settings)
    family = planning.plan_family(planning.sample_of(data, settings), settings)
    cost = planning.Cost.of(family, data.live_rows, job)
    copied = stored_bytes * data.live_rows // max(1, data.manifest.rows)
    if data.manifest.deleted_rows or data.manifest.id_tables:
        copied += data.live_rows * ID_BYTES
    needed = format_size(copied + cost.kept + cost.scratch)
    job.progress.say(f"compacting needs about {needed} of free disk until it is done")
    cost.require(folder, job, copied, "free some, or put scratch on another disk")

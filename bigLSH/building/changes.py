"""Changing a live index. Each function is one commit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from bigLSH.building import planning, rows, tables
from bigLSH.building.job import Job
from bigLSH.errors import Damaged, InvalidInput
from bigLSH.families.base import Sample
from bigLSH.inputs import Block, Source
from bigLSH.resources import format_size
from bigLSH.searching.ids import Ids
from bigLSH.searching.view import View
from bigLSH.store import disk, integrity
from bigLSH.store.draft import Draft, writing
from bigLSH.store.manifest import Manifest
from bigLSH.store.snapshot import Commit


@contextmanager
def _changing(folder: Path, job: Job) -> Iterator[Draft]:
    with disk.explained(folder):
        Commit(folder)  # a folder that is no index must not be locked and tidied
    with writing(folder, job.lock_timeout) as draft:
        draft.manifest = Commit(folder).manifest
        yield draft


def add(
    folder: Path,
    source: Source,
    metric: str,
    job: Job,
    lossy: bool,
    delete: np.ndarray | None,
    on_ids: Callable[[np.ndarray], object] | None,
) -> np.ndarray | int:
    """With `delete`, even an empty one, this is an upsert.

    Return the new rows' ids; or pass them to `on_ids` in blocks, and return their number.
    """
    with _changing(folder, job) as draft:
        manifest, first = draft.manifest, draft.manifest.rows
        if manifest.settings["metric"] != metric:
            raise InvalidInput(f"{folder} was just rebuilt for another metric; check the input")
        if source.rows and source.dim and "points" in manifest.columns:
            needed = source.rows * manifest.columns["points"].row_bytes
            disk.require_space({folder: needed}, "free some, or add fewer rows")
        blocks = source.blocks(job.block_bytes)
        if delete is not None:
            _mark_deleted(draft, delete)
            blocks = map(_with_ids, blocks)
        rows.load(draft, source, blocks, job, lossy)
        rows.index_ids(draft, job)
        rows.settle_ids(draft, source, first, replace=delete is not None)
        tables.update(draft, job)
        if on_ids is None:
            added = rows.ids_from(draft, first)
            draft.commit()
            return added
        new_ids = rows.id_blocks_from(draft, first)
        draft.commit()
        for ids in new_ids:  # still under the lock, so that no writer removes their files
            on_ids(ids)
        return manifest.rows - first


def _with_ids(block: Block) -> Block:
    if block.ids is None:
        raise InvalidInput("upsert needs the id of each row; give ids (--ids or --id-column)")
    return block


def _mark_deleted(draft: Draft, ids: np.ndarray) -> int:
    found = np.unique(Ids(draft.snapshot()).find(ids)[1])
    if len(found):
        draft.append("deleted", found.astype(np.uint32))
    return len(found)


def delete(folder: Path, ids: np.ndarray, job: Job) -> int:
    with _changing(folder, job) as draft:
        count = _mark_deleted(draft, ids)
        if count:
            tables.update(draft, job)
            draft.commit()
        return count


def compact(folder: Path, job: Job) -> None:
    """Write the live rows afresh. Only the points, the ids and the deletions need be intact."""
    with _changing(folder, job) as draft:
        old, view = draft.manifest, View(draft.snapshot())
        sources = [column for role, column in old.columns.items() if role != "codes"]
        integrity.check_stored(folder, sources)
        _require_room(folder, view, sum(map(integrity.size_of, sources)), job)
        draft.manifest = Manifest(
            old.settings,
            old.sources,
            old.dim,
            next_id=old.next_id,
            skipped_rows=old.skipped_rows,
            coordinates=old.coordinates,
        )
        if not view.live_rows:
            _keep_types(draft, old)
        # Long ids take memory too, so they leave less of a block to the points.
        size = job.block_bytes * view.row_bytes // (view.row_bytes + rows.mean_text_bytes(old))
        with job.progress.phase("copying", old.live_rows) as advance:
            for live, points in view.live_blocks(size):
                rows.append(draft, points, view.ids.of(live), old.live_rows)
                draft.checkpoint_if_due()
                advance(len(live))
        rows.index_ids(draft, job)
        try:
            integrity.check_stored(folder, old.id_tables)
        except Damaged:
            rows.keep_last_of_each_id(draft)
        tables.update(draft, job)
        draft.commit()


def _keep_types(draft: Draft, old: Manifest) -> None:
    """An index that is left empty still has its type of points, and its kind of ids."""
    if "points" in old.columns and "offsets" not in old.columns:
        points = old.columns["points"]
        draft.new_column("points", np.zeros((0, *points.row_shape), points.dtype), 0)
    if "id_offsets" in old.columns:
        draft.append_ragged(("ids", "id_offsets"), np.zeros(0, np.uint8), np.zeros(1, np.int64), 0)


def _require_room(folder: Path, view: View, stored_bytes: int, job: Job) -> None:
    rng = planning.random_stream(view.settings, 0)
    chosen = rng.permutation(view.live_sample(planning.sample_size(view.row_bytes), rng))
    sample = Sample(view.take(chosen), view.live_rows, view.manifest.dim)
    cost = planning.Cost.of(planning.plan_family(sample, view.settings), view.live_rows, job)
    copied = stored_bytes * view.live_rows // max(1, view.manifest.rows)
    if view.manifest.deleted_rows or view.manifest.id_tables:
        copied += view.live_rows * rows.ID_BYTES
    needed = format_size(copied + cost.kept + cost.scratch)
    job.progress.say(f"compacting needs about {needed} of free disk until it is done")
    cost.require(folder, job, copied, "free some, or put scratch on another disk")

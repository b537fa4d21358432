"""Copying an index's live rows into a new one, which leaves the deleted rows' space behind."""

from collections.abc import Iterator

import numpy as np

from bigLSH.dataset import appending
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import ID_BYTES, QUERIES, SOURCE_ROLES
from bigLSH.errors import Damaged
from bigLSH.resources import format_size
from bigLSH.settings import Settings
from bigLSH.store import integrity
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import HASHING, STORED_ROWS, Column, Manifest
from bigLSH.store.snapshot import Snapshot
from bigLSH.writing import fields, id_tables, planning
from bigLSH.writing.job import Job


def sources_of(manifest: Manifest) -> list[Column]:
    """The columns from which all else can be made again."""
    roles = {*SOURCE_ROLES, *(role for own in manifest.fields.values() for role in own.roles)}
    return [column for role, column in manifest.columns.items() if role in roles]


def copied_bytes(manifest: Manifest) -> int:
    stored = sum(map(integrity.size_of, sources_of(manifest)))
    needs_ids = bool(manifest.deleted_rows or manifest.id_tables)
    return manifest.live_rows * (stored // max(1, manifest.rows) + ID_BYTES * needs_ids)


def emptied(manifest: Manifest) -> Manifest:
    """Of the present format, with no rows."""
    empty = manifest.copy()
    empty.take(Manifest({}), *STORED_ROWS, *HASHING, "layout", "upkeep")
    return empty


def copy_live(data: Dataset, draft: Draft, among: range, job: Job) -> Iterator[np.ndarray]:
    """Append the live rows among these, and give their old numbers on the way."""
    schema, first = data.schema, draft.manifest.rows
    # Long ids take memory too, so they leave less of a block to the points.
    size = job.budget.block_bytes * schema.row_bytes // (schema.row_bytes + schema.id_text_bytes)
    for live, points in data.live_blocks(size, among=among):
        appending.append(draft, points, data.ids.of(live), data.live_rows)
        draft.checkpoint_if_due()
        yield live
    fields.copy_live(data, draft, among, first, job.budget.block_bytes)


def keep_live_rows(draft: Draft, job: Job) -> None:
    """Leave the draft with just those, not yet hashed. Only its sources need be intact."""
    folder, old = draft.folder, draft.manifest.copy()
    integrity.check_stored(folder, sources_of(old))
    data = Dataset(Snapshot(folder, old, checked=False))
    _require_room(draft, data, job)
    draft.manifest = emptied(old)
    if not data.live_rows:
        appending.keep_schema(draft, data.schema)
    with job.progress.phase("copying", old.live_rows) as advance:
        for live in copy_live(data, draft, range(old.rows), job):
            advance(len(live))
    if QUERIES in old.columns:
        draft.manifest.columns[QUERIES] = old.columns[QUERIES]
        draft.rewrite(QUERIES, old.columns[QUERIES].rows)
    id_tables.index_ids(draft, job)
    try:
        integrity.check_stored(folder, old.id_tables)
    except Damaged:
        id_tables.keep_last_of_each_id(draft)


def _require_room(draft: Draft, data: Dataset, job: Job) -> None:
    settings, copied = Settings(**data.manifest.settings), copied_bytes(data.manifest)
    family = planning.plan_family(planning.sample_of(data, settings), settings)
    cost = planning.Cost.of(family, data.live_rows, job)
    needed = format_size(copied + cost.kept + cost.scratch)
    job.progress.say(f"compacting needs about {needed} of free disk until it is done")
    cost.require(draft.folder, job, copied, "free some, or put scratch on another disk")

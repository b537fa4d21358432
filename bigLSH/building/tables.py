"""Bringing a draft's hash tables up to date with its rows."""

from collections.abc import Iterator

import numpy as np

from bigLSH.building import planning, segments
from bigLSH.building.job import Job
from bigLSH.families.base import Family, Hashed, Sample
from bigLSH.kernels.hits import FETCHED, NEAREST, POSTINGS
from bigLSH.searching.engine import Request, answer
from bigLSH.searching.view import View
from bigLSH.store import integrity
from bigLSH.store.draft import Draft
from bigLSH.store.snapshot import read_points, row_ranges

_GROWTH_BEFORE_REPLAN = 2
_CHANGE_BEFORE_CALIBRATION = 0.05
# Up to this much waits outside the tables, and every query measures it exactly.
_TAIL_ROWS, _TAIL_BYTES = 128, 64 << 10
_HASHING_BLOCK_BYTES = 4 << 20


def update(draft: Draft, job: Job) -> None:
    manifest = draft.manifest
    view = View(draft.snapshot())
    if manifest.plan is None or manifest.rows >= _GROWTH_BEFORE_REPLAN * manifest.planned_rows:
        _plan_afresh(draft, view, job)
        view = View(draft.snapshot())
    if manifest.plan is None:
        return
    tail = manifest.rows - manifest.indexed_rows
    if not manifest.tables or tail > min(_TAIL_ROWS, _TAIL_BYTES // view.row_bytes):
        assert view.family is not None
        segments.extend(draft, manifest.tables, 0, _content(draft, view.family, job), job)
        if draft.resume_key:
            draft.checkpoint()
    changes = manifest.changes - manifest.calibrated_changes
    if changes > _CHANGE_BEFORE_CALIBRATION * manifest.live_rows:
        _calibrate(draft, job)


def _plan_afresh(draft: Draft, view: View, job: Job) -> None:
    manifest, settings = draft.manifest, view.settings
    if not view.live_rows:
        return
    if manifest.plan:  # the new model and codes must not be made from damaged points
        stored = [manifest.columns[r] for r in ("points", "offsets") if r in manifest.columns]
        integrity.check_stored(draft.folder, stored)
    rng = planning.random_stream(settings, 1)
    rows = rng.permutation(view.live_sample(planning.sample_size(view.row_bytes), rng))
    sample = Sample(view.take(rows), view.live_rows, manifest.dim)
    family = planning.plan_family(sample, settings)
    if family is None:
        return
    cost = planning.Cost.of(family, manifest.rows, job)
    job.progress.say(planning.describe(family.plan, cost))
    cost.require(draft.folder, job)
    with job.progress.phase("fitting", 1, "family") as advance:
        arrays = family.fit(sample, view, planning.random_stream(settings, 2), job.threads)
        advance(1)
    manifest.plan, manifest.planned_rows = family.plan, manifest.rows
    manifest.model, manifest.tables, manifest.calibrated_changes = {}, [], 0
    manifest.columns.pop("codes", None)
    draft.save_model(arrays)
    if draft.resume_key:
        draft.checkpoint()


def _content(draft: Draft, family: Family, job: Job) -> segments.Content:
    size = min(_HASHING_BLOCK_BYTES, job.budget // (4 * job.threads))

    def blocks(rows: range) -> Iterator[range]:
        return row_ranges(draft.folder, draft.manifest, rows, size, family.hashing_bytes)

    def hash_rows(rows: range) -> Hashed:
        return family.hash(read_points(draft.folder, draft.manifest, rows.start, rows.stop))

    shape = family.tables, family.payload_words
    return segments.Content("tables", *shape, blocks, hash_rows, family.records)


def _calibrate(draft: Draft, job: Job) -> None:
    view = View(draft.snapshot())
    assert view.family is not None
    # With fewer rows left than a family trains on, queries scan.
    if view.family.promise == "measured" and view.live_rows >= view.family.least_rows:
        with job.progress.phase("calibrating", None, "queries") as advance:

            def find(
                queries: np.ndarray, k: int, rule: np.ndarray
            ) -> tuple[np.ndarray, np.ndarray, float]:
                request = Request(NEAREST, k, rule, view.everything, threads=job.threads)
                hits = answer(view, queries, request)
                advance(len(queries))
                read = hits.tally[:, [POSTINGS, FETCHED]].sum() / len(queries) / view.manifest.rows
                return hits.rows.reshape(-1, k), hits.distances.reshape(-1, k), read

            draft.save_model(view.family.calibrate(view, find, draft.manifest.planned_rows))
    draft.manifest.calibrated_changes = draft.manifest.changes

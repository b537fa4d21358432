"""Bringing a draft's hash tables up to date with its rows."""

from collections.abc import Iterator

from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import CODES, Schema
from bigLSH.families.base import Family, Hashed, Method
from bigLSH.kernels.ranking import Hits
from bigLSH.kernels.request import Request
from bigLSH.searching import engine
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.settings import Settings
from bigLSH.store import integrity
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import FORMAT_VERSION, LAYOUT, Manifest
from bigLSH.writing import id_tables, planning, segments
from bigLSH.writing.job import Job

_GROWTH_BEFORE_REPLAN = 2
_CHANGE_BEFORE_CALIBRATION = 0.05
# Up to this much waits outside the tables, and every query measures it exactly.
_TAIL_ROWS, _TAIL_BYTES = 128, 64 << 10


def update(draft: Draft, job: Job) -> None:
    manifest = draft.manifest
    if manifest.live_rows and _needs_plan(manifest):
        _plan_afresh(draft, job)
    if manifest.plan is None:
        return
    tail = manifest.rows - manifest.indexed_rows
    if not manifest.tables or tail > min(_TAIL_ROWS, _TAIL_BYTES // Schema.of(manifest).row_bytes):
        view = View(draft.snapshot())
        assert view.family is not None
        segments.extend(draft, manifest.tables, 0, content(view, view.family, job), job)
        draft.save_model(view.family.bounds())
        if draft.resume_key:
            draft.checkpoint()
    if _needs_calibration(manifest):
        calibrate(draft, job)


def _needs_plan(manifest: Manifest) -> bool:
    if manifest.plan is None or manifest.rows >= _GROWTH_BEFORE_REPLAN * manifest.planned_rows:
        return True
    # Format 1's stop rule cannot be measured again, so its tables make way for new ones.
    return manifest.version == 1 and "thresholds" in manifest.model and _needs_calibration(manifest)


def _needs_calibration(manifest: Manifest) -> bool:
    changes = manifest.changes - manifest.calibrated_changes
    return changes > _CHANGE_BEFORE_CALIBRATION * manifest.live_rows


def _plan_afresh(draft: Draft, job: Job) -> None:
    manifest, settings = draft.manifest, Settings(**draft.manifest.settings)
    sample = planning.sample_of(Dataset(draft.snapshot()), settings)
    family = planning.plan_family(sample, settings)
    if family is None:
        return
    cost = planning.Cost.of(family, manifest.rows, job)
    job.progress.say(planning.describe(family, cost))
    cost.require(draft.folder, job)
    manifest.plan, manifest.model, manifest.tables = None, {}, []
    manifest.columns.pop(CODES[0], None)
    if manifest.version < FORMAT_VERSION:
        _upgrade(draft, job)
    with job.progress.phase("fitting", 1, "family") as advance:
        data, rng = Dataset(draft.snapshot()), planning.random_stream(settings, 2)
        draft.save_model(family.fit(sample, data, rng, job.threads))
        advance(1)
    manifest.plan, manifest.planned_rows, manifest.calibrated_changes = (
        family.plan,
        manifest.rows,
        0,
    )
    if draft.resume_key:
        draft.checkpoint()


def _upgrade(draft: Draft, job: Job) -> None:
    """New tables are of the present format, and so all else must be."""
    manifest = draft.manifest
    integrity.check_stored(draft.folder, manifest.id_tables)
    manifest.layout, manifest.id_tables = dict(LAYOUT), []
    for role, column in list(manifest.columns.items()):
        draft.rewrite(role, column.rows)
    id_tables.index_ids(draft, job)


def content(data: Dataset, family: Family, job: Job) -> segments.Content:
    size = job.budget.hashing_bytes(job.threads)

    def blocks(rows: range) -> Iterator[range]:
        for run in data.points.runs(rows, size, family.hashing_bytes):
            data.points.read_ahead(run)
            yield run

    def hash_rows(rows: range) -> Hashed:
        return family.hash(data.points.run(rows))

    shape = family.tables, family.copies, family.records
    return segments.Content("tables", family.codec, blocks, hash_rows, *shape)


def calibrate(draft: Draft, job: Job) -> None:
    view = View(draft.snapshot())
    family = view.family
    # With fewer rows left than a family trains on, queries scan.
    if family and family.is_calibrated and view.live_rows >= family.least_rows:
        with job.progress.phase("calibrating", None, "queries") as advance:

            def answer(queries: Points, request: Request, methods: list[Method]) -> Hits:
                hits = engine.answer(view, queries, engine.plan(view, request, methods))
                advance(len(queries))
                return hits

            draft.save_model(family.calibrate(view, answer, job.threads))
    draft.manifest.calibrated_changes = draft.manifest.changes

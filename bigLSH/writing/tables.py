"""Bringing a draft's hash tables up to date with its rows."""

from collections.abc import Callable, Iterator
from functools import partial

from bigLSH import costs
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import CODES, Schema
from bigLSH.families import FAMILIES
from bigLSH.families.base import Answering, Family, Hashed, Method
from bigLSH.families.steps import UNBROKEN, Steps
from bigLSH.kernels.ranking import Hits
from bigLSH.kernels.request import Request
from bigLSH.metrics import Arrays
from bigLSH.searching import engine
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.settings import Settings
from bigLSH.store import integrity
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import FORMAT_VERSION, HASHING, LAYOUT, Manifest
from bigLSH.writing import id_tables, planning, segments
from bigLSH.writing.job import Job

GROWTH_BEFORE_REPLAN = 2
CHANGE_BEFORE_CALIBRATION = 0.05
# Up to this much waits outside the tables, and every query measures it exactly.
_TAIL_ROWS, _TAIL_BYTES = 128, 64 << 10


def update(draft: Draft, job: Job) -> None:
    """All at once."""
    if needs_plan(draft.manifest):
        plan_afresh(draft, job)
    file_rows(draft, job)
    if needs_calibration(draft.manifest):
        calibrate(draft, job)


def has_long_tail(manifest: Manifest) -> bool:
    tail, row_bytes = manifest.rows - manifest.indexed_rows, Schema.of(manifest).row_bytes
    return not manifest.tables or tail > min(_TAIL_ROWS, _TAIL_BYTES // row_bytes)


def file_rows(draft: Draft, job: Job) -> None:
    if draft.manifest.plan and has_long_tail(draft.manifest):
        segments.extend(draft, content_of(draft, segments.TABLES, job), job)
        if draft.resume_key:
            draft.checkpoint()


def needs_plan(manifest: Manifest) -> bool:
    if not manifest.live_rows:
        return False
    is_outgrown = manifest.rows >= GROWTH_BEFORE_REPLAN * manifest.planned_rows
    if manifest.plan is None or is_outgrown or manifest.needs_fresh_plan:
        return True
    # Format 1's stop rule cannot be measured again, so its tables make way for new ones.
    return manifest.version == 1 and "thresholds" in manifest.model and needs_calibration(manifest)


def has_changed_much(manifest: Manifest, since: int) -> bool:
    return manifest.changes - since > CHANGE_BEFORE_CALIBRATION * manifest.live_rows


def needs_calibration(manifest: Manifest) -> bool:
    is_measured = manifest.plan is not None and FAMILIES[manifest.plan["family"]].is_calibrated
    is_due = has_changed_much(manifest, manifest.calibrated_changes) or has_older_rule(manifest)
    return is_measured and is_due


def has_older_rule(manifest: Manifest) -> bool:
    """Whether buckets have been split or merged since the stop rule was measured."""
    return manifest.calibrated_changes < manifest.rebalanced_changes


def note_unevenness(draft: Draft) -> None:
    """It is looked for about as often as the stop rule is checked, once the rows are filed."""
    manifest, plan = draft.manifest, draft.manifest.plan
    if not (plan and manifest.version == FORMAT_VERSION and FAMILIES[plan["family"]].is_calibrated):
        return
    sized = max(manifest.sized_changes, manifest.planned_rows)
    if has_changed_much(manifest, sized) and not manifest.is_uneven:
        family = calibrated_family(view := View(draft.snapshot()))
        manifest.is_uneven = family is not None and family.is_uneven(view)
        manifest.sized_changes = manifest.changes


def plan_afresh(draft: Draft, job: Job, steps: Steps = UNBROKEN) -> None:
    manifest, settings = draft.manifest, Settings(**draft.manifest.settings)
    sample = planning.sample_of(Dataset(draft.snapshot()), settings)
    family = planning.plan_family(sample, settings)
    if family is None:
        return
    family.steps, cost = steps, planning.Cost.of(family, manifest.rows, job)
    job.progress.say(planning.describe(family, cost))
    cost.require(draft.folder, job)
    manifest.take(Manifest({}), *HASHING)
    manifest.columns.pop(CODES[0], None)
    if manifest.version < FORMAT_VERSION:
        _upgrade(draft, job)
    with job.progress.phase("fitting", 1, "family") as advance:
        data, rng = Dataset(draft.snapshot()), planning.random_stream(settings, 2)
        draft.save_model(family.fit(sample, data, rng, job.threads))
        advance(1)
    manifest.plan, manifest.planned_rows = family.plan, manifest.rows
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

    hashing = family.build_nanoseconds(data.manifest.rows, data.schema.row_bytes)
    cost = (
        hashing / max(1, data.manifest.rows) + family.tables * family.copies * costs.SORTED_POSTING
    )
    records = partial(family.records, filed=data.manifest.indexed_rows)
    own = family.tables, family.copies, records, family.bounds
    return segments.Content(
        segments.TABLES, family.codec, blocks, hash_rows, data.deleted, cost, *own
    )


def content_of(draft: Draft, role: str, job: Job) -> segments.Content:
    view = View(draft.snapshot())
    if role == segments.ID_TABLE:
        return id_tables.content(view)
    assert view.family is not None
    return content(view, view.family, job)


def calibrated_family(view: View) -> Family | None:
    """With fewer rows left than a family trains on, queries scan."""
    family = view.family
    return (
        family if family and family.is_calibrated and view.live_rows >= family.least_rows else None
    )


def answering(view: View, advance: Callable[[int], object] = lambda _: None) -> Answering:
    def answer(queries: Points, request: Request, methods: list[Method]) -> Hits:
        hits = engine.answer(view, queries, engine.plan(view, request, methods))
        advance(len(queries))
        return hits

    return answer


def calibrate(draft: Draft, job: Job) -> None:
    view = View(draft.snapshot())
    if family := calibrated_family(view):
        draft.save_model(measured_rule(view, family, job, UNBROKEN))
    draft.manifest.calibrated_changes = draft.manifest.changes


def measured_rule(view: View, family: Family, job: Job, steps: Steps) -> Arrays:
    with job.progress.phase("calibrating", None, "queries") as advance:
        family.steps = steps
        return family.calibrate(view, steps.answering(answering(view, advance)), job.threads)

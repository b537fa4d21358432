"""How much upkeep a write does, and which. It is all part of that write's one commit.

A write that changes a share of the rows earns `_PACE` times that share of a rebuild's cost, and the
cost of merging its rows.
"""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from bigLSH import costs
from bigLSH.errors import Damaged, NotEnoughMemory
from bigLSH.progress import LOG, Progress
from bigLSH.searching.view import View
from bigLSH.store import disk
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import FORMAT_VERSION, UPKEEP_SCHEME, Manifest, as_plain
from bigLSH.writing import copying, tables
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import filing, owed, recalibration, renewal
from bigLSH.writing.upkeep.tasks import Allowance, Paused, Task

_PACE = 5
_LATE = 1.3  # times the waste that calls for a renewal: then the pace doubles, to spare the disk
_HASHED_A_DOUBLING = 1.5  # times that a row is merged while its segment grows to twice the size
_MOST_SLICES = 2000  # of a rebuild; smaller shares are saved up
_REMEDY = "free some, and later writes will do it"


def after_change(draft: Draft, job: Job, changed: int) -> None:
    """Hash the new rows of a write that added, replaced or deleted so many, and do its upkeep."""
    manifest = draft.manifest
    share = changed / max(1, manifest.live_rows)
    has_slices = manifest.plan is not None and manifest.version == FORMAT_VERSION
    if not has_slices or _PACE * share >= 1 or owed.is_overdue(manifest):
        return _all_at_once(draft, job)
    tables.file_rows(draft, job)
    _note_unevenness(draft)
    if not (manifest.upkeep.get("tasks") or owed.due(manifest)):
        manifest.upkeep = {}
        return None
    rebuild, merges = _costs(View(draft.snapshot()), job)
    if rebuild <= costs.UPKEEP_UNSLICED:
        return _all_at_once(draft, job)
    pace = _PACE * (1 + owed.is_mostly_waste(manifest, _LATE))
    credit = manifest.upkeep.get("credit", 0) + round(share * (pace * rebuild + merges))
    manifest.upkeep = manifest.upkeep | {"scheme": UPKEEP_SCHEME, "credit": credit}
    if credit >= max(costs.UPKEEP_UNSLICED, rebuild / _MOST_SLICES):
        _Slice(draft, replace(job, progress=Progress()), share).run(Allowance(credit))
    return None


def make_room(draft: Draft) -> None:
    """Give up all saved work, for a write that needs its disk."""
    names, draft.manifest.upkeep = draft.manifest.upkeep.get("files", ()), {}
    draft.discard(names)


def after_new_queries(draft: Draft, job: Job) -> None:
    """Measure the stop rule with them, in place of any trials that are under way.

    A renewal is done at once: its trials would begin again at each call, and might never end.
    """
    upkeep = draft.manifest.upkeep
    others = [task for task in upkeep.get("tasks", ()) if task["kind"] != owed.CALIBRATION]
    if any(task["kind"] == owed.RENEWAL for task in others):
        draft.manifest.calibrated_changes = 0  # due, even if the renewal cannot be done
        _all_at_once(draft, job)
        if not tables.needs_calibration(draft.manifest):  # else it is tried again, to raise why
            return
    elif upkeep.get("tasks"):
        draft.manifest.upkeep = upkeep | {"tasks": others}
    tables.calibrate(draft, job)


def has_journal(manifest: Manifest, kind: str) -> bool:
    tasks = manifest.upkeep.get("tasks", ())
    return any(own["kind"] == kind and "journal" in own["scratch"]["columns"] for own in tasks)


def _note_unevenness(draft: Draft) -> None:
    """Not until the last splits have had their trials, which more splits would cut short."""
    if not tables.has_older_rule(draft.manifest):
        tables.note_unevenness(draft)


def _costs(view: View, job: Job) -> tuple[float, float]:
    """Of a rebuild, and of the sliced merges that as many rows again would call for."""
    assert view.family is not None
    rows, copied = view.live_rows, costs.COPIED_BYTE * copying.copied_bytes(view.manifest)
    hashed = rows * tables.content(view, view.family, job).row_cost
    rebuild = copied + hashed + view.family.calibration_nanoseconds(rows)
    doublings = math.log2(max(1, min(rows / 1024, hashed / costs.UPKEEP_UNSLICED)))
    return rebuild, hashed * doublings * _HASHED_A_DOUBLING


def _lacked_by(draft: Draft, work: Callable[[], object]) -> str | None:
    """Do the work; or undo it, and say what it lacked."""
    try:
        with draft.attempt():
            work()
    except (disk.NoRoom, NotEnoughMemory) as lack:
        LOG.info("%s is left without its upkeep: %s", draft.folder, lack)
        return str(lack)
    return None


def _all_at_once(draft: Draft, job: Job) -> None:
    def rebalance() -> None:
        task = renewal.begin(draft.manifest)
        disk.require_space({draft.folder: renewal.disk_bytes(draft, task, job)}, _REMEDY)
        renewal.go_on(draft, task, Allowance(math.inf), job)

    def renew() -> None:
        if owed.renewal_copies(draft.manifest):
            copying.keep_live_rows(draft, job)
        if draft.manifest.live_rows:
            tables.plan_afresh(draft, job)
        tables.file_rows(draft, job)

    make_room(draft)
    if not owed.needs_whole_renewal(draft.manifest):
        tables.file_rows(draft, job)
        tables.note_unevenness(draft)
    lacks = _lacked_by(draft, rebalance) if owed.needs_only_rebalancing(draft.manifest) else None
    if owed.needs_whole_renewal(draft.manifest):  # as it may have turned out to
        lacks = _lacked_by(draft, renew)
    tables.file_rows(draft, job)
    manifest = draft.manifest
    # Format 1's stop rule is measured only by a renewal.
    if tables.needs_calibration(manifest) and not (lacks and manifest.version < FORMAT_VERSION):
        lacks = _lacked_by(draft, partial(tables.calibrate, draft, job)) or lacks
    if lacks and manifest.version == FORMAT_VERSION:
        manifest.upkeep = {"scheme": UPKEEP_SCHEME, "lacks": lacks}


class _Slice:
    def __init__(self, draft: Draft, job: Job, share: float) -> None:
        self._draft, self._job = draft, job
        # What one write has changed so much may not wait for later ones, which may not come.
        self._is_urgent = share > tables.CHANGE_BEFORE_CALIBRATION
        # A write that gave a task's files up may then have failed.
        tasks, found = (
            map(Task.load, draft.manifest.upkeep.get("tasks", ())),
            os.listdir(draft.folder),
        )
        self._tasks = [task for task in tasks if task.files().issubset(found)]
        self._lacks: str | None = None

    def run(self, allowance: Allowance) -> None:
        """Tasks take turns, and a new one goes first."""
        manifest, draft = self._draft.manifest, self._draft
        manifest.upkeep = {"tasks": [{"kind": own.kind, "state": own.state} for own in self._tasks]}
        self._tasks[:0] = map(self._begun, owed.due(manifest))
        for task in list(self._tasks):
            if allowance.left > 0 and task in self._tasks and not self._waits(task):
                self._tasks.remove(task)
                self._give_turn(task, allowance)
        if self._is_urgent and tables.needs_calibration(manifest):
            self._calibrate_now()
        _note_unevenness(draft)
        files = {name for task in self._tasks for name in task.files()}
        saved = {"tasks": as_plain(self._tasks), "files": sorted(files)}
        saved |= {"credit": round(min(0, allowance.left)), "lacks": self._lacks}
        saved["bytes"] = draft.bytes_of(files - {part.name for part in manifest.parts()})
        manifest.upkeep = {"scheme": UPKEEP_SCHEME} | saved if self._tasks or self._lacks else {}

    @property
    def _awaits_new_rule(self) -> bool:
        renewals = (task for task in self._tasks if task.kind == owed.RENEWAL)
        return not all(map(renewal.inherits_rule, renewals))

    def _waits(self, task: Task) -> bool:
        """Trials would be cut short by a local renewal, and an urgent write has its own."""
        if task.kind != owed.CALIBRATION:
            return False
        is_rebalancing = any(map(renewal.inherits_rule, self._tasks))
        return self._is_urgent or (task.state["is_checked"] and is_rebalancing)

    def _calibrate_now(self) -> None:
        """In place of trials that began on fewer rows. If their check failed, that stands."""
        task = self._begun(owed.CALIBRATION)
        for earlier in [own for own in self._tasks if own.kind == owed.CALIBRATION]:
            task.state["is_checked"] |= earlier.state["is_checked"]
            self._tasks.remove(earlier)
        self._give_turn(task, Allowance(math.inf))

    def _begun(self, kind: str) -> Task:
        manifest = self._draft.manifest
        if kind in (owed.RENEWAL, owed.CALIBRATION):
            return (renewal if kind == owed.RENEWAL else recalibration).begin(manifest)
        filing.begin(task := Task(kind, Manifest({})), kind, owed.merge_of(manifest, kind))
        return task

    def _give_turn(self, task: Task, allowance: Allowance) -> None:
        """If it pauses, it joins the end of the queue. If it fails, it will be begun again."""

        def work() -> None:
            try:
                self._go_on(task, allowance)
            except Paused:
                self._tasks.append(task)

        draft, files = self._draft, task.files()
        try:
            if not (lacks := _lacked_by(draft, work)):
                return
            self._lacks = lacks
        except Damaged as damage:
            if any(part.name in str(damage) for part in draft.manifest.parts()):
                raise
            LOG.warning("unfinished upkeep is dropped: %s", damage)
        draft.discard(files.difference(*(other.files() for other in self._tasks)))

    def _go_on(self, task: Task, allowance: Allowance) -> None:
        draft, job = self._draft, self._job
        if task.kind == owed.CALIBRATION:
            recalibration.go_on(draft, task, allowance, job, self._awaits_new_rule)
        elif task.kind == owed.RENEWAL:
            self._require(task, renewal.disk_bytes(draft, task, job))
            if renewal.go_on(draft, task, allowance, job):
                self._tasks.clear()
        else:
            content, state = tables.content_of(draft, task.kind, job), task.state["filing"]
            self._require(task, 2 * (state["stop"] - state["start"]) * content.run_bytes)
            filing.go_on(draft, task, content, allowance, job)

    def _require(self, task: Task, size: int) -> None:
        """A task that could not finish would only take the disk that writes need."""
        draft = self._draft
        taken = draft.bytes_of(task.files() - {part.name for part in draft.manifest.parts()})
        # Meanwhile writes add rows, to the index and to its successor.
        needed = size - taken if taken else round(size * (1 + 2 / _PACE))
        disk.require_space({draft.folder: needed}, _REMEDY)

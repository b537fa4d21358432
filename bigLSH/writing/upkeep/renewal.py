"""Building an index's successor beside it, a slice with each write, and switching to it.

The successor has a fresh plan and, where that frees space, its own copy of the live rows. It
catches up with the index between its phases, and no query sees it before the switch. This is
global rebuilding (Overmars, 1983). A local one keeps the plan but for some buckets: rebalancing.py.
"""

from typing import Any

import numpy as np

from bigLSH import costs
from bigLSH.dataset import appending
from bigLSH.dataset.attribute import Attribute
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import CODES, QUERIES
from bigLSH.searching.view import View
from bigLSH.store.draft import Draft
from bigLSH.store.integrity import size_of
from bigLSH.store.manifest import HASHING, STORED_ROWS, Manifest
from bigLSH.writing import copying, segments, tables
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import filing, owed, rebalancing, recalibration
from bigLSH.writing.upkeep.journal import journaled
from bigLSH.writing.upkeep.tasks import Allowance, Task

_ORIGINS = "origins"  # each copied row's number in the index


def begin(manifest: Manifest) -> Task:
    if not owed.needs_only_rebalancing(manifest):
        return _whole(manifest)
    successor = manifest.copy()
    successor.upkeep = {}
    state = {"copied": None, "is_calibrated": True, "inherits_rule": True, "lags": False}
    return Task(owed.RENEWAL, successor, state=state)


def _whole(manifest: Manifest) -> Task:
    copied = {"rows": 0, "deletions": manifest.deleted_rows}
    state: dict[str, Any] = {
        "copied": copied if owed.renewal_copies(manifest) else None,
        "is_calibrated": False,
        "inherits_rule": False,
    }
    # Trials take half as long on one segment. So where rows are only being replaced, the successor
    # falls behind until it is calibrated, and is checked once it has caught up.
    state["lags"] = owed.is_mostly_waste(manifest) and not tables.needs_plan(manifest)
    return Task(owed.RENEWAL, copying.emptied(manifest), state=state)


def disk_bytes(task: Task, manifest: Manifest, content: segments.Content) -> int:
    """About the most that it takes."""
    hashed = sum(map(size_of, manifest.tables)) + manifest.rows * content.codec.code_bytes
    kept = hashed * manifest.live_rows // manifest.rows
    copy = copying.copied_bytes(manifest) if task.state["copied"] else 0
    return copy + kept + manifest.live_rows * content.run_bytes


def go_on(draft: Draft, task: Task, allowance: Allowance, job: Job) -> bool:
    """Until it ends. Return whether it has switched to the successor."""
    index, successor = draft.manifest, task.subject
    if "filing" in task.state or "journal" in task.scratch.columns:
        with draft.working_on(successor):
            _next_phase(draft, task, allowance, job)
    while True:
        if index.plan and task.state.get("is_needless"):
            index.plan = tables.as_even(index.plan)
            return False
        if not (task.state["lags"] and successor.plan and not task.state["is_calibrated"]):
            _catch_up(draft, task, allowance, job)
        with draft.working_on(successor):
            if not _next_phase(draft, task, allowance, job):
                view = View(draft.snapshot())
                view.pin()  # which raises if a file has been lost
                view.fields.pin()
                break
    index.take(successor, *STORED_ROWS, *HASHING)
    return True


def _next_phase(draft: Draft, task: Task, allowance: Allowance, job: Job) -> bool:
    """Whether there was one."""
    successor, state = task.subject, task.state
    if tables.is_uneven(successor) or "carrying" in state:
        rebalance = rebalancing.go_on if "carrying" in state else rebalancing.begin
        if not rebalance(draft, task, allowance, job):
            whole = _whole(successor)
            successor.take(whole.subject)
            task.scratch, task.state = whole.scratch, whole.state
    elif "filing" in state:
        filing.go_on(
            draft, task, tables.content_of(draft, state["filing"]["role"], job), allowance, job
        )
    elif unfiled := segments.unfiled(successor, segments.ID_TABLE):
        _file(draft, task, segments.ID_TABLE, unfiled, allowance, job)
    elif successor.plan is None:
        with journaled(draft, task, allowance) as journal:
            journal.once(list)  # planning has no steps, so it waits for a slice with time left
            tables.plan_afresh(draft, job, journal)
        return successor.plan is not None  # else the rows are too few
    elif tables.has_long_tail(successor):
        _file(
            draft,
            task,
            segments.TABLES,
            segments.unfiled(successor, segments.TABLES),
            allowance,
            job,
        )
    elif not state["is_calibrated"]:
        state["inherits_rule"] = False
        view = View(draft.snapshot_for_trials(task.kind))
        if family := tables.calibrated_family(view):
            with journaled(draft, task, allowance) as journal:
                draft.save_model(tables.measured_rule(view, family, job, journal))
        successor.calibrated_changes, state["is_calibrated"] = successor.changes, True
    elif state["inherits_rule"]:
        _check_older_rule(draft, task, allowance, job)
    elif state["lags"] and tables.needs_calibration(successor):
        view = View(draft.snapshot_for_trials(task.kind))
        if tables.calibrated_family(view):
            state["is_calibrated"] = recalibration.check(
                draft, task, view, allowance, job
            ).is_current
        successor.calibrated_changes, state["lags"] = successor.changes, False
    else:
        return False
    return True


def _check_older_rule(draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
    """Unless it falls short on the new buckets, it serves until the index is next calibrated."""
    view = View(draft.snapshot_for_trials(task.kind))
    if tables.calibrated_family(view):
        verdict = recalibration.check(draft, task, view, allowance, job)
        task.state["is_calibrated"] = not verdict.stopgap
    task.state["inherits_rule"] = False


def _file(draft: Draft, task: Task, role: str, rows: range, allowance: Allowance, job: Job) -> None:
    content = tables.content_of(draft, role, job)
    if (cost := len(rows) * content.row_cost) <= max(allowance.left, costs.UPKEEP_UNSLICED):
        segments.extend(draft, content, job)
        allowance.left -= cost
    else:
        filing.begin(task, role, rows)
        filing.go_on(draft, task, content, allowance, job)


def _catch_up(draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
    index, successor = draft.manifest, task.subject
    if successor.columns.get(QUERIES) != index.columns.get(QUERIES):
        successor.columns[QUERIES], task.state["is_calibrated"] = index.columns[QUERIES], False
    if task.state["copied"]:
        data = Dataset(draft.snapshot())
        _carry_deletions(draft, task, data, allowance)
        _copy_rows(draft, task, data, allowance, job)
        return
    codes = {role: column for role, column in successor.columns.items() if role in CODES}
    successor.take(index, *STORED_ROWS)
    successor.columns.pop(CODES[0], None)
    successor.columns |= codes


def _carry_deletions(draft: Draft, task: Task, data: Dataset, allowance: Allowance) -> None:
    """All of them come before any more rows, so each that has been passed was copied."""
    copied = task.state["copied"]
    while len(rows := data.deleted_rows[copied["deletions"] :]):
        rows = rows[: allowance.take(len(rows), costs.CARRIED_DELETION)]
        with draft.working_on(task.scratch):
            origins = Attribute(draft.snapshot(), (_ORIGINS, ""), np.zeros(0, np.uint32))
        places = origins.unchecked.searchsorted(np.sort(rows[rows < copied["rows"]]))
        origins.take(np.r_[places - 1, places].clip(0, task.subject.rows - 1))  # checks the search
        with draft.working_on(task.subject):
            appending.mark_deleted(draft, places)
        copied["deletions"] += len(rows)


def _copy_rows(draft: Draft, task: Task, data: Dataset, allowance: Allowance, job: Job) -> None:
    copied, index = task.state["copied"], data.manifest
    cost = costs.COPIED_BYTE * copying.copied_bytes(index) / index.rows + costs.SCANNED_ROW
    while left := index.rows - copied["rows"]:
        among = range(copied["rows"], copied["rows"] + allowance.take(left, cost))
        with draft.working_on(task.subject):
            for origins in copying.copy_live(data, draft, among, job):
                with draft.working_on(task.scratch):
                    draft.append(_ORIGINS, origins.astype(np.uint32), index.live_rows)
        copied["rows"] = among.stop

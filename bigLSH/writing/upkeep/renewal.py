"""Building an index's successor beside it, a slice with each write, and switching to it.

The successor has a fresh plan and, where that frees space, its own copy of the live rows. It
catches up with the index between its phases, and no query sees it before the switch. This is
global rebuilding (Overmars, 1983). A local one keeps the plan but for some buckets: rebalancing.py.
"""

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
# The successor's stop rule: none that serves; the index's; measured while it lagged; or good.
_UNMEASURED, _INHERITED, _BEHIND, _SOUND = "unmeasured", "inherited", "behind", "sound"


def begin(manifest: Manifest) -> Task:
    state = {"copied": None, "rule": _INHERITED, "tried": 0, "lags": False}
    if owed.needs_only_rebalancing(manifest):
        return Task(owed.RENEWAL, manifest.without_upkeep(), state=state)
    copied = {"rows": 0, "deletions": manifest.deleted_rows}
    # Trials take half as long on one segment. So where rows are only being replaced, the successor
    # falls behind until its rule is measured.
    lags = owed.is_mostly_waste(manifest) and not tables.needs_plan(manifest)
    own = {"copied": copied if owed.renewal_copies(manifest) else None, "lags": lags}
    return Task(owed.RENEWAL, copying.emptied(manifest), state=state | own | {"rule": _UNMEASURED})


def inherits_rule(task: Task) -> bool:
    return task.state.get("rule") == _INHERITED


def disk_bytes(draft: Draft, task: Task, job: Job) -> int:
    """About the most that it takes."""
    manifest, content = draft.manifest, tables.content_of(draft, segments.TABLES, job)
    hashed = sum(map(size_of, manifest.tables)) + manifest.rows * content.codec.code_bytes
    kept = hashed * manifest.live_rows // manifest.rows
    copy = copying.copied_bytes(manifest) if task.state["copied"] else 0
    return copy + kept + manifest.live_rows * content.run_bytes


def go_on(draft: Draft, task: Task, allowance: Allowance, job: Job) -> bool:
    """Until it ends. Return whether it has switched to the successor."""
    try:
        _complete(draft, task, allowance, job)
    except rebalancing.Needless:
        draft.manifest.is_uneven = False
        return False
    except rebalancing.NeedsFreshPlan:
        draft.manifest.needs_fresh_plan = True
        return False
    with draft.working_on(task.subject):
        view = View(draft.snapshot())
        view.pin()  # which raises if a file has been lost
        view.fields.pin()
    draft.manifest.take(task.subject, *STORED_ROWS, *HASHING)
    return True


def _complete(draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
    def run_phase() -> bool:
        with draft.working_on(task.subject):
            return any(phase(draft, task, allowance, job) for phase in (_on_tables, _on_rule))

    if "filing" in task.state or "journal" in task.scratch.columns:
        run_phase()  # on the rows that it began with
    while True:
        if not (task.state["lags"] and task.subject.plan):
            _catch_up(draft, task, allowance, job)
        if not run_phase():
            return


def _on_tables(draft: Draft, task: Task, allowance: Allowance, job: Job) -> bool:
    """The next phase of the work on them, if there is one."""
    successor, state = task.subject, task.state
    if successor.is_uneven:
        rebalancing.begin(draft, task, allowance, job)
    elif "carrying" in state:
        rebalancing.go_on(draft, task, allowance, job)
    elif "filing" in state:
        content = tables.content_of(draft, state["filing"]["role"], job)
        filing.go_on(draft, task, content, allowance, job)
    elif segments.unfiled(successor, segments.ID_TABLE):
        _file(draft, task, segments.ID_TABLE, allowance, job)
    elif successor.plan is None:
        with journaled(draft, task, allowance) as journal:
            journal.once(list)  # planning has no steps, so it waits for a slice with time left
            tables.plan_afresh(draft, job, journal)
        return successor.plan is not None  # else the rows are too few
    elif tables.has_long_tail(successor):
        _file(draft, task, segments.TABLES, allowance, job)
    else:
        return False
    return True


def _on_rule(draft: Draft, task: Task, allowance: Allowance, job: Job) -> bool:
    """Measure or check the stop rule. Later rows get one more check, as they may never end."""
    successor, state, rule = task.subject, task.state, task.state["rule"]
    is_stale = rule != _SOUND and tables.has_changed_much(successor, state["tried"])
    if not (successor.plan and (is_stale or rule == _UNMEASURED)):
        return False
    view, after = View(draft.snapshot_for_trials(task.kind)), _BEHIND if state["lags"] else _SOUND
    if rule == _INHERITED and not state["tried"]:
        after = _INHERITED
    if (family := tables.calibrated_family(view)) and rule == _UNMEASURED:
        with journaled(draft, task, allowance) as journal:
            draft.save_model(tables.measured_rule(view, family, job, journal))
    elif family:
        verdict = recalibration.check(draft, task, view, allowance, job)
        # An inherited rule need only not fall short, as it is measured after the switch.
        if verdict.stopgap or (rule == _BEHIND and not verdict.is_current):
            after = _UNMEASURED
    if rule != _INHERITED:
        successor.calibrated_changes = successor.changes
    state.update(rule=after, tried=successor.changes, lags=False)
    return True


def _file(draft: Draft, task: Task, role: str, allowance: Allowance, job: Job) -> None:
    content = tables.content_of(draft, role, job)
    cost = len(segments.extension(task.subject, content)) * content.row_cost
    if cost <= max(allowance.left, costs.UPKEEP_UNSLICED):
        segments.extend(draft, content, job)
        allowance.left -= cost
    else:
        filing.begin(task, role, segments.unfiled(task.subject, role))
        filing.go_on(draft, task, content, allowance, job)


def _catch_up(draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
    index, successor = draft.manifest, task.subject
    if QUERIES in index.columns:  # no renewal outlasts a change to them
        successor.columns[QUERIES] = index.columns[QUERIES]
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

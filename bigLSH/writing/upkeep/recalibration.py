"""Checking the stop rule after changes, and measuring it again if it is out of date.

The trials run on the index as it was when they began, whose files are kept until they end.
"""

from bigLSH.families.base import Verdict
from bigLSH.searching.view import View
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Manifest
from bigLSH.writing import tables
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import owed
from bigLSH.writing.upkeep.journal import journaled
from bigLSH.writing.upkeep.tasks import Allowance, Task


def begin(manifest: Manifest) -> Task:
    # An older rule was checked at the switch to the new buckets, and is measured in any case.
    state = {"is_checked": tables.has_older_rule(manifest)}
    return Task(owed.CALIBRATION, manifest.without_upkeep(), state=state)


def check(draft: Draft, task: Task, view: View, allowance: Allowance, job: Job) -> Verdict:
    """The draft gets the stopgap, if there is one."""
    assert view.family is not None
    with journaled(draft, task, allowance) as journal:
        answer = journal.answering(tables.answering(view))
        verdict = view.family.spot_check(view, answer, job.threads)
    draft.save_model(verdict.stopgap)
    return verdict


def go_on(draft: Draft, task: Task, allowance: Allowance, job: Job, is_interim: bool) -> None:
    """A stopgap will do in the interim before a successor that has its own trials."""
    with draft.working_on(task.subject):
        view = View(draft.snapshot_for_trials(task.kind))
    if (family := tables.calibrated_family(view)) and not task.state["is_checked"]:
        verdict = check(draft, task, view, allowance, job)
        task.state["is_checked"] = True
        family = None if verdict.is_current or (is_interim and verdict.stopgap) else family
    if family:
        with journaled(draft, task, allowance) as journal:
            draft.save_model(tables.measured_rule(view, family, job, journal))
    draft.manifest.calibrated_changes = task.subject.changes

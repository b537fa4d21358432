"""A renewal that changes only the buckets where the rows have changed.

The rows near those are listed, and hashed again. All other postings are carried over from the old
segments, under their buckets' new keys. Both kinds become the sorted runs of a filing.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from bigLSH import costs
from bigLSH.dataset.attribute import Attribute
from bigLSH.families.base import MOVED_KEYS
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.keys import as_postings, keys_in, rows_in
from bigLSH.resources import map_ahead
from bigLSH.searching import buckets
from bigLSH.searching.view import View
from bigLSH.store.draft import Draft
from bigLSH.writing import planning, segments, tables
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import filing
from bigLSH.writing.upkeep.journal import journaled
from bigLSH.writing.upkeep.tasks import Allowance, Task

_NEARBY = "nearby"  # the rows to be hashed again
_MASKED_TOGETHER = 1 << 18


class Needless(Exception):
    """Counted exactly, the buckets are even enough."""


class NeedsFreshPlan(Exception):
    """All the centres must be trained again."""


def begin(draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
    """Give the successor its centres, and begin its table."""
    successor, view = draft.manifest, View(draft.snapshot())
    family, rng = tables.calibrated_family(view), planning.random_stream(view.settings, 6)
    if family is None:
        raise NeedsFreshPlan
    with journaled(draft, task, allowance) as journal:
        family.steps = journal
        made = family.rebalanced(view, partial(_homes, view), rng, job.threads)
    if made is None:
        raise NeedsFreshPlan
    if not made.arrays:
        raise Needless
    draft.save_model(made.arrays | made.notes)
    successor.plan = family.plan | made.plan
    successor.is_uneven, successor.rebalanced_changes = False, successor.changes
    filing.begin(task, segments.TABLES, range(successor.indexed_rows))
    task.scratch.tables, successor.tables = successor.tables, []
    task.state["carrying"] = {"listed": 0, "hashed": 0, "after": -1, "notes": list(made.notes)}


def _homes(view: View, keys: range) -> Iterator[np.ndarray]:
    assert view.family is not None
    decode, after = view.family.codec.homes, as_postings(keys.start, 0) - 1
    for place, segment in enumerate(view.manifest.tables):
        for _, held in buckets.records(view, decode, view.tables, place, segment, after=after):
            postings = np.concatenate(held)
            own = postings[keys_in(postings) < keys.stop]
            yield own[view.deleted.lacks(rows_in(own))]
            if len(own) < len(postings):
                break


def go_on(draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
    """Until the successor has its table."""
    runs, filed = _Runs(draft, task, allowance, job), task.state["filing"]
    if filed["hashed"] < filed["stop"]:
        runs.list_nearby()
        with draft.working_on(task.scratch):
            nearby = Attribute(draft.snapshot(), (_NEARBY, ""), np.zeros(0, np.uint32))
        runs.hash_nearby(nearby)
        runs.carry_others(nearby)
        filed["hashed"] = filed["stop"]
        del task.scratch.columns[_NEARBY]
    filing.go_on(draft, task, runs.content, allowance, job)
    for role in task.state.pop("carrying")["notes"]:
        del draft.manifest.model[role]


class _Runs:
    def __init__(self, draft: Draft, task: Task, allowance: Allowance, job: Job) -> None:
        self._draft, self._task, self._allowance, self._job = draft, task, allowance, job
        self._view = view = View(draft.snapshot())
        assert view.family is not None
        self._family, self.content = view.family, tables.content(view, view.family, job)
        self._state, self._filing = task.state["carrying"], task.state["filing"]
        self._append = partial(filing.append_postings, draft, task, self.content)

    def _next(self, done: str, count: int, each: float) -> Iterator[range]:
        """As many of the items as can be paid for, a run's worth at a time."""
        most, state = segments.run_rows(self.content, self._job), self._state
        while left := min(count - state[done], most):
            stop = state[done] + self._allowance.take(left, each)
            yield range(state[done], stop)
            state[done] = stop

    def list_nearby(self) -> None:
        view, stop = self._view, self._filing["stop"]

        def nearby(block: range) -> np.ndarray:
            rows = block.start + np.flatnonzero(self._family.is_near_change(view.points.run(block)))
            return rows[view.deleted.lacks(rows)].astype(np.uint32)

        each = costs.RECHECKED_OVER_HASHED * self.content.hashing_cost
        for rows in self._next("listed", stop, each):
            found = list(map_ahead(nearby, self.content.blocks(rows), self._job.threads))
            with self._draft.working_on(self._task.scratch):
                self._draft.append(_NEARBY, np.concatenate(found), stop)

    def hash_nearby(self, nearby: Attribute) -> None:
        """They are sorted by their places in the list, which are in the order of the rows."""
        view, family, job = self._view, self._family, self._job
        size = job.budget.hashing_bytes(job.threads)
        listed = replace(
            self.content,
            blocks=partial(view.points.runs, size=size, more=family.hashing_bytes),
            hash=lambda places: family.hash(view.take(nearby.run(places))),
            deleted=RowBitmap.empty(0),
        )
        for places in self._next("hashed", len(nearby.unchecked), listed.hashing_cost):
            run = segments.sorted_run(self._draft, places, listed, job, lambda _: None)
            for postings, payloads in run.blocks(0):
                rows = nearby.unchecked[rows_in(postings)]
                self._append(as_postings(keys_in(postings), rows), payloads)
            self._filing["runs"].append(len(run))

    def carry_others(self, nearby: Attribute) -> None:
        """Each old segment makes one run, since the keys that are kept keep their order."""
        view, state, runs = self._view, self._state, self._filing["runs"]
        left_out, listed = view.deleted.widened(view.manifest.rows), range(len(nearby.unchecked))
        for start in listed[::_MASKED_TOGETHER]:
            left_out.add(nearby.run(listed[start : start + _MASKED_TOGETHER]))
        moved, decode = self._family.arrays[MOVED_KEYS], self.content.codec.unpacked
        each = costs.CARRIED_BYTE * self.content.run_bytes / self.content.copies
        while old := self._task.scratch.tables[:1]:
            stored = view.snapshot.tables(old)
            for ends, held in buckets.records(view, decode, stored, 0, old[0], 0, state["after"]):
                postings, payloads = map(np.concatenate, zip(*held, strict=True))
                self._allowance.take(1, len(postings) * each + len(held) * costs.CARRIED_RECORD)
                kept = np.flatnonzero(left_out.lacks(rows_in(postings)))
                kept = kept[np.argsort(postings[kept])]
                keys, rows = moved[keys_in(postings[kept])], rows_in(postings[kept])
                if (keys < 0).any():  # another processor rounded a row into a retired bucket
                    raise NeedsFreshPlan
                self._append(as_postings(keys, rows), payloads.take(kept, axis=0))
                if state["after"] < 0:
                    runs.append(0)
                runs[-1], state["after"] = runs[-1] + len(kept), int(ends[-1])
            state["after"] = -1
            del self._task.scratch.tables[0]

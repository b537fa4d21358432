"""Writing one segment over many commits: first sorted runs, and then LMDB, by ranges of keys."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from bigLSH.dataset.attribute import Attribute
from bigLSH.kernels.keys import LAST_KEY, LAST_ROW
from bigLSH.store.draft import Draft
from bigLSH.store.segments import Records, Unfinished
from bigLSH.writing import segments
from bigLSH.writing.job import Job
from bigLSH.writing.segments import Content
from bigLSH.writing.sorting import merge
from bigLSH.writing.upkeep.tasks import Allowance, Task

_POSTINGS, _PAYLOADS = "run_postings", "run_payloads"  # each run has its tables in turn
_LAST = LAST_KEY << 32 | LAST_ROW
_SAMPLED = 64  # postings, on average, from which a run's part in a slice is judged


def begin(task: Task, role: str, rows: range) -> None:
    place = {"start": rows.start, "stop": rows.stop, "hashed": rows.start, "table": 0, "after": -1}
    task.state["filing"] = {"role": role, "runs": [], "segment": None} | place


def go_on(draft: Draft, task: Task, content: Content, allowance: Allowance, job: Job) -> None:
    """Once it is whole, the segment takes the place of the draft's that have its rows."""
    state = task.state["filing"]
    while state["hashed"] < state["stop"]:
        _add_run(draft, task, content, allowance, job)
    with draft.working_on(task.scratch):
        snapshot = draft.snapshot()
    columns = [Attribute(snapshot, (role, ""), np.zeros(0)) for role in (_POSTINGS, _PAYLOADS)]
    while state["table"] < content.tables:
        _write_keys(draft, state, _runs_of(state, columns, content), content, allowance, job)
    rows = range(state["start"], state["stop"])
    segment = draft.finish_segment(Unfinished(**state["segment"]), rows)
    postings = content.tables * sum(state["runs"])
    segments.place(draft.manifest, content.role, replace(segment, postings=postings))
    del task.state["filing"], task.scratch.columns[_POSTINGS]
    task.scratch.columns.pop(_PAYLOADS, None)


def _add_run(draft: Draft, task: Task, content: Content, allowance: Allowance, job: Job) -> None:
    state = task.state["filing"]
    most = min(state["stop"] - state["hashed"], segments.run_rows(content, job))
    rows = range(state["hashed"], state["hashed"] + allowance.take(most, content.hashing_cost))
    run = segments.sorted_run(draft, rows, content, job, lambda _: None)
    for table in range(content.tables):
        for postings, payloads in run.blocks(table):
            append_postings(draft, task, content, postings, payloads)
    state["runs"].append(len(run))
    state["hashed"] = rows.stop


def append_postings(
    draft: Draft, task: Task, content: Content, postings: np.ndarray, payloads: np.ndarray
) -> None:
    """To the last run, whose length is the caller's to note."""
    state = task.state["filing"]
    expected = (state["stop"] - state["start"]) * content.copies * content.tables
    with draft.working_on(task.scratch):
        draft.append(_POSTINGS, postings, expected)
        if content.codec.payload_words:
            draft.append(_PAYLOADS, payloads, expected)


class _Part:
    """Of one run's postings in one table. `merge` reads it as it reads a spilled run."""

    def __init__(self, columns: list[Attribute], places: range, words: int) -> None:
        self._columns, self._places, self.count, self.words = columns, places, len(places), words

    def unchecked(self) -> np.ndarray:
        return self._columns[0].unchecked[self._places.start : self._places.stop]

    def split(self, last: int) -> tuple["_Part", "_Part"]:
        """Those up to a posting, and the rest."""
        count = int(self.unchecked().searchsorted(last, "right"))
        if self.count:  # the search can be trusted if the two at its end can
            self._columns[0].run(self._places[max(0, count - 1) : count + 1])
        before, after = self._places[:count], self._places[count:]
        return _Part(self._columns, before, self.words), _Part(self._columns, after, self.words)

    def read(self, table: int, start: int, most: int) -> tuple[np.ndarray, np.ndarray]:
        places = self._places[start : start + most]
        none = np.zeros((len(places), 0), np.uint32)
        return self._columns[0].run(places), self._columns[1].run(places) if self.words else none


def _runs_of(state: dict[str, Any], columns: list[Attribute], content: Content) -> list[_Part]:
    """What is left of the table at hand."""
    parts, first = [], 0
    for count in state["runs"]:
        start, first = first + state["table"] * count, first + content.tables * count
        whole = _Part(columns, range(start, start + count), content.codec.payload_words)
        parts.append(whole.split(state["after"])[1])
    return parts


def _write_keys(
    draft: Draft,
    state: dict[str, Any],
    runs: list[_Part],
    content: Content,
    allowance: Allowance,
    job: Job,
) -> None:
    left, last = sum(run.count for run in runs), _LAST
    count = allowance.take(left, content.posting_cost)
    if count < left:  # the last bucket is written whole
        step = max(1, count // (_SAMPLED * len(runs)))
        sample = np.sort(np.concatenate([run.unchecked()[:count:step] for run in runs]))
        last = max(int(sample[(count - 1) // step]), state["after"] + 1) | LAST_ROW
    parts = [part for run in runs if (part := run.split(last)[0]).count]
    rows = range(state["start"], state["stop"])

    def records(table: int, page: int) -> Records:
        return content.records_of(
            merge(parts, table, job.budget.buffers) if parts else [], rows, page
        )

    saved = state["segment"] or {"name": draft.new_name(content.role, "lmdb")}
    unfinished, table = Unfinished(**saved), state["table"]
    draft.extend_segment(unfinished, range(table, table + 1), records)
    draft.save_model(content.bounds())
    is_whole = sum(part.count for part in parts) == left
    state.update(segment=asdict(unfinished), table=table + is_whole, after=-1 if is_whole else last)

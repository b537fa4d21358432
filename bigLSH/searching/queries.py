"""`search`, `within` and `near`: what each asks of the engine, and what its answer promises."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bigLSH.families.random import RandomFamily
from bigLSH.kernels.ranking import GAVE_UP, Hits
from bigLSH.kernels.request import NEAREST, NEVER, Request, Selection
from bigLSH.results import STAT_NAMES, STRENGTH, Answers, FieldValues, Result, Stats
from bigLSH.searching import engine, ragged
from bigLSH.searching.engine import Plan
from bigLSH.searching.view import View
from bigLSH.sets import Points


def plan_search(view: View, request: Request) -> Plan:
    chosen = request.selection
    available = chosen.available(view.live_rows)
    if request.k < available:
        return engine.plan(view, request)
    if not available:  # nothing can be offered to a query that has no slots
        chosen = Selection(view.deleted, only_listed=True)
    return engine.plan(view, request.replace(k=available, selection=chosen), [])


def plan_near(view: View, request: Request, r: float, give_up: bool, by_theorem: bool) -> Plan:
    family = view.family
    if not isinstance(family, RandomFamily):
        return engine.plan(view, request)
    request.most_far = (give_up and family.most_far(r, request.c)) or NEVER
    if by_theorem and view.settings.plan == "theorem":
        return Plan(request, [family.theorem(r)])  # at any cost: it never gives way to a scan
    return engine.plan(view, request)


def results(
    view: View, planned: Plan, batch: Points, single: bool, names: list[str], is_whole: bool
) -> Any:
    """With the fields `names`. Unless its filter `is_whole`, no promise can be made."""
    hits = engine.answer(view, batch, planned)
    if not is_whole:
        hits.stats["outcome"] = GAVE_UP
    if single:
        result = one_result(view, planned, hits)
        if names:
            result.fields = FieldValues.of(view.fields.table(names, hits.rows[: len(result)]))
        return result
    found = answers(view, planned, hits, names)
    return found.as_batch() if planned.request.wanted == NEAREST else found.as_each()


def one_result(view: View, planned: Plan, hits: Hits) -> Result:
    count, outcome, method, probes, postings, fetched, far = hits.stats.item(0)
    promise, recall = "exact", 1.0
    if outcome == GAVE_UP:
        promise, recall = "gave_up", 0.0
    elif method < len(planned.methods):
        promise, recall = planned.methods[method][:2]
    rows, distances = hits.rows, hits.distances
    if count < len(rows):
        rows, distances = rows[:count], distances[:count]
    stats = Stats(probes=probes, postings=postings, fetched=fetched, far=far)
    return Result(view.ids.of(rows), distances, promise, recall, stats)


def answers(view: View, planned: Plan, hits: Hits, names: Sequence[str] = ()) -> Answers:
    request, stats = planned.request, hits.stats
    if len(hits.rows) > stats["count"].sum():
        hits = ragged.taken(hits, np.arange(len(stats)))
    ways = [*(method[:2] for method in planned.methods), ("exact", 1.0), ("gave_up", 0.0)]
    way = np.where(stats["outcome"] == GAVE_UP, -1, stats["method"])
    return Answers(
        np.diff(hits.starts),
        view.ids.of(hits.rows),
        hits.distances,
        np.array([STRENGTH[promise] for promise, _ in ways], np.int8)[way],
        np.array([recall for _, recall in ways])[way],
        np.array([stats[name] for name in STAT_NAMES]),
        request.k if request.wanted == NEAREST else 0,
        view.fields.table(names, hits.rows) if names else None,
    )

"""`search`, `within` and `near`: what each asks of the engine, and what its answer promises."""

import math
from typing import NamedTuple

import numpy as np

from bigLSH.kernels.hits import ALL, ANY, NEAREST, Allowed, Hits
from bigLSH.results import Result, Stats
from bigLSH.searching.engine import NEVER, Request, answer
from bigLSH.searching.view import NO_ROWS, View
from bigLSH.sets import Points
from bigLSH.settings import Settings

_FAR_CANDIDATES_A_TABLE = 3
_NEAR_MISS_SHARE = 0.6


class Terms(NamedTuple):
    """The options that all three queries take."""

    recall: float | None
    only: np.ndarray | None  # ids
    exclude: np.ndarray | None
    threads: int
    deadline: int


def _allowed(view: View, terms: Terms) -> tuple[Allowed, int]:
    """The filter, and how many rows pass it."""
    if terms.only is None and terms.exclude is None:
        return view.everything, view.live_rows
    excluded = NO_ROWS if terms.exclude is None else np.unique(view.ids.find(terms.exclude)[1])
    if terms.only is None:
        return view.everything._replace(listed=excluded), view.live_rows - len(excluded)
    listed = np.setdiff1d(view.ids.find(terms.only)[1], excluded)
    return view.everything._replace(listed=listed, only_listed=True), len(listed)


def stop_rule(view: View, recall: float, rank: float, allowed: Allowed) -> np.ndarray | None:
    """For neighbours down to `rank` among the rows allowed. None where only a scan will do."""
    family = view.family
    if family is None or recall > family.highest_recall or view.live_rows < family.least_rows:
        return None
    if allowed.only_listed:
        return view.rule(family, recall, rank * (view.manifest.rows / max(1, len(allowed.listed))))
    rank += len(allowed.listed)  # the rows excluded are often the nearest
    return view.rule(family, recall, rank * (view.manifest.rows / view.live_rows))


def search(view: View, queries: Points, single: bool, k: int, c: float, terms: Terms) -> Result:
    allowed, available = _allowed(view, terms)
    k, recall = min(k, available), terms.recall or view.settings.recall
    rule = stop_rule(view, recall, k, allowed) if 0 < k < available else None
    if k == 0:  # nothing can be offered to a query that has no slots
        allowed = allowed._replace(listed=NO_ROWS, only_listed=True)
    request = Request(
        NEAREST, k, rule, allowed, math.inf, c, NEVER, True, terms.deadline, terms.threads
    )
    hits = answer(view, queries, request)
    promises, recalls = _promises(view, recall)
    if single:
        _, outcome, probes, postings, fetched, far = hits.tally[0].tolist()
        stats = Stats(probes=probes, postings=postings, fetched=fetched, far=far)
        ids = view.ids.of(hits.rows)
        return Result(ids, hits.distances, promises[outcome], recalls[outcome], stats)
    _, outcomes, probes, postings, fetched, far = hits.tally.T
    return Result(
        view.ids.of(hits.rows).reshape(len(queries), k),
        hits.distances.reshape(len(queries), k),
        [promises[outcome] for outcome in outcomes.tolist()],
        np.array(recalls)[outcomes],
        Stats(probes=probes, postings=postings, fetched=fetched, far=far),
    )


def within(view: View, queries: Points, radius: float, terms: Terms) -> list[Result]:
    allowed, recall = _allowed(view, terms)[0], terms.recall or view.settings.recall
    rule = stop_rule(view, recall, math.inf, allowed)
    request = Request(ALL, 0, rule, allowed, radius, deadline=terms.deadline, threads=terms.threads)
    return _one_each(view, answer(view, queries, request), recall)


def near(
    view: View, queries: Points, radius: float, c: float, give_up: bool, terms: Terms
) -> list[Result]:
    allowed, family = _allowed(view, terms)[0], view.family
    recall, may_scan, most_far = terms.recall or view.settings.recall, True, NEVER
    # Queries on one index share its hash functions, so aiming at the very line would leave
    # half of all indexes just short of it.
    aim = 1 - _NEAR_MISS_SHARE * (1 - recall)
    rule = stop_rule(view, aim if family and aim <= family.highest_recall else recall, 1, allowed)
    if family is not None and family.promise == "proved":
        if view.settings.plan == "theorem" and terms.recall is None:
            (rule, recall), may_scan = family.theorem_rule(radius), False
        if give_up and _far_rows_are_rare(view.settings, radius, c):
            most_far = _FAR_CANDIDATES_A_TABLE * family.tables
    request = Request(
        ANY, 1, rule, allowed, c * radius, c, most_far, may_scan, terms.deadline, terms.threads
    )
    return _one_each(view, answer(view, queries, request), recall)


def _far_rows_are_rare(settings: Settings, radius: float, c: float) -> bool:
    """Under a plan made for another radius, 3L far rows would end most queries too soon."""
    if settings.plan == "theorem":
        return True
    planned = settings.radius
    return planned is not None and radius <= planned and c * radius >= settings.c * planned


def _promises(view: View, recall: float) -> tuple[tuple[str, ...], tuple[float, ...]]:
    """The promise and its probability, by outcome."""
    stopped = view.family.promise if view.family else ""
    return ("", stopped, "exact", "gave_up"), (0.0, recall, 1.0, 0.0)


def _one_each(view: View, hits: Hits, recall: float) -> list[Result]:
    promises, recalls = _promises(view, recall)
    counts = hits.tally[:, 0]
    ends = np.cumsum(counts)
    slots = np.repeat(hits.starts[:-1] - ends + counts, counts)
    slots += np.arange(len(slots))
    ids, distances = view.ids.of(hits.rows[slots]), hits.distances[slots]
    return [
        Result(
            ids[end - count : end],
            distances[end - count : end],
            promises[outcome],
            recalls[outcome],
            Stats(probes=probes, postings=postings, fetched=fetched, far=far),
        )
        for end, (count, outcome, probes, postings, fetched, far) in zip(
            ends.tolist(), hits.tally.tolist(), strict=True
        )
    ]

"""From a query's arguments to its plan and its results."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH import checks
from bigLSH.errors import InvalidInput, WrongType
from bigLSH.fields.names import chosen_names
from bigLSH.inputs import MAX_K
from bigLSH.inputs.ids import as_id_lists
from bigLSH.kernels.request import ALL, NEAREST, NEVER, Request
from bigLSH.memory import Budget
from bigLSH.progress import Progress
from bigLSH.resources import now
from bigLSH.results import Result
from bigLSH.searching import engine, queries
from bigLSH.searching.filters import Passing
from bigLSH.searching.join import Join
from bigLSH.searching.lone import Lone
from bigLSH.searching.narrowing import Narrowing
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.settings import factor

Planner = Callable[..., engine.Plan]
# A call's arguments before they are checked, as the key of its plan: wanted, k, limit, c, recall,
# guarantee and threads, and then the planner's own. Making a Request would slow every query.
Terms = tuple[Any, ...]

_MOST_PLANS = 256


class Asking:
    """An open index's queries."""

    def __init__(
        self, folder: Path, budget: Budget, threads: int, progress: Progress, scratch: Path
    ) -> None:
        self.narrowing, self._budget, self._threads = Narrowing(folder, budget), budget, threads
        self._progress, self._scratch = progress, scratch

    def ask(
        self,
        view: View,
        batch: Points,
        single: bool,
        planner: Planner,
        terms: Terms,
        deadline: int,
        asked: tuple[Any, ...],
    ) -> Any:
        where, only, exclude, each, fields = asked
        names = [] if fields is None else chosen_names(fields, view.fields.types)
        passing = None
        if not (where is only is exclude is each is None):
            lists = None if each is None else as_id_lists(each, len(batch), single)
            least = terms[1] if terms[0] == NEAREST else 0
            passing = self.narrowing.passing(view, where, only, exclude, lists, deadline, least)
        planned = self._plan(view, planner, terms, passing, deadline)
        return queries.results(view, planned, batch, single, names, not passing or passing.is_whole)

    def alone(self, view: View, q: np.ndarray, *given: Any) -> Result | None:
        """`search` by the short way, if it can. `given` are those of `search_terms`."""
        try:
            idle = view.lones(*given)
            lone = idle.pop()
        except TypeError:  # what has no hash is refused elsewhere
            return None
        except IndexError:
            terms = search_terms(view, *given)
            if not Lone.serves(view, terms[1]):
                return None
            lone = Lone(view, self._plan(view, queries.plan_search, terms, None, NEVER))
        found = lone.search(view, q)
        idle.append(lone)
        return found

    def join(
        self, view: View, r: Any, recall: Any, guarantee: Any, threads: Any, *filters: Any
    ) -> Join:
        terms = ALL, 1, radius_of(view, r), 1.0, recall, guarantee, threads
        return self.for_every_row(view, terms, *filters)

    def for_every_row(self, view: View, terms: Terms, *filters: Any) -> Join:
        passing = self.narrowing.as_bitmap(view, *filters)
        planned = self._plan(view, engine.plan, terms, passing, NEVER)
        return Join(view, planned.request, self._budget, self._progress, self._scratch)

    def _plan(
        self, view: View, planner: Planner, terms: Terms, passing: Passing | None, deadline: int
    ) -> engine.Plan:
        """Untimed plans are kept, so that their terms are checked only once."""
        wanted, k, limit, c, recall, guarantee, threads = terms[:7]
        plans = view.plans if passing is None else passing.plans
        key = terms, type(recall), type(guarantee), type(threads)  # as True equals 1
        try:
            if deadline == NEVER:
                return plans[key]
        except (KeyError, TypeError):  # what has no hash is refused below
            pass
        recall = view.settings.recall if recall is None else checks.recall(recall)
        threads = self._threads if threads is None else checks.whole("threads", threads, 1, 4096)
        if guarantee is not None and not isinstance(guarantee, bool | np.bool_):
            raise WrongType(f"guarantee={guarantee!r} is not valid; give True or False")
        chosen = view.everything if passing is None else passing.selection
        guarantee = view.settings.guarantee if guarantee is None else bool(guarantee)
        request = Request(wanted, chosen, recall, guarantee, k, limit, c, NEVER, deadline, threads)
        planned = planner(view, request, *terms[7:])
        if deadline == NEVER:
            if len(plans) >= _MOST_PLANS:
                plans.clear()
            plans[key] = planned
        return planned


def search_terms(view: View, k: Any, c: Any, recall: Any, guarantee: Any, threads: Any) -> Terms:
    k, c = checks.whole("k", k, 1, MAX_K), factor(view.settings.metric, c)
    return NEAREST, k, math.inf, c, recall, guarantee, threads


def deadline_of(timeout: Any) -> int:
    if timeout is None:
        return NEVER
    return now() + int(1e9 * min(checks.number("timeout", timeout, 0, math.inf), 1e9))


def radius_of(view: View, r: Any) -> float:
    if r is not None:
        return checks.distance("r", r, view.metric.least)
    if view.settings.radius is None:
        raise InvalidInput("this index was built without a radius; give r= (-r)")
    return view.settings.radius

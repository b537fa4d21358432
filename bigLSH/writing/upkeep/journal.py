"""The outcomes of a family's steps, kept from one write to the next."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from bigLSH import costs
from bigLSH.dataset.attribute import Attribute
from bigLSH.families.base import Answering, Method
from bigLSH.families.steps import Item, Outcome, Steps
from bigLSH.kernels.ranking import STATS, Hits
from bigLSH.kernels.request import Request
from bigLSH.resources import map_ahead
from bigLSH.sets import Points
from bigLSH.store.draft import Draft
from bigLSH.writing.upkeep.tasks import Allowance, Paused, Task

_COLUMN, _EXPECTED_BYTES = "journal", 16 << 20
_FIRST_QUERIES, _MOST_QUERIES = 4, 256  # in a step; the first few show what the others cost


@contextmanager
def journaled(draft: Draft, task: Task, allowance: Allowance) -> Iterator["Journal"]:
    """Saved if the work pauses, and dropped once it ends."""
    with draft.working_on(task.scratch):
        snapshot = draft.snapshot()
    stored = Attribute(snapshot, (_COLUMN, ""), np.zeros(0, np.uint8))
    size = task.scratch.columns[_COLUMN].rows if _COLUMN in task.scratch.columns else 0
    journal = Journal(_decoded(stored.run(range(size))), snapshot.model(), allowance)
    try:
        yield journal
    except Paused:
        with draft.working_on(task.scratch):
            draft.append(_COLUMN, _encoded(journal.added), _EXPECTED_BYTES)
            if journal.unfinished is not None:
                task.scratch.model.clear()
                draft.save_model(journal.unfinished)
        raise
    task.scratch.columns.pop(_COLUMN, None)
    task.scratch.model.clear()


def _encoded(outcomes: dict[str, Outcome]) -> np.ndarray:
    """The length of a list of types and shapes, that list, and the arrays; each in whole words."""
    forms = {name: [(a.dtype.str, a.shape) for a in own] for name, own in outcomes.items()}
    header = json.dumps(forms).encode()
    arrays = (array.tobytes() for own in outcomes.values() for array in own)
    pieces = len(header).to_bytes(8, "little"), header, *arrays
    return np.frombuffer(b"".join(piece + bytes(-len(piece) % 8) for piece in pieces), np.uint8)


def _decoded(data: np.ndarray) -> dict[str, Outcome]:
    at, outcomes = 0, dict[str, Outcome]()

    def read(dtype: str, shape: Sequence[int]) -> np.ndarray:
        nonlocal at
        array: np.ndarray = np.ndarray(shape, dtype, data, at)
        at += array.nbytes + -array.nbytes % 8
        return array

    while at < len(data):
        forms = json.loads(read("u1", read("<i8", [1]).tolist()).tobytes())
        outcomes |= {name: [read(*form) for form in own] for name, own in forms.items()}
    return outcomes


class Journal(Steps):
    """A step is named by its place among the calls, within the `once` that it is part of."""

    def __init__(
        self, kept: dict[str, Outcome], totals: dict[str, np.ndarray], allowance: Allowance
    ) -> None:
        self._kept, self._totals, self._allowance, self._place = kept, totals, allowance, [0]
        self.added: dict[str, Outcome] = {}
        # A fold's totals replace its earlier ones, where the outcomes of other steps pile up.
        self.unfinished: dict[str, np.ndarray] | None = None

    def _next_name(self) -> str:
        self._place[-1] += 1
        return "_".join(map(str, self._place))

    def _outcome(self, name: str, work: Callable[[], Outcome]) -> Outcome:
        if name not in self._kept:
            self._kept[name] = self.added[name] = [array.copy() for array in work()]
        return [array.copy() for array in self._kept[name]]

    def once(self, work: Callable[[], Outcome], cost: float = 0.0) -> Outcome:
        def within() -> Outcome:
            self._allowance.take(1, max(cost, 1))
            self._place.append(0)
            outcome = work()
            self._place.pop()
            for inner in [own for own in self.added if own.startswith(f"{name}_")]:
                del self.added[inner]  # no later write will ask for it
            return outcome

        return self._outcome(name := self._next_name(), within)

    def _in_parts(
        self, count: int, pay: Callable[[int], int], work: Callable[[slice], Outcome]
    ) -> Iterator[Outcome]:
        """`pay` is told how many items are left, and says how many to do next."""
        name, done = self._next_name(), 0

        def part() -> Outcome:
            stop = done + pay(count - done)
            return [np.array(stop), *work(slice(done, stop))]

        while done < count:
            stop, *outcome = self._outcome(f"{name}: {done} of {count}", part)
            done = int(stop)
            yield outcome

    def map(
        self, work: Callable[[Item], np.ndarray], items: Sequence[Item], threads: int, cost: float
    ) -> Iterable[np.ndarray]:
        def some(part: slice) -> Outcome:
            return list(map_ahead(work, items[part], threads))

        parts = self._in_parts(
            len(items), partial(self._allowance.take, each=cost / len(items)), some
        )
        return [array for part in parts for array in part]

    def fold(
        self,
        work: Callable[[Item], Any],
        items: Sequence[Item],
        threads: int,
        cost: float,
        add: Callable[[Any], object],
        totals: Outcome,
    ) -> None:
        name, done = self._next_name(), np.array(0)
        state = {f"fold_{name}_{place}": array for place, array in enumerate([done, *totals])}

        def rest() -> Outcome:
            for role in state.keys() & self._totals.keys():
                state[role][...] = self._totals[role]
            while done < len(items):
                count = self._allowance.take(len(items) - int(done), cost / len(items))
                Steps.fold(self, work, items[int(done) :][:count], threads, cost, add, totals)
                done[...] += count
                self.unfinished = state
            self.unfinished = {}
            return totals

        for array, total in zip(totals, self._outcome(name, rest), strict=True):
            array[...] = total

    def answering(self, answer: Answering) -> Answering:
        """For the k nearest. Queries are paid for by what they turn out to read."""

        def in_parts(queries: Points, request: Request, methods: list[Method]) -> Hits:
            most, each = _FIRST_QUERIES, costs.TRIAL_QUERY

            def some(part: slice) -> Outcome:
                nonlocal most, each
                hits = answer(queries[part], request.replace(limits=request.limits[part]), methods)
                paid, each = each, _cost(hits.stats, methods[0])
                self._allowance.left -= (each - paid) * len(hits.stats)
                most = min(_MOST_QUERIES, 4 * most)
                # Slots past a query's count hold whatever was in memory, which must not be saved.
                is_filled = (np.arange(request.k) < hits.stats["count"][:, None]).ravel()
                filled = [np.where(is_filled, own, 0) for own in (hits.rows, hits.distances)]
                return [*filled, hits.stats.view(np.int64)]

            def pay(left: int) -> int:
                # They may turn out dearer than the last, so no step takes all that is left.
                affordable = min(most, max(_FIRST_QUERIES, self._allowance.left / each / 2))
                return self._allowance.take(min(int(affordable), left), each)

            if not (parts := list(self._in_parts(len(queries), pay, some))):
                return answer(queries, request, methods)
            rows, distances, stats = map(np.concatenate, zip(*parts, strict=True))
            return Hits(rows, distances, np.arange(len(queries) + 1) * request.k, stats.view(STATS))

        return in_parts


def _cost(stats: np.ndarray, method: Method) -> float:
    """Of one of these queries, on average."""
    rule, share = method.rule, costs.BATCHED_PROOF if method.promise == "proved" else 1
    probing = stats["probes"] * rule.probe_cost + stats["postings"] * rule.posting_cost
    is_scanned = (stats["method"] > 0) & (not method.is_trial)
    ranking = stats["fetched"] * np.where(is_scanned, *costs.TRIAL_ROWS)
    return costs.TRIAL_QUERY + float((share * probing + ranking).mean())

"""The recall asked for against the recall delivered, judged by the index's own exact scan."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bigLSH import checks, options
from bigLSH.dataset.sampling import Reservoir
from bigLSH.errors import InvalidInput, WrongType
from bigLSH.families.learned.trials import made_up
from bigLSH.index import Index
from bigLSH.inputs import MAX_K, MAX_ROWS, as_queries, unpacked
from bigLSH.metrics import METRICS
from bigLSH.progress import Progress
from bigLSH.sets import Points, Sets
from bigLSH.settings import Settings, factor

SAMPLE, HIDDEN = 500, 30
_RECALLS = (0.8, 0.9, 0.95, 0.99)
_SCANNED = 5
_READS = ("probes", "postings", "fetched")
_TIE = 1e-9  # a scan and a probe may add the same terms in another order

Report = dict[str, Any]


def evaluate(
    index: Index,
    queries: Any = None,
    *,
    k: int = 10,
    recall: float | None = None,
    guarantee: bool | None = None,
    radius: float | None = None,
    c: float | None = None,
    sample: int = SAMPLE,
    seed: int = 0,
    progress: bool | None = None,
    on_details: Callable[[Report, np.ndarray, np.ndarray], object] | None = None,
) -> Report:
    """Measure `search`, and given a radius `near`, on a sample of the queries: a JSON-ready dict.

    Without queries, stored rows stand in, and harder ones made from those are reported apart.
    `on_details` gets the report, each query's true distances, and the sizes of the buckets read.
    """
    if not isinstance(index, Index):
        raise WrongType(f"index is a {type(index).__name__}; give what bigLSH.open returns")
    info, k = index.info(), checks.whole("k", k, 1, MAX_K - HIDDEN - 1)
    asked = None if recall is None else checks.recall(recall)
    recalls = [asked] if asked else sorted({*_RECALLS, info["recall"]})
    radius = info.get("radius") if radius is None else radius
    if c is not None and radius is None:
        raise InvalidInput("c belongs to near, which needs a radius; give radius= (-r) too")
    c = factor(info["metric"], c, info.get("c", Settings.c))
    if radius is not None:
        radius = checks.distance("radius", radius, METRICS[info["metric"]].least)
    rng = np.random.default_rng(checks.whole("seed", seed, 0, 2**64 - 1))
    sample = checks.whole("sample", sample, 1, MAX_ROWS)
    if len(index) < 1 + (queries is None):
        raise InvalidInput(f"{index.path} has too few rows to have neighbours; add some first")
    if queries is None:
        usual, harder = _stored_trials(index, k, sample, rng)
    else:
        usual, harder = _given_trial(index, queries, k, sample, rng), {}

    count, truth = len(usual.queries), usual.truth
    total = count * (len(recalls) * (1 + len(harder)) + (radius is not None))
    with Progress(progress).phase("eval", total, "queries") as advance:
        bench = _Bench(index, guarantee, advance)
        sweep = {recall: bench.search(usual, recall) for recall in recalls}
        report = {
            **{name: info[name] for name in ("rows", "metric", "family")},
            "queries": count,
            "stored_queries": queries is None,
            "k": truth.shape[1],
            "scan_ms": _Bench(index).search(usual.first(_SCANNED), 1.0)[0]["latency_ms"]["p50"],
            "nearest_distance": _percentiles(truth[:, 0], 5, 50, 95),
            "search": [line for line, _ in sweep.values()],
        }
        if radius is not None:
            report["near"] = bench.near(usual, radius, c, asked)
        if queries is None:
            report["harder"] = {
                name: [bench.search(trial, recall)[0] for recall in recalls]
                for name, trial in harder.items()
            }
    if on_details:
        on_details(report, truth, sweep[asked or info["recall"]][1])
    return report


@dataclass(frozen=True)
class _Trial:
    queries: Points
    truth: np.ndarray  # each query's k least distances, to rows that are not hidden from it
    hidden: np.ndarray | None = None  # a row of ids for each query

    def first(self, count: int) -> "_Trial":
        hidden = None if self.hidden is None else self.hidden[:count]
        return _Trial(self.queries[:count], self.truth[:count], hidden)


def draw(
    blocks: Iterable[tuple[np.ndarray, Any]], count: int, rng: np.random.Generator
) -> tuple[np.ndarray, Points]:
    """A uniform sample of labelled points, in one pass and in random order."""
    reservoir = Reservoir(rng)
    for labels, points in blocks:
        if isinstance(points, list):
            points = Sets.of(points)
        reservoir.offer(labels, points, count)
    return reservoir.labels, reservoir.points


def _plain_trial(index: Index, queries: Points, k: int) -> _Trial:
    return _Trial(queries, index.search(queries, k, recall=1).distances)


def _given_trial(index: Index, given: Any, k: int, count: int, rng: np.random.Generator) -> _Trial:
    info = index.info()
    reading = options.query_reading(info)
    batch = as_queries(given, reading, info["dim"])[0]
    if not len(batch):
        raise InvalidInput("there is no query to measure; give some, or leave queries out")
    drawn = draw([(np.arange(len(batch)), batch)], count, rng)[1]
    return _plain_trial(index, unpacked(drawn, reading, info["dim"]), k)


def _stored_trials(
    index: Index, k: int, count: int, rng: np.random.Generator
) -> tuple[_Trial, dict[str, _Trial]]:
    """Stored rows, each hidden from itself; and by name the harder trials."""
    ids, rows = draw(index.items(), count, rng)
    nearest = index.search(rows, 1 + HIDDEN + k, recall=1)
    # A row need not come first in its own answer, or at all: it may have copies, or be short.
    is_other = nearest.ids != ids[:, None]
    is_other[is_other.all(axis=1), -1] = False
    others, distances = (
        own[is_other].reshape(len(ids), -1) for own in (nearest.ids, nearest.distances)
    )
    harder, metric = {}, METRICS[index.info()["metric"]]
    if distances.shape[1] == HIDDEN + k:
        hidden = np.column_stack([ids, others[:, :HIDDEN]])
        harder["nearest_hidden"] = _Trial(rows, distances[:, HIDDEN:], hidden)
    if metric.kind == "vectors":
        starts = metric.normalised(np.asarray(rows))
        kinds, places = np.array(made_up(starts, rng)), np.arange(len(starts))
        harder["made_up"] = _plain_trial(index, kinds[places % len(kinds), places], k)
    return _Trial(rows, distances[:, :k], ids[:, None]), harder


@dataclass(frozen=True)
class _Bench:
    """Asks one query a call, on one thread."""

    index: Index
    guarantee: bool | None = None
    advance: Callable[[int], object] = lambda amount: None

    def search(self, trial: _Trial, recall: float) -> tuple[Report, np.ndarray]:
        """Its line of the report, and the mean size of the buckets that each query read."""
        ask, kth = partial(self.index.search, k=trial.truth.shape[1]), trial.truth[:, -1:]
        results, seconds = zip(*self._timed(ask, trial, recall), strict=True)
        distances = np.concatenate([result.distances for result in results])
        found = (distances <= kth + _TIE * np.abs(kth)).mean(axis=1)
        stats = [[result.stats[name][0] for name in _READS] for result in results]
        line = {
            "asked": recall,
            "measured": float(found.mean()),
            "standard_error": float(found.std() / np.sqrt(len(found))),
            **_costs(seconds, stats, Counter(result.promise[0] for result in results)),
        }
        return line, np.array([postings / probes for probes, postings, _ in stats if probes])

    def near(self, trial: _Trial, r: float, c: float, recall: float | None) -> Report:
        """A query is answerable if some row lies within r."""
        timed = self._timed(partial(self.index.near, r=r, c=c), trial, recall)
        batches, seconds = zip(*timed, strict=True)
        results, answerable = [batch[0] for batch in batches], trial.truth[:, 0] <= r
        successes = int(np.sum([len(result) for result in results], where=answerable))
        promises = Counter(result.promise for result in results)
        stats = [[result.stats[name] for name in _READS] for result in results]
        promised = (result.recall for result in results if result.promise in ("proved", "measured"))
        return {
            "r": r,
            "c": c,
            "asked": next(promised, recall or self.index.info()["recall"]),
            "measured": successes / int(answerable.sum()) if answerable.any() else None,
            "answerable": int(answerable.sum()),
            "successes": successes,
            "gave_up": promises["gave_up"],
            **_costs(seconds, stats, promises),
        }

    def _timed(
        self, method: Callable[..., Any], trial: _Trial, recall: float | None
    ) -> Iterator[tuple[Any, float]]:
        ask = partial(method, recall=recall, guarantee=self.guarantee)
        # Else the first setting alone would pay for loading kernels and mapping the tables.
        ask(trial.queries)
        for place in range(len(trial.queries)):
            query = trial.queries[place : place + 1]
            hidden = None if trial.hidden is None else trial.hidden[place]
            started = time.perf_counter()
            result = ask(query, exclude=hidden, threads=1)
            yield result, time.perf_counter() - started
            self.advance(1)


def _percentiles(values: np.ndarray, *shares: int) -> dict[str, float]:
    return {f"p{share}": float(np.percentile(values, share)) for share in shares}


def _costs(seconds: tuple[float, ...], stats: list[list[int]], promises: Counter[str]) -> Report:
    return {
        "queries_per_second": len(seconds) / sum(seconds),
        "latency_ms": _percentiles(1000 * np.array(seconds), 50, 95, 99),
        "reads": dict(zip(_READS, np.mean(stats, axis=0).tolist(), strict=True)),
        "promises": dict(promises),
    }

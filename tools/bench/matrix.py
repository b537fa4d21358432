"""Asked against delivered recall, for each kind of query and each question put to an index."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import bigLSH
from bench import oracle
from bench.corpus import Corpus
from bench.report import Report, Row

ASKED = (0.8, 0.9, 0.95, 0.99)
KS = (1, 10, 100, 1000)
ALLOWED_SHORTFALL = 0.01
PAIRS_A_ROW = 4
JOINED_ROWS = 1000


@dataclass
class Delivered:
    shares: np.ndarray  # of its true answer, for each query
    promises: Sequence[str] = ()
    weights: np.ndarray | None = None

    @property
    def recall(self) -> float:
        return float(np.average(self.shares, weights=self.weights))

    def is_short_of(self, asked: float) -> bool:
        weights = np.ones(len(self.shares)) if self.weights is None else self.weights
        error = np.linalg.norm(weights * (self.shares - self.recall)) / weights.sum()
        return bool(self.recall + 2 * error < asked - ALLOWED_SHORTFALL)


def _off_boundary(radius: float) -> float:
    """So that rounding cannot decide whether a row is within."""
    return float(radius + 1.234e-7 * abs(radius) + 1e-13)


def _row(kind: str, question: str, ask: Callable[[float], Delivered]) -> Row:
    cells = {asked: ask(asked) for asked in ASKED}
    promises = Counter(promise for cell in cells.values() for promise in cell.promises)
    return {
        "queries": kind,
        "question": question,
        **{str(asked): cell.recall for asked, cell in cells.items()},
        "promises": ", ".join(f"{p} {n / promises.total():.0%}" for p, n in promises.most_common()),
        "short at": " ".join(str(a) for a, cell in cells.items() if cell.is_short_of(a)),
    }


@dataclass
class Matrix:
    index: bigLSH.Index
    corpus: Corpus
    questions: Collection[str]  # of the KS as text, "within" and "pairs"

    def rows(self, kinds: dict[str, np.ndarray]) -> Iterator[Row]:
        depth = min(max(KS), self.corpus.rows)
        for kind, queries in kinds.items():
            truth = self.corpus.nearest(queries, depth)
            for k in KS:
                if str(k) in self.questions and k <= depth:
                    yield _row(kind, f"k={k}", partial(self._search, queries, truth[:, :k]))
            if "within" in self.questions:
                yield from self._within_rows(kind, queries, truth)

    def pairs_rows(self) -> Iterator[Row]:
        """A whole join, judged on the pairs that hold a sampled row."""
        if "pairs" not in self.questions:
            return
        corpus, sample = self.corpus, self.corpus.sample(JOINED_ROWS, seed=4)
        rows = corpus.take(sample)
        place = (2 * PAIRS_A_ROW + 1) * len(rows)  # a pair has two ends, and a row finds itself
        radius = _off_boundary(np.sort(corpus.nearest(rows), axis=None)[place])
        limits = np.full(len(rows), radius)
        counts = np.array([len(own) for own in oracle.within(corpus, rows, limits)])
        counts -= oracle.distances(rows, rows, corpus.metric) <= radius
        ask = partial(self._pairs, sample[counts > 0], counts[counts > 0], radius)
        yield _row("stored rows", f"pairs {radius:.3g}", ask)

    def _search(self, queries: np.ndarray, truth: np.ndarray, recall: float) -> Delivered:
        k = truth.shape[1]
        hits = self.index.search(queries, k, recall=recall)
        found = self.corpus.found(queries, hits.ids, oracle.with_ties(truth[:, -1]))
        return Delivered(found / k, hits.promise)

    def _within_rows(self, kind: str, queries: np.ndarray, truth: np.ndarray) -> Iterator[Row]:
        """Asked of the queries that have a row within the radius, and whose truth holds all."""
        for radius in map(_off_boundary, np.median(truth[:, [0, 9]], axis=0)):
            counts = np.count_nonzero(truth <= radius, axis=1)
            if (known := (counts > 0) & (counts < truth.shape[1])).any():
                ask = partial(self._within, queries[known], counts[known], radius)
                yield _row(kind, f"within {radius:.3g}", ask)

    def _within(
        self, queries: np.ndarray, counts: np.ndarray, radius: float, recall: float
    ) -> Delivered:
        hits = self.index.within(queries, radius, recall=recall)
        found = self.corpus.found(queries, [own.ids for own in hits], np.full(len(hits), radius))
        return Delivered(found / counts, [own.promise for own in hits])

    def _pairs(
        self, sample: np.ndarray, counts: np.ndarray, radius: float, recall: float
    ) -> Delivered:
        partners: dict[int, list[int]] = {place: [] for place in sample.tolist()}
        for first, second, _ in self.index.pairs(radius, recall=recall):
            for ends, others in ((first, second), (second, first)):
                places = self.corpus.places(ends)
                sampled = np.isin(places, sample) & (ends != others)
                for place, other in zip(places[sampled], others[sampled], strict=True):
                    partners[place].append(other)
        limits = np.full(len(sample), radius)
        found = self.corpus.found(self.corpus.take(sample), partners.values(), limits)
        return Delivered(found / counts, weights=counts)


def judge(report: Report, rows: list[Row]) -> None:
    short = [row for row in rows if row["short at"]]
    if short:
        report.table("Short", short)
    what = (
        f"of {len(rows) * len(ASKED):,} cells, over {ALLOWED_SHORTFALL} + 2 standard errors short"
    )
    report.at_most(what, sum(len(row["short at"].split()) for row in short), 0, "")

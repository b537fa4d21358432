"""Points at known distances from a query, and one index under many draws of its hash functions."""

import shutil
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy.stats import binom

import bigLSH
from bigLSH import families
from bigLSH.families.base import Sample
from bigLSH.kernels.ranking import ANSWERED
from bigLSH.kernels.request import ALL, NEAREST, Request
from bigLSH.kernels.rows import as_rows
from bigLSH.searching.engine import Plan, answer
from bigLSH.searching.reader import Reader
from bigLSH.sets import Sets
from bigLSH.store import segments
from bigLSH.store.snapshot import Snapshot
from bigLSH.writing.sorting import Run

DIM, BITS, MEMBERS = 24, 400, 100
CHANCE_OF_FALSE_ALARM = 1e-4


class Case(NamedTuple):
    family: str
    metric: str
    radius: float
    step: float  # the least that a distance can grow by

    def __str__(self):
        return f"{self.family}-{self.metric}"

    @property
    def options(self):
        return {"family": self.family, "metric": self.metric, "radius": self.radius}


CASES = [
    Case("e2lsh", "euclidean", 3.0, 1e-6),
    Case("e2lsh", "cosine", 0.1, 1e-6),
    Case("crosspolytope", "cosine", 0.1, 1e-6),
    Case("cauchy", "manhattan", 3.0, 1e-6),
    Case("bitsampling", "hamming", 60, 1),
    Case("minhash", "jaccard", 0.2, 1 / MEMBERS),
]


def around(metric, distances, rng, dim=DIM):
    """A query, and a point at each distance from it (a hair closer, where there is rounding)."""
    distances = np.asarray(distances, float)
    if metric == "hamming":
        query = rng.random(BITS) < 0.5
        return query, np.array([query ^ (rng.permutation(BITS) < d) for d in distances])
    if metric == "jaccard":
        query = np.arange(MEMBERS)  # consecutive members are hard on a weak hash
        return query, [np.sort(rng.permutation(query)[round(d * MEMBERS) :]) for d in distances]
    distances = distances[:, None] * (1 - 1e-9)
    query, away = 5 + rng.standard_normal(dim), rng.standard_normal((len(distances), dim))
    if metric == "cosine":
        unit = query / np.linalg.norm(query)
        away -= np.outer(away @ unit, unit)
        away /= np.linalg.norm(away, axis=1, keepdims=True)
        on_sphere = (1 - distances) * unit + np.sqrt(distances * (2 - distances)) * away
        return query, on_sphere * rng.uniform(0.1, 10, distances.shape)
    lengths = np.linalg.norm(away, 1 if metric == "manhattan" else 2, axis=1, keepdims=True)
    return query, query + distances * away / lengths


def as_stored(metric, points):
    if metric == "jaccard":
        return Sets(np.concatenate(points), np.cumsum([0, *map(len, points)]))
    return np.packbits(points, axis=1) if metric == "hamming" else np.array(points)


def as_sample(metric, points, rows=None):
    dim = None if metric == "jaccard" else len(points[0])
    return Sample(as_stored(metric, points), rows or len(points), dim)


def drawn(settings, sample, seed, plan=None, data=None):
    kind = families.choose(settings)
    plan = plan or kind.make_plan(sample, settings)
    blank = kind(settings, sample.dim, plan, {})
    return kind(settings, sample.dim, plan, blank.fit(sample, data, np.random.default_rng(seed), 1))


def fewest_successes(trials, chance, tests=1):
    return binom.ppf(CHANCE_OF_FALSE_ALARM / tests, trials, chance)


def most_successes(trials, chance, tests=1):
    return binom.isf(CHANCE_OF_FALSE_ALARM / tests, trials, chance)


def assert_recall(found, recall):
    """`found` is (seeds, neighbours). Neighbours share a seed's luck, so seeds are the trials."""
    assert found.sum(axis=0).min() >= fewest_successes(len(found), recall, found.shape[1])
    by_seed = found.mean(axis=1)
    assert by_seed.mean() >= recall - 3.5 * by_seed.std() / np.sqrt(len(found))


def redrawn_views(points, folder, seeds, **options):
    """The view of one index, with fresh hash functions and tables each time.

    A whole build for every seed would spend most of its time on making files durable.
    """
    bigLSH.build(points, folder / "index", progress=False, threads=1, **options)
    view = Reader(folder / "index").view()
    sample, rows = as_sample(options["metric"], points), range(len(points))
    for seed in range(seeds):
        family = drawn(view.settings, sample, seed, view.family.plan, view)
        hashed = family.hash(sample.points)
        run = Run(rows, family.tables, family.copies, family.codec.payload_words)
        run.fill(rows, hashed)
        run.sort(1)

        def records(table, page, family=family, run=run):
            return family.records(run.blocks(table), rows, page)

        block, snapshot = view.manifest.block_bytes, Snapshot(folder, view.manifest)
        segment = segments.write(folder / "tables", rows, family.tables, block, records)
        view.family, view.tables = family, snapshot.tables([segment])
        if hashed.codes is not None:
            view.codes = SimpleNamespace(rows=as_rows(hashed.codes))
        view.idle.clear()
        yield view
        shutil.rmtree(folder / "tables")


def by_hashing(view, query, recall, *, radius=None, k=0, c=1.0):
    """The rows found and the probes made, where `within` or `search` might prefer a scan."""
    limit = np.inf if k else radius
    request = Request(NEAREST if k else ALL, view.everything, recall, True, k, limit, c)
    (method,) = view.family.methods(request, view)
    assert method.promise == "proved"
    hits = answer(view, as_stored(view.metric.name, [query]), Plan(request, [method]))
    (stats,) = hits.stats
    assert (stats["outcome"], stats["method"]) == (ANSWERED, 0)
    return hits.rows[: stats["count"]], stats["probes"]

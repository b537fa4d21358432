"""Many small writes of every kind, beside two readers in other processes. Times are of the CPU."""

import multiprocessing
import time
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bench import oracle
from bench.corpus import InMemory
from bench.report import Report, Row
from bench.sweep import K
from bench.system import MB, disk_used, held

ROWS, MOST_IN_WRITE, PERIODS, CHECKED_EVERY = 20_000, 20, 10, 200
_PAUSE_SECONDS, _BURST = 0.1, 20


def _read(path: Path, queries: np.ndarray, recall: float, period: Any, figures: Any) -> None:
    times, holding = defaultdict[int, list[float]](list), dict[int, tuple[int, int]]()
    rng = np.random.default_rng()
    with bigLSH.open(path) as index:
        while (now := period.value) < PERIODS:
            for query in rng.choice(queries, _BURST):
                started = time.thread_time()
                ids = index.search(query, K, recall=recall).ids
                times[now].append(time.thread_time() - started)
                assert len(set(ids.tolist())) == K
            holding[now] = np.maximum(holding.get(now, 0), held()).tolist()
            time.sleep(_PAUSE_SECONDS)
    figures.put([(np.median(times[now]), *holding[now]) for now in range(PERIODS)])


def _write(index: bigLSH.Index, pool: np.ndarray, place_of: np.ndarray, rng: Any) -> None:
    """`place_of` has each id's place in the pool, or -1. About half of the ids stay in use."""
    ids = rng.choice(len(place_of), rng.integers(1, MOST_IN_WRITE + 1), replace=False)
    places, kind = rng.integers(len(pool), size=len(ids)), rng.integers(3)
    is_new = place_of[ids] < 0
    if kind == 0:
        assert index.delete(ids) == np.count_nonzero(~is_new)
        place_of[ids] = -1
    else:
        own = is_new if kind == 1 else ~is_new
        (index.add if kind == 1 else index.upsert)(pool[places[own]], ids[own])
        place_of[ids[own]] = places[own]


def _lost(path: Path, pool: np.ndarray, place_of: np.ndarray) -> int:
    """Rows that a new reader lacks, has unasked, or has with another point."""
    with bigLSH.open(path) as index:
        ids, points = map(np.concatenate, zip(*index.items(), strict=True))
    wrong = (points != pool[place_of[ids]]).any(axis=1)
    astray = np.setxor1d(ids, np.flatnonzero(place_of >= 0))
    return int(wrong.sum()) + len(astray) + len(ids) - len(np.unique(ids))


def _recall(args: Namespace, index: bigLSH.Index, points: np.ndarray) -> float:
    queries = args.data.queries
    limits = oracle.with_ties(InMemory(points, args.data.metric).nearest(queries)[:, K - 1])
    found = index.get(index.search(queries, K, recall=args.recall).ids.ravel())
    answers = zip(queries, np.split(np.asarray(found), len(queries)), limits, strict=True)
    metric = args.data.metric
    return float(np.mean([oracle.distances(q, own, metric) <= limit for q, own, limit in answers]))


def run(args: Namespace, report: Report, folder: Path) -> None:
    data, rng, path = args.data, np.random.default_rng(0), folder / "index"
    pool = data.take(np.sort(data.sample(10 * ROWS, seed=2)))
    place_of = np.r_[rng.choice(len(pool), ROWS, replace=False), np.full(ROWS, -1)]
    bigLSH.build(pool[place_of[:ROWS]], path, metric=data.metric, family=args.family).close()
    first, lost, rows = disk_used(path), 0, list[Row]()
    context = multiprocessing.get_context("spawn")
    period, figures = context.Value("i", 0), context.Queue()
    terms = path, data.queries, args.recall, period, figures
    readers = [context.Process(target=_read, args=terms, daemon=True) for _ in range(2)]
    for reader in readers:
        reader.start()
    with bigLSH.open(path, "r+") as index:
        for period.value in range(PERIODS):
            times, most = [], 0
            for number in range(args.writes // PERIODS):
                started = time.process_time()
                _write(index, pool, place_of, rng)
                times.append(time.process_time() - started)
                most = max(most, disk_used(path)) if number % 10 == 0 else most
                lost += _lost(path, pool, place_of) if number % CHECKED_EVERY == 0 else 0
            recall, (memory, maps) = _recall(args, index, pool[place_of[place_of >= 0]]), held()
            rows.append(
                {"writes": len(times) * (period.value + 1), "recall": recall}
                | {"write ms": 1e3 * np.median(times), "worst ms": 1e3 * max(times)}
                | {"most disk / first": most / first, "MB": memory / MB, "maps": maps}
            )
        period.value = PERIODS
        index.verify()
    for row, own in zip(rows, np.max([figures.get(timeout=60) for _ in readers], 0), strict=True):
        row |= {"query ms": 1e3 * own[0], "reader's MB": own[1] / MB, "reader's maps": own[2]}
    report.table(f"A soak of {args.writes:,} writes beside two readers", rows)
    report.at_most("soak: rows lost or changed", lost + _lost(path, pool, place_of), 0, "")
    report.at_least("soak: least recall", min(row["recall"] for row in rows), args.recall, "")
    for figure in [name for name in rows[0] if name not in ("writes", "recall", "worst ms")]:
        earlier, later = np.mean(np.split(np.array([row[figure] for row in rows]), 2), axis=1)
        report.at_most(f"soak: {figure}, second half / first", later / earlier, 1.2)

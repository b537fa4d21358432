"""An index under small writes for long: stalls, disk, query time and recall."""

import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bench import history, indexes, soak
from bench.corpus import Subset
from bench.report import Report, Row
from bench.sweep import K
from bench.system import disk_used, timed

BATCH, MOST_DAYS, DAILY_SHARE, TURNS = 1000, 30, 0.07, 20
CHURNED_ROWS = 50_000
TOPIC_SHARE, SPLIT = 0.1, "split and merge buckets"
MANY_ROWS, MANY_DELETED = 10_000_000, 2_700_000


def _built(args: Namespace, points: Any, path: Path, **options: Any) -> bigLSH.Index:
    options = {"metric": args.data.metric, "family": args.family, "progress": False} | options
    bigLSH.build(points, path, overwrite=True, **options).close()
    return bigLSH.open(path, "r+")


def _query_ratio(
    args: Namespace, index: bigLSH.Index, fresh: bigLSH.Index, queries: Any = None
) -> float:
    """Single warm queries, in turns."""

    def ask(own: bigLSH.Index) -> float:
        started = time.thread_time()
        for query in args.data.queries if queries is None else queries:
            own.search(query, K, recall=args.recall)
        return time.thread_time() - started

    changed, usual = np.min([(ask(index), ask(fresh)) for _ in range(5)], axis=0)
    return float(changed / usual)


def _recall(args: Namespace, index: bigLSH.Index, live: np.ndarray, queries: Any = None) -> float:
    """The ids are places in the data."""
    corpus, queries = Subset(args.data, live), args.data.queries if queries is None else queries
    ids = index.search(queries, K, recall=args.recall).ids
    return float(
        corpus.found(queries, ids, corpus.nearest(queries)[:, K - 1] * (1 + 1e-6)).mean() / K
    )


def _growth(args: Namespace, report: Report, folder: Path) -> None:
    data, rows, times = args.data, [], []
    with _built(args, data.base[: data.rows // 10], folder / "index") as index:
        index.warmup()
        for tenth in range(2, 11):
            own, most, stop = [], 0, data.rows * tenth // 10
            for start in range(len(index), stop, BATCH):
                points = np.array(data.base[start : min(stop, start + BATCH)])
                own.append(1e3 * timed(lambda: index.add(points))[0])  # noqa: B023
                most = max(most, index.info()["segments"])
            figures = {"median ms": np.median(own), "mean ms": np.mean(own), "worst ms": max(own)}
            recall = _recall(args, index, np.arange(data.rows) < stop)
            rows.append({"rows": stop, **figures, "most segments": most, "recall": recall})
            times += own
    report.table(f"Growing {data.name}, {BATCH:,} rows an add", rows)
    report.at_most("the slowest add", max(times) / 1e3, 0.5, " s")
    report.at_least("growing: least recall", min(row["recall"] for row in rows), args.recall, "")


def _topic(args: Namespace, report: Report, folder: Path) -> None:
    """The rows around one spot come after the build, and later leave, amid other adds.

    Queries are rows from that spot that never come. Both they and the usual ones are timed against
    a fresh build of the rows at the end of each half: once found uneven, and after the change.
    """
    data, rows, batch = args.data, [], max(1, args.data.rows // 1000)
    topic, others = history.topic_of(data, TOPIC_SHARE)
    queries, topic = data.take(topic[: len(data.queries)]), topic[len(data.queries) :]
    sooner, later, first = np.split(others, [data.rows // 8, data.rows * 7 // 20])
    live, worst, centres = np.isin(np.arange(data.rows), first), 0.0, 0

    def built(name: str, places: np.ndarray) -> bigLSH.Index:
        return _built(args, data.take(np.sort(places)), folder / name, ids=np.sort(places))

    def measure(name: str, own: bigLSH.Index, share: float = np.nan) -> None:
        ratios = (_query_ratio(args, own, fresh, asked) for asked in (queries, data.queries))
        times = dict(zip(("topic query / fresh", "usual query / fresh"), ratios, strict=True))
        recall = _recall(args, own, live, queries)
        rows.append({"": name, "its writes / rebuild": share, **times, "recall": recall})

    halves = [
        ("added", np.r_[topic, sooner], np.r_[first, topic, sooner]),
        ("deleted", np.r_[topic, later], others),
    ]
    with built("index", first) as index:
        index.warmup()
        for name, changed, in_the_end in halves:
            (rebuild, fresh), spent = timed(partial(built, "fresh", in_the_end)), 0.0
            for part in np.split(changed, [len(topic)]):
                for own in np.array_split(part, len(part) // batch):
                    was_owed, live[own] = SPLIT in index.info()["upkeep_owed"], ~live[own]
                    add = partial(index.add, data.take(own), own)
                    seconds = timed(add if live[own[0]] else partial(index.delete, own))[0]
                    worst, spent = max(worst, seconds), spent + seconds * was_owed
                    is_owed, rows_now = SPLIT in index.info()["upkeep_owed"], f"{len(index):,} rows"
                    if is_owed and not was_owed:
                        measure(f"topic {name}, {rows_now}: found uneven", index)
                        centres, spent = index.info()["centres"], 0.0
                    elif was_owed and not is_owed:
                        outcome = f"{index.info()['centres'] - centres:+} buckets"
                        measure(f"topic {name}, {rows_now}: {outcome}", index, spent / rebuild)
            measure(f"topic {name}, {len(index):,} rows: at the end", index)
    report.table(f"A topic in {data.name}, about {batch:,} rows a write", rows)
    report.at_most("topic: the slowest write", worst, 0.5 * max(1, batch / BATCH), " s")
    report.at_least("topic: least recall", _over(rows, "recall", min), args.recall, "")


def _daily(args: Namespace, report: Report, folder: Path) -> None:
    """Each day's rows are chosen at random, and trade their points among them.

    The first days owe no upkeep, so the mean cost is that from one renewal's end to the next.
    """
    data, rng, rows, renewed = args.data, np.random.default_rng(0), [], list[int]()
    _built(args, data.base[: BATCH * 2], folder / "fresh")  # loading the kernels is no part of it
    rebuild, fresh = timed(lambda: _built(args, data.file, folder / "fresh"))
    fresh.backup(folder / "index")
    place_of = np.arange(data.rows)
    with bigLSH.open(folder / "index", "r+") as index:
        for day in range(1, MOST_DAYS + 1):
            deleted = index.info()["deleted_rows"]
            ids = rng.choice(data.rows, round(DAILY_SHARE * data.rows), replace=False)
            place_of[ids] = np.sort(place_of[ids])
            points = data.take(place_of[ids])
            seconds = timed(lambda: index.upsert(points, ids))[0]  # noqa: B023
            found = place_of[index.search(data.queries, K, recall=args.recall).ids]
            rows.append(
                {
                    "day": day,
                    "cost / rebuild": seconds / rebuild,
                    "query / fresh": _query_ratio(args, index, fresh),
                    "disk / fresh": disk_used(index.path) / disk_used(fresh.path),
                    "segments": index.info()["segments"],
                    "recall": data.recall(found, K),
                }
            )
            renewed += [day] * (index.info()["deleted_rows"] < deleted)
            if len(renewed) == 2:
                break
    cycle = rows[renewed[0] :] if len(renewed) == 2 else rows
    report.table(f"Replacing {DAILY_SHARE:.0%} a day; a rebuild takes {rebuild:.1f} s", rows)
    report.at_most("daily: mean cost / rebuild", _over(cycle, "cost / rebuild", np.mean), 1 / 3)
    report.at_most("daily: worst query / fresh", _over(rows, "query / fresh", max), 1.5)
    report.at_least("daily: least recall", _over(rows, "recall", min), args.recall, "")


def _over(rows: list[Row], figure: str, summary: Callable[[list[float]], Any]) -> float:
    return float(summary([row[figure] for row in rows]))


def _churn(args: Namespace, report: Report, folder: Path) -> None:
    """The disk is measured after each write, and queries at a random one of each turn."""
    data, rng, rows = args.data, np.random.default_rng(0), []
    places = data.sample(min(CHURNED_ROWS, data.rows), seed=1)
    points, live = data.take(places), np.isin(np.arange(data.rows), places)
    fresh = _built(args, points, folder / "fresh", ids=places)
    with _built(args, points, folder / "index", ids=places) as index:
        for turn in range(1, TURNS + 1):
            batches = np.array_split(rng.permutation(len(places)), len(places) // BATCH)
            row, most, measured = {"turn": turn}, 0, rng.integers(len(batches))
            for number, batch in enumerate(batches):
                index.upsert(points[batch], places[batch])
                most = max(most, disk_used(index.path))
                if number == measured:
                    row["query / fresh"] = _query_ratio(args, index, fresh)
                    row["segments"] = index.info()["segments"]
                    row["deleted"] = index.info()["deleted_rows"]
                    row["recall"] = _recall(args, index, live)
            rows.append(row | {"most disk / fresh": most / disk_used(fresh.path)})
    report.table(f"Upserting {len(places):,} rows {TURNS} times, {BATCH:,} a call", rows)
    report.at_most("churn: disk / fresh", _over(rows, "most disk / fresh", max), 3)
    report.at_most("churn: worst query / fresh", _over(rows, "query / fresh", max), 1.5)
    report.at_least("churn: least recall", _over(rows, "recall", min), args.recall, "")


def _after_commits(
    pairs: list[tuple[bigLSH.Index, Callable[[bigLSH.Index, int], object]]],
    queries: np.ndarray,
    k: int,
) -> np.ndarray:
    """For each write: the median ms of a commit, of a reader's next query, and of another."""
    readers, times = [bigLSH.open(index.path) for index, _ in pairs], []
    for turn, (first, later) in enumerate(zip(queries[:100], queries[100:], strict=False)):
        for (index, write), reader in zip(pairs, readers, strict=True):
            calls = (write, index, turn), (reader.search, first, k), (reader.search, later, k)
            times.append([timed(lambda: call(*given))[0] for call, *given in calls])  # noqa: B023
    return 1e3 * np.median(np.reshape(times, (-1, len(pairs), 3)), axis=0)


_AFTER_COMMITS = "commit ms", "first query ms", "second query ms"


def _deletes(args: Namespace, report: Report, folder: Path) -> None:
    """Random bits keep ten million rows small. So few of those are deleted that they all stay."""
    rng = np.random.default_rng(0)
    bits = rng.integers(0, 256, (MANY_ROWS, 8), np.uint8)
    options = {"metric": "hamming", "family": None, "packed": True, "radius": 2, "n_tables": 2}
    none = _built(args, bits, folder / "none", **options)
    none.backup(folder / "many")
    many, order = bigLSH.open(folder / "many", "r+"), rng.permutation(MANY_ROWS)
    many.delete(order[:MANY_DELETED])
    assert many.info()["deleted_rows"] == MANY_DELETED

    def write(index: bigLSH.Index, turn: int) -> None:
        index.upsert(bits[turn : turn + 10], order[MANY_DELETED + 10 * turn :][:10])

    times = _after_commits([(none, write), (many, write)], bits[order[-200:]], k=1)
    named = zip(("none", f"{MANY_DELETED:,}"), times.tolist(), strict=True)
    rows = [{"deleted": name, **dict(zip(_AFTER_COMMITS, own, strict=True))} for name, own in named]
    report.table(f"Upserts of 10 rows among {MANY_ROWS:,}", rows)
    report.at_most("after the deletes: a commit", times[1, 0] / times[0, 0], 1.2)
    report.at_most("after the deletes: the next query", times[1, 1] / times[0, 1], 1.2)


def _reader(args: Namespace, report: Report, folder: Path) -> None:
    data, rows = args.data, []
    with _built(args, data.base[: data.rows // 4], folder / "index") as index:
        new = data.base[data.rows // 4 :]
        writes: dict[str, Callable[[bigLSH.Index, int], object]] = {
            "add 1 row": lambda own, turn: own.add(new[turn : turn + 1]),
            "delete 1 row": lambda own, turn: own.delete([turn]),
            "add 200 rows": lambda own, turn: own.add(new[200 * (turn + 1) :][:200]),
        }
        for name, write in writes.items():
            times = _after_commits([(index, write)], data.queries, K)[0].tolist()
            rows.append({"commit": name, **dict(zip(_AFTER_COMMITS, times, strict=True))})
    report.table("A reader's queries after a commit", rows)
    report.at_most("the first query after a commit", _over(rows, "first query ms", max), 0.4, " ms")


def run(args: Namespace, report: Report) -> None:
    parts = {
        "growth": _growth,
        "topic": _topic,
        "daily": _daily,
        "churn": _churn,
        "deletes": _deletes,
    }
    parts |= {"reader": _reader, "soak": soak.run}
    for name in args.parts:
        with indexes.scratch(args.work) as folder:
            parts[name](args, report, folder)

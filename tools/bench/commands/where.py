"""Filtered queries, one a call, against unfiltered ones and against LanceDB with a scalar index.

Each row has a string id and a random `slot`, and a filter is a range of slots.
"""

from argparse import Namespace
from collections.abc import Callable
from copy import copy
from functools import partial
from itertools import count, repeat
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bench import indexes, sweep
from bench.corpus import Subset
from bench.dataset import Dataset
from bench.peers import lance
from bench.report import Report, Row
from bench.sweep import K, Setting
from bench.system import MB, best_time, in_subprocess

SHARES = (0.001, 0.01, 0.1, 0.5)
NEW_FILTERS = 100  # in a timed run

Where = Callable[[], Any]  # the filter of the next query


def _slots(data: Dataset) -> np.ndarray:
    return np.random.default_rng(0).permutation(data.rows)


def _condition(first: int, rows: int) -> str:
    return f"slot >= {first} AND slot < {first + rows}"


def _built(data: Dataset) -> Path:
    path = indexes.kept_path(data, fields="slot")
    if not path.exists():
        ids = np.char.add("doc-", np.arange(data.rows).astype(str))
        options = {"metric": data.metric, "memory": "512MB", "progress": False}
        bigLSH.build(data.source(), path, ids=ids, fields={"slot": _slots(data)}, **options).close()
    return path


def _among(data: Dataset, rows: int) -> Dataset:
    """The same data, where only the rows of the first slots are right answers."""
    own, passing = copy(data), Subset(data, _slots(data) < rows)
    own.truth, own.found = passing.nearest(data.queries), passing.found
    own.remembered = lambda key, compute: data.remembered(f"slot < {rows}: {key}", compute)
    return own


def _ask(index: bigLSH.Index, queries: np.ndarray, recall: float, where: Where) -> list[Any]:
    return [index.search(q, K, recall=recall, where=where(), threads=1).ids for q in queries]


def _query_only(path: Path, queries: np.ndarray, recall: float, sizes: list[int]) -> None:
    with bigLSH.open(path) as index:
        for rows in sizes:
            _ask(
                index,
                queries[:NEW_FILTERS],
                recall,
                map(_condition, count(), repeat(rows)).__next__,
            )


def _ms(ask: Callable[[np.ndarray], Any], queries: np.ndarray) -> float:
    ask(queries[:20])
    return 1e3 * best_time(lambda: ask(queries))[0] / len(queries)


def _at_share(args: Namespace, index: bigLSH.Index, rows: int) -> Row:
    data, queries = _among(args.data, rows), args.data.queries
    same = repeat(_condition(0, rows)).__next__
    firsts = (1 + number % (data.rows - rows) for number in count())
    new = map(_condition, firsts, repeat(rows)).__next__

    # Conditions that differ only in their numbers are parsed once; other spacing prevents that.
    unparsed = (new() + " " * (1 + number % 900) for number in count()).__next__

    def own(where: Where, recall: float = args.recall) -> Callable[[np.ndarray], Any]:
        return partial(_ask, index, recall=recall, where=where)

    def peer(where: Where) -> list[sweep.Variant]:
        return lance.variants(args, {"slot": _slots(data)}, where)

    recall = data.recall([[int(name[4:]) for name in ids] for ids in own(same)(queries)], K)
    row = {
        "rows that pass": f"{rows / data.rows:.1%}",
        "recall": recall,
        "used before, ms": _ms(own(same), queries),
        "scan, ms": _ms(own(same, 1), queries[:NEW_FILTERS]),
        "new, ms": _ms(own(new), queries[:NEW_FILTERS]),
        "new in form too, ms": _ms(own(unparsed), queries[:NEW_FILTERS]),
    }
    # LanceDB need only reach the recall that was asked for, whatever bigLSH delivered.
    for best in sweep.finalists(data, peer(same), args.recall)[:1] if args.lance else ():
        alike = next(variant for variant in peer(new) if variant.name == best.variant.name)
        row |= {
            "LanceDB": str(best),
            "its recall": best.recall(data),
            "its used before, ms": _ms(best.search, queries[:NEW_FILTERS]),
            "its new, ms": _ms(Setting(alike, best.value).search, queries[:NEW_FILTERS]),
        }
    return row


def run(args: Namespace, report: Report) -> None:
    data, path = args.data, _built(args.data)
    sizes = [max(K, round(share * data.rows)) for share in SHARES]
    with bigLSH.open(path) as index:
        plain = _ms(partial(_ask, index, recall=args.recall, where=lambda: None), data.queries)
        rows = [_at_share(args, index, size) for size in sizes]
    report.table(f"Filters on {data.name}, where an unfiltered query takes {plain:.3f} ms", rows)
    for row in rows:
        at, before = f"at {row['rows that pass']}", row["used before, ms"]
        report.at_least(f"{at}: recall", row["recall"], args.recall, "")
        report.at_most(f"{at}, used before: time / unfiltered", before / plain, 8)
        report.at_most(f"{at}, used before: time / scan", before / row["scan, ms"], 1.1)
        for how, target in (("used before", 10), ("new", 2)) if "LanceDB" in row else ():
            speed = row[f"its {how}, ms"] / row[f"{how}, ms"]
            report.at_least(f"{at}, {how}: speed / LanceDB", speed, target)
    _, peak = in_subprocess(_query_only, path, data.queries, args.recall, sizes)
    report.at_most("anonymous memory of a process that filters", peak / MB, 300, " MB")

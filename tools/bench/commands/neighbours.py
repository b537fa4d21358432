"""The neighbour graph, build included, against PyNNDescent.

Each of the peer's designs is run once, and bigLSH is then asked for the recall that it reached.
"""

from argparse import Namespace
from ast import literal_eval
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import bigLSH
from bench import indexes, oracle
from bench.dataset import Dataset
from bench.report import Report
from bench.sweep import K
from bench.system import timed

SAMPLED_ROWS = 2000


def _descent(points: np.ndarray, design: str, args: Namespace) -> np.ndarray:
    from pynndescent import NNDescent

    pairs = (option.split("=") for option in design.split(","))
    options = {name: literal_eval(own) for name, own in pairs}
    graph = NNDescent(points, args.data.metric, n_jobs=args.threads, random_state=0, **options)
    return graph.neighbor_graph[0][:, : K + 1]


def _graph(index: bigLSH.Index, recall: float) -> np.ndarray:
    graph = np.empty((len(index), K), np.int64)
    for ids, nearest, _ in index.neighbours(K, recall=recall):
        graph[ids] = nearest
    return graph


def _recall(data: Dataset, graph: np.ndarray) -> float:
    rows = np.sort(data.sample(SAMPLED_ROWS, seed=0))
    queries, others = data.take(rows), [graph[row][graph[row] != row][:K] for row in rows]
    limits = oracle.with_ties(data.nearest(queries, K + 1)[:, K])
    return float(data.found(queries, others, limits).mean() / K)


def run(args: Namespace, report: Report) -> None:
    data, rows = args.data, list[Any]()
    points = data.for_peers(data.base)
    options = {"metric": data.metric, "threads": args.threads, "progress": False}
    with indexes.scratch(args.work) as folder, threadpool_limits(args.threads):
        few = points[: indexes.WARM_UP_ROWS]  # imports and compilation stay out of the times
        _graph(bigLSH.build(few, folder / "few", **options), 0.9)
        built, index = timed(lambda: bigLSH.build(data.file, folder / "index", **options))
        for design in args.designs:
            _descent(few[:5000], design, args)
            theirs, graph = timed(partial(_descent, points, design, args))
            recall = _recall(data, graph)
            ours, graph = timed(partial(_graph, index, min(recall, 0.995)))
            rows.append(
                {"PyNNDescent": design, "its s": theirs, "its recall": recall, "build s": built}
                | {"neighbours s": ours, "recall": _recall(data, graph)}
            )
            report.at_least(f"speed / {design}", theirs / (built + ours), 3)
    report.table(f"{data.name}: each row's {K} nearest, on {args.threads} threads", rows)

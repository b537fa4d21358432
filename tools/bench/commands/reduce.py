"""Size and speed with and without `reduce`, on rows lifted into very many dimensions."""

from argparse import Namespace
from pathlib import Path

import numpy as np

import bigLSH
from bench import indexes
from bench.dataset import Dataset
from bench.report import Report, Row
from bench.sweep import Setting
from bench.system import MB, timed


def _lifted(args: Namespace, folder: Path) -> Dataset:
    """A random linear map keeps the data's distances; a little noise gives it full rank."""
    data, rng = args.data, np.random.default_rng(0)
    lift = rng.standard_normal((data.dim, args.dim), np.float32)
    rows = data.base[:: max(1, data.rows // args.rows)][: args.rows]
    for name, points in (("base", rows), ("queries", data.queries)):
        wide = points.astype(np.float32) @ lift
        wide += 0.02 * wide[:100].std() * rng.standard_normal(wide.shape, np.float32)
        np.save(folder / f"{name}.npy", wide)
    return Dataset(folder, data.metric, folder, len(data.queries))


def _costs(args: Namespace, data: Dataset, eps: float | None) -> Row:
    path = data.cache / f"reduce-{eps}"
    options = {"metric": data.metric, "guarantee": args.guarantee, "progress": False}
    seconds, index = timed(lambda: bigLSH.build(data.file, path, reduce=eps, **options))
    with index:
        info = index.info()
    setting = Setting(indexes.variant(path), args.recall)
    return {
        "reduce": eps,
        "build s": seconds,
        "codes and tables MB": (info["codes_bytes"] + info["tables_bytes"]) / MB,
        "all but points MB": (info["disk_bytes"] - info["points_bytes"]) / MB,
        "recall": setting.recall(data),
        "ms a query": setting.warm_seconds(data.queries, budget=1.5) * 1e3,
    }


def run(args: Namespace, report: Report) -> None:
    with indexes.scratch(args.work) as folder:
        data = _lifted(args, folder)
        full, reduced = (_costs(args, data, eps) for eps in (None, args.eps))
    report.table(f"{data.rows:,} x {data.dim:,}, guarantee={args.guarantee}", [full, reduced])
    shrunk = full["codes and tables MB"] / reduced["codes and tables MB"]
    report.at_least("codes and tables: without / with", shrunk, 5)
    report.at_most("query time: with / without", reduced["ms a query"] / full["ms a query"], 1)
    report.at_least("recall@10 with", reduced["recall"], round(args.recall - 0.01, 3), "")

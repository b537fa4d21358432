"""The recall matrix on a real set: as built, from sorted input, and after changes."""

from argparse import Namespace

import numpy as np

import bigLSH
from bench import history, indexes, matrix, oracle
from bench.dataset import Dataset
from bench.history import Step
from bench.planted import displaced, plant, some_rows
from bench.report import Report, Row

USUAL = "like the data"
CAPPED_RECALL, CAP = 0.9, 0.94


def query_kinds(data: Dataset) -> dict[str, np.ndarray]:
    count = len(data.queries)
    first, second = (some_rows(data.base, count, seed).astype(np.float32) for seed in (1, 2))
    if data.metric == "dot":  # its distances are no lengths
        copies = plant(first, float(np.median(np.linalg.norm(first, axis=1))) / 10, "euclidean")
    else:
        copies = plant(first, float(np.median(data.truth[:, 0])) / 4, data.metric)
    words = data.folder / "words.npy"
    return {
        USUAL: data.queries,
        **({"words": np.load(words)[:count]} if words.exists() else {}),
        **displaced(data.queries.astype(np.float32), first, data.metric),
        "near-copies": copies,
        "means of two": first / 2 + second / 2,
        "shuffled": np.random.default_rng(0).permuted(first, axis=1),
    }


def _as_built(args: Namespace, report: Report) -> list[Row]:
    data = args.data
    with bigLSH.open(indexes.kept(data, guarantee=args.guarantee)) as index:
        own = matrix.Matrix(index, data, args.questions)
        rows = [*own.rows(query_kinds(data)), *own.pairs_rows()]
        if data.metric != "dot":  # where a row need not be its own nearest
            stored = some_rows(data.base, 2000, seed=3)
            ids = index.search(stored, 1, recall=min(matrix.ASKED)).ids
            lost = np.sum(data.found(stored, ids, oracle.with_ties(np.zeros(len(stored)))) == 0)
            report.at_most(
                f"of {len(stored):,} stored rows, those that miss themselves", lost, 0, ""
            )
    for row in rows:
        if row["queries"] == USUAL and not args.guarantee:
            what = f"{USUAL}, {row['question']}: delivered for {CAPPED_RECALL}"
            report.at_most(what, row[str(CAPPED_RECALL)], CAP, "")
    return [{"after": "build"} | row for row in rows]


def _histories(data: Dataset) -> dict[str, list[Step]]:
    """Both take the rows in the order of their leading principal component."""
    sample = some_rows(data.base, 2000, seed=3)
    direction = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][0]
    order = np.argsort(np.concatenate([block @ direction for block in data.blocks()]))
    old, next_few, rest = np.split(order, [data.rows * 7 // 10, data.rows * 3 // 4])
    oldest_first = data.queries[np.argsort(data.queries @ direction)]
    ends = np.array_split(oldest_first, 3)
    usual, newest = {USUAL: data.queries}, {"at the new end": ends[-1]}
    return {
        "sorted": [Step("sorted build", usual, order)],
        "drift": [
            Step("build", {}, old),
            Step("5% drifting adds", newest, next_few),
            Step("25% more", usual | newest, rest),
            Step(
                "oldest 30% deleted",
                usual | {"at the old end": ends[0]},
                delete=old[: len(rest) + len(next_few)],
            ),
        ],
    }


def _topic(data: Dataset) -> list[Step]:
    """A tenth of the rows, which lie together, come after the build. The queries are from it."""
    topic, others = history.topic_of(data, 0.1)
    asked, few, rest = np.split(topic, [len(data.queries), len(topic) // 4])
    kinds = {"in the topic": data.take(asked).astype(np.float32)}
    return [
        Step("build", {}, np.sort(others)),
        Step("2% in a new topic", kinds, few),
        Step("8% more of it", kinds | {USUAL: data.queries}, rest),
    ]


def run(args: Namespace, report: Report) -> None:
    data, rows = args.data, []
    for part in args.parts:
        if part == "built":
            own = _as_built(args, report)
        else:
            steps = _topic(data) if part == "topic" else _histories(data)[part]
            own = list(history.replay(args, data, steps))
        report.table(
            f"{data.name}, {part}: recall by recall asked, {len(data.queries)} queries", own
        )
        rows += own
    matrix.judge(report, rows)

"""The learned family against FAISS, LanceDB and DiskANN at one measured recall, warm and cold."""

from argparse import Namespace

import bigLSH
from bench import indexes, sweep
from bench.dataset import Dataset
from bench.peers import diskann, faiss_ivf, lance
from bench.report import Report, Row
from bench.sweep import Tuned, Variant
from bench.system import MB, cold_cost

COLD_QUERIES = 50


def _warm(args: Namespace, report: Report, singly: Variant, index: bigLSH.Index) -> list[Tuned]:
    """Gives bigLSH's swept and plain settings."""
    data, batched = args.data, indexes.variant(index, singly.path, batched=True)
    mapped = sweep.fastest(data, faiss_ivf.mapped(data), args.recall)
    lance_best = sweep.fastest(data, lance.variants(data, args.skip_hnsw), args.recall, finalists=1)
    in_ram = sweep.fastest(data, faiss_ivf.in_ram(data), args.recall, finalists=3)
    batch = sweep.fastest(data, [batched], args.recall)
    single = sweep.measure(data, singly, sweep.least_value(data, singly, args.recall))
    plain = sweep.measure(data, singly, args.recall)
    on_two = indexes.variant(index, singly.path, batched=True, threads=2)
    two = sweep.measure(data, on_two, batch.value, threads=2)
    runs = [
        ("one a call", single),
        ("one a call, not swept", plain),
        ("batched", batch),
        ("batched, not swept", sweep.measure(data, batched, args.recall)),
        ("batched, two threads", two),
        ("batched, mapped", mapped),
        ("batched, in RAM", in_ram),
        ("one a call, own threads", lance_best),
    ]
    report.table(f"Warm on {data.name}", [{"queries": how, **run.row()} for how, run in runs])
    report.at_least("one a call: speed / FAISS mapped", mapped.seconds / single.seconds, 3)
    report.at_least("one a call: speed / LanceDB", lance_best.seconds / single.seconds, 10)
    report.at_most("batched: time / FAISS in RAM", batch.seconds / in_ram.seconds, 1.5)
    report.at_least("two threads: speed / one", batch.seconds / two.seconds, 1.7)
    return [single, plain]


def _cold_row(data: Dataset, tuned: Tuned, queries: int, note: str = "") -> Row:
    seconds, read = cold_cost(
        tuned.variant.path,
        lambda query: tuned.variant.search(query[None], tuned.value),
        data.queries[:queries],
    )
    cold = {"setting": tuned.setting + note, "ms a query": seconds * 1e3, "MB read": read / MB}
    return tuned.row() | cold


def _cold_faiss(data: Dataset, target: float) -> Row:
    """The best of FAISS's list counts and prefetch settings, which need not be its best warm."""
    trials = []
    for threads in (0, 4, 32):
        for variant in faiss_ivf.mapped(data, threads):
            tuned = Tuned(variant, sweep.least_value(data, variant, target), target, 0)
            note = f", {threads} prefetch threads"
            trials.append((_cold_row(data, tuned, 15, note)["ms a query"], note, tuned))
    _, note, best = min(trials, key=lambda trial: trial[0])
    best.recall = data.recall(best.variant.search(data.queries, best.value), sweep.K)
    return _cold_row(data, best, COLD_QUERIES, note)


def run(args: Namespace, report: Report) -> None:
    data, path = args.data, indexes.kept(args.data)
    with bigLSH.open(path) as index:
        settings = _warm(args, report, indexes.variant(index, path, batched=False), index)
        swept, plain = (_cold_row(data, tuned, COLD_QUERIES) for tuned in settings)
    faiss = _cold_faiss(data, args.recall)
    rows = [swept, plain, faiss]
    if args.diskann_python:
        rows.append(diskann.fastest(data, args.diskann_python, args.recall))
    report.table(f"Cold on {data.name}: files evicted before each query", rows)
    report.at_least("cold: speed / FAISS mapped", faiss["ms a query"] / swept["ms a query"], 5)
    report.at_most("cold: read a query", swept["MB read"], 1.5, " MB")
    peak = indexes.query_costs(data, path, args.recall)["querying anonymous MB"]
    report.at_most("anonymous memory of a querying process", peak, 300, " MB")

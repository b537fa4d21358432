"""Build and tune the peers ahead of time, so that later sub-commands only measure."""

from argparse import Namespace

from bench import sweep
from bench.peers import diskann, faiss_ivf, lance
from bench.report import Report


def run(args: Namespace, report: Report) -> None:
    data, rows = args.data, []
    libraries = faiss_ivf.mapped(data), faiss_ivf.in_ram(data), lance.variants(data, args.skip_hnsw)
    for variants in libraries:
        for rough in sweep.reaching(data, variants, args.recall)[:3]:
            rows.append(sweep.measure(data, rough.variant, rough.value).row())
    if args.diskann_python:
        rows.append(diskann.fastest(data, args.diskann_python, args.recall))
    report.table(f"Each peer's best settings on {data.name} at recall {args.recall}", rows)

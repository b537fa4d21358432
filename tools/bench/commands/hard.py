"""The recall matrix on invented data. Each build is judged by itself."""

from argparse import Namespace
from fnmatch import fnmatch

from bench import history, matrix
from bench.invented import CASES
from bench.report import Report, Row
from bench.system import timed


def _chosen(patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in CASES):
            raise SystemExit(f"there is no case {pattern}; choose from {', '.join(CASES)}")
    return [name for name in CASES if any(fnmatch(name, pattern) for pattern in patterns)]


def run(args: Namespace, report: Report) -> None:
    rows: list[Row] = []
    for name in _chosen(args.only):
        for seed in args.seed:
            corpus, steps = CASES[name].invent(seed, args.rows, args.queries)
            seconds, own = timed(lambda: list(history.replay(args, corpus, steps, seed)))  # noqa: B023
            report.table(f"{name}, seed {seed}: recall by recall asked ({seconds:.0f} s)", own)
            rows += [{"case": name, "seed": seed} | row for row in own]
    matrix.judge(report, rows)

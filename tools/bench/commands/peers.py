"""Build and tune the peers ahead of time, so that later sub-commands only measure."""

from argparse import Namespace

from bench import peers, sweep
from bench.report import Report


def run(args: Namespace, report: Report) -> None:
    data, rows = args.data, []
    for name, variants in peers.chosen(args).items():
        for target in args.recalls:
            for cold in peers.temperatures(name):
                rows += [
                    {
                        "target": target,
                        "cache": "cold" if cold else "warm",
                        "setting": str(setting),
                        "recall": setting.recall(data),
                        "build s": setting.variant.stored.build_seconds,
                    }
                    for setting in sweep.finalists(data, variants, target, cold)
                ] or [{"target": target, "setting": f"{name} does not reach it"}]
    report.table(f"Each peer's best settings on {data.name}, fastest first", rows)

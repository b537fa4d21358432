"""The time of a one-query `biglsh search`, against importing its two compiled dependencies."""

import subprocess
import sys
import sysconfig
from argparse import Namespace
from pathlib import Path
from statistics import median

import numpy as np

from bench import indexes
from bench.report import Report
from bench.system import timed

REPEATS = 7


def _seconds(command: list) -> float:
    return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))[0]


def run(args: Namespace, report: Report) -> None:
    biglsh = Path(sysconfig.get_path("scripts"), "biglsh")
    path = indexes.kept(args.data, guarantee=args.guarantee)
    with indexes.scratch(args.work) as folder:
        np.save(folder / "query.npy", args.data.queries[:1])
        commands: dict[str, list] = {
            "import numba, lmdb": [sys.executable, "-c", "import numba, lmdb"],
            "biglsh search": [biglsh, "search", path, folder / "query.npy", "-k", "10"],
            "biglsh --version": [biglsh, "--version"],
        }
        rounds = [{name: _seconds(line) for name, line in commands.items()} for _ in range(REPEATS)]
    times = {name: median(round_[name] for round_ in rounds) for name in commands}
    rows = [{"command": name, "seconds": seconds} for name, seconds in times.items()]
    report.table(f"Start-up, median of {REPEATS}", rows)
    report.at_most("search / the imports", times["biglsh search"] / times["import numba, lmdb"], 3)

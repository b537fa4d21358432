"""What a first query costs, with and without compiled kernels, and what checked reads cost."""

import os
import resource
import subprocess
import sys
from argparse import Namespace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np

import bigLSH
from bench import indexes, race
from bench.report import Report
from bench.sweep import K, Setting
from bench.system import timed
from bigLSH.searching import reader

REOPENINGS = 50


def _costs(arguments: list[Any], **variables: str) -> tuple[float, float]:
    """The seconds and CPU seconds of a fresh Python."""
    command, environment = [sys.executable, *arguments], os.environ | variables
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds, _ = timed(lambda: subprocess.check_output(command, env=environment))
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _processes(args: Namespace, report: Report, path: Path) -> None:
    with indexes.scratch(args.work) as folder:
        np.save(folder / "query.npy", args.data.queries[:1])
        search = ["-m", "bigLSH", "search", path, folder / "query.npy", "-k", str(K)]
        commands = {
            "import numba, lmdb": ["-c", "import numba, lmdb"],
            "biglsh search": search,
            "biglsh --version": ["-m", "bigLSH", "--version"],
        }
        cache = {"NUMBA_CACHE_DIR": str(folder / "kernels")}
        first = _costs(search, **cache)
        works = [lambda _, own=own: _costs(own, **cache) for own in commands.values()]
        costs = dict(
            zip(commands, np.median(race.in_turns(works, args.rounds), axis=1), strict=True)
        )
    costs["biglsh search, empty kernel cache"] = first
    rows = [
        {"command": name, "seconds": own[0], "CPU seconds": own[1]} for name, own in costs.items()
    ]
    report.table("Start-up", rows)
    report.at_most("CPU of a first query with an empty kernel cache", first[1], 10, " s")
    ratio = costs["biglsh search"][0] / costs["import numba, lmdb"][0]
    report.at_most("search / the imports", ratio, 3)


def _reopening(args: Namespace, report: Report, path: Path) -> None:
    def first_query(query: np.ndarray) -> bigLSH.Index:
        index = bigLSH.open(path)
        index.search(query, K, threads=1)
        return index

    queries = args.data.queries[:REOPENINGS]
    for query in queries:  # loads the kernels, and warms the pages
        first_query(query)
    seconds = median(timed(partial(first_query, query))[0] for query in queries)
    report.at_most("open and a first query, warm", seconds * 1e3, 3, " ms")


def _open(path: Path, query: np.ndarray, checked: bool) -> bigLSH.Index:
    """No public option turns the checks off."""
    snapshot = partial(reader.Snapshot, checked=checked)
    with mock.patch.object(reader, "Snapshot", side_effect=snapshot) as patched:
        index = bigLSH.open(path)
        index.search(query, K)
    assert patched.called
    return index


def _checks(args: Namespace, report: Report, path: Path) -> None:
    data, entries = args.data, []
    for name, checked in (("checked", True), ("unchecked", False)):
        load = partial(_open, query=data.queries[0], checked=checked)
        entries.append(race.Entry(name, Setting(indexes.variant(path, load=load), args.recall)))

    def first_pass(setting: Setting, _: int) -> float:
        setting.variant.stored.release()
        setting.search(data.queries[:1])
        return timed(lambda: setting.search(data.queries))[0] / len(data.queries)

    warm = race.warm(data, entries, args.rounds)
    passes = race.in_turns([partial(first_pass, own.setting) for own in entries], args.rounds)
    cold = race.cold(data, entries, args.rounds)
    states = [
        ("warm", [timing.seconds for timing in warm.values()], 5),
        (f"warm, the first {len(data.queries):,} after open", np.min(passes, axis=1), None),
        ("cold", [timing.seconds for timing in cold.values()], 10),
    ]
    rows = []
    for state, (with_checks, without), limit in states:
        cost = 100 * (with_checks / without - 1)
        rows.append(
            {
                "queries": state,
                "checked ms": with_checks * 1e3,
                "unchecked ms": without * 1e3,
                "cost %": cost,
            }
        )
        if limit:
            report.at_most(f"cost of checked reads, {state}", cost, limit, "%")
    report.table(f"Checked reads on {data.name} at recall={args.recall}", rows)


def run(args: Namespace, report: Report) -> None:
    path = indexes.kept(args.data, guarantee=args.guarantee)
    for part in (_processes, _reopening, _checks):
        part(args, report, path)

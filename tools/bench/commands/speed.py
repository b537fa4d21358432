"""bigLSH against its peers at a measured recall: singly, in batches, on two threads, and cold."""

from argparse import Namespace
from pathlib import Path

import bigLSH
from bench import indexes, peers, race, sweep
from bench.race import Entry, Timings
from bench.report import Report
from bench.sweep import Setting, Variant

OURS, AS_ASKED, ON_TWO = "bigLSH", "bigLSH, as asked", "bigLSH, two threads"
CALIBRATED = "bigLSH, calibrated"
BATCH, LARGE_BATCH = 1000, 10_000

# Our entry, its rivals, the queries a call, and how many times as fast as the best it should be.
Target = tuple[str, tuple[str, ...], int, float]
WARM_TARGETS: list[Target] = [
    (OURS, peers.IVF_IN_RAM, 1, 2),
    (OURS, ("symqg",), 1, 0.5),
    (OURS, ("symqg",), BATCH, 1),
    (OURS, ("symqg",), LARGE_BATCH, 2),
    (ON_TWO, (OURS,), LARGE_BATCH, 1.8),
]
DOT_TARGETS: list[Target] = [(OURS, ("scann",), 1, 1), (CALIBRATED, ("scann",), 1, 1)]
COLD_TARGETS: list[Target] = [(OURS, ("diskann",), 1, 1.5)]


def _judge(report: Report, title: str, timings: Timings, targets: list[Target]) -> None:
    in_order = sorted(timings.values(), key=lambda timing: timing.entry.batch)
    report.table(title, [timing.row() for timing in in_order])
    for ours, rivals, batch, factor in targets:
        if ran := [
            (timings[name, batch].seconds, name) for name in rivals if (name, batch) in timings
        ]:
            seconds, best = min(ran)
            what = f"{title}, {batch:,} a call: speed of {ours} / {best}"
            report.at_least(what, seconds / timings[ours, batch].seconds, factor)


def _rivals(
    args: Namespace, libraries: dict[str, list[Variant]], target: float, cold: bool
) -> list[Entry]:
    entries = []
    for name, variants in libraries.items():
        if cold in peers.temperatures(name):
            settings = sweep.finalists(args.data, variants, target, cold)
            if not settings:
                print(f"\nNo setting of {name} reaches recall {target}.")
            entries += [Entry(name, setting) for setting in settings]
    return entries


def _calibrated(args: Namespace, path: Path, copy: Path) -> Variant:
    with bigLSH.open(path) as index:
        index.backup(copy)
    with bigLSH.open(copy, "r+") as index:
        index.calibrate(args.data.spare_queries)
    return indexes.variant(copy)


def _batches(singles: list[Entry], on_two: Setting) -> list[Entry]:
    able = [own for own in singles if own.setting.variant.batched and own.library != AS_ASKED]
    return [
        *(Entry(own.library, own.setting, BATCH) for own in able),
        *(
            Entry(own.library, own.setting, LARGE_BATCH)
            for own in able
            if own.library in (OURS, "symqg")
        ),
        Entry(ON_TWO, on_two, LARGE_BATCH),
    ]


def run(args: Namespace, report: Report) -> None:
    data, path, libraries = args.data, indexes.kept(args.data), peers.chosen(args)
    own, on_two = indexes.variant(path), indexes.variant(path, threads=2)
    with indexes.scratch(args.work) as folder:
        calibrated = _calibrated(args, path, folder / "index") if data.metric == "dot" else None
        for target in args.recalls:
            title, swept = f"{data.name} at {target}", indexes.swept(data, own, target)
            ours = [Entry(OURS, swept), Entry(AS_ASKED, Setting(own, target))]
            entries = ours + _rivals(args, libraries, target, cold=False)
            if calibrated:  # no batches, which stored rows would fill: they are unlike the queries
                entries.append(Entry(CALIBRATED, indexes.swept(data, calibrated, target)))
                entries.append(Entry(f"{CALIBRATED}, as asked", Setting(calibrated, target)))
            else:
                entries += _batches(entries, Setting(on_two, swept.value))
            timings = race.warm(data, entries, args.rounds)
            _judge(report, f"{title}, warm", timings, DOT_TARGETS if calibrated else WARM_TARGETS)
            if rivals := _rivals(args, libraries, target, cold=True):
                timings = race.cold(data, ours + rivals, args.rounds)
                _judge(report, f"{title}, cold", timings, COLD_TARGETS)

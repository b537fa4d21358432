"""From files of texts to the cleaned file, against rensa and FastSketchLSH, on one thread.

Recall is the share of the rows that should be dropped that are. A peer gets its fastest banding
that drops as many as bigLSH does, but for a thousandth.
"""

from argparse import Namespace
from functools import partial

from bench import indexes
from bench.peers import cleaning
from bench.report import Report
from bench.system import timed
from bigLSH.cli import main

BANDINGS = ((4, 4), (8, 4), (8, 8), (16, 8), (32, 8))  # FastSketchLSH wants powers of two
NEXT_TO_EXACT = 32, 4  # misses a pair at distance 0.2 once in 20 million


def run(args: Namespace, report: Report) -> None:
    (lines, texts), radius = cleaning.read(args.files), args.radius
    sets = list(map(cleaning.hashed, texts))
    kept = cleaning.keep("rensa", sets, radius, NEXT_TO_EXACT)
    doomed = {line for line, stays in zip(lines, kept, strict=True) if not stays}
    with indexes.scratch(args.work) as folder:
        out = folder / "kept.jsonl"

        def score() -> dict[str, float]:
            dropped = set(lines) - set(out.read_bytes().splitlines(keepends=True))
            return {"dropped": len(dropped), "recall": len(dropped & doomed) / len(doomed)}

        flags = f"-r {radius} --recall {args.recall} --column text --threads 1 -q --kept {out}"
        runs = {"bigLSH": partial(main, ["dedup", *map(str, args.files), *flags.split()])}
        runs["bigLSH"]()
        least = score()["recall"] - 0.001
        for name in cleaning.PEERS:
            tried = []
            for banding in BANDINGS:
                seconds, own = timed(partial(cleaning.keep, name, sets, radius, banding))
                if (~own & ~kept).sum() >= least * len(doomed):
                    tried.append((seconds, banding))
            banding = min(tried)[1]
            runs[f"{name}, {banding[0]} bands of {banding[1]}"] = partial(
                cleaning.clean, name, args.files, out, radius, banding
            )
        rows = {name: {"by": name, "seconds": float("inf")} for name in runs}
        for _ in range(args.rounds):
            for name, clean in runs.items():
                seconds = min(rows[name]["seconds"], timed(clean)[0])
                rows[name] |= {"seconds": seconds, **score()}
    ours, *peers = rows.values()
    report.table(f"{len(doomed):,} duplicates among {len(lines):,} texts", [ours, *peers])
    report.at_least("speed / faster peer", min(p["seconds"] for p in peers) / ours["seconds"], 2)
    report.at_least("recall", ours["recall"], args.recall, "")

"""`dedup` of lines that share 40 of their 48 words, of which no two are duplicates."""

from argparse import Namespace
from functools import partial

import numpy as np

from bench import indexes
from bench.report import Report
from bench.system import best_time
from bigLSH.cli import main


def _lines(count: int) -> str:
    letters = np.random.default_rng(0).integers(97, 123, (40 + 8 * count, 7), np.uint8)
    words = letters.view("S7").ravel().astype(str)
    template = " ".join(words[:40])
    return "".join(f"{template} {' '.join(own)}\n" for own in words[40:].reshape(-1, 8))


def run(args: Namespace, report: Report) -> None:
    rows = []
    with indexes.scratch(args.work) as folder:
        source, kept = folder / "lines.txt", folder / "kept.txt"
        for shingle in ("words:1", "5"):
            command = f"dedup {source} -r 0.2 --shingle {shingle} --threads 1 -q --kept {kept}"
            for count in (args.rows, 10 * args.rows):
                source.write_text(lines := _lines(count))
                if count == args.rows:
                    main(command.split())  # compiles
                seconds, status = best_time(partial(main, command.split()), budget=3)
                if status or kept.read_text() != lines:
                    raise SystemExit(f"dedup did not keep all {count:,} lines")
                rows.append({"shingle": shingle, "lines": count, "seconds": seconds})
            growth = rows[-1]["seconds"] / rows[-2]["seconds"]
            report.at_most(f"time for ten times the lines, shingle {shingle}", growth, 15)
    report.table("Lines from one template, r = 0.2, on one thread", rows)

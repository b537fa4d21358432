"""`dedup`: from a source to its groups and its kept records, through a temporary index."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bigLSH import atomic, checks
from bigLSH.cli import build, console, flags, incoming, output, process
from bigLSH.cli.against import Against
from bigLSH.cli.kept import Kept
from bigLSH.cli.query import in_pieces, is_quiet
from bigLSH.cli.verdicts import Verdicts, no_records
from bigLSH.errors import InvalidInput, StorageError
from bigLSH.inputs import Reading, Source, open_source
from bigLSH.metrics import METRICS
from bigLSH.options import as_path, longest_text
from bigLSH.settings import require_duplicates

_SHINGLE = 5
_PREVIEW_BYTES = 1 << 16


def dedup(args: Namespace) -> None:
    given: dict[str, Any] = build.keywords(args)
    prints = args.kept is None or args.output is not None
    given["progress"] = not (is_quiet(args) if prints else args.quiet)
    job = {name: given[name] for name in given.keys() & {*flags.JOB, "progress"}}
    with ExitStack() as stack:
        against = None
        if args.against is not None:
            against = Against(stack.enter_context(bigLSH.open(args.against, **job)), args)
            given |= against.settings(given)
        if "metric" in given:
            checks.choice("metric", given["metric"], METRICS)
            require_duplicates(given["metric"])
        checks.number("radius", args.radius, 0)
        place, inputs = _scratch(args), output.inputs_of(args, incoming.files_of(args))
        if prints:
            empty = no_records(against is not None)
            write = stack.enter_context(output.writing(args.output, inputs, empty))
        folder = stack.enter_context(process.removing(atomic.temporary_in(place)))
        _make_private(folder)
        source = _opened(args, given, folder, against.info if against else {})
        if source.reading.shingle is not None:
            given |= {"metric": "jaccard", "shingle": source.reading.shingle}
        threshold = _threshold(source, given)
        kept = None if args.kept is None else Kept(args, source, folder, stack)
        console.say(threshold)
        verdicts = Verdicts(
            source, against, prints, stack.enter_context((folder / "notes").open("x+b"))
        )
        given["scratch"] = job["scratch"] = folder
        bigLSH.build(source, folder / "index", **given).close()
        rows = keeps = held = 0
        with bigLSH.open(folder / "index", **job) as index:
            for positions, columns in verdicts.of(index.groups()):
                rows, keeps = rows + len(positions), keeps + int(columns["keep"].sum())
                held += int(np.sum(columns.get("against", 0)))
                if kept:
                    kept.mark(positions[columns["keep"]])
                for records in in_pieces(args, columns) if prints else ():
                    write(records)
        if kept:
            kept.write(args.quiet)
    summary = f"{rows:,} rows: keep {keeps:,}, drop {rows - keeps:,}"
    summary += f" ({held:,} that {args.against} holds)" if against else ""
    summary += f", skipped {source.skipped:,}" if source.skipped else ""
    console.say(summary, args.quiet and not source.skipped)


def _scratch(args: Namespace) -> Path:
    """Outputs that would collide are refused."""
    if args.kept in ("", "-"):
        raise InvalidInput("--kept appears only when it is complete, so give it a file's name")
    names = [name for name in (args.kept, args.output) if not output.to_stdout(name)]
    paths = [Path(name).expanduser().resolve() for name in names]
    if paths[1:] and paths[1].is_relative_to(paths[0]):
        raise InvalidInput(f"--kept and -o would both write {args.kept}; choose another name")
    beside = [Path(name).expanduser().parent for name in names]
    return as_path("scratch", getattr(args, "scratch", beside[0] if beside else "."))


def _make_private(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise StorageError(
            f"cannot make a temporary index in {folder.parent}: {error.strerror}; give --scratch"
        ) from error


def _opened(
    args: Namespace, given: dict[str, Any], folder: Path, against: dict[str, Any]
) -> Source:
    """Where the flags leave it open, the source tells whether it holds texts."""
    metric, options = given.get("metric"), {n: given[n] for n in flags.READING if n in given}
    if against:
        options["coordinates"] = tuple(against.get("coordinates", ()))
        options["index_bits"] = against["dim"] if against["packed"] else None
    elif metric in (None, "jaccard") and not options.keys() & {"shingle", "packed"}:
        options["text_shingle"] = _SHINGLE
    reading = Reading(
        METRICS[metric or "euclidean"].kind, longest_text=longest_text(given), **options
    )
    # A pipe is copied, so that the kind of its ids is judged by all of them, as a file's is.
    return open_source(incoming.as_paths(args.source), reading, given.pop("ids", None), folder)


def _threshold(source: Source, given: dict[str, Any]) -> str:
    metric, radius = given.get("metric", "euclidean"), given["radius"]
    distance = f"duplicates: {metric} distance <= {radius:g}"
    if metric in ("jaccard", "cosine"):
        unit = f" (--shingle {given['shingle']})" if "shingle" in given else ""
        return f"{distance}, which is similarity >= {1 - radius:g}{unit}"
    if metric == "hamming" and any(source.blocks(_PREVIEW_BYTES)) and (bits := source.dim):
        return f"{distance}, which is similarity >= {1 - radius / bits:g} (of {bits:,} bits)"
    if metric == "euclidean" and radius <= 2:
        similarity = 1 - radius**2 / 2
        return f"{distance}, which is cosine similarity >= {similarity:g} for unit vectors"
    return f"{distance}, in the data's units; no similarity corresponds to it"

"""`dedup`: from a source to its groups of near-duplicates, through an index that is not kept."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bigLSH import atomic, checks
from bigLSH.cli import build, console, flags, incoming, output, process
from bigLSH.cli.query import in_pieces, is_quiet
from bigLSH.cli.records import Records
from bigLSH.errors import StorageError
from bigLSH.inputs import Reading, Source, open_source
from bigLSH.metrics import METRICS
from bigLSH.options import as_path, longest_text
from bigLSH.settings import require_duplicates

_SHINGLE = 5
_PREVIEW_BYTES = 1 << 16
_NO_GROUPS: Records = {
    "id": np.zeros(0, np.int64),
    "group": np.zeros(0, np.int64),
    "keep": np.zeros(0, bool),
    "distance": np.zeros(0),
}


def dedup(args: Namespace) -> None:
    given: dict[str, Any] = build.keywords(args) | {"progress": not is_quiet(args)}
    if "metric" in given:
        checks.choice("metric", given["metric"], METRICS)
        require_duplicates(given["metric"])
    checks.number("radius", args.radius, 0)
    files = incoming.files_of(args)
    beside = "." if output.to_stdout(args.output) else Path(args.output).expanduser().parent
    place = as_path("scratch", given.get("scratch", beside))
    rows = kept = 0
    with (
        output.writing(args.output, output.inputs_of(args, files), _NO_GROUPS) as write,
        process.removing(atomic.temporary_in(place)) as folder,
    ):
        _make_private(folder)
        source = _opened(args, given, folder)
        if source.reading.shingle is not None:
            given |= {"metric": "jaccard", "shingle": source.reading.shingle}
        console.say(_threshold(source, given))
        given["scratch"] = folder
        bigLSH.build(source, folder / "index", **given).close()
        job = {name: given[name] for name in given.keys() & {*flags.JOB, "progress"}}
        with bigLSH.open(folder / "index", **job) as index:
            for block in index.groups():
                columns = dict(zip(_NO_GROUPS, block, strict=True))
                rows, kept = rows + len(columns["id"]), kept + int(columns["keep"].sum())
                for records in in_pieces(args, columns):
                    write(records)
            skipped = index.info()["skipped_rows"]
    summary = f"{rows:,} rows: keep {kept:,}, drop {rows - kept:,}"
    console.say(
        f"{summary}, skipped {skipped:,}" if skipped else summary, args.quiet and not skipped
    )


def _make_private(folder: Path) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True)
    except OSError as error:
        raise StorageError(
            f"cannot make a temporary index in {folder.parent}: {error.strerror}; give --scratch"
        ) from error


def _opened(args: Namespace, given: dict[str, Any], folder: Path) -> Source:
    """Where the flags leave it open, the source tells whether it holds texts."""
    metric, options = given.get("metric"), flags.given(args, flags.READING)
    if metric in (None, "jaccard") and not options.keys() & {"shingle", "packed"}:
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

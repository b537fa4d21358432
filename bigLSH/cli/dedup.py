"""`dedup`: from a source to its groups of near-duplicates, through an index that is not kept."""

import shutil
import sys
from argparse import Namespace
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bigLSH import checks
from bigLSH.cli import build, console, flags, incoming, output, process
from bigLSH.cli.query import in_pieces, is_quiet
from bigLSH.cli.records import Records
from bigLSH.errors import InvalidInput, StorageError
from bigLSH.inputs import Reading, open_source
from bigLSH.metrics import METRICS

_TEXT = {"metric": "jaccard", "shingle": 5}
_PREVIEW_BYTES = 1 << 16
_NO_GROUPS: Records = {
    "id": np.zeros(0, np.int64),
    "group": np.zeros(0, np.int64),
    "keep": np.zeros(0, bool),
    "distance": np.zeros(0),
}


def dedup(args: Namespace) -> None:
    given: dict[str, Any] = build.keywords(args) | {"progress": not is_quiet(args)}
    checks.number("radius", args.radius, 0)
    checks.choice("metric", given.get("metric", "jaccard"), METRICS)
    files = incoming.files_of(args)
    beside = "." if output.to_stdout(args.output) else Path(args.output).expanduser().parent
    place = Path(given.get("scratch", beside)).expanduser()
    rows = kept = 0
    with (
        output.writing(args.output, output.inputs_of(args, files), _NO_GROUPS) as write,
        process.removing(output.hidden_name(place)) as folder,
    ):
        _make_private(folder)
        source = list(map(Path, files))
        if given.get("metric") in (None, "jaccard", "hamming") and "shingle" not in given:
            source = [_rereadable(path, folder, at) for at, path in enumerate(source)]
            given |= _text_defaults(source, given)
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


def _rereadable(path: Path, folder: Path, number: int) -> Path:
    """A pipe is saved first, since it must be looked at before it is loaded."""
    piped = str(path) == "-"
    if not piped and (path.is_file() or path.is_dir()):
        return path
    copy = folder / f"pipe-{number}{''.join(path.suffixes)}"
    with (
        nullcontext(sys.stdin.buffer) if piped else path.open("rb") as pipe,
        copy.open("wb") as file,
    ):
        shutil.copyfileobj(pipe, file)
    return copy


def _reading(kind: Any, given: dict[str, Any]) -> Reading:
    return Reading(kind, **{name: given[name] for name in given.keys() & flags.READING})


def _text_defaults(source: list[Path], given: dict[str, Any]) -> dict[str, Any]:
    """Shingles, if the source reads as text and as nothing else that the flags allow."""
    metric = given.get("metric")
    if metric == "hamming" or (metric == "jaccard" and _reads_as("sets", source, given)):
        return {}
    width = None if metric else _vector_width(source, given)
    if width is None:  # a bad row must not hide that the rest is text
        return _TEXT if _reads_as("sets", source, given | _TEXT | {"skip_bad_rows": True}) else {}
    if not _reads_as("sets", source, given | _TEXT):
        return {}
    if width == 1:  # a score or a year beside the text
        return _TEXT
    raise InvalidInput(
        f"{source[0].name} can be read as text or as vectors; give --shingle 5 for text, "
        "or --metric for vectors"
    )


def _vector_width(source: list[Path], given: dict[str, Any]) -> int | None:
    """0 where the header does not tell it, and None if the source holds no vectors."""
    try:
        width = open_source(source[:1], _reading("vectors", given)).width
    except InvalidInput:
        return None
    if width and "column" not in given:
        return width
    return (width or 0) if _reads_as("vectors", source, given) else None


def _reads_as(kind: str, source: list[Path], given: dict[str, Any]) -> bool:
    try:
        return any(open_source(source, _reading(kind, given)).blocks(_PREVIEW_BYTES))
    except InvalidInput:
        return False


def _threshold(source: list[Path], given: dict[str, Any]) -> str:
    metric, radius = given.get("metric", "euclidean"), given["radius"]
    distance = f"duplicates: {metric} distance <= {radius:g}"
    if metric in ("jaccard", "cosine"):
        unit = f" (--shingle {given['shingle']})" if "shingle" in given else ""
        return f"{distance}, which is similarity >= {1 - radius:g}{unit}"
    if metric == "hamming" and (bits := open_source(source, _reading("bits", given)).dim):
        return f"{distance}, which is similarity >= {1 - radius / bits:g} (of {bits:,} bits)"
    if metric == "euclidean" and radius <= 2:
        similarity = 1 - radius**2 / 2
        return f"{distance}, which is cosine similarity >= {similarity:g} for unit vectors"
    return f"{distance}, in the data's units; no similarity corresponds to it"

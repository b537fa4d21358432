"""Asking the workers which files a source stands for, who can read each, and what they hold."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from distributed import Client, Worker
from natsort import natsorted

from bigLSH.dask.cluster import Unreachable, call, call_all, spread
from bigLSH.dask.pieces import count_rows, file_part
from bigLSH.errors import InvalidInput, NotFound
from bigLSH.inputs import Reading, Source
from bigLSH.inputs.failures import explained
from bigLSH.inputs.locations import STDIN, Location, Remote, absolute, location
from bigLSH.inputs.parts import Part, empty_part
from bigLSH.inputs.paths import expand, fingerprint

_SAMPLE_BYTES = 1 << 14
Look = tuple[int, int]  # a file's size, and a checksum of its two ends


@dataclass
class SourceFile:
    path: str
    size: int
    rows: int | None


def find_files(
    client: Client, names: list[str], reading: Reading, ids_file: Path | None, count_below: float
) -> list[SourceFile]:
    """Rows are counted, where no header tells them, if there are fewer files than `count_below`."""
    if STDIN in names:
        raise InvalidInput("workers cannot read standard input; save it to a file that they can")
    names = list(map(absolute, names))
    listings = call_all(client, _list, names, reading.format, ids_file)
    seen = {worker: listed for worker, (listed, _) in listings.items()}
    passed_over = sorted({path for _, passed in listings.values() for path in passed})
    paths: list[str] = []
    looks: dict[str, dict[str, Look]] = {}
    for place, name in enumerate(names):
        found = {path for listed in seen.values() for path in listed[place]}
        if not found:
            raise NotFound(f"no worker finds points at {name}; give a path that workers can read")
        paths += natsorted(sorted(found))
        for worker, listed in seen.items():
            for path, look in listed[place].items():
                looks.setdefault(path, {})[worker] = look
    for path, by_worker in looks.items():
        if len(workers := {look: worker for worker, look in by_worker.items()}) > 1:
            raise InvalidInput(
                f"{path} is not the same file on {' and '.join(workers.values())}; "
                "give different files different names"
            )
    shares = spread({path: list(by_worker) for path, by_worker in looks.items()})
    replies = call(client, _headers, shares, reading, len(paths) < count_below)
    if lost := shares.keys() - replies.keys():
        raise Unreachable(f"{min(lost)} stopped while it read the files; run the build again")
    headers = {path: part for parts in replies.values() for path, part in parts.items()}
    _compare_and_report(paths, [headers[path] for path in paths], passed_over, reading)
    return [SourceFile(path, min(looks[path].values())[0], headers[path].rows) for path in paths]


def readable(worker: Worker, paths: list[str]) -> set[str]:
    return {path for path in paths if location(path).exists()}


def _compare_and_report(
    paths: list[str], headers: list[Part], passed_over: list[str], reading: Reading
) -> None:
    """A Source compares widths and columns. It is not told the rows, which may exceed one index."""
    parts = [replace(header, rows=None) for header in headers]
    if filled := [part for part, header in zip(parts, headers, strict=True) if header.rows != 0]:
        Source(filled, reading, None, [str(location(p)) for p in paths], None, passed_over).report()


def _list(
    worker: Worker, names: list[str], form: str | None, ids_file: Path | None
) -> tuple[list[dict[str, Look]], list[str]]:
    listed: list[dict[str, Look]] = [{} for _ in names]
    passed_over: list[str] = []
    for found, name in zip(listed, names, strict=True):
        with suppress(NotFound):  # another worker may have it
            paths = expand([name], form, ids_file, passed_over)
            found.update((os.fspath(path), _look(path)) for path in paths)
    return listed, passed_over


def _look(path: Location) -> Look:
    if isinstance(path, Remote):
        return path.info.get("size") or 0, zlib.crc32(str(fingerprint([path])).encode())
    with explained(str(path)):
        if path.is_dir():
            return sum(file.stat().st_size for file in path.rglob("*") if file.is_file()), 0
        if not path.is_file():
            raise InvalidInput(f"workers cannot share the pipe {path}; save it to a file")
        size = path.stat().st_size
        with path.open("rb") as file:
            head = file.read(_SAMPLE_BYTES)
            file.seek(max(0, size - _SAMPLE_BYTES))
            return size, zlib.crc32(head + file.read())


def _headers(worker: Worker, paths: list[str], reading: Reading, count: bool) -> dict[str, Part]:
    headers = {}
    for path in paths:
        part = file_part(location(path), reading)
        rows, no_rows = count_rows(part) if count else part.rows, empty_part(path).chunks
        headers[path] = replace(part, chunks=no_rows, rows=rows, id_texts=None, file=None)
    return headers

"""Asking the workers which files a source stands for, who can read each, and what they hold."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from distributed import Client, Worker
from natsort import natsorted

from bigLSH.dask.cluster import Unreachable, call, call_all, spread
from bigLSH.dask.pieces import count_rows, file_part
from bigLSH.errors import InvalidInput, NotFound
from bigLSH.inputs import Reading, Source
from bigLSH.inputs.files import STDIN, explained
from bigLSH.inputs.parts import Part, empty_part
from bigLSH.inputs.paths import expand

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
    names = [os.path.abspath(os.path.expanduser(name)) for name in names]
    seen = call_all(client, _list, names, reading.format, ids_file)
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
    _refuse_disagreement([headers[path] for path in paths], reading)
    return [SourceFile(path, min(looks[path].values())[0], headers[path].rows) for path in paths]


def readable(worker: Worker, paths: list[str]) -> set[str]:
    return set(filter(os.path.exists, paths))


def _refuse_disagreement(headers: list[Part], reading: Reading) -> None:
    """A Source compares widths and columns. It is not told the rows, which may exceed one index."""
    parts = [Part(p.name, p.chunks, None, p.width, p.dtype, None, p.columns) for p in headers]
    if filled := [part for part, header in zip(parts, headers, strict=True) if header.rows != 0]:
        Source(filled, reading)


def _list(
    worker: Worker, names: list[str], form: str | None, ids_file: Path | None
) -> list[dict[str, Look]]:
    listed: list[dict[str, Look]] = [{} for _ in names]
    for found, name in zip(listed, names, strict=True):
        with suppress(NotFound):  # another worker may have it
            found.update((str(path), _look(path)) for path in expand([name], form, ids_file))
    return listed


def _look(path: Path) -> Look:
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
        part = file_part(Path(path), reading)
        rows, no_rows = count_rows(part) if count else part.rows, empty_part(path).chunks
        headers[path] = Part(part.name, no_rows, rows, part.width, part.dtype, None, part.columns)
    return headers

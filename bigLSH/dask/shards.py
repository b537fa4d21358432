"""The shards on one worker's disk.

A shard is an ordinary index with a few more files. `shard.json` is written when it is finished.
`build.json` is written when all the shards are, and lists them. The first written is the commit.
"""

import json
import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from distributed import Worker

from bigLSH.errors import Damaged, Error
from bigLSH.index import Index
from bigLSH.store import disk
from bigLSH.store.manifest import Manifest, refuse_if_newer

DATA_VARIABLE = "BIGLSH_DATA"
SHARD, BUILD = "shard.json", "build.json"
_VERSION = 1  # of these files; the index in a shard states its own
_FOLDER = re.compile(r"shard-\d{4}-[0-9a-f]{12}")
_open: dict[tuple[Path, str], "Opened"] = {}


@dataclass
class Shard:
    """As it was built."""

    number: int
    total: int
    token: str  # drawn afresh whenever a shard is built
    content: str | None  # tells whether its input has changed since
    input_rows: int  # skipped ones included
    rows: int
    dim: int | None
    ids: str  # "rows", "int64" or "string"
    fields: dict[str, str] = field(default_factory=dict)  # their types


@dataclass
class Build:
    identity: str
    tokens: list[str]  # of its shards, in order
    replaces: list[str]  # the identities of all earlier builds at this path


@dataclass
class Folder:
    """A shard's folder, finished or not."""

    name: str
    shard: Shard | None = None
    build: Build | None = None
    copy: tuple[int, int] = (0, 0)  # the same for all the workers that share one disk


@dataclass
class Holding:
    worker_name: Any
    root: str
    folders: list[Folder] = field(default_factory=list)
    foreign: bool = False  # whether the path is taken by something else


@dataclass
class Opened:
    index: Index
    checked: Manifest | None = None  # the last commit that was seen to be the whole index's doing
    subsets: dict[Any, Any] = field(default_factory=dict)  # those used last


def root_of(path: str) -> Path:
    """Never Dask's own folder for the worker, which is deleted when the worker stops."""
    data = Path(os.environ.get(DATA_VARIABLE, "")).expanduser()
    return (data / Path(path).expanduser()).absolute()


def folder_name(number: int, key: str) -> str:
    return f"shard-{number:04}-{key[:12]}"


def write_record(file: Path, record: Any) -> None:
    with disk.explained(file):
        disk.replace_file(file, json.dumps({"version": _VERSION, **asdict(record)}).encode())


def read_record(file: Path, kind: type) -> Any:
    with disk.explained(file):
        try:
            fields = json.loads(file.read_bytes())
            refuse_if_newer(file, fields.pop("version"), _VERSION)
            return kind(**fields)
        except FileNotFoundError:
            return None
        except Error:
            raise
        except (ValueError, KeyError, TypeError, AttributeError):
            raise Damaged(f"{file} is not intact; restore it, or delete its folder") from None


def finished(folder: Path) -> Shard | None:
    return read_record(folder / SHARD, Shard)


def holding(worker: Worker, path: str) -> Holding:
    root = root_of(path)
    close_removed()
    with disk.explained(root):
        if not root.is_dir():
            return Holding(worker.name, str(root), foreign=root.exists())
        names = sorted(entry.name for entry in root.iterdir())
        folders = [_folder(root / name) for name in names if _FOLDER.fullmatch(name)]
    return Holding(worker.name, str(root), folders, bool(names and not folders))


def _folder(folder: Path) -> Folder:
    with suppress(FileNotFoundError):
        status = (folder / SHARD).stat()
        copy = status.st_ino, status.st_ctime_ns
        return Folder(folder.name, finished(folder), read_record(folder / BUILD, Build), copy)
    return Folder(folder.name)


def commit(worker: Worker, names: list[str], path: str, build: Build) -> None:
    for name in names:
        write_record(root_of(path) / name / BUILD, build)


def prune(worker: Worker, path: str, names: Collection[str], tokens: Collection[str]) -> None:
    """Remove the folders with these names, but for the shards with these tokens."""
    for folder in holding(worker, path).folders:
        if folder.name in names and not (folder.shard and folder.shard.token in tokens):
            # Workers that share a disk remove the same folder at once.
            shutil.rmtree(root_of(path) / folder.name, ignore_errors=True)
    close_removed()


def opened(path: str, name: str, token: str) -> Opened | None:
    """The shard, kept open between queries; None if it is no longer here."""
    folder = root_of(path) / name
    shard = finished(folder)
    if shard is None or shard.token != token:
        return None
    if (found := _open.get((folder, token))) is None:
        found = _open[folder, token] = Opened(Index(folder))
    return found


def close_all() -> None:
    _open.clear()


def close_removed() -> None:
    """A removed shard's disk space is free only when nothing maps it."""
    for folder, token in list(_open):
        if not (folder / SHARD).exists():
            _open.pop((folder, token), None)

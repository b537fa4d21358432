"""The manifest: the one file that says what an index holds. Replacing it is the commit."""

import json
import math
import os
import re
import zlib
from copy import copy
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.errors import Damaged, InvalidInput

FORMAT_VERSION = 2
LAYOUT: dict[str, Any] = {
    "block_bytes": 4096,
    "block_sum": "crc32c",
    "key_bits": 31,
    "id_table": {"codec": "packed", "hash": "blake2b-multiply"},
}
UPKEEP_SCHEME = 4  # of saved tasks: it changes with their states, and with a family's steps
MANIFEST = "manifest.json"
CHECKPOINT = "resume.json"
MARKER = "biglsh.marker"  # claims the folder; empty until it has held a commit
# Narrow, because a writer removes whatever has such a name and is not in use.
NUMBERED_NAME = re.compile(
    r"(?:points|offsets|ids|id_offsets|deleted|queries|codes|origins|nearby|journal"
    r"|run_postings|run_payloads|field\d+(?:_offsets|_lists|_nulls)?)-(\d{6,})\.zarr"
    r"|(?:tables|id_table)-(\d{6,})\.lmdb|\w+-(\d{6,})\.model\.npy|sort-(\d{6,})\.runs"
)
# The attributes of a manifest that say how its rows are stored, and how they are hashed.
STORED_ROWS = "rows", "columns", "implicit_ids", "id_tables", "fields"
_BALANCE = "sized_changes", "is_uneven", "rebalanced_changes", "needs_fresh_plan"
HASHING = "plan", "model", "tables", "planned_rows", "calibrated_changes", *_BALANCE


@dataclass(frozen=True)
class Column:
    """An append-only zarr array. Rows past `rows` do not exist."""

    name: str
    dtype: str
    row_shape: list[int]
    chunk_rows: int
    rows: int = 0
    checksum: int = 0
    tail_sum: int | None = None  # of its last, partial block; format 1 has no sums

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.row_shape)

    @property
    def chunk_bytes(self) -> int:
        return self.chunk_rows * self.row_bytes

    @property
    def chunks(self) -> int:
        return -(-self.rows // self.chunk_rows)


@dataclass(frozen=True)
class Segment:
    """A finished LMDB environment, with one named database a table, for rows [start, stop)."""

    name: str
    start: int
    stop: int
    size: int
    page_size: int
    roots: list[int]
    checksum: int
    postings: int | None = None  # in all its tables; format 1 has one in each for each row


@dataclass(frozen=True)
class Blob:
    """A finished .npy file."""

    name: str
    size: int
    checksum: int


@dataclass(frozen=True)
class Field:
    """A stored field. Its columns hold the rows from `first_row` on, and all others are null."""

    number: int
    type: str
    first_row: int = 0

    @property
    def roles(self) -> tuple[str, ...]:
        """Of its values, and of the offsets of its strings, of its lists and its nulls."""
        return tuple(f"field{self.number}{end}" for end in ("", "_offsets", "_lists", "_nulls"))

    def stored_rows(self, columns: dict[str, Column]) -> int:
        values, offsets, lists, _ = (columns.get(role) for role in self.roles)
        if bounds := lists or offsets:
            return bounds.rows - 1
        return values.rows if values else 0


@dataclass
class Manifest:
    settings: dict[str, Any]
    sources: list[str] = field(default_factory=list)
    dim: int | None = None
    rows: int = 0  # deleted ones included
    columns: dict[str, Column] = field(default_factory=dict)
    implicit_ids: int = 0  # the rows before this have their own numbers as ids
    next_id: int = 0
    id_tables: list[Segment] = field(default_factory=list)
    plan: dict[str, Any] | None = None
    model: dict[str, Blob] = field(default_factory=dict)
    tables: list[Segment] = field(default_factory=list)
    planned_rows: int = 0
    calibrated_changes: int = 0
    sized_changes: int = 0  # `changes` when the buckets' sizes were last looked at
    is_uneven: bool = False  # whether buckets are due to be split or merged
    rebalanced_changes: int = 0  # `changes` when that was last begun
    needs_fresh_plan: bool = False  # whether it turned out that all the centres must be trained
    skipped_rows: int = 0
    coordinates: list[str] = field(default_factory=list)  # the first table's column names
    fields: dict[str, Field] = field(default_factory=dict)
    serial: int = 0  # the highest number that a file name has had
    layout: dict[str, Any] | None = field(default_factory=LAYOUT.copy)  # format 1 states none
    upkeep: dict[str, Any] = field(default_factory=dict)  # unfinished; replaced, never changed

    @property
    def version(self) -> int:
        return FORMAT_VERSION if self.layout else 1

    @property
    def block_bytes(self) -> int:
        """Of the blocks that have checksums, or 0."""
        return self.layout["block_bytes"] if self.layout else 0

    @property
    def deleted_rows(self) -> int:
        return self.columns["deleted"].rows if "deleted" in self.columns else 0

    @property
    def live_rows(self) -> int:
        return self.rows - self.deleted_rows

    @property
    def indexed_rows(self) -> int:
        return self.tables[-1].stop if self.tables else 0

    @property
    def changes(self) -> int:
        return self.rows + self.deleted_rows

    def copy(self) -> "Manifest":
        """One that a writer's changes do not reach. The parts themselves never change."""
        return Manifest(**{name: copy(value) for name, value in vars(self).items()})

    def without_upkeep(self) -> "Manifest":
        return replace(self, upkeep={}).copy()

    def take(self, other: "Manifest", *names: str) -> None:
        """These attributes, or all."""
        vars(self).update({name: copy(getattr(other, name)) for name in names or vars(other)})

    def files(self) -> set[str]:
        """With those of its unfinished upkeep, which only a writer reads."""
        return {part.name for part in self.parts()}.union(self.upkeep.get("files", ()))

    def parts(self) -> list[Column | Segment | Blob]:
        return [*self.columns.values(), *self.id_tables, *self.tables, *self.model.values()]


def has_committed(folder: Path) -> bool:
    """Tells an index that has lost its manifest from a first build that has not finished."""
    return (folder / MARKER).is_file() and (folder / MARKER).stat().st_size > 0


def encode(manifest: Manifest, **more: Any) -> bytes:
    absent = {name for name in ("upkeep", *_BALANCE) if not getattr(manifest, name)}
    if manifest.version == 1:
        absent |= {"layout", "tail_sum", "fields", "postings"}

    def stated(part: Any) -> dict[str, Any]:
        return {name: value for name, value in vars(part).items() if name not in absent}

    body = json.dumps({"index": manifest, **more}, default=stated, allow_nan=False)
    return _sealed(body.encode(), manifest.version)


def as_plain(value: Any) -> Any:
    """A copy in which manifests and their parts are dicts."""
    return json.loads(json.dumps(value, default=vars))


def refuse_if_newer(path: object, version: int, highest: int = FORMAT_VERSION) -> None:
    if version > highest:
        raise InvalidInput(
            f"{path} has format version {version}, and this bigLSH "
            f"reads up to version {highest}; upgrade bigLSH"
        )


def _sealed(body: bytes, version: int) -> bytes:
    envelope = b'{"format": "bigLSH", "format_version": %d, "checksum": %d, "body": %b}\n'
    return envelope % (version, zlib.crc32(body), body)


def decode(data: bytes, path: Path | str) -> tuple[Manifest, dict[str, Any]]:
    """The manifest, and whatever else was encoded with it."""
    try:
        outer = json.loads(data)
        version = outer["format_version"]
        refuse_if_newer(os.path.dirname(path), version)
        if version >= 1 and data == _sealed(data.partition(b'"body": ')[2][:-2], version):
            manifest = parsed({"layout": None} | outer["body"].pop("index"))
            if manifest.layout == (LAYOUT if version > 1 else None):
                return manifest, outer["body"]
    except InvalidInput:
        raise
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise Damaged(f"{path} is not an intact bigLSH manifest; restore the index from a backup")


# A reader meets most of them again with each commit.
_blob, _is_numbered = lru_cache(256)(Blob), lru_cache(1024)(NUMBERED_NAME.fullmatch)


def parsed(fields: dict[str, Any]) -> Manifest:
    fields["columns"] = {role: Column(**column) for role, column in fields["columns"].items()}
    fields["model"] = {role: _blob(**blob) for role, blob in fields["model"].items()}
    fields["fields"] = {name: Field(**own) for name, own in fields.get("fields", {}).items()}
    for role in ("tables", "id_tables"):
        fields[role] = [Segment(**segment) for segment in fields[role]]
    if fields.get("upkeep", {}).get("scheme") != UPKEEP_SCHEME:
        fields["upkeep"] = {}
    manifest = Manifest(**fields)
    # A name is never a path, so an index from elsewhere cannot reach outside its folder.
    if not all(map(_is_numbered, manifest.files())):
        raise ValueError("a part has a name that no part can have")
    return manifest

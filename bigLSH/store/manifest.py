"""The manifest: the one file that says what an index holds. Replacing it is the commit."""

import json
import math
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.errors import Damaged, InvalidInput

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LOCK = "biglsh.lock"


@dataclass(frozen=True)
class Column:
    """An append-only zarr array. Rows past `rows` do not exist."""

    name: str
    dtype: str
    row_shape: list[int]
    chunk_rows: int
    rows: int = 0
    checksum: int = 0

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


@dataclass(frozen=True)
class Blob:
    """A finished .npy file."""

    name: str
    size: int
    checksum: int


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
    skipped_rows: int = 0
    serial: int = 0  # the number in the newest file name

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

    def parts(self) -> list[Column | Segment | Blob]:
        return [*self.columns.values(), *self.id_tables, *self.tables, *self.model.values()]


def encode(manifest: Manifest, **more: Any) -> bytes:
    body = json.dumps({"index": manifest, **more}, default=vars)
    head = f'"format": "bigLSH", "format_version": {FORMAT_VERSION}'
    return f'{{{head}, "checksum": {zlib.crc32(body.encode())}, "body": {body}}}\n'.encode()


def decode(data: bytes, path: Path) -> tuple[Manifest, dict[str, Any]]:
    """The manifest, and whatever else was encoded with it."""
    try:
        outer = json.loads(data)
        if outer["format_version"] > FORMAT_VERSION:
            raise InvalidInput(
                f"{path.parent} has format version {outer['format_version']}, and this bigLSH "
                f"reads up to version {FORMAT_VERSION}; upgrade bigLSH"
            )
        body = outer["body"]
        intact = outer["format"] == "bigLSH" and outer["format_version"] >= 1
        intact &= zlib.crc32(json.dumps(body).encode()) == outer["checksum"]
    except InvalidInput:
        raise
    except (ValueError, KeyError, TypeError):
        intact = False
    if not intact:
        raise Damaged(f"{path} is not an intact bigLSH manifest; restore it from a backup")
    fields = body.pop("index")
    fields["columns"] = {role: Column(**column) for role, column in fields["columns"].items()}
    fields["model"] = {role: Blob(**blob) for role, blob in fields["model"].items()}
    for role in ("tables", "id_tables"):
        fields[role] = [Segment(**segment) for segment in fields[role]]
    return Manifest(**fields), body

"""One shard's piece of the source, as a worker reads it."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from dask.base import tokenize
from distributed import futures_of, worker_client

from bigLSH.inputs import MAX_ROWS, Block, Reading, Source
from bigLSH.inputs.arrays import Array, array_part, chunk_rows, sliced
from bigLSH.inputs.failures import explained
from bigLSH.inputs.formats import is_zarr, open_file
from bigLSH.inputs.given_fields import with_fields
from bigLSH.inputs.given_ids import open_ids
from bigLSH.inputs.locations import Location, location
from bigLSH.inputs.parts import Chunk, Part
from bigLSH.inputs.paths import fingerprint

_COUNTING_BYTES = 4 << 20
OwnIds = tuple[np.ndarray | range, str | None]  # a piece's ids, and how to read them if untyped


@dataclass
class FilePiece:
    """Whole files, or the rows `span` of one."""

    files: list[str]
    span: range | None = None

    def parts(self, reading: Reading) -> list[Part]:
        return [file_part(location(file), reading, self.span) for file in self.files]

    def stamp(self) -> str | None:
        return fingerprint([location(file) for file in self.files])

    def content(self) -> str | None:
        return self.stamp()


class ArrayPiece:
    """The rows `span` of a Dask array, computed a chunk at a time."""

    def __init__(self, array: Any, span: range) -> None:
        own = array[span.start : span.stop].rechunk(dict.fromkeys(range(1, array.ndim), -1))
        self.files: list[str] = []
        self.span = span
        self._shape, self._dtype = own.shape, own.dtype
        self._persisted = bool(futures_of(own))
        self._chunks = list(own.to_delayed().ravel())
        self._digest: str | None = None

    def parts(self, reading: Reading) -> list[Part]:
        def slabs(step: int, start: int) -> Iterator[np.ndarray]:
            assert start == 0, "a piece without a stamp is never resumed"
            for chunk in self._computed():
                yield from sliced(chunk).slabs(step, 0)

        return [array_part("input", Array(self._shape, self._dtype, slabs), reading)]

    def stamp(self) -> None:
        """Only its values tell that an array is unchanged, since its graph may read files."""

    def content(self) -> str | None:
        if self._digest is None:
            for _ in self._computed():
                pass
        return self._digest

    def _computed(self) -> Iterator[Any]:
        digest = hashlib.sha256()
        for delayed in self._chunks:
            if self._persisted:
                with worker_client() as client:
                    chunk = client.compute(delayed).result()
            else:
                chunk = delayed.compute(scheduler="synchronous")
            digest.update(tokenize(chunk).encode())
            yield chunk
        self._digest = digest.hexdigest()


Piece = FilePiece | ArrayPiece


class PieceSource(Source):
    """Numbers its rows from 0, but names a bad row by its place in the whole file or array."""

    def __init__(self, piece: Piece, reading: Reading, ids: OwnIds | None, fields: Any) -> None:
        given = ids and replace(open_ids(ids[0], reading, None), id_type=ids[1])
        reading, table = with_fields(reading, fields)
        self.parts, files = piece.parts(reading), [str(location(file)) for file in piece.files]
        super().__init__(self.parts, reading, given, files, piece.stamp(), fields=table)
        self._first_row = piece.span.start if piece.span else 0

    def _block(
        self, name: str, chunk: Chunk, first: int, id_type: str | None, done: int
    ) -> Block | None:
        in_whole = replace(chunk, first=self._first_row + chunk.first)
        return super()._block(name, in_whole, first, id_type, done)


def file_part(path: Location, reading: Reading, span: range | None = None) -> Part:
    if (array := _zarr_matrix(path)) is not None:
        return _zarr_part(str(path), array, reading, span)
    part = open_file(path, reading)
    return part if span is None else replace(part, chunks=_cut(part, span), rows=len(span))


def count_rows(part: Part) -> int:
    if part.rows is not None:
        return part.rows
    return max((c.first + len(c.values) for c in part.chunks(_COUNTING_BYTES, 0)), default=0)


def has_ids(part: Part) -> bool:
    first = next(part.chunks(1, 0), None) if part.rows != 0 else None
    return first is not None and first.ids is not None


def _zarr_matrix(path: Location) -> Any:
    if not isinstance(path, Path) or not is_zarr(path):
        return None
    import zarr

    with explained(str(path)):
        root = zarr.open(str(path), mode="r")
    return root if isinstance(root, zarr.Array) and root.ndim == 2 else None


def _zarr_part(name: str, array: Any, reading: Reading, span: range | None) -> Part:
    """Cut before it is checked: a whole array may have more rows than one index can."""
    rows = range(array.shape[0]) if span is None else span

    def slabs(step: int, start: int) -> Iterator[np.ndarray]:
        with explained(name):
            for at in rows[start::step]:
                yield array[at : min(at + step, rows.stop)]

    shape = min(len(rows), MAX_ROWS), array.shape[1]
    part = array_part(name, Array(shape, array.dtype, slabs, chunk_rows(array)), reading)
    return replace(part, rows=len(rows))


def _cut(part: Part, span: range) -> Callable[[int, int], Iterator[Chunk]]:
    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        for chunk in part.chunks(max_bytes, span.start + start):
            if chunk.first >= span.stop:
                return
            low = max(0, span.start - chunk.first)
            high = min(len(chunk.values), span.stop - chunk.first)
            if low < high:
                yield Chunk(
                    chunk.first + low - span.start,
                    chunk.values[low:high],
                    None if chunk.ids is None else chunk.ids[low:high],
                    {at - low: fault for at, fault in chunk.faults.items() if low <= at < high},
                    None if chunk.lines is None else chunk.lines[low:high],
                    unused_ids=chunk.unused_ids and chunk.unused_ids._replace(first=None),
                    fields=chunk.fields and {n: own[low:high] for n, own in chunk.fields.items()},
                )

    return chunks

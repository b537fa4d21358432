"""Cutting a source, and its ids, into one run of rows for each shard."""

import heapq
import math
import os
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import dask
import dask.array
import numpy as np
import zarr
from distributed import Client

from bigLSH.dask.files import SourceFile, find_files
from bigLSH.dask.mapped import by_file
from bigLSH.dask.pieces import ArrayPiece, FilePiece, OwnIds, Piece
from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs import MAX_ROWS, Reading
from bigLSH.inputs.field_tables import FieldCursor
from bigLSH.inputs.given_fields import GivenFields, HeldFields
from bigLSH.inputs.given_ids import IdCursor, open_ids
from bigLSH.inputs.reading import NO_IDS, flag

_FIELD_BYTES = 4 << 20


class Cut(NamedTuple):
    piece: Piece
    ids: OwnIds | None
    fields: HeldFields | None
    rows: int  # of files, only if they were counted


def split(
    client: Client,
    source: Any,
    ids: Any,
    fields: GivenFields | None,
    reading: Reading,
    shards: int,
    by_file: bool = False,
) -> list[Cut]:
    """With `by_file`, all rows are counted, and there are more pieces if there are more files."""
    if ids is not None and reading.id_column not in (None, NO_IDS):
        raise InvalidInput(f"give either ids or {flag('id_column')}, not both")
    pieces: list[tuple[Piece, int]] = []
    if names := file_names(source):
        ids_file = Path(ids).absolute() if isinstance(ids, str | os.PathLike) else None
        count_below = shards if ids is fields is None and not by_file else math.inf
        files = find_files(client, names, reading, ids_file, count_below)
        shards = max(shards, len(files)) if by_file else shards
        pieces += _whole_files(files, shards) if len(files) >= shards else _cut(files, shards)
    else:
        array = _dask_array(client, source, reading)
        pieces += [(ArrayPiece(array, span), len(span)) for span in _spans(len(array), shards)]
    lengths = [length for _, length in pieces]
    if max(lengths) > MAX_ROWS:
        raise InvalidInput(
            f"a shard would have {max(lengths):,} rows, past the limit of {MAX_ROWS:,}; "
            "ask for more shards (--shards)"
        )
    own = [None] * shards if ids is None else _split_ids(ids, reading, lengths)
    held = [None] * shards if fields is None else _split_fields(fields, lengths)
    return list(map(Cut, (piece for piece, _ in pieces), own, held, lengths))


def file_names(source: Any) -> list[str]:
    # As a file, it is read only by workers that have it. Others would take it for all zeros.
    if isinstance(source, zarr.Array) and isinstance(source.store, zarr.storage.LocalStore):
        return [str(source.store.root / source.path)]
    items = source if isinstance(source, list | tuple) else [source]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    return []


def _dask_array(client: Client, source: Any, reading: Reading) -> Any:
    if isinstance(source, zarr.Array):
        source = dask.array.from_zarr(source)
    elif isinstance(source, np.ndarray) and source.dtype != object:
        chunks = ("auto", *source.shape[1:])
        source = dask.array.from_array(by_file(client, source) or source, chunks, name=False)
    if not isinstance(source, dask.array.Array):
        raise WrongType(
            f"workers cannot read points from this {type(source).__name__}; give a Dask array, a "
            "zarr array or a list of files"
        )
    texts = reading.kind == "sets" and source.dtype.kind in "OUT" and source.ndim == 1
    if source.ndim != 2 and not texts:
        raise InvalidInput(f"input has shape {source.shape}; reshape it to (rows, dimension)")
    if any(map(math.isnan, source.shape)):
        with dask.config.set(scheduler=client):
            source = source.copy().compute_chunk_sizes()
    return source


def _spans(rows: int, count: int) -> list[range]:
    return [range(*ends) for ends in pairwise(rows * i // count for i in range(count + 1))]


def _whole_files(files: list[SourceFile], shards: int) -> list[tuple[Piece, int]]:
    """Runs of files of about equal size. No file is cut, so each may be on one machine only."""
    ends = np.cumsum([0, *(file.size for file in files)])
    cuts = [0]
    for left in range(shards, 1, -1):
        target = ends[cuts[-1]] + (ends[-1] - ends[cuts[-1]]) / left
        choices = ends[cuts[-1] + 1 : len(files) - left + 2]
        cuts.append(cuts[-1] + 1 + int(np.abs(choices - target).argmin()))
    runs = [files[start:stop] for start, stop in pairwise([*cuts, len(files)])]
    return [(FilePiece([f.path for f in run]), sum(f.rows or 0 for f in run)) for run in runs]


def _cut(files: list[SourceFile], shards: int) -> list[tuple[Piece, int]]:
    """Each file gets a shard, and each further shard goes where the pieces are longest."""
    rows, counts = [file.rows or 0 for file in files], [1] * len(files)
    longest = sorted((-float(length), place) for place, length in enumerate(rows))
    for _ in range(shards - len(files)):
        place = longest[0][1]
        counts[place] += 1
        heapq.heapreplace(longest, (-rows[place] / counts[place], place))
    return [
        (FilePiece([file.path], span), len(span))
        for file, length, count in zip(files, rows, counts, strict=True)
        for span in _spans(length, count)
    ]


def _split_fields(given: GivenFields, lengths: list[int]) -> list[HeldFields]:
    cursor = FieldCursor(given.tables(_FIELD_BYTES))
    held = [
        HeldFields(
            f"{given.name} (from row {start})", stop - start, held=[*cursor.between(start, stop)]
        )
        for start, stop in pairwise(accumulate(lengths, initial=0))
    ]
    given.check_end(cursor, sum(lengths))
    return held


def _split_ids(ids: Any, reading: Reading, lengths: list[int]) -> list[OwnIds]:
    spans = list(pairwise(accumulate(lengths, initial=0)))
    given = open_ids(ids, reading, sum(lengths))
    if given.count != sum(lengths):
        raise given.mismatch(sum(lengths))
    if isinstance(ids, range):
        return [(ids[start:stop], None) for start, stop in spans]
    cursor = IdCursor(given)
    return [(cursor.take(a, b) if a < b else range(0), given.id_type) for a, b in spans]

"""Queries, as one batch in memory."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.limits import MAX_MAGNITUDE
from bigLSH.inputs.members import as_sets
from bigLSH.inputs.opening import open_source
from bigLSH.inputs.parts import Faults
from bigLSH.inputs.reading import Reading
from bigLSH.inputs.shapes import is_one_point, is_table
from bigLSH.inputs.source import Source
from bigLSH.sets import Points, Sets, concatenate

_BLOCK_BYTES = 16_000_000
_WIDE = np.dtype(np.float64)
SERIAL_BLAS_VALUES = 8192
SQUARED_LIMIT = MAX_MAGNITUDE**2


def as_queries(q: Any, reading: Reading, dim: int | None) -> tuple[Points, bool]:
    """The batch, and whether `q` was a single query.

    Vectors come back as fresh float64 rows, and bits as fresh packed bytes.
    """
    if type(q) is np.ndarray and 0 < q.ndim < 3:
        # The common cases skip the readers. Whatever is amiss falls through to get its message.
        if reading.kind == "vectors":
            if q.shape[-1] == dim and q.dtype.kind in "fiu":
                batch = (q[None] if q.ndim == 1 else q).astype(_WIDE, "C")
                # BLAS is quickest for one query, but on many it leaves its threads spinning.
                small = batch.size <= SERIAL_BLAS_VALUES
                squares = np.vdot(batch, batch) if small else np.einsum("ij,ij->", batch, batch)
                if squares < SQUARED_LIMIT:
                    return batch, q.ndim == 1
        elif reading.kind == "bits" and (bits := _plain_bits(q, reading.packed, dim)) is not None:
            return bits, q.ndim == 1
    if reading.kind == "sets":
        return _sets(q, reading)
    return _rows(q, reading, dim)


def unpacked(points: Points, reading: Reading, dim: int | None) -> Points:
    """Bits are held packed. This gives any points back in the form that `reading` takes."""
    if reading.kind != "bits" or reading.packed:
        return points
    return np.unpackbits(np.asarray(points, np.uint8), axis=1, count=dim)


def _plain_bits(q: np.ndarray, packed: bool, dim: int | None) -> np.ndarray | None:
    if packed and q.dtype == np.uint8 and 8 * q.shape[-1] == dim:
        return np.array(q, order="C", ndmin=2)
    if 1 < q.shape[-1] == dim and q.dtype.kind in "bu" and q.max(initial=0) <= 1:
        return np.array(np.packbits(q, axis=-1), order="C", ndmin=2)
    return None


def _strict(reading: Reading) -> Reading:
    """No query is rounded, and none is skipped: answers are matched to queries by place."""
    return replace(reading, role="queries", skip_bad_rows=False, dtype=None)


def _sets(q: Any, reading: Reading) -> tuple[Sets, bool]:
    if isinstance(q, Sets):
        return q, False
    single = is_one_point(q, reading)
    if (
        single
        and not (hasattr(q, "tocsr") or isinstance(q, Mapping) or is_table(q))
        and not _starts_with_path(q)
    ):
        faults: Faults = {}
        rows = q[None] if isinstance(q, np.ndarray) and q.dtype == bool else [q]
        sets = as_sets(rows, reading, faults, "the query", lambda place: "the query")
        if faults:
            raise InvalidInput(f"the query: {faults[0]}")
        return sets, True
    batches = [block.points for block in open_source(q, _strict(reading)).blocks(_BLOCK_BYTES)]
    joined = concatenate(batches or [Sets(np.zeros(0, np.int64), np.zeros(1, np.int64))])
    assert isinstance(joined, Sets)
    return joined, single and not _starts_with_path(q)


def _starts_with_path(q: Any) -> bool:
    return isinstance(q, list | tuple) and isinstance(q[0], os.PathLike)


def _rows(q: Any, reading: Reading, dim: int | None) -> tuple[np.ndarray, bool]:
    bits = reading.kind == "bits"
    if hasattr(q, "__array__") and not hasattr(q, "shape") and not is_table(q):
        q = np.asarray(q)
    source = open_source(q, replace(_strict(reading), index_bits=dim if bits else None))
    check_dimension(source, dim)
    blocks = [np.asarray(block.points) for block in source.blocks(_BLOCK_BYTES)]
    if not blocks:
        width = dim or source.dim or 0
        return np.zeros((0, (width + 7) // 8), np.uint8) if bits else np.zeros((0, width)), False
    check_dimension(source, dim)
    batch: Any = np.concatenate(blocks, dtype=np.uint8 if bits else np.float64)
    if bits and dim and (batch[:, -1] & ((1 << -dim % 8) - 1)).any():
        raise InvalidInput(f"a packed query sets bits past the index's {dim}; they must be 0")
    return batch, len(batch) == 1 and not source.files and is_one_point(q, reading)


def check_dimension(source: Source, dim: int | None) -> None:
    reading, width = source.reading, source.width
    if dim is None or source.dim in (None, dim):
        return
    found, hint = f"dimension {source.dim}", ""
    if source.dim != width:
        if source.dim == (dim + 7) // 8 * 8:
            return
        found = f"{int(source.dim or 0) // 8} packed bytes ({source.dim} bits)"
    elif reading.kind == "bits" and width == (dim + 7) // 8:
        hint = "; for packed bytes give --packed (packed=True)"
    raise InvalidInput(f"the query has {found}, but the index has dimension {dim}{hint}")

"""Telling what a Python value is: a table, a batch, one point, or points with their ids."""

from collections.abc import Mapping, Set
from itertools import islice
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.bits import is_hex
from bigLSH.inputs.cells import is_sequence
from bigLSH.inputs.members import is_collection
from bigLSH.inputs.parts import listed
from bigLSH.inputs.reading import Reading
from bigLSH.sets import Sets

_SAMPLE_ROWS = 100
# Arrow's protocols, then a PyArrow dataset, its scanner, and a Hugging Face dataset.
_TABLE_MARKS = (
    *("__arrow_c_stream__", "__arrow_c_array__"),
    *("scanner", "projected_schema", "with_format"),
)


def is_table(source: Any) -> bool:
    if hasattr(source, "iloc"):
        return source.ndim == 2
    if isinstance(source, Mapping):  # Hugging Face's splits
        return False
    return any(hasattr(source, mark) for mark in _TABLE_MARKS)


def unboxed(item: Any) -> Any:
    """A cell of a polars or Arrow table is an array of numbers: one point, not a table."""
    item = getattr(item, "values", item) if hasattr(item, "as_py") else item
    if not is_table(item) or hasattr(item, "schema") or not hasattr(item, "__array__"):
        return item
    if hasattr(item, "iloc") or not len(item):
        return item
    first = item[0].as_py() if hasattr(item[0], "as_py") else item[0]
    return np.asarray(item) if isinstance(first, int | float | np.number) else item


def is_columns(mapping: Mapping, reading: Reading) -> bool:
    """Whether it maps names to whole columns, rather than to the cells of one row."""
    columns = list(mapping.values())
    return all(map(is_sequence, columns)) and any(is_batch(c, reading) for c in columns)


def is_record(mapping: Mapping, reading: Reading) -> bool:
    """Lists alone could as well be columns of coordinates."""
    if any(hasattr(value, "with_format") for value in mapping.values()):
        raise WrongType(f"this holds the splits {listed(list(mapping))}; give one of them")
    lists = sum(map(is_sequence, mapping.values()))
    return lists < len(mapping) or (lists == 1 and reading.role == "queries")


def is_one_point(item: Any, reading: Reading) -> bool:
    """Whether this is a single vector, set or text, rather than a batch."""
    if isinstance(item, Mapping):
        return not is_columns(item, reading)
    if reading.kind == "sets" and (isinstance(item, str) or reading.shingle is not None):
        return isinstance(item, str)
    if reading.packed and isinstance(item, str | bytes | int | np.integer):
        return True
    item = unboxed(item)
    if isinstance(item, np.ndarray) and item.dtype != object:
        return item.ndim == 1 and len(item) > 0 and item.dtype.kind not in "UT" * reading.packed
    if isinstance(item, Set):
        return not any(map(is_collection, item))
    if is_table(item) or not is_sequence(item) or getattr(item, "ndim", 1) != 1:
        return False
    if hasattr(item, "tocsr"):
        return True
    odd = (value for value in islice(item, _SAMPLE_ROWS) if type(value) not in (float, int))
    return len(item) > 0 and not any(_is_whole(value, reading) for value in odd)


def _is_whole(value: Any, reading: Reading) -> bool:
    """Whether this is a point or more, rather than one of a point's values."""
    is_hash = reading.packed and (isinstance(value, bytes) or is_hex(value))
    return is_collection(value) or isinstance(value, Mapping) or is_hash or is_table(value)


def is_pair(item: Any, reading: Reading) -> bool:
    """Whether this is `(points, ids)`, rather than two points."""
    if not isinstance(item, tuple | list) or len(item) != 2:
        return False
    is_list = isinstance(item, list)  # as a DataLoader yields it
    if isinstance(item[1], str | int) or getattr(item[1], "ndim", None) == 0:
        return (not is_list or is_sequence(item[0])) and is_one_point(item[0], reading)
    if is_list:
        return _is_labelled_batch(item[0], item[1], reading)
    return is_batch(item[0], reading) and (
        reading.shingle is not None or not is_batch(item[1], reading) or is_table(item[1])
    )


def _is_labelled_batch(points: Any, labels: Any, reading: Reading) -> bool:
    """In a list, a block may be followed by one more point instead."""
    if not is_batch(points, reading) or is_table(points) or not is_sequence(labels):
        return False
    if not hasattr(points, "shape"):  # texts
        return reading.shingle is not None and np.asarray(labels).dtype.kind in "iu"
    labels, rows, width = np.asarray(labels), points.shape[0], points.shape[-1]
    if labels.shape != (rows,) or rows != width:
        return labels.shape == (rows,)
    if labels.dtype.kind != "f" and labels.dtype.kind != np.asarray(points[:1]).dtype.kind:
        return True
    raise InvalidInput(
        f"a list of a {rows} x {width} block and {rows} values could be points and their ids, or "
        "points alone; give the tuple (points, ids), or one block"
    )


def is_batch(item: Any, reading: Reading) -> bool:
    if isinstance(item, Sets) or is_table(item) or getattr(item, "ndim", 1) > 1:
        return True
    if not is_sequence(item) or not len(item):
        return False
    first = next(iter(item))
    return is_collection(first) or (reading.shingle is not None and isinstance(first, str))


def collated(batch: Any, name: str) -> Any:
    """A DataLoader's batch. Of vectors that are lists it makes a tensor for each coordinate."""

    def stacked(column: Any) -> Any:
        return np.stack(list(map(np.asarray, column)), axis=1) if _are_flat(column) else column

    if isinstance(batch, Mapping):
        return {key: stacked(column) for key, column in batch.items()}
    if not isinstance(batch, list) or isinstance(batch[0], str):
        return batch
    if _are_flat(batch):
        return stacked(batch)
    if len(batch) > 2 or getattr(batch[0], "ndim", None) == 1:
        raise InvalidInput(f"{name} yields {len(batch)} columns; yield points, or (points, ids)")
    return tuple(map(stacked, batch)) if len(batch) == 2 else stacked(batch[0])


def refuse_if_collated(batch: Any, name: str) -> None:
    """Only its DataLoader tells whether a list has a tensor for each coordinate or each row."""
    if isinstance(batch, Mapping):
        columns = list(batch.values())
    else:
        columns = [batch, *batch[:1]] if isinstance(batch, list) else []
    if any(_are_flat(column) and hasattr(column[0], "detach") for column in columns):
        raise InvalidInput(
            f"{name} yields a list of tensors, each of which could be a point or a coordinate; "
            "pass the DataLoader itself, or stack them into rows"
        )


def _are_flat(column: Any) -> bool:
    is_list = isinstance(column, list) and len(column) > 0
    return is_list and all(getattr(item, "ndim", None) == 1 for item in column)

"""Arrow's types and arrays as NumPy's, without a Python object for each number where possible."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

import numpy as np

from bigLSH.inputs.columns import NUMERIC, Column, Kind, dig
from bigLSH.inputs.members import sorted_sets
from bigLSH.inputs.numbers import usual_width, wrong_length
from bigLSH.inputs.parts import Faults
from bigLSH.sets import Sets

_SPARK_FIELDS = {"type", "size", "indices", "values"}
_UUID = "fixed_size_binary[16]"  # all that older versions of pyarrow make of Parquet's UUID


def storage(type_: Any) -> Any:
    type_ = getattr(type_, "storage_type", type_)
    return type_.value_type if hasattr(type_, "index_type") else type_


def _plain(array: Any) -> Any:
    array = getattr(array, "storage", array)
    is_coded = hasattr(array, "dictionary_decode") and kind(array.type) != "text"
    return array.dictionary_decode() if is_coded else array


def _is_list(type_: Any) -> bool:
    return hasattr(type_, "value_field")


def _field_names(type_: Any) -> list[str]:
    return [field.name for field in type_] if str(type_).startswith("struct") else []


def kind(type_: Any) -> Kind:
    """As far as the type tells. The cells of text and of nested types may tell more."""
    from pyarrow import types

    type_ = storage(type_)
    if _is_list(type_):
        inner = kind(type_.value_type)
        return "list" if inner in NUMERIC else "tokens" if inner == "text" else "nested"
    if types.is_nested(type_):
        return "nested"
    if types.is_integer(type_):
        return "integer"
    if types.is_floating(type_) or types.is_boolean(type_) or types.is_decimal(type_):
        return "number"
    return "text" if "string" in str(type_) else "binary" if "binary" in str(type_) else "other"


def number_type(type_: Any, path: Sequence[str] = ()) -> np.dtype | None:
    """Of the numbers within the field at `path`. None if they are written as text."""
    type_ = storage(type_)
    if _is_list(type_):
        return number_type(type_.value_type, path[1:])
    if (key := path[0] if path else "values") in _field_names(type_):
        return number_type(type_.field(key).type, path[1:])
    if kind(type_) not in NUMERIC:
        return None
    spelled = {"halffloat": "float16", "float": "float32"}.get(str(type_), str(type_))
    return np.dtype("float64" if spelled.startswith("decimal") else spelled)


def field(array: Any, column: Column) -> Any:
    """The column's own array, or None if its path leads through a list."""
    for key in column.path:
        array = _plain(array)
        if key not in (names := _field_names(array.type)):
            return None
        array = array.flatten()[names.index(key)]
    return _plain(array)


def objects(array: Any) -> list:
    array = getattr(array, "storage", array) if "uuid" not in str(array.type) else array
    with suppress(ValueError, OverflowError):  # a time that Python's own types cannot hold
        return array.to_pylist()
    return [None] * len(array)


def numbers(array: Any) -> np.ndarray:
    """Nulls become NaN."""
    if array.null_count or str(array.type).startswith("decimal"):
        return array.cast("float64", safe=False).to_numpy(zero_copy_only=False)
    if str(array.type) == "bool":
        return numbers(array.cast("uint8")).view(bool)
    dtype = np.dtype(number_type(array.type))
    if not len(array):
        return np.zeros(0, dtype)
    # to_numpy would import pandas.
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _lengths(lists: Any) -> np.ndarray:
    """-1 for a null list."""
    lengths = lists.value_lengths()
    return numbers(lengths.fill_null(-1) if lengths.null_count else lengths)


def _unwrapped(array: Any) -> Any:
    """Spark's dense vectors, and vectors of shape (1, d), as plain lists."""
    if set(names := _field_names(array.type)) == _SPARK_FIELDS:
        fields = dict(zip(names, array.flatten(), strict=True))
        return fields["values"] if (numbers(fields["type"]) == 1).all() else array
    nested = _is_list(array.type) and _is_list(storage(array.type.value_type))
    return _unwrapped(_plain(array.flatten())) if nested and (_lengths(array) == 1).all() else array


def vectors(array: Any, width: int | None, faults: Faults) -> np.ndarray | None:
    """None unless they are lists of numbers."""
    if kind((lists := _unwrapped(array)).type) != "list":
        return None
    lengths, flat = _lengths(lists), numbers(_plain(lists.flatten()))
    width = width or usual_width(map(range, lengths)) or 0
    good = (lengths == width) & (lengths > 0)
    if good.all():
        return flat.reshape(len(lists), width)
    for place in np.flatnonzero(~good).tolist():
        length = int(lengths[place])
        faults[place] = "the list is null" if length < 0 else wrong_length(length, width)
    values = np.zeros((len(lists), width), flat.dtype)
    values[good] = flat[np.repeat(good, np.maximum(lengths, 0))].reshape(good.sum(), width)
    return values


def members(array: Any) -> Sets | None:
    """None unless they are lists of integers, with no null."""
    if kind(array.type) == "list" and kind(array.type.value_type) == "integer":
        flat = _plain(array.flatten())
        if not array.null_count and not flat.null_count:
            return sorted_sets(numbers(flat).astype(np.int64), _lengths(array))
    return None


def ids(array: Any, path: Sequence[str]) -> np.ndarray | list:
    if path:
        return [dig(cell, path) for cell in objects(array)]
    array = _plain(array)
    if kind(array.type) == "integer" and not array.null_count:
        return numbers(array)
    if str(array.type) == _UUID:
        return [raw and str(UUID(bytes=raw)) for raw in array.to_pylist()]
    return array.to_pylist()

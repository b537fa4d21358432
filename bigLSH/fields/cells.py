"""Users' columns, of any library or none, as Arrow arrays of the fields' types."""

import datetime
from collections.abc import Iterator, Mapping, Sequence, Set
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from bigLSH.extras import arrow
from bigLSH.fields import types
from bigLSH.fields.casting import attempted, whole_lists
from bigLSH.fields.types import Unfit

_STORABLE = "a field holds integers, floats, booleans, strings, times or lists of strings"
_KINDS: dict[Any, str] = {
    bool | np.bool_: "booleans",
    int | float | np.integer | np.floating | Decimal: "numbers",
    str | UUID: "strings",
    datetime.datetime | np.datetime64: "timestamps",
    datetime.date: "dates",
    list | tuple | Set | np.ndarray: "lists",
    Mapping: "objects",
}


class Untyped(str):
    """A CSV's cell, whose type depends on the whole column."""


def columns_of(records: Sequence[Mapping[Any, Any] | None]) -> dict[str, list[Any]]:
    keys = dict.fromkeys(key for record in records for key in record or ())
    return {str(key): [(record or {}).get(key) for record in records] for key in keys}


def arrays_of(name: str, cells: Any) -> Iterator[tuple[str, Any]]:
    """The fields in a column: itself, or `name.key` for each key of its objects.

    An Unfit that this raises says which field and value it means.
    """
    pa = arrow()
    try:
        array = _array(cells)
        if isinstance(array, dict):
            nested = array
        elif pa.types.is_struct(array.type):
            nested = dict(zip((key.name for key in array.type), array.flatten(), strict=True))
        else:
            nested, array = None, _held(array)
    except Unfit as unfit:
        value = cells.iloc[unfit.place] if hasattr(cells, "iloc") else cells[unfit.place]
        raise described(unfit, name, value) from None
    if nested is None:
        yield name, array
    for key, inner in (nested or {}).items():
        yield from arrays_of(f"{name}.{key}", inner)


def rows_that_fit(cells: Any, room: int) -> int:
    """How many at a time may leave a dictionary, whose one long text can stand in any number."""
    pa, array = arrow(), cells
    while isinstance(array, pa.Array) and array.type.num_fields == 1:
        array = array.field(0) if pa.types.is_struct(array.type) else array.flatten()
    texts = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
    if not isinstance(array, pa.DictionaryArray) or array.type.value_type not in texts:
        return len(cells)
    lengths = pa.compute.binary_length(array.dictionary).take(array.indices).fill_null(0).to_numpy()
    longest = int(lengths.max(initial=0))
    if lengths.sum(dtype=np.int64) - longest <= room:
        return len(cells)
    return max(1, min(len(cells), room * len(cells) // (longest * max(len(array), len(cells)))))


def described(unfit: Unfit, name: str, value: Any) -> Unfit:
    text = repr(value.as_py() if hasattr(value, "as_py") else value)
    text = text if len(text) <= 40 else f"{text[:37]}..."
    return Unfit(unfit.place, f"{name!r} is {' '.join(text.split())}, but {unfit.why}")


def _array(cells: Any) -> Any:
    """Or a dict of columns, if the cells are objects."""
    pa = arrow()
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    dtype = getattr(cells, "dtype", np.dtype(object))
    if getattr(cells, "ndim", 1) == 1 and not (isinstance(dtype, np.dtype) and dtype.kind in "OT"):
        if isinstance(dtype, np.dtype) and not dtype.isnative:
            cells = cells.astype(dtype.newbyteorder())
        return _array(attempted(pa.array, cells, _STORABLE))
    if hasattr(cells, "iloc"):
        cells = cells.where(cells.notna(), None)
    return _of_objects(list(cells))


def _of_objects(cells: list[Any]) -> Any:
    """pyarrow alone would make a date of a timestamp that follows one, and so on."""
    pa, classes = arrow(), set(map(type, cells)) - {type(None)}
    if classes == {Untyped}:
        return attempted(_untyped, cells, "it is not valid Unicode")
    kinds = {own: next((k for c, k in _KINDS.items() if issubclass(own, c)), "") for own in classes}
    gaps = {own for own in classes if own.__name__ in ("NAType", "NaTType")}
    if gaps or len(set(kinds.values())) > 1:  # pandas marks a missing string with NaN too
        is_gap = (type(c) in gaps or (isinstance(c, float) and c != c) for c in cells)
        cells = [None if gap else cell for cell, gap in zip(cells, is_gap, strict=True)]
    first, nanoseconds = "", np.zeros(len(cells), "m8[ns]")
    for place, cell in enumerate(cells if classes - {int, float} and classes != {str} else ()):
        if cell is None:
            continue
        kind = kinds[type(cell)]
        if isinstance(cell, datetime.datetime) and cell.tzinfo:
            kind += " with a time zone"
        if not kind or kind != (first := first or kind):
            raise Unfit(place, f"the rows before it have {first}" if kind else _STORABLE)
        if isinstance(cell, Decimal) and cell.is_finite() and Decimal(repr(_plain(cell))) != cell:
            raise Unfit(place, "no float64 has all its digits")
        if kind.startswith("timestamps"):
            nanoseconds[place] = _nanoseconds(cell)
        cells[place] = _plain(cell)
    if first == "objects":
        return columns_of(cells)
    wanted = types.arrow_type(types.STRINGS) if first == "lists" else None
    why = _STORABLE
    if set(kinds.values()) == {"numbers"}:
        why = "neither int64 nor float64 holds it and the rows before it exactly"
    array = attempted(lambda part: pa.array(part, wanted), cells, why)
    if nanoseconds.any():
        finer = pa.timestamp("ns", array.type.tz)
        array = attempted(lambda part: part.cast(finer), array, f"it does not fit {finer}")
        return pa.compute.add(array, nanoseconds)
    return array


def _nanoseconds(time: Any) -> Any:
    """Past its microsecond, which is as far as pyarrow reads an object."""
    if isinstance(time, np.datetime64):
        return 0 if np.isnat(time) else time - time.astype("datetime64[us]")
    return getattr(time, "nanosecond", 0)


def _plain(cell: Any) -> Any:
    if isinstance(cell, np.datetime64):
        return cell.astype("datetime64[us]").item()
    if isinstance(cell, np.generic | np.ndarray):
        return cell.tolist()
    if isinstance(cell, Set):
        return sorted(cell, key=str)
    if isinstance(cell, Decimal):
        return int(cell) if cell.as_tuple().exponent == 0 else float(cell)
    return str(cell) if isinstance(cell, UUID) else cell


class _Texts:
    """Tells an array of Untyped cells from a user's column of bytes."""

    def __init__(self, array: Any) -> None:
        self.array, self.type = array, array.type


def _untyped(cells: list[Any]) -> _Texts:
    return _Texts(arrow().array([cell or None for cell in cells], types.arrow_type(types.UNTYPED)))


def _held(array: Any) -> Any:
    pa = arrow()
    if isinstance(array, _Texts):
        return array.array
    if "uuid" in str(array.type):
        array = _of_objects(array.to_pylist())
    array = getattr(array, "storage", array)
    if pa.types.is_dictionary(array.type):
        words = array.dictionary  # Arrow cannot decode polars' string views
        words = words.cast("large_string") if types.holder_of(words.type) == types.STRING else words
        array = words.take(array.indices)
    if (name := types.holder_of(array.type)) is None:
        if array.null_count == len(array):
            return pa.nulls(len(array))
        raise Unfit(pa.compute.index(array.is_valid(), True).as_py(), _STORABLE)
    if pa.types.is_decimal(array.type) and name == types.FLOAT:
        array = array.cast("string")  # the direct cast is not always the nearest float
    wanted = types.arrow_type(name)
    if name == types.STRINGS:
        return attempted(whole_lists, array.cast(wanted), "a list cannot hold a null")
    return attempted(lambda part: part.cast(wanted), array, f"it does not fit {name}")

"""Checking and converting vectors and bits. Unusable rows are noted in `faults`, not raised."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.blocks import Block
from bigLSH.inputs.cells import as_vector, is_sequence, parse_vectors
from bigLSH.inputs.limits import MAX_MAGNITUDE
from bigLSH.inputs.parts import Faults, shown
from bigLSH.inputs.reading import STORED_DTYPES

_STORED = frozenset(map(np.dtype, STORED_DTYPES))


def stored_dtype(dtype: np.dtype, name: str) -> np.dtype:
    """The type in which values of `dtype` are kept."""
    if dtype.kind not in "biuf":
        hint = "; for text, give --metric jaccard and --shingle" if dtype.kind in "SUT" else ""
        raise WrongType(f"{name} holds {dtype} values, and points must be real numbers{hint}")
    native = dtype.newbyteorder("=")
    if native in _STORED:
        return native
    return np.dtype(np.float32 if dtype.itemsize <= 2 else np.float64)


def rows_dtype(rows: Iterable[Any], name: str) -> np.dtype:
    """The type that holds all these rows. Python's own numbers are float64."""
    plain = np.dtype(np.float64)
    found = {
        row.dtype if isinstance(row, np.ndarray) and row.dtype.kind in "biuf" else plain
        for row in rows
        if is_sequence(row)
    }
    return np.result_type(*(stored_dtype(dtype, name) for dtype in found)) if found else plain


def usual_width(rows: Iterable[Any]) -> int | None:
    """The commonest length, so that a bad first row is the one that gets the blame."""
    lengths = Counter(len(row) for row in rows if is_sequence(row) and len(row))
    return lengths.most_common(1)[0][0] if lengths else None


def stack_rows(rows: list, width: int | None, faults: Faults) -> np.ndarray:
    """A matrix from Python rows. Without a `width`, it has the usual one."""
    texts = [isinstance(row, str) for row in rows]
    matrix = parse_vectors(rows) if all(texts) else None if any(texts) else _numeric(rows)
    if matrix is not None and matrix.ndim == 3 and matrix.shape[1] == 1:
        matrix = matrix[:, 0]
    if (
        matrix is not None
        and matrix.size
        and matrix.shape == (len(rows), width or matrix.shape[-1])
    ):
        return matrix
    rows, whys = map(list, zip(*map(as_vector, rows), strict=True))
    faults |= {place: why for place, why in enumerate(whys) if why and place not in faults}
    width = width or usual_width(rows)
    usable = {}
    for place, row in enumerate(rows):
        vector = _numeric(row)
        if vector is None or vector.ndim != 1 or not len(vector):
            faults.setdefault(place, _why_no_vector(row))
        elif len(vector) != width:
            faults.setdefault(place, wrong_length(len(vector), width))
        else:
            usable[place] = vector
    good = np.array(list(usable.values()))
    matrix = np.zeros((len(rows), width or 0), good.dtype)
    if usable:
        matrix[list(usable)] = good
    return matrix


def wrong_length(length: int, width: int | None) -> str:
    return f"it has {length} values where the other rows have {width}"


def _numeric(rows: Any) -> np.ndarray | None:
    try:
        array = np.asarray(rows)
        if array.dtype == object:
            array = np.array(array.tolist())
    except ValueError:
        return None
    return array if array.dtype.kind in "biuf" else None


def _why_no_vector(row: Any) -> str:
    if row is None:
        return "the point is missing"
    for value in row if is_sequence(row) else ():
        if (number := _numeric(value)) is None or number.ndim:
            return f"{shown(value)} is not a usable number"
    return f"{shown(row)} is not a list of numbers"


def note(faults: Faults, bad: np.ndarray, values: np.ndarray, why: Callable[[str], str]) -> None:
    """Record the first bad value of each row that has one."""
    rows = np.flatnonzero(bad.any(axis=1))
    for row, value in zip(rows.tolist(), values[rows, bad.argmax(axis=1)[rows]], strict=True):
        faults.setdefault(row, why(shown(value)))


def check_finite(values: np.ndarray, faults: Faults) -> None:
    if values.dtype.kind != "f" or not values.size or _all_ordinary(values):
        return
    note(faults, np.isnan(values), values, lambda _: "it holds NaN or a missing value")
    note(faults, np.isinf(values), values, lambda value: f"it holds {value}")
    if values.itemsize > 4:
        large = np.abs(values) > MAX_MAGNITUDE
        note(faults, large, values, lambda value: f"{value} is past the limit of {MAX_MAGNITUDE}")


def _all_ordinary(values: np.ndarray) -> bool:
    if values.dtype == np.float16:  # NumPy compares halves one at a time, and integers in bulk
        return values.view(np.int16).max() < 0x7C00 and values.view(np.uint16).max() < 0xFC00
    return float(values.min()) >= -MAX_MAGNITUDE and float(values.max()) <= MAX_MAGNITUDE


def convert(values: np.ndarray, dtype: np.dtype, rounding: bool) -> tuple[np.ndarray, Faults]:
    """`values` as `dtype`, and the rows that would change or, with `rounding`, overflow."""
    faults: Faults = {}
    wide_integers = values.dtype.kind in "iu" and values.itemsize == 8
    with np.errstate(all="ignore"):
        if np.can_cast(values.dtype, dtype) and not wide_integers:
            return np.ascontiguousarray(values, dtype), faults
        rounded = np.rint(values) if values.dtype.kind == "f" and dtype.kind != "f" else values
        result = np.ascontiguousarray(rounded, dtype)
        outside = np.isinf(result) if dtype.kind == "f" else result != rounded
        note(faults, outside, values, lambda value: f"{value} is outside the range of {dtype}")
        if not rounding:
            changed = result.astype(values.dtype) != values
            if wide_integers:  # casting back saturates on some processors, hiding the change
                changed |= result >= np.float64(np.iinfo(values.dtype).max)
            note(faults, changed, values, lambda value: f"{dtype} cannot hold {value} exactly")
    return result, faults


def as_lossless(points: np.ndarray, dtype: Any, block: Block, lossy: bool) -> np.ndarray:
    """`points` in an index's own type. Numbers of no declared type are rounded to float32."""
    dtype = np.dtype(dtype)
    result, faults = convert(
        points, dtype, rounding=lossy or (dtype == np.float32 and not block.typed)
    )
    if faults:
        row = min(faults)
        remedy = (
            "even lossy=True (--lossy) only rounds, so rebuild the index with a wider --dtype"
            if convert(points[row : row + 1], dtype, rounding=True)[1]
            else "give lossy=True (--lossy) to round"
        )
        raise InvalidInput(f"{block.locate(row)}: {faults[row]}, the index's type; {remedy}")
    return result

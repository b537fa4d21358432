"""Changing an array's type without changing a value."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from bigLSH.extras import arrow
from bigLSH.fields import types
from bigLSH.fields.types import Unfit

_DAY = r"\d{4}-\d\d-\d\d"
_TIME = rf"{_DAY}([T ]\d\d:\d\d(:\d\d(\.\d{{1,6}})?)?)?"
_JSON_STRING = r'\s*"([^"\\]|\\.)*"\s*'
# Narrowest first. "007" and a number too long for a float stay text, so that nothing is lost.
SPELLINGS = {
    types.BOOL: "(?i:true|false)",
    types.INTEGER: r"0|-?[1-9]\d{0,18}",
    types.FLOAT: r"-?((0|[1-9]\d{0,14})(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?",
    types.DATE: _DAY,
    "timestamp[us]": _TIME,
    "timestamp[us, tz=UTC]": rf"{_TIME}(Z|[+-]\d\d(:?\d\d)?)",
    types.STRINGS: rf"\[(\s*|{_JSON_STRING}(,{_JSON_STRING})*)\]",
}


def attempted(convert: Callable[[Any], Any], cells: Any, why: str) -> Any:
    """`convert` all the cells, or find the first that it fails on."""
    failures = (ValueError, TypeError, OverflowError, NotImplementedError)
    try:
        return convert(cells)
    except failures:
        low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(cells[:middle])
            low = middle
        except failures:
            high = middle
    raise Unfit(low, why)


def is_spelled_as(texts: Any, name: str) -> bool:
    """Whether every text is how a value of that type is usually written."""
    compute = arrow().compute
    matching = compute.match_substring_regex(texts, f"^({SPELLINGS[name]})$")
    if not compute.all(matching, min_count=0).as_py():
        return False
    try:
        converted(texts, name)
    except Unfit:  # the 30th of February
        return False
    return True


def converted(array: Any, name: str, lossy: bool = False) -> Any:
    """As the type `name`. Both must be types of fields. `lossy` lets floats be rounded."""
    pa, own, wanted = arrow(), types.name_of(array.type), types.arrow_type(name)
    why = f"the field has the type {name}"
    if own == name:
        return array
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    # JSON can write a time only as a string.
    is_text = own == types.UNTYPED or (own == types.STRING and types.is_time(name))
    if not (is_text or types.common(own, name)):
        raise Unfit(pa.compute.index(array.is_valid(), True).as_py(), why)

    def convert(part: Any) -> Any:
        part = part.cast("large_string") if is_text else part
        if is_text and name == types.STRINGS:
            return whole_lists(pa.array(map(_strings, part.to_pylist()), wanted))
        if name == types.FLOAT32:
            return _narrowed(part.cast("float64"), lossy)
        if own == types.FLOAT32 and name == types.FLOAT:  # 0.7 stays 0.7
            return part.cast("string").cast(wanted)
        return part.cast(wanted)

    return attempted(convert, array, why)


def whole_lists(lists: Any) -> Any:
    if lists.flatten().null_count:
        raise ValueError("a list holds a null")
    return lists


def _strings(text: str | None) -> list[str] | None:
    items = None if text is None else json.loads(text)
    if text is not None and not isinstance(items, list):
        raise ValueError(text)
    return items


def _narrowed(floats: Any, lossy: bool) -> Any:
    """A float32 holds a number if it equals it, or is printed as it."""
    narrow = floats.cast("float32")
    given, exact, printed = (
        own.cast("float64").to_numpy(zero_copy_only=False)
        for own in (floats, narrow, narrow.cast("string"))
    )
    held = np.isfinite(exact) if lossy else printed == given
    if not (held | (exact == given) | np.isnan(given)).all():
        raise ValueError("rounded")
    return narrow

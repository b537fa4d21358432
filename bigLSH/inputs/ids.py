"""Ids are int64 or strings, and are never rounded, trimmed or guessed."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.limits import MAX_ID_BYTES, MAX_ROWS
from bigLSH.inputs.parts import Faults, shown

_CANONICAL = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INT64 = range(-(2**63), 2**63)


def as_ids(ids: Any) -> np.ndarray:
    """One id or many as a 1-D array of int64, or of objects that are all str."""
    if isinstance(ids, range) and ids[MAX_ROWS:]:
        raise InvalidInput(f"{ids} has more ids than the limit of {MAX_ROWS:,} rows")
    if isinstance(ids, range) and ids and ids[0] in _INT64 and ids[-1] in _INT64:
        steps = np.arange(len(ids), dtype=np.uint64) * np.uint64(ids.step % 2**64)
        return steps.view(np.int64) + ids[0]
    if hasattr(ids, "__array__"):
        ids = np.atleast_1d(np.asarray(ids))
        if ids.ndim > 1:
            raise InvalidInput(f"ids must be a flat list, not an array of shape {ids.shape}")
    elif isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        ids = [ids]
    else:
        ids = list(ids)
    faults: Faults = {}
    result = checked_ids(ids, None, faults)
    if faults:
        raise WrongType(f"ids, item {min(faults)}: {faults[min(faults)]}")
    return result


def is_canonical_integer(text: str) -> bool:
    """Whether the text is how an int64 is printed, so that nothing is lost by parsing it."""
    return bool(_CANONICAL.fullmatch(text)) and int(text) in _INT64


def checked_ids(ids: np.ndarray | list, id_type: str | None, faults: Faults) -> np.ndarray:
    """Ids as they are stored, converted to `id_type` if it is given."""
    if isinstance(ids, np.ndarray):
        fits = ids.dtype.kind == "i" or (ids.dtype.kind == "u" and ids.max(initial=0) < 2**63)
        if fits and id_type != "str":
            return ids.astype(np.int64)
        if ids.dtype.kind == "S":
            ids = np.char.decode(ids, "utf-8", "surrogateescape")
        items = list(ids) if ids.dtype.kind in "mM" else ids.tolist()
    else:
        items = list(ids)
    types = set(map(type, items))
    if id_type != "str" and types <= {int} and all(map(_INT64.__contains__, items)):
        return np.array(items, np.int64)
    for place, item in enumerate(items):
        items[place], fault = _checked_id(item, id_type)
        if fault:
            faults.setdefault(place, fault)
    types = set(map(type, items))
    if {int, str} <= types:
        number, text = (next(item for item in items if type(item) is kind) for kind in (int, str))
        raise WrongType(mixed_ids(f"{number} and {shown(text)}"))
    if str in types:
        return np.array(items, object)
    return np.array([item or 0 for item in items], np.int64)


def mixed_ids(where: str) -> str:
    return f"the ids mix integers and strings ({where}); use one kind, or load with --id-type str"


def _checked_id(item: Any, id_type: str | None) -> tuple[int | str | None, str | None]:
    if item is None or (isinstance(item, str) and not item):
        return None, "the id is missing"
    if isinstance(item, int | np.integer) and not isinstance(item, bool | np.timedelta64):
        if id_type == "str":
            return str(item), None
        if int(item) in _INT64:
            return int(item), None
        return None, f"the id {shown(item)} does not fit int64 (use strings, or --id-type str)"
    if not isinstance(item, str):
        return None, f"the id {shown(item)} is a {type(item).__name__}, not an integer or a string"
    if id_type == "int":
        if is_canonical_integer(item):
            return int(item), None
        return None, f"the id {shown(item)} is not a plain integer (--id-type str keeps it)"
    try:
        size = len(item.encode())
    except UnicodeEncodeError:
        return None, f"the id {shown(item)} is not valid Unicode"
    if size > MAX_ID_BYTES:
        return None, f"the id {shown(item)} is past the limit of {MAX_ID_BYTES:,} bytes"
    return str(item), None

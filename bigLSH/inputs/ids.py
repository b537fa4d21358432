"""Ids are int64 or strings, and are never rounded, trimmed or guessed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import Any
from uuid import UUID

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.limits import MAX_ID_BYTES, MAX_ROWS
from bigLSH.inputs.parts import Chunk, Faults, Part, UnusedIds, shown
from bigLSH.inputs.reading import flag

_CANONICAL = re.compile(r"0|-?[1-9][0-9]{0,18}")
SURE_INTEGER = r"(?:[1-9][0-9]{0,17}+(?![0-9])|0|-?[1-8][0-9]{0,18}+)"  # canonical, and fits
_SURE_INTEGERS = re.compile(rf"(?:{SURE_INTEGER}\n)*+")
_INT64 = range(-(2**63), 2**63)


def as_ids(ids: Any) -> np.ndarray:
    """One id or many as a 1-D array of int64, or of objects that are all str."""
    if isinstance(ids, range) and ids[MAX_ROWS:]:
        raise InvalidInput(f"{ids} has more ids than the limit of {MAX_ROWS:,} rows")
    if isinstance(ids, range) and ids and ids[0] in _INT64 and ids[-1] in _INT64:
        steps = np.arange(len(ids), dtype=np.uint64) * np.uint64(ids.step % 2**64)
        return steps.view(np.int64) + ids[0]
    if hasattr(ids, "to_pylist"):  # NumPy would make bytes of Arrow's UUIDs
        ids = ids.to_pylist()
    elif hasattr(ids, "__array__"):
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


def as_id_lists(lists: Any, queries: int, single: bool) -> list[np.ndarray]:
    """`exclude_each`: the ids for each query. A single query may have just its own list."""
    if isinstance(lists, str | bytes | Mapping | Set) or not isinstance(lists, Iterable):
        raise WrongType(
            f"exclude_each cannot be a {type(lists).__name__}; give a list of ids for each query"
        )
    lists = lists.to_pylist() if hasattr(lists, "to_pylist") else list(lists)
    if single and all(map(np.isscalar, lists)):
        lists = [lists]
    if len(lists) != queries:
        raise InvalidInput(
            f"exclude_each has {len(lists):,} lists for {queries:,} queries; give one for each"
        )
    return [as_ids(() if ids is None else ids) for ids in lists]


def is_canonical_integer(text: str) -> bool:
    """Whether the text is how an int64 is printed, so that nothing is lost by parsing it."""
    return bool(_CANONICAL.fullmatch(text)) and int(text) in _INT64


def canonical_integers(texts: list[str]) -> np.ndarray | None:
    """The texts as int64, if `is_canonical_integer` holds for all."""
    joined = "\n".join([*texts, ""])
    if joined.count("\n") == len(texts) and _SURE_INTEGERS.fullmatch(joined):
        return np.fromstring(joined, np.int64, len(texts), sep="\n")
    return (
        np.array(list(map(int, texts)), np.int64) if all(map(is_canonical_integer, texts)) else None
    )


def doubting(part: Part, column: str | None) -> Part:
    """With a `column`, the part's ids are from it, and serve only to see that none is lost."""

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        for chunk in part.chunks(max_bytes, start):
            yield replace(chunk, ids=None, unused_ids=_unused_ids(part.name, str(column), chunk))

    return part if column is None else replace(part, chunks=chunks)


def _unused_ids(name: str, column: str, chunk: Chunk) -> UnusedIds | None:
    """None if they number the chunk's rows."""
    labels = chunk.ids.tolist() if isinstance(chunk.ids, np.ndarray) else chunk.ids or []
    texts = [label.strip() if isinstance(label, str) else str(label) for label in labels]
    if texts == list(map(str, range(chunk.first, chunk.first + len(texts)))):
        return None
    sound = ((place, text) for place, text in enumerate(texts) if place not in chunk.faults)
    firsts = {int(text) - place if is_canonical_integer(text) else None for place, text in sound}
    if firsts <= {chunk.first}:
        return None
    return UnusedIds(
        firsts.pop() if len(firsts) == 1 else None,
        f"{name}: {shown(column)} may hold the ids, and differs from the row numbers; "
        f"give {flag('id_column')} that name to use it, or none to number the rows",
    )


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
    if id_type != "int" and types == {str} and _are_plain_strings(items):
        return np.array(items, object)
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


def _are_plain_strings(items: list[str]) -> bool:
    return all(items) and max(map(len, items)) <= MAX_ID_BYTES and "".join(items).isascii()


def mixed_ids(where: str) -> str:
    return f"the ids mix integers and strings ({where}); use one kind, or load with --id-type str"


def _checked_id(item: Any, id_type: str | None) -> tuple[int | str | None, str | None]:
    if item is None or (isinstance(item, str) and not item):
        return None, "the id is missing"
    if hasattr(item, "quantize") and item.as_tuple().exponent == 0:  # SQL's NUMERIC(38, 0)
        item = int(item)
    if isinstance(item, int | np.integer) and not isinstance(item, bool | np.timedelta64):
        if id_type == "str":
            return str(item), None
        if int(item) in _INT64:
            return int(item), None
        return None, f"the id {shown(item)} does not fit int64 (use strings, or --id-type str)"
    if isinstance(item, UUID):
        item = str(item)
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

"""Making `Sets` from collections, matrices and texts. Unusable rows are noted in `faults`."""

import unicodedata
from collections.abc import Callable, Set
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs.cells import is_sequence
from bigLSH.inputs.hashing import hash_shingles, hash_strings
from bigLSH.inputs.limits import MAX_LINE, too_long
from bigLSH.inputs.parts import Faults, batched, shown
from bigLSH.inputs.reading import Reading, flag, parse_shingle
from bigLSH.sets import Sets, concatenate, starts_of

_BATCH_BYTES = 1_000_000  # stays in cache
_composed = partial(unicodedata.normalize, "NFC")


class HoldsText(WrongType):
    """The points are texts, and no shingle was given."""

    def __str__(self) -> str:
        remedy = f"text becomes a set only with {flag('shingle')}, such as 5 or words:1"
        return f"{self.args[0]}: {remedy}"


def as_sets(
    values: Any, reading: Reading, faults: Faults, name: str, locate: Callable[[int], str]
) -> Sets:
    if isinstance(values, Sets):
        return values
    if reading.shingle is not None:
        return _from_texts(values, reading, faults, locate)
    if isinstance(values, np.ndarray):
        return _from_matrix(values, name)
    return _from_collections(values, faults, name)


def is_collection(row: Any) -> bool:
    return isinstance(row, Set) or is_sequence(row)


def sorted_sets(values: np.ndarray, counts: np.ndarray) -> Sets:
    """Sets from consecutive runs of `values`, which is sorted in place."""
    from bigLSH.kernels.shingles import drop_repeats  # other input needs no compiler

    offsets = starts_of(counts)
    for start, end in pairwise(offsets.tolist()):  # many times faster than one lexsort
        values[start:end].sort()
    drop_repeats(values, offsets)
    return Sets(values[: offsets[-1]], offsets)


def _normalized(text: str) -> str:
    """Folding can undo a composition, and NFKC can make capitals and spaces."""
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    return " ".join(folded.split())


def _from_texts(rows: Any, reading: Reading, faults: Faults, locate: Callable[[int], str]) -> Sets:
    texts = list(rows)
    for place, text in enumerate(texts):
        if not isinstance(text, str):
            faults.setdefault(place, f"{shown(text)} is not text, which --shingle needs")
            texts[place] = ""
        elif len(text) > MAX_LINE:
            faults.setdefault(place, f"the text is past the limit of {MAX_LINE:,} characters")
            texts[place] = ""
        elif len(text) <= reading.longest_text:
            texts[place] = _normalized(text) if reading.normalize else _composed(text)
        if len(texts[place]) > reading.longest_text:
            raise too_long(locate(place), len(texts[place]))
    words, span = parse_shingle(reading.shingle or 0)
    batches = [
        sorted_sets(*hash_shingles(batch, words, span)) for batch in batched(texts, _BATCH_BYTES)
    ]
    sets = concatenate(batches)
    assert isinstance(sets, Sets)
    return sets


def _from_matrix(matrix: np.ndarray, name: str) -> Sets:
    if matrix.dtype == bool:
        return sorted_sets(np.nonzero(matrix)[1].astype(np.int64), matrix.sum(axis=1))
    if matrix.dtype.kind not in "iu":
        raise WrongType(
            f"{name} holds {matrix.dtype} values; give sets of ints or strings, or a bool or "
            "sparse matrix of membership"
        )
    if matrix.shape[1] > 2 and matrix.min() >= 0 and matrix.max() <= 1:
        raise InvalidInput(
            f"{name} holds only 0 and 1, which could be members or marks of membership; "
            "give a bool or sparse matrix, or lists of members"
        )
    return sorted_sets(matrix.astype(np.int64).ravel(), np.full(len(matrix), matrix.shape[1]))


def _is_integer_array(row: Any) -> bool:
    return type(row) is np.ndarray and row.ndim == 1 and row.dtype.kind == "i"


def _from_collections(rows: list, faults: Faults, name: str) -> Sets:
    if len(rows) and all(map(_is_integer_array, rows)):
        values = np.concatenate(list(rows), dtype=np.int64)
    else:
        rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
        values = _members(rows, faults, name)
    return sorted_sets(values, np.fromiter(map(len, rows), np.int64, len(rows)))


def _members(rows: list, faults: Faults, name: str) -> np.ndarray:
    """A row that is no collection is emptied."""
    if any(isinstance(row, str) for row in rows) and not any(map(is_collection, rows)):
        raise HoldsText(name)
    for place, row in enumerate(rows):
        if not is_collection(row):
            faults.setdefault(place, f"{shown(row)} is not a set or a list")
            rows[place] = ()
    values = _uniform_members(list(chain.from_iterable(rows)))
    return _mixed_members(rows, faults) if values is None else values


def _uniform_members(members: list) -> np.ndarray | None:
    types = set(map(type, members))
    if types == {str}:
        return hash_strings(members)
    try:
        return np.array(members, np.int64) if types <= {int, np.int64, np.int32} else None
    except OverflowError:
        return None


def _mixed_members(rows: list, faults: Faults) -> np.ndarray:
    numbers: list[int] = []
    strings: dict[int, str] = {}
    for place, row in enumerate(rows):
        for member in row:
            whole = isinstance(member, int | np.integer) and not isinstance(member, bool)
            if whole and -(2**63) <= int(member) < 2**64:
                numbers.append(int(member) % 2**64)
                continue
            if isinstance(member, str):
                strings[len(numbers)] = member
            else:
                faults.setdefault(place, f"{shown(member)} is not a 64-bit integer or a string")
            numbers.append(0)
    values = np.array(numbers, np.uint64).view(np.int64)
    values[list(strings)] = hash_strings(list(strings.values()))
    return values

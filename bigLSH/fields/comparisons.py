"""The simplest SQL as NumPy's and pyarrow's comparisons, which start at once and are faster.

This takes DuckDB's parse tree, and only comparisons on which the libraries agree: of an integer
or string field with a literal of its own type. DuckDB evaluates every other condition.
Without NOT, a null may count as false from the start.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from operator import iand, ior
from typing import Any, NamedTuple

import numpy as np

from bigLSH.extras import arrow
from bigLSH.fields import types

Node = dict[str, Any]
Columns = Mapping[str, Any]  # Arrow arrays of equal length
Passes = Callable[[Columns, int], np.ndarray]  # and that length -> a flag for each row

_FUNCTIONS = {  # both libraries have these names
    "COMPARE_EQUAL": "equal",
    "COMPARE_NOTEQUAL": "not_equal",
    "COMPARE_LESSTHAN": "less",
    "COMPARE_LESSTHANOREQUALTO": "less_equal",
    "COMPARE_GREATERTHAN": "greater",
    "COMPARE_GREATERTHANOREQUALTO": "greater_equal",
}
_JOINS = {"CONJUNCTION_AND": iand, "CONJUNCTION_OR": ior}
_LITERALS = {types.INTEGER: int, types.STRING: str}
_MOST_IN_LIST = 8  # each takes a pass over the column


class Test(NamedTuple):
    """As in SQL, a row passes only where the condition is true, and not where it is null."""

    names: list[str]  # the fields that it reads
    passes: Passes


class _NotSimple(Exception):
    pass


def flags_of(found: Any) -> np.ndarray:
    """Where an array of Arrow's booleans is true."""
    if found.null_count == len(found):
        return np.zeros(len(found), bool)
    found = found.fill_null(False) if found.null_count else found
    bits = np.unpackbits(np.frombuffer(found.buffers()[1], np.uint8), bitorder="little")
    return bits[found.offset : found.offset + len(found)].view(bool)


def compared(function: str, column: Any, value: Any) -> np.ndarray:
    """The value is an Arrow scalar of the column's type, or an int for int64."""
    if not isinstance(value, int) or column.null_count == len(column):
        return flags_of(getattr(arrow().compute, function)(column, value))
    # NumPy takes half of pyarrow's time.
    numbers = np.frombuffer(column.buffers()[1], np.int64, len(column), 8 * column.offset)
    flags = getattr(np, function)(numbers, value)
    return flags & flags_of(column.is_valid()) if column.null_count else flags


def simple(tree: Node, literals: Sequence[int | str], known: Mapping[str, str]) -> Test | None:
    """The tree must have $1, $2 and so on for all the literals. `known` has each field's type."""
    try:
        passes = (translation := _Translation(literals, known)).of(tree)
    except (_NotSimple, LookupError, RecursionError):  # the tree's form is not a promised one
        return None
    return None if translation.unused else Test(list(translation.read), passes)


def _joined(kind: str, parts: list[Passes]) -> Passes:
    join = _JOINS[kind]
    return lambda columns, rows: reduce(join, (part(columns, rows) for part in parts))


class _Translation:
    def __init__(self, literals: Sequence[int | str], known: Mapping[str, str]) -> None:
        self._fields = {name.lower(): (name, type_) for name, type_ in known.items()}
        self.unused = {str(number): value for number, value in enumerate(literals, 1)}
        self.read: dict[str, None] = {}

    def of(self, node: Node) -> Passes:
        kind = node["type"]
        if node["class"] == "CONJUNCTION":
            return _joined(kind, list(map(self.of, node["children"])))
        if node["class"] == "COMPARISON":
            return self._compared(kind, node["left"], node["right"])
        if kind == "COMPARE_BETWEEN":
            ends = {"COMPARE_GREATERTHANOREQUALTO": "lower", "COMPARE_LESSTHANOREQUALTO": "upper"}
            parts = [self._compared(how, node["input"], node[end]) for how, end in ends.items()]
            return _joined("CONJUNCTION_AND", parts)
        if kind == "COMPARE_IN" and len(node["children"]) <= 1 + _MOST_IN_LIST:
            column, *values = node["children"]
            parts = [self._compared("COMPARE_EQUAL", column, value) for value in values]
            return _joined("CONJUNCTION_OR", parts)
        raise _NotSimple

    def _compared(self, kind: str, column: Node, literal: Node) -> Passes:
        classes = column["class"], literal["class"]
        if classes != ("COLUMN_REF", "PARAMETER") or column["column_names"][1:]:
            raise _NotSimple
        name, type_ = self._fields[column["column_names"][0].lower()]
        function, value = _FUNCTIONS[kind], self.unused.pop(literal["identifier"])
        if not isinstance(value, _LITERALS[type_]):
            raise _NotSimple
        if type_ == types.STRING:
            value = arrow().scalar(value, types.arrow_type(type_))
        self.read[name] = None
        return lambda columns, _: compared(function, columns[name], value)

"""The simplest SQL as a pyarrow computation, which starts at once and is several times as fast.

This takes DuckDB's parse tree, and only comparisons on which the two libraries agree: of an
integer or string field with a literal of its own type. DuckDB evaluates every other condition.
"""

import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from bigLSH.extras import arrow
from bigLSH.fields import types

Node = dict[str, Any]
Evaluate = Callable[[Any], Any]  # a table -> an array

_FUNCTIONS = {
    "COMPARE_EQUAL": "equal",
    "COMPARE_NOTEQUAL": "not_equal",
    "COMPARE_LESSTHAN": "less",
    "COMPARE_LESSTHANOREQUALTO": "less_equal",
    "COMPARE_GREATERTHAN": "greater",
    "COMPARE_GREATERTHANOREQUALTO": "greater_equal",
    "CONJUNCTION_AND": "and_kleene",
    "CONJUNCTION_OR": "or_kleene",
}
_MOST_IN_LIST = 8  # each takes a pass over the column


class _NotSimple(Exception):
    pass


def simple(tree: Node, known: Mapping[str, str]) -> tuple[list[str], Evaluate] | None:
    """The fields that it reads, and its function. `known` has the type of each field."""
    try:
        evaluate = (translation := _Translation(known)).of(tree)
        return list(translation.read), evaluate
    except (_NotSimple, LookupError, RecursionError):  # the tree's form is not a promised one
        return None


def _joined(kind: str, parts: list[Evaluate]) -> Evaluate:
    join = getattr(arrow().compute, _FUNCTIONS[kind])
    return lambda table: reduce(join, (part(table) for part in parts))


class _Translation:
    def __init__(self, known: Mapping[str, str]) -> None:
        self._fields = {name.lower(): (name, type_) for name, type_ in known.items()}
        self.read: dict[str, None] = {}

    def of(self, node: Node) -> Evaluate:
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

    def _compared(self, kind: str, column: Node, literal: Node) -> Evaluate:
        if (column["class"], literal["class"]) != ("COLUMN_REF", "CONSTANT") or column[
            "column_names"
        ][1:]:
            raise _NotSimple
        name, type_ = self._fields[column["column_names"][0].lower()]
        self.read[name] = None
        compare = getattr(arrow().compute, _FUNCTIONS[kind])
        value = arrow().scalar(_value(literal, type_), types.arrow_type(type_))
        return lambda table: compare(table[name], value)


def _value(constant: Node, type_: str) -> int | str:
    if "literal" in constant:  # from DuckDB 2 on
        kind, value = constant["literal"]["kind"], constant["literal"]["text"]
    else:
        kind, value = constant["value"]["type"]["id"], constant["value"]["value"]
    if type_ == types.STRING and kind in ("STRING", "VARCHAR"):
        return str(value)
    is_integer = kind in ("INTEGER", "BIGINT") and re.fullmatch(r"-?[0-9]{1,18}", str(value))
    if type_ == types.INTEGER and is_integer:
        return int(value)
    raise _NotSimple

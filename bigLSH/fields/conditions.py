"""The three forms of `where`. SQL is DuckDB's, and pyarrow evaluates the other two."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import iand
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.extras import arrow, require
from bigLSH.fields import casting, sql, types
from bigLSH.fields.cells import arrays_of, described
from bigLSH.fields.comparisons import Columns, Test, compared, flags_of
from bigLSH.fields.names import unknown_field
from bigLSH.fields.types import Unfit

Types = Mapping[str, str]


def _on_tables(names: list[str], evaluate: Callable[[Any], Any]) -> Test:
    """From a function of a table, which may give values of any type."""

    def passes(columns: Columns, rows: int) -> np.ndarray:
        pa = arrow()
        try:
            found = evaluate(pa.table(columns or {"-": pa.nulls(rows)}))
        except pa.ArrowException as error:
            raise _failure(error) from None
        if str(found.type) not in ("bool", "null") or len(found) != rows:
            raise InvalidInput(
                f"where must be true or false for each row, and gives {found.type}; "
                "write a comparison, like year >= 2020"
            )
        return flags_of(found.chunk(0) if found.num_chunks == 1 else found.combine_chunks())

    return Test(names, passes)


@dataclass(frozen=True)
class Condition:
    """Equal to another only if it passes the same rows."""

    key: str | bytes
    given: Any = field(compare=False)
    elsewhere: tuple[tuple[str, str], ...] = ()  # the types of the fields over all shards
    first_id: int = 0  # of a shard that numbers its own rows from 0

    @classmethod
    def of(cls, where: Any) -> "Condition":
        if isinstance(where, Condition):
            return where
        if isinstance(where, str):
            return cls(where, where)
        if isinstance(where, Mapping):
            choices = {name: _choices(value) for name, value in where.items()}
            return cls(repr(choices).encode(), choices)  # as bytes, which no SQL equals
        if type(where).__name__ == "Expression" and isinstance(where, arrow().compute.Expression):
            return cls(pickle.dumps(where), where)  # its text leaves out parts of long lists
        raise WrongType(
            f"where cannot be this {type(where).__name__}; give a SQL condition, a dict of fields "
            "and their values, or a pyarrow Expression"
        )

    def bind(self, known: Types) -> Test:
        if isinstance(self.given, str):
            return sql.bind_simple(self.given, known) or _on_tables(*sql.bind(self.given, known))
        return (_bind_dict if isinstance(self.given, dict) else _bind_expression)(self.given, known)


def _failure(error: Exception) -> InvalidInput:
    cause = str(error).partition("\n")[0][:300]
    return InvalidInput(f"where cannot be evaluated ({cause}); correct it")


def _choices(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray | np.generic) and value.dtype == "datetime64[ns]":
        return list(np.ravel(value))  # `tolist` would make integers of them
    for method in ("to_pylist", "as_py", "tolist"):
        if hasattr(value, method):
            value = getattr(value, method)()
    is_one = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
    return [value] if is_one else list(value)


def _bind_dict(choices: dict[Any, list[Any]], known: Types) -> Test:
    tests = {}
    for name, values in choices.items():
        if name not in known:
            raise unknown_field(name, known)
        present = _comparable(name, [value for value in values if value is not None], known[name])
        tests[name] = partial(_is_among, present, any(value is None for value in values))

    def passes(columns: Columns, rows: int) -> np.ndarray:
        each = [test(columns[name]) for name, test in tests.items()]
        return reduce(iand, each) if each else np.ones(rows, bool)

    return Test(list(tests), passes)


def _comparable(name: str, values: list[Any], type_: str) -> Any:
    """As an array of the field's type, or of its lists' items."""
    if any(isinstance(value, Mapping) for value in values):
        raise WrongType(
            f"where: {name!r} is given a dict; give a value or a list of them, or write SQL"
        )
    type_ = types.STRING if type_ == types.STRINGS else type_
    if type_ == types.NULL or not values:
        return arrow().nulls(0, types.arrow_type(type_))
    try:
        [(_, array)] = arrays_of(name, values)
        try:
            return casting.converted(array, type_, lossy=True)
        except Unfit as unfit:
            raise described(unfit, name, values[unfit.place]) from None
    except Unfit as unfit:
        raise WrongType(f"where: {unfit.why}; give values of that type") from None


def _is_among(values: Any, or_null: bool, column: Any) -> np.ndarray:
    pa = arrow()
    if not len(values):
        flags = np.zeros(len(column), bool)
    elif hasattr(column.type, "value_field"):
        flags, owners = np.zeros(len(column), bool), pa.compute.list_parent_indices(column)
        flags[owners.to_numpy()[_is_among(values, False, column.flatten())]] = True
    elif len(values) == 1:  # much faster than a set of one
        is_integer = values.type == pa.int64()
        flags = compared("equal", column, values[0].as_py() if is_integer else values[0])
    else:
        flags = flags_of(pa.compute.is_in(column, values))
    return flags | flags_of(column.is_null()) if or_null else flags


def _bind_expression(expression: Any, known: Types) -> Test:
    pa, acero = arrow(), require("pyarrow.acero", "fields", "an Expression")

    def evaluate(table: Any) -> Any:
        steps = [
            acero.Declaration("table_source", acero.TableSourceNodeOptions(table)),
            acero.Declaration("project", acero.ProjectNodeOptions([expression])),
        ]
        return acero.Declaration.from_sequence(steps).to_table(use_threads=False)[0]

    # pyarrow does not list an expression's fields, but names the first that a table lacks.
    names: list[str] = []
    while True:
        try:
            evaluate(pa.table({name: pa.nulls(0, types.arrow_type(known[name])) for name in names}))
            return _on_tables(names, evaluate)
        except pa.ArrowException as error:
            head, _, rest = str(error).partition("No match for FieldRef.Name(")
            if head:
                raise _failure(error) from None
        lacking = [own for own in known if rest.startswith(f"{own}) in") and own not in names]
        if not lacking:
            raise unknown_field(rest.partition(") in")[0], known)
        names += lacking

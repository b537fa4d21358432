"""The types that a field can have, by the names that the manifest and `info` give them."""

import re
from typing import Any

from bigLSH.extras import arrow

INTEGER, FLOAT32, FLOAT, BOOL = "int64", "float32", "float64", "bool"
STRING, STRINGS, DATE = "string", "list<string>", "date"
NULL = "null"  # no row has had a value yet
UNTYPED = "untyped"  # a CSV's cells, held as bytes until all are seen; never committed
NUMBERS = (INTEGER, FLOAT32, FLOAT)
_TIMESTAMP = re.compile(r"timestamp\[(us|ns)(?:, tz=(.+))?\]")
_EXACT_DIGITS = 15  # of a decimal in a float64


class Unfit(Exception):
    """A value that cannot be stored. Whoever catches this knows the file and the row."""

    def __init__(self, place: int, why: str) -> None:
        self.place, self.why = place, why


def is_time(name: str) -> bool:
    return name == DATE or name.startswith("timestamp")


def arrow_type(name: str) -> Any:
    pa = arrow()
    if found := _TIMESTAMP.fullmatch(name):
        return pa.timestamp(*found.groups())
    if name == STRINGS:
        return pa.large_list(pa.large_string())
    aliases = {STRING: "large_string", UNTYPED: "large_binary", DATE: "date32"}
    return pa.type_for_alias(aliases.get(name, name))


def name_of(type_: Any) -> str:
    """The inverse of `arrow_type`."""
    names = {"float": FLOAT32, "double": FLOAT, "date32[day]": DATE}
    names |= {"large_string": STRING, "large_binary": UNTYPED}
    return STRINGS if hasattr(type_, "value_field") else names.get(str(type_), str(type_))


def holder_of(type_: Any) -> str | None:
    """The type that holds every value of an Arrow type, if one does."""
    types = arrow().types
    if types.is_dictionary(type_):
        return holder_of(type_.value_type)
    if hasattr(type_, "value_field"):
        return STRINGS if holder_of(type_.value_type) in (STRING, NULL) else None
    if types.is_timestamp(type_):
        return str(arrow().timestamp("ns" if type_.unit == "ns" else "us", type_.tz))
    if types.is_decimal(type_):
        return INTEGER if not type_.scale else FLOAT if type_.precision <= _EXACT_DIGITS else None
    if types.is_floating(type_):
        return FLOAT if type_.bit_width == 64 else FLOAT32
    if str(type_) in ("string", "large_string", "string_view"):
        return STRING
    tests = {INTEGER: types.is_integer, DATE: types.is_date}
    tests |= {BOOL: types.is_boolean, NULL: types.is_null}
    return next((name for name, test in tests.items() if test(type_)), None)


def common(one: str, other: str) -> str | None:
    """The type for the values of both, if there is one."""
    if NULL in (one, other) or one == other:
        return other if one == NULL else one
    if one in NUMBERS and other in NUMBERS:
        return FLOAT
    first, second = _TIMESTAMP.fullmatch(one), _TIMESTAMP.fullmatch(other)
    if first and second and bool(first[2]) == bool(second[2]):
        return one if second[1] == "us" else one.replace("[us", "[ns")
    return None

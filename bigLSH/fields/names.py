"""Finding fields by name."""

import difflib
from collections.abc import Collection, Iterable
from typing import Any

from bigLSH.errors import InvalidInput, WrongType

ALL_FIELDS, ID = "*", "id"
_MOST_LISTED = 30


def unknown_field(name: Any, known: Collection[str]) -> InvalidInput:
    if not set(known) - {ID}:
        return InvalidInput(
            f"there is no field {name!r}: the index stores none; "
            "build it with fields= (--fields), or set some with update"
        )
    close = difflib.get_close_matches(str(name), known, 1)
    listed = list(dict.fromkeys([*close, *known]))
    more = f" and {len(listed) - _MOST_LISTED:,} more" if listed[_MOST_LISTED:] else ""
    shown = ", ".join(map(repr, listed[:_MOST_LISTED]))
    return InvalidInput(f"there is no field {name!r}; choose from {shown}{more}")


def chosen_names(fields: Any, known: Collection[str]) -> list[str]:
    """What a query's `fields` stands for."""
    names = [fields] if isinstance(fields, str) or not isinstance(fields, Iterable) else fields
    found: list[str] = []
    for name in names:
        if not isinstance(name, str):
            raise WrongType(f"fields has {name!r}, which is no name; give a list of names, or '*'")
        if name != ALL_FIELDS and name not in known:
            raise unknown_field(name, known)
        found += known if name == ALL_FIELDS else [name]
    return list(dict.fromkeys(found))

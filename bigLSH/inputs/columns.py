"""What each column of a table holds, judged by its first cells; and finding one by name."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal
from uuid import UUID

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs import cells
from bigLSH.inputs.numbers import usual_width
from bigLSH.inputs.parts import listed, shown
from bigLSH.inputs.reading import flag

# list: of numbers, however written. tokens: a list of strings. nested: fields or lists within it.
# binary: bytes, raw or as text. other: what cannot be a point, such as a date.
# empty: no cell was seen, so it may hold anything.
Kind = Literal["list", "tokens", "nested", "binary", "text", "number", "integer", "other", "empty"]
NUMERIC = ("integer", "number")

UNNAMED_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
# In base64, as PostgreSQL writes them, and as Python does.
_BYTES = re.compile(r"(?=.*[+/=])[A-Za-z0-9+/]{100,}={0,2}|\\x[0-9a-f]+|b'.*\\x.*'")
ID_LIKE = re.compile(
    r"(?i:(.*[_ .-])?(ids?|idx|index|keys?|row|no|pk|[ug]?uid|docid))|.*[a-z](Id|ID)"
)
_MOST_FIELDS, _MOST_DEPTH = 100, 8


@dataclass(frozen=True)
class Column:
    name: str
    place: int
    kind: Kind
    sample: Sequence[Any] = field(default=(), compare=False)  # its first cells, less missing ones
    is_index: bool = False  # of a data frame
    path: tuple[str, ...] = ()  # the way to a nested field, within the cell at `place`

    @classmethod
    def of(cls, name: str, place: int, sample: Sequence[Any], **known: Any) -> "Column":
        present = [cell for cell in sample if cell is not None]
        known["is_index"] = known.get("is_index") or bool(UNNAMED_INDEX.fullmatch(name))
        return cls(name, place, known.pop("kind", None) or kind_of(present), present, **known)

    @property
    def title(self) -> str:
        """A name by which it is found."""
        return "index" if self.name in ("", "__index_level_0__") else self.name

    @property
    def width(self) -> int | None:
        """Of its vectors."""
        return usual_width(cells.as_vector(cell)[0] for cell in self.sample)

    @property
    def length(self) -> float:
        """Of its cells as text."""
        return sum(len(str(cell)) for cell in self.sample) / max(1, len(self.sample))

    @property
    def is_text(self) -> bool:
        return self.kind not in NUMERIC and any(isinstance(cell, str) for cell in self.sample)

    @property
    def is_named_as_ids(self) -> bool:
        """A warehouse writes whole numbers as decimals, and a data frame may make them floats."""
        if not ID_LIKE.fullmatch(self.name.strip()):
            return False
        if self.kind != "number":
            return self.kind in ("integer", "text")
        whole = (re.fullmatch(r"-?\d+(\.0*)?", str(cell)) for cell in self.sample)
        return bool(self.sample) and all(whole)

    def integers(self) -> list[int]:
        """Its cells, if all are whole numbers or the text of them."""
        texts = [str(cell).strip() for cell in self.sample]
        whole = all(re.fullmatch(r"[+-]?[0-9]{1,20}", text) for text in texts)
        return list(map(int, texts)) if whole else []

    def distinct_share(self) -> float:
        return len(set(map(str, self.sample))) / max(1, len(self.sample))

    def child(self, key: str) -> "Column":
        sample = [dig(cell, (key,)) for cell in self.sample]
        return Column.of(f"{self.name}.{key}", self.place, sample, path=(*self.path, key))

    def leaves(self) -> Iterator["Column"]:
        """The fields within it, through lists only where they have one item."""
        if self.kind != "nested" or len(self.path) >= _MOST_DEPTH:
            return
        keys: dict[str, None] = {}
        for cell in self.sample:
            cell = cells.decoded(cell) if isinstance(cell, str) else cell
            if isinstance(cell, Mapping):
                keys |= dict.fromkeys(map(str, cell))
            elif cells.is_sequence(cell) and len(cell):
                if len(cell) > 1:
                    return
                keys["0"] = None
        for child in map(self.child, keys if len(keys) <= _MOST_FIELDS else ()):
            yield from child.leaves() if child.kind == "nested" else [child]


def dig(cell: Any, path: Sequence[str]) -> Any:
    """The field at `path`, or None."""
    for key in path:
        cell = cells.decoded(cell) if isinstance(cell, str) else cell
        if isinstance(cell, Mapping):
            cell = cell.get(key)
        elif cells.is_sequence(cell) and key.isdecimal() and int(key) < len(cell):
            cell = cell[int(key)]
        else:
            return None
    return cell


def kind_of(sample: Sequence[Any]) -> Kind:
    """By the most cells, since a few bad ones must not change what a column is taken for."""
    counts = Counter(kind for cell in sample if (kind := _cell_kind(cell)))
    if "number" in counts:
        counts["number"] += counts.pop("integer", 0)
    if "tokens" in counts:  # some words are numbers
        mostly_words = counts["tokens"] > counts["list"]
        counts["tokens" if mostly_words else "list"] += counts.pop(
            "list" if mostly_words else "tokens", 0
        )
    return counts.most_common(1)[0][0] if counts else "empty"


def _cell_kind(cell: Any) -> Kind | None:
    if isinstance(cell, str):
        return _text_kind(cell) if cell.strip() else None
    if isinstance(cell, bool | np.bool_ | float | np.floating) or hasattr(cell, "quantize"):
        return "number"
    if isinstance(cell, int | np.integer):
        return "integer"
    if isinstance(cell, bytes | bytearray | memoryview):
        return "binary"
    if cells.is_spark_vector(cell) or hasattr(cell, "toArray"):
        return "list"
    if isinstance(cell, Mapping):
        return "nested"
    if isinstance(cell, Set) or cells.is_sequence(cell):
        return _list_kind(cell) if len(cell) else None
    return "text" if isinstance(cell, UUID) else "other"


def _text_kind(cell: str) -> Kind:
    if cells.is_list(cell):
        return "nested" if re.search(r"[\]}][\s,]*[\[{]|:", cell[:10_000]) else "list"
    if not cells.is_bracketed(cell):
        return "binary" if _BYTES.fullmatch(cell) else "text"
    if cells.is_spark_vector(cells.decoded(cell)):
        return "list"
    if re.match(r"""\s*(\[\s*)?\{\s*("[^"]*"|'[^']*')\s*:""", cell):
        return "nested"
    return "tokens" if re.match(r"""\s*[\[{(]\s*['"]""", cell) else "text"


def _list_kind(items: Any) -> Kind:
    first = next((item for item in items if item is not None), 0.0)
    if isinstance(first, str):
        return "list" if all(cells.is_number(str(item)) for item in items) else "tokens"
    if isinstance(first, Mapping):
        return "nested"
    if cells.is_sequence(first):
        return "list" if len(items) == 1 and _cell_kind(first) == "list" else "nested"
    return "list" if _cell_kind(first) in NUMERIC else "other"


def plain(name: str) -> str:
    return name.strip().lower()


def names_of(columns: Sequence[Column]) -> str:
    return listed([column.title for column in columns])


def matches(columns: Sequence[Column], wanted: str) -> list[Column]:
    """By exact name; else case aside; else by a dotted path."""
    found = [column for column in columns if column.name == wanted]
    found = found or [column for column in columns if plain(column.name) == plain(wanted)]
    if found or "." not in wanted:
        return found or [c for c in columns if c.is_index and wanted == "index"][:1]
    for column in columns:
        if wanted.startswith(f"{column.name}."):
            for key in wanted[len(column.name) + 1 :].split("."):
                column = column.child(key)
            found += [column] if column.sample else []
    return found


def find(columns: Sequence[Column], wanted: str, option: str, name: str) -> Column:
    found = matches(columns, wanted)
    if len(found) != 1:
        known = [leaf for column in columns for leaf in list(column.leaves()) or [column]]
        raise InvalidInput(
            f"{name} has {'several columns' if found else 'no column'} named {shown(wanted)}; "
            f"give {flag(option)} one of {names_of(known)}"
        )
    return found[0]


def select(columns: Sequence[Column], wanted: str, name: str) -> list[Column]:
    """The columns of `a,b,c`, `first:last` or `x*`."""
    chosen: list[Column] = []
    for term in [wanted] if matches(columns, wanted) else wanted.split(","):
        if ":" in term and not matches(columns, term):
            ends = sorted(find(columns, end, "column", name).place for end in term.split(":", 1))
            chosen += columns[ends[0] : ends[1] + 1]
        elif "*" in term and (globbed := [c for c in columns if fnmatchcase(c.name, term)]):
            chosen += [c for c in globbed if not c.is_index] or globbed
        else:
            chosen.append(find(columns, term, "column", name))
    return chosen


def order_by_name(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place in `names` of each wanted name, if they are the same names; else as they stand."""
    for spelling in (str, plain):
        places = {spelling(name): place for place, name in enumerate(names)}
        if len(places) == len(names) == len(wanted) and set(places) == set(map(spelling, wanted)):
            return [places[spelling(name)] for name in wanted]
    return list(range(len(names)))

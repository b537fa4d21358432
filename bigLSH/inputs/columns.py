"""Which columns of a table are the points and the ids. Inferred only if one reading is possible."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from bigLSH.errors import InvalidInput
from bigLSH.inputs.members import NEEDS_SHINGLE
from bigLSH.inputs.parts import shown
from bigLSH.inputs.reading import NO_IDS, Reading, flag

Kind = Literal["list", "tokens", "integer", "number", "text", "other"]  # tokens: lists of strings

_FRAME_INDEX = re.compile(r"|Unnamed: 0(\.\d+)?|__index_level_\d+__")
_ID_LIKE = re.compile(r"(?i:(.*[_ .-])?(ids?|idx|index|key|row|no|pk|uid))|.*[a-z](Id|ID)")
_LABEL_LIKE = re.compile(r"(?i)labels?|class|target|category|cluster")


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    counts_rows: bool = False  # its values run 0, 1, 2, ... beside columns of fractions


@dataclass(frozen=True)
class Choice:
    points: list[int]  # places of the columns
    id: int | None
    spread: bool  # a number in each column, rather than a whole point in one
    names: list[str]  # of the columns of points


def choose_columns(columns: Sequence[Column], reading: Reading, name: str) -> Choice:
    named = reading.id_column not in (None, NO_IDS)
    if named:
        id_place: int | None = _find(columns, str(reading.id_column), "id_column", name)
    else:
        id_place = next((i for i, c in enumerate(columns) if _plain(c.name) in ("id", "_id")), None)
    if reading.column is not None:
        points = _select(columns, reading.column, name)
        if len(points) > 1 and id_place in points:
            points.remove(id_place)
    else:
        points = _infer_points(columns, id_place, reading, name)
    spread = _check_kinds([columns[place] for place in points], reading, name)
    if reading.id_column == NO_IDS or (not named and id_place in points):
        id_place = None
    elif id_place is None:
        id_place = _infer_id(columns, points, spread, reading, name)
    order = order_by_name([columns[place].name for place in points], reading.coordinates)
    points = [points[place] for place in order]
    return Choice(points, id_place, spread, [columns[place].name for place in points])


def order_by_name(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """The place in `names` of each wanted name, if they are the same names; else as they stand."""
    for spelling in (str, _plain):
        places = {spelling(name): place for place, name in enumerate(names)}
        if len(places) == len(names) == len(wanted) and set(places) == set(map(spelling, wanted)):
            return [places[spelling(name)] for name in wanted]
    return list(range(len(names)))


def _plain(name: str) -> str:
    return name.strip().lower()


def listed(names: Sequence[str]) -> str:
    shortened = names if len(names) <= 8 else [*names[:5], "...", names[-1]]
    return ", ".join(name if name == "..." else shown(name) for name in shortened)


def _matches(columns: Sequence[Column], wanted: str) -> list[int]:
    exact = [place for place, column in enumerate(columns) if column.name == wanted]
    return exact or [i for i, column in enumerate(columns) if _plain(column.name) == _plain(wanted)]


def _find(columns: Sequence[Column], wanted: str, option: str, name: str) -> int:
    found = _matches(columns, wanted)
    if len(found) != 1:
        raise InvalidInput(
            f"{name} has {'several columns' if found else 'no column'} named {shown(wanted)}; "
            f"give {flag(option)} one of {listed([column.name for column in columns])}"
        )
    return found[0]


def _select(columns: Sequence[Column], wanted: str, name: str) -> list[int]:
    places: list[int] = []
    for term in [wanted] if _matches(columns, wanted) else wanted.split(","):
        globbed = [i for i, column in enumerate(columns) if fnmatchcase(column.name, term)]
        if ":" in term and not _matches(columns, term):
            ends = sorted(_find(columns, end, "column", name) for end in term.split(":", 1))
            places += range(ends[0], ends[1] + 1)
        else:
            places += globbed if "*" in term and globbed else [_find(columns, term, "column", name)]
    return places


def _infer_points(
    columns: Sequence[Column], id_place: int | None, reading: Reading, name: str
) -> list[int]:
    def of_kind(*kinds: str) -> list[int]:
        return [
            place
            for place, column in enumerate(columns)
            if column.kind in kinds and place != id_place
            if not _FRAME_INDEX.fullmatch(column.name)
        ]

    if reading.kind != "sets":
        wanted, found = "numbers", of_kind("list")
        if not found and (spread := of_kind("integer", "number")):
            _check_all_coordinates(columns, spread, id_place, name)
            return spread
    elif reading.shingle is None:
        wanted, found = "lists", of_kind("list", "tokens")
        if not found and of_kind("text"):
            raise InvalidInput(f"{name}: {NEEDS_SHINGLE}")
    else:
        wanted, found = "text", _matches(columns, "text") or of_kind("text")
    if len(found) == 1:
        return found
    names = listed([columns[place].name for place in found or range(len(columns))])
    raise InvalidInput(
        f"{name} has {'several columns' if found else 'no column'} of {wanted} ({names}); "
        f"say which holds the points with {flag('column')}"
    )


def _check_all_coordinates(
    columns: Sequence[Column], spread: list[int], id_place: int | None, name: str
) -> None:
    """An id or a label taken for a coordinate, or a coordinate left out, would go unnoticed."""
    for place in range(spread[0], spread[-1] + 1):
        column = columns[place]
        if place == id_place or _FRAME_INDEX.fullmatch(column.name):
            continue
        if column.kind not in ("integer", "number"):
            doubt = "is not numeric, but lies between columns that are"
        elif (column.counts_rows and id_place is None) or (
            (column.kind == "integer" and _ID_LIKE.fullmatch(column.name.strip()))
            or _LABEL_LIKE.fullmatch(column.name.strip())
        ):
            doubt = "could be a coordinate, an id or a label"
        else:
            continue
        raise InvalidInput(
            f"{name}: column {shown(column.name)} {doubt}; give {flag('id_column')} if it holds "
            f"ids, or name the coordinates with {flag('column')}, like first:last"
        )


def _infer_id(
    columns: Sequence[Column], points: list[int], spread: bool, reading: Reading, name: str
) -> int | None:
    """The only text column beside bare coordinates, or a frame's index if it is text."""
    taken = set(points)
    texts = [i for i, column in enumerate(columns) if column.kind == "text" and i not in taken]
    for place in texts:
        if _FRAME_INDEX.fullmatch(columns[place].name):
            return place
    if not spread or reading.column is not None or not texts or reading.role == "queries":
        return None
    if len(texts) > 1 or _LABEL_LIKE.fullmatch(columns[texts[0]].name):
        raise InvalidInput(
            f"{name}: the ids could be in {listed([columns[place].name for place in texts])}; "
            f"give {flag('id_column')} a name, or none for row numbers"
        )
    return texts[0]


def _check_kinds(chosen: list[Column], reading: Reading, name: str) -> bool:
    if reading.kind == "sets" and len(chosen) > 1:
        raise InvalidInput(f"{name}: sets come from one column; name it with {flag('column')}")
    if reading.kind == "sets" and reading.shingle is None and chosen[0].kind == "text":
        raise InvalidInput(f"{name}: {NEEDS_SHINGLE}")
    if len(chosen) > 1 and any(column.kind in ("list", "tokens") for column in chosen):
        raise InvalidInput(f"{name}: {flag('column')} takes one list column, or columns of numbers")
    return reading.kind != "sets" and (len(chosen) > 1 or chosen[0].kind in ("integer", "number"))

"""The one rule for what a table means: which columns are the points, and which the ids.

A column is inferred only if no other could be meant. Otherwise the error names the flag to give.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.fields.names import ALL_FIELDS
from bigLSH.inputs import bits, cells
from bigLSH.inputs.choice import Choice
from bigLSH.inputs.columns import (
    ID_LIKE,
    NUMERIC,
    UNNAMED_INDEX,
    Column,
    find,
    matches,
    names_of,
    order_by_name,
    plain,
    select,
)
from bigLSH.inputs.field_choice import named_fields, other_fields
from bigLSH.inputs.members import HoldsText
from bigLSH.inputs.parts import shown
from bigLSH.inputs.reading import NO_IDS, Reading, flag

ID_NAMES = ("id", "_id")
_LABEL_LIKE = re.compile(r"(?i)labels?|class|target|category|cluster")
_VECTOR_LIKE = re.compile(r"(?i)(.*[_ .-])?(embeddings?|emb|vectors?|vec|features)")
_OPAQUE = ("nested", "binary", "empty")
# A fraction; or several numbers, perhaps in brackets after a name. Not a date or a time.
_NUMBERS_AS_TEXT = r"[+-]?\d*\.\d+(e[+-]?\d+)?|(\w*[\[{(]|-?[\d.]+[ ,;|])[\d\s.,;:|/eE+\[\]{}()-]*"
_LONG_WORD = 40  # characters; some scripts have no spaces
_MANY_NUMBERS = 8
_LONG_RUN = 8  # rows, which seldom rise, or all differ, by chance


def choose_columns(columns: Sequence[Column], reading: Reading, name: str) -> Choice:
    fields = named_fields(columns, reading, name)
    table = _Table(columns, reading, name, _set_aside(fields, reading))
    id_column = table.named_id()
    if reading.column is not None:
        points = select(columns, reading.column, name)
        points = [c for c in points if c is not id_column] if len(points) > 1 else points
        table.check_named(points)
    else:
        points = table.infer_points(id_column)
    spread = reading.kind != "sets" and (
        len(points) > 1 or (points[0].kind in NUMERIC and not table.is_hash(points[0]))
    )
    doubted = None
    if reading.id_column == NO_IDS or (not reading.id_column and id_column in points):
        id_column = None
    elif id_column is None:
        id_column, doubted = table.infer_id(points, spread)
    order = order_by_name([column.name for column in points], reading.coordinates)
    fields += other_fields(columns, [*points, id_column, *fields], reading)
    points = [points[place] for place in order]
    return Choice(columns, points, id_column, doubted, spread, reading, fields)


def _set_aside(fields: list[Column], reading: Reading) -> set[int]:
    """The places of the columns that, being fields, are neither coordinates nor ids."""
    return {c.place for c in fields if not c.path and c.name not in reading.coordinates}


def table_within(lists: Sequence[Column], reading: Reading) -> Column | None:
    """Of one object's lists, that which has a point in each item. None if the object is a row."""

    def is_meant(column: Column) -> bool:
        if reading.column is not None:
            return reading.column == (".".join(column.path) or column.name)
        return any(map(_VECTOR_LIKE.fullmatch, column.name.split(".")))

    if reading.column is None and any(c.kind in NUMERIC and not c.is_named_as_ids for c in lists):
        return None
    found = [
        column
        for column in lists
        if len(column.sample) > 1
        and any(c.kind == "list" and is_meant(c) for c in (column, *column.leaves()))
    ]
    return found[0] if len(found) == 1 else None


@dataclass
class _Table:
    columns: Sequence[Column]
    reading: Reading
    name: str
    aside: set[int]

    def named_id(self) -> Column | None:
        if self.reading.id_column not in (None, NO_IDS):
            found = find(self.columns, str(self.reading.id_column), "id_column", self.name)
        else:
            usual = [column for column in self.columns if plain(column.name) in ID_NAMES]
            if not usual:
                return None
            found = usual[0]
        inner = list(found.leaves())  # MongoDB writes {"$oid": ...}
        return inner[0] if len(inner) == 1 else found

    def check_named(self, points: list[Column]) -> None:
        reading, texts = self.reading, [column.kind == "text" for column in points]
        if reading.shingle is not None:
            return
        if reading.text_shingle:
            if any(texts) or any(map(_is_blank_text, points)):
                raise HoldsText(self.name)
            if reading.kind != "sets" and all(column.kind == "empty" for column in points):
                raise InvalidInput(
                    f"{self.name}: the first rows have nothing in {names_of(points)}, which could "
                    "be for texts or vectors; give --shingle 5 or --metric"
                )
        if reading.kind == "sets" and all(texts):
            raise HoldsText(self.name)
        if reading.kind == "sets" and len(points) > 1:
            raise self._ask("sets come from one column; name it")
        if len(points) > 1 and any(column.kind in ("list", "tokens") for column in points):
            raise InvalidInput(
                f"{self.name}: {flag('column')} takes one list column, or columns of numbers"
            )
        for column in points if reading.kind != "sets" else ():
            if column.kind not in (*NUMERIC, "list") and not self._has_numbers(column):
                raise WrongType(
                    f"{self.name}: column {shown(column.name)} holds {shown(column.sample[0])}, "
                    f"not numbers; choose another with {flag('column')}"
                )

    def _has_numbers(self, column: Column) -> bool:
        """Or may have, further down."""
        texts = list(map(str, column.sample))
        if self.reading.packed and all(cell.strip().isalnum() for cell in texts):
            return True
        return not texts or self.is_hash(column) or any(map(cells.is_number, texts))

    def infer_points(self, id_column: Column | None) -> list[Column]:
        taken = None if id_column is None or id_column.path[1:] else id_column.place
        outer = [c for c in self.columns if c.place != taken and not c.is_index]
        if self.reading.kind != "sets":  # a text or a list of tokens may be both
            outer = [column for column in outer if column.place not in self.aside]
        every = [c for column in outer for c in (column, *column.leaves()) if c != id_column]
        if self.reading.shingle is not None:
            return [self._text(every)]
        texts = [column for column in every if column.kind == "text"]
        wholes = self._wholes(every)
        numeric = [column for column in outer if column.kind in NUMERIC]
        if self.reading.text_shingle and not wholes:
            texts += filter(_is_blank_text, every)
        if self.reading.text_shingle and texts:
            self._weigh_text(texts, wholes, numeric)
        if self.reading.kind == "sets":
            if not wholes and texts:
                raise HoldsText(self.name)
            return [self._only(wholes, "lists")]
        if len(wholes) == 1 and self._is_outnumbered(wholes[0], numeric):
            wholes += [column for column in numeric if column != wholes[0]]
        if len(wholes) == 1 and not _VECTOR_LIKE.fullmatch(wholes[0].name):
            # A list of tags or of ids must not stand in for vectors that cannot be read.
            holders = [c for c in outer if c.kind in _OPAQUE and c.place != wholes[0].place]
            are_ids = ID_LIKE.fullmatch(wholes[0].name)
            wholes += [c for c in holders if are_ids or _VECTOR_LIKE.fullmatch(c.name)]
        if wholes or not numeric:
            return [self._only(wholes, "numbers")]
        lone = len(numeric) == 1 and id_column is not None  # a year, far more often than a point
        if rivals := [c for c in outer if _may_hide_a_vector(c) or (lone and c.kind == "text")]:
            raise self._ask(
                f"the points could be in {names_of(rivals)} or in the numeric columns "
                f"({names_of(numeric)}); say which"
            )
        self._check_all_coordinates(numeric, id_column)
        return numeric

    def is_hash(self, column: Column) -> bool:
        return self.reading.packed and bits.are_hashes(column.sample)

    def _wholes(self, every: list[Column]) -> list[Column]:
        """Columns with a whole point in each cell. A nested one yields to a longer list."""
        kinds = ("list", "tokens") if self.reading.kind == "sets" else ("list",)
        found = [column for column in every if column.kind in kinds or self.is_hash(column)]
        if not any(map(_is_faint, found)):
            return found
        longest = max((column.width or 0 for column in found if not _is_faint(column)), default=0)
        return [c for c in found if not _is_faint(c) or (c.width or 0) >= longest]

    def _is_outnumbered(self, whole: Column, numeric: list[Column]) -> bool:
        if self.is_hash(whole):  # a checksum, say, beside a byte in each column
            return sum(0 <= min(v) <= max(v) < 256 for c in numeric if (v := c.integers())) >= 4
        width = whole.width or 0
        rivalled = len(numeric) > max(2, width) or (
            _fractional(numeric) > 1 and width < _MANY_NUMBERS
        )
        return _is_faint(whole) and rivalled

    def _weigh_text(self, texts: list[Column], wholes: list[Column], numeric: list[Column]) -> None:
        """Where the points may be texts as well. Returns only if they are not."""
        prose = [column for column in texts if _is_prose(column)]
        if wholes and not prose:
            return
        # A few numbers beside prose are years and scores.
        sure = bool(matches(prose, "text")) or (prose and _fractional(numeric) < 2)
        few = len(numeric) < (_MANY_NUMBERS if sure else 2)
        if not wholes and (few or self.reading.kind == "sets"):
            raise HoldsText(self.name)
        raise InvalidInput(
            f"{self.name} can be read as text ({names_of(prose or texts)}) or as points "
            f"({names_of(wholes or numeric)}); give {flag('column')}, or --shingle 5 for text, "
            "or --metric for vectors"
        )

    def _text(self, every: list[Column]) -> Column:
        if named := matches([column for column in every if not column.path], "text"):
            return self._only(named, "text")
        found = [column for column in every if column.kind == "text"]
        found = found or [column for column in every if column.is_text]
        longest = max((column.length for column in found if not column.path), default=0)
        found = [column for column in found if not column.path or column.length >= longest]
        if len(found) == 1:  # the document may be in pieces, as a chat's messages are
            pieces = [c for c in every if c.kind in ("tokens", "nested", "binary")]
            found += [c for c in pieces if not any(c.leaves()) and c.length > found[0].length]
        return self._only(list({column.name: column for column in found}.values()), "text")

    def _only(self, found: list[Column], wanted: str) -> Column:
        if len(found) == 1:
            return found[0]
        raise InvalidInput(
            f"{self.name} has {'several columns' if found else 'no column'} of {wanted} "
            f"({names_of(found or self.columns)}); say which holds the points with {flag('column')}"
        )

    def _ask(self, doubt: str) -> InvalidInput:
        return InvalidInput(f"{self.name}: {doubt} with {flag('column')}")

    def _check_all_coordinates(self, numeric: list[Column], id_column: Column | None) -> None:
        """An id or a label taken for a coordinate, or a coordinate left out, would go unnoticed."""
        numbered = sum(column.name[-1:].isdigit() for column in numeric)
        may_be_fields = ALL_FIELDS in self.reading.fields and 2 * numbered > len(numeric)
        for column in self.columns[numeric[0].place : numeric[-1].place + 1]:
            if column is id_column or column.is_index or column.place in self.aside:
                continue
            if column.kind not in NUMERIC:
                doubt = "is not numeric, but lies between columns that are"
            elif (
                (column.place == 0 and id_column is None and self._leads_as_ids_do(numeric))
                or column.is_named_as_ids
                or _LABEL_LIKE.fullmatch(column.name.strip())
            ):
                doubt = "could be a coordinate, an id or a label"
            elif may_be_fields and not column.name[-1:].isdigit() and not self.reading.coordinates:
                doubt = "could be a coordinate or a field"
            else:
                continue
            raise InvalidInput(
                f"{self.name}: column {shown(column.name)} {doubt}; give {flag('id_column')} if "
                f"it holds ids, or name the coordinates with {flag('column')}, like first:last"
            )

    def _leads_as_ids_do(self, numeric: list[Column]) -> bool:
        """Whether the first column is distinct integers, of a sort that the others are not."""
        first, *others = numeric
        values = first.integers() if first.kind == "integer" and others else []
        if len(values) < 2 or len(set(values)) < len(values):
            return False
        steps = {after - before for before, after in pairwise(values)}
        counts = steps == {1} and len(values) > 2
        if self.reading.role == "queries":  # their dimension is checked
            return counts and any(column.kind == "number" for column in others)
        unnamed = first.name.isdecimal()
        if any(column.kind == "number" for column in others):
            return counts or len(values) >= (_LONG_RUN if not unnamed else 2 if others[1:] else 3)
        rest = [column.integers() for column in others]
        if not unnamed or len(values) < 3 or not all(rest):
            return False
        if min(values) > 2 * max(abs(value) for column in rest for value in column):
            return True
        rises = counts or (min(steps) > 0 and len(values) >= _LONG_RUN)
        return rises and not all(column == sorted(column) for column in rest)

    def infer_id(self, points: list[Column], spread: bool) -> tuple[Column | None, Column | None]:
        """The column of ids; or else one to ask about, unless it just numbers the rows."""
        taken = {column.place for column in points}
        taken |= {c.place for c in self.columns if c.place in self.aside and not c.is_index}
        rest = [c for c in self.columns if c.place not in taken and c.kind in ("integer", "text")]
        index = [column for column in self.columns if column.is_index and column.place not in taken]
        if len(index) == 1 and index[0] in rest:
            named = not UNNAMED_INDEX.fullmatch(index[0].name)
            if index[0].kind == "text" or (named and index[0].distinct_share() == 1):
                return index[0], None
        if self.reading.role == "queries":
            return None, None
        unnamed = [column for column in rest if column.name.isdecimal()]
        if not spread and unnamed and unnamed[0].place == 0 and unnamed[0].distinct_share() == 1:
            return unnamed[0], None
        texts = [column for column in rest if column.kind == "text"]
        if spread and texts and self.reading.column is None:
            if len(texts) > 1 or _LABEL_LIKE.fullmatch(texts[0].name):
                raise InvalidInput(
                    f"{self.name}: the ids could be in {names_of(texts)}; "
                    f"give {flag('id_column')} a name, or none for row numbers"
                )
            return texts[0], None
        if spread:  # other numbers may be coordinates that were not asked for
            unnamed = [column for column in unnamed if column.place == 0]
        fields = (c for column in self.columns for c in (column, *column.leaves()))
        likely = [
            c
            for c in fields
            if (c in rest and (c.is_index or c in unnamed or _leads_as_a_key_does(c)))
            or (c.is_named_as_ids and c not in points)
        ]
        likely = [c for c in likely if c.distinct_share() > 0.5 or (c.is_index and len(index) > 1)]
        likely = [column for column in likely if column.place not in self.aside]
        # One that counts from 0 is no loss, and must not hide another.
        likely.sort(key=lambda column: column.integers() == list(range(len(column.sample))))
        return None, next(iter(likely), None)


def _fractional(numeric: list[Column]) -> int:
    return sum(column.kind == "number" for column in numeric)


def _leads_as_a_key_does(column: Column) -> bool:
    """As a named pandas index does in a CSV, where nothing else marks it."""
    values = column.integers() if column.place == 0 and column.kind == "integer" else []
    return len(set(values)) == len(values) >= _LONG_RUN


def _is_faint(column: Column) -> bool:
    """Whether a list is nested or has no brackets, as a box or a few tags often are."""
    first = next(iter(column.sample), None)
    bare = isinstance(first, str) and not cells.is_bracketed(first)
    return column.kind in ("list", "tokens") and (bare or bool(column.path))


def _is_blank_text(column: Column) -> bool:
    """Where the first rows have nothing in a column, only its name can tell."""
    return column.kind == "empty" and plain(column.name) == "text"


def _is_prose(column: Column) -> bool:
    texts = [str(cell).strip() for cell in column.sample]
    wordy = sum(" " in text or len(text) > _LONG_WORD or not text.isascii() for text in texts)
    return plain(column.name) == "text" or 2 * wordy >= max(1, len(texts))


def _may_hide_a_vector(column: Column) -> bool:
    if column.kind in _OPAQUE or (column.kind == "text" and not column.sample):
        return True
    if column.kind in NUMERIC:
        return False
    # Without a header, an id may be joined to the first coordinate.
    label = r"(\S+[ :=|])?" if column.name.isdecimal() else ""
    numbers = (
        re.fullmatch(f"{label}({_NUMBERS_AS_TEXT})", str(cell)[:200]) for cell in column.sample
    )
    named = _VECTOR_LIKE.fullmatch(column.name.strip())
    return bool(named) or (bool(column.sample) and all(numbers))

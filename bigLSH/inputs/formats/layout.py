"""What the first rows of a CSV tell: its delimiter, header, decimal mark and kinds of column."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.inputs.bits import is_hex
from bigLSH.inputs.cells import is_number, is_truth_value
from bigLSH.inputs.columns import Column, Kind, kind_of
from bigLSH.inputs.limits import MAX_DIM, MAX_LINE, check_size
from bigLSH.inputs.parts import shown
from bigLSH.inputs.reading import Reading, flag

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "?"}
_USUAL_NAMES = ("id", "_id", "text", "title", "body", "content")
_INTEGER = re.compile(r"[+-]?\d+")
_PADDED = re.compile(r"0\d+")
# Also "1,5", "$3" and "5%": such a column is refused by value, never passed over as text.
_NUMBER_LIKE = re.compile(r"\W{0,3}\d[\d.,'\s]*([eE][+-]?\d+)?\W{0,3}")
_DECIMAL_COMMA = re.compile(r"[+-]?\d+,\d+([eE][+-]?\d+)?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
_PAIR = re.compile(r"(0|-?[1-9]\d*),(0|[1-9]\d*)")  # as two integers print
SWAP_MARKS = str.maketrans(",.", ".,")
_COLLECTIONS = ("list", "tokens", "nested")
_PLAIN_INTEGERS = re.compile(r"(?:-?(?:0|[1-9][0-9]*)\n)+")
_PLAIN_FRACTIONS = re.compile(r"(?:-?[0-9]+\.[0-9]+(?:e[+-]?[0-9]+)?\n)+")
_CERTAIN_COUNT = 4  # columns named 0, 1, 2, 3 above fractions are no coincidence
_EXTRA_COLUMNS = 1000
_ESCAPE = "\ud800"  # no decoded text has it


@dataclass(frozen=True)
class Layout:
    columns: list[Column]
    first_line: int  # of the data
    has_header: bool
    repeatable_header: list[str] | None
    decimal_comma: bool
    spaced: bool  # written as "a, b, c"

    def fits(self, cells: list[str]) -> bool:
        width = len(self.columns)
        return len(cells) == width or (len(cells) > width and not "".join(cells[width:]).strip())

    def numbers(self, cells: Sequence[str]) -> Sequence[str]:
        return [cell.translate(SWAP_MARKS) for cell in cells] if self.decimal_comma else cells

    def id(self, cell: str) -> str:
        return cell.strip(" ") if self.spaced else cell


def are_comma_numbers(cells: Iterable[str]) -> bool:
    return all(_DECIMAL_COMMA.fullmatch(cell) or _INTEGER.fullmatch(cell) for cell in cells)


def csv_reader(lines: Iterable[str], delimiter: str, **dialect: Any) -> Any:
    if csv.field_size_limit() < MAX_LINE:  # one setting for the process, so it is only raised
        csv.field_size_limit(MAX_LINE)
    return csv.reader(map(_escaped, lines), delimiter=delimiter, escapechar=_ESCAPE, **dialect)


def _escaped(line: str) -> str:
    """A CR within a line is text, which the csv module takes only if it is escaped."""
    if "\r" not in line or "\r" not in (body := line.rstrip("\r\n")):
        return line
    return body.replace("\r", _ESCAPE + "\r") + (line[len(body) :] or "\n")


def find_delimiter(lines: list[str], reading: Reading) -> str:
    """The first candidate that splits most lines. A comma comes late: it may be a decimal mark."""
    if hint := re.fullmatch(r'sep=([^"\r\n])\s*', lines[0], re.IGNORECASE):
        return hint[1]
    usual = "\t" if reading.format == "tsv" else ","
    is_text = reading.kind == "sets"
    if is_text and lines[0].startswith("#"):
        lines = [line for line in lines if not line.startswith("#")] or lines
    if is_text and (usual in lines[0] or reading.format == "tsv"):
        return usual
    # Free text holds any punctuation, so there only the header is evidence.
    text = "".join(lines[:1] if is_text else lines)
    text = re.sub(r'"[^"]*"|\[[^][\n]*\]|\{[^{}\n]*\}', "_", text)
    bare = re.split(r"\r*\n" if "\n" in text else "\r", text.rstrip("\r\n"))
    for candidate in "\t;,|" if is_text else "\t;,| ":
        if candidate == reading.decimal and not re.search(r",_|_,", bare[-1]):
            continue
        if 2 * sum(candidate in line.strip(" ") for line in bare) > len(bare):
            return candidate
        if candidate in bare[-1].strip(" ") and _splits_evenly(lines[-3:], candidate):
            return candidate
    if bare[-1].strip() == "_" and not is_text:  # one cell, whose commas are its own
        return "\t"
    return ";" if reading.decimal == "," else usual


def is_spaced(line: str, delimiter: str) -> bool:
    """As in "a, b, c"."""
    return 0 < line.count(delimiter) == line.count(f"{delimiter} ")


def _splits_evenly(lines: list[str], delimiter: str) -> bool:
    """For a short table under long titles."""
    widths = [len(next(csv_reader([line], delimiter))) for line in lines[-2:]]
    return len(lines) > 1 and len(set(widths)) == 1


def find_layout(sample: list[Row], delimiter: str, reading: Reading, name: str) -> Layout | None:
    """None if there is no row of data."""
    sample = _without_titles(sample, reading)
    if not sample:
        return None
    first = sample[0][1]
    if len(first) > MAX_DIM + _EXTRA_COLUMNS:
        check_size(name, None, len(first))
    width = _width(sample)
    later = [cells[:width] for _, cells in sample[1:] if len(cells) >= width]
    if len(first) == width - 1 and not any(map(_is_value, first)):
        first = ["", *first]  # R gives its row names no heading
    top = (first + [""] * width)[:width]
    has_header = _has_header(top, later, reading, name)
    if has_header and len(sample) == 1:
        return None
    body = later if has_header or len(first) < width else [top, *later]
    by_column = [[row[place].strip() for row in body] for place in range(width)]
    kinds = [_kind(cells) for cells in by_column]
    names = [cell.strip() for cell in top] if has_header else [str(n + 1) for n in range(width)]
    names[0] = names[0].removeprefix("#").strip() or ("id" if names[0] == "#" else "")
    names = [label or f"Unnamed: {place}" for place, label in enumerate(names)]  # as pandas does
    columns = [
        Column.of(label, place, _present(by_column[place]), kind=kinds[place])
        for place, label in enumerate(names)
    ]
    numeric = [cells for cells, kind in zip(by_column, kinds, strict=True) if kind == "number"]
    return Layout(
        columns,
        first_line=sample[has_header][0],
        has_header=has_header,
        repeatable_header=first if has_header and width > 1 and not _is_value(top[-1]) else None,
        decimal_comma=_has_decimal_comma(numeric, delimiter, reading, name),
        spaced=width > 1 and all(cell[:1] == " " for row in body for cell in row[1:]),
    )


def _filled(cells: list[str]) -> int:
    """How many cells there are, up to the last one that is not blank."""
    return next((len(cells) - n for n, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _width(sample: list[Row]) -> int:
    usual = Counter(len(cells) for _, cells in sample[1:] or sample).most_common(1)[0][0]
    first = sample[0][1]
    if len(sample) == 2 and any(map(_is_value, first)):
        usual = len(first)
    return min(usual, max(_filled(cells) for _, cells in sample))


def _without_titles(sample: list[Row], reading: Reading) -> list[Row]:
    """Drop comments and titles above the table: rows of words that are narrower than it."""
    if not sample:
        return sample
    width = _width(sample)
    for place, ((_, cells), (_, below)) in enumerate(pairwise(sample)):
        if reading.kind == "sets":  # a text looks like a title, unless a header follows
            dropped = _filled(cells) == 1 and any(names_columns(row) for _, row in sample[1:10])
            dropped = dropped and not names_columns(cells) and width > 1
        else:
            has_values = any(map(_is_value, below))
            comment = cells[0].startswith("#") and (len(cells) != width or not has_values)
            bare_id = len(cells) == width and has_values and not _is_value(below[0])
            dropped = comment or (_filled(cells) == 1 < width and not _is_value(cells[0]))
            dropped = dropped and not bare_id
        if not dropped:
            return sample[place:]
    return sample[-1:]


def names_columns(cells: list[str]) -> bool:
    return any(cell.strip().lower() in _USUAL_NAMES for cell in cells)


def _is_value(cell: str) -> bool:
    cell = cell.strip()
    return (
        is_number(cell)
        or is_truth_value(cell)
        or bool(_NUMBER_LIKE.fullmatch(cell))
        or kind_of([cell]) in _COLLECTIONS
    )


def _present(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.lower() not in _MISSING]


def _kind(cells: list[str]) -> Kind:
    joined = "\n".join([*cells, ""])  # for a wide table, much quicker than cell by cell
    if joined.count("\n") == len(cells):
        if _PLAIN_INTEGERS.fullmatch(joined):
            return "integer"
        if _PLAIN_FRACTIONS.fullmatch(joined):
            return "number"
    present = _present(cells)
    if not (present and all(map(is_number, present))) and (kind := kind_of(present)) != "text":
        return kind
    values = list(filter(_is_value, present))
    if 2 * len(values) < len(present) or any(map(_PADDED.fullmatch, values)):  # 007 is a code
        return "text"
    return "integer" if values and all(map(_INTEGER.fullmatch, values)) else "number"


def _counts(cells: Sequence[str]) -> bool:
    """Whether the cells are consecutive integers."""
    cells = [cell.strip() for cell in cells]
    if not cells or not cells[0].isdecimal() or len(cells[0]) > 18:
        return False
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]


def _has_header(top: list[str], later: list[list[str]], reading: Reading, name: str) -> bool:
    if reading.header:
        return reading.header == "yes"
    names = {cell.strip().lower() for cell in top}
    options = [option.lower() for option in (reading.column, reading.id_column) if option]
    given = {*options, *(name for option in options for name in option.split(","))}
    if names & {"id", "_id", *(option for option in given if not option.isdigit())} - {"none"}:
        return True
    if reading.packed and any(map(is_hex, top)):
        return False
    kinds = [_kind([row[place].strip() for row in later or [top]]) for place in range(len(top))]
    telling = [
        cell for cell, kind in zip(top, kinds, strict=True) if kind not in ("text", "binary")
    ]
    words = [c for c in telling if not _is_value(c) and c.strip().lower() not in _MISSING]
    numbers = [cell for cell in telling if _is_value(cell)]
    if reading.kind == "sets" and not telling and not names_columns(top):
        raise _header_doubt(name, top)
    if not numbers:
        return bool(words) or not telling or (not later and not top[0].strip())
    if not _counts(numbers) or (len(numbers) == 1 and top[0].strip()):
        if words and len(words) >= len(numbers) and all(map(_INTEGER.fullmatch, numbers)):
            raise _header_doubt(name, top)
        return False
    # pandas names columns 0, 1, 2, and its index column nothing.
    if words or not top[0].strip():
        return True
    cells = [cell for row in later for cell in row[-len(numbers) :]]
    fractions = bool(cells) and not any(_INTEGER.fullmatch(cell.strip()) for cell in cells)
    from_zero = numbers[0].strip() == "0"
    if from_zero and fractions and len(numbers) >= _CERTAIN_COUNT:
        return True
    if later and (from_zero or (fractions and len(numbers) >= _CERTAIN_COUNT)):
        raise _header_doubt(name, top)
    return False


def _header_doubt(name: str, top: list[str]) -> InvalidInput:
    return InvalidInput(
        f"{name}: the first row, {shown(','.join(top))}, could be column names or data; "
        f"give {flag('header')} yes or no"
    )


def _has_decimal_comma(
    numeric: list[list[str]], delimiter: str, reading: Reading, name: str
) -> bool:
    if reading.decimal or reading.kind == "sets":
        return reading.decimal == ","
    cells = [cell for column in numeric for cell in column]
    commas = [cell for cell in cells if "," in cell and _DECIMAL_COMMA.fullmatch(cell)]
    if not commas or any("." in cell for cell in cells):
        return False
    if all(map(_THOUSANDS.fullmatch, commas)):
        raise InvalidInput(
            f"{name}: the comma in {shown(commas[0])} could mark decimals or thousands; "
            f"give {flag('decimal')} ',' or save the numbers without thousands marks"
        )
    alone = sum("," in "".join(column) for column in numeric) == 1
    if alone and delimiter != ";" and all(map(_PAIR.fullmatch, commas)):
        raise InvalidInput(
            f"{name}: {shown(commas[0])} could be one number or two; "
            f"give {flag('decimal')} ',' for one, or write two as [{commas[0]}]"
        )
    return True

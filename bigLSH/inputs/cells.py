"""Numbers, vectors and sets, in the forms in which one cell of a table holds them."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from bigLSH.inputs.limits import MAX_DIM
from bigLSH.inputs.parts import shown

_PREVIEW_LINES = 200
_PREVIEW_CHARACTERS = 250_000
_FEWEST_LINES = 4
_TELLING_CHARACTERS = 200  # of a cell, to tell what it holds
_PLAIN_NUMBER = r"[+-]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?|nan|inf(?:inity)?)"
_NUMBER = re.compile(_PLAIN_NUMBER, re.IGNORECASE)
_TRUTH = {"true": "1", "false": "0"}
# What Python prints around a list, and NumPy around each number in one.
_CALL = re.compile(r"(?:array|tensor|DenseVector)\((\[.*\])[^][]*\)", re.DOTALL)
_SCALAR_CALL = re.compile(r"np\.\w+\(([^()]*)\)")
_BRACKETED = re.compile(
    r"[\[{(](?:[\s\d.,;:/e+\u2212'\"\[\](){}-]|nan|inf|null|none|true|false|np\.\w+)*.{0,8}",
    re.IGNORECASE,
)
# Without brackets, it takes more to tell a list from 1,234.5 or from a telephone number.
_BARE = re.compile(
    rf"(?![+-]?\d{{1,3}}(?:([,. ])\d{{3}}(?:\1\d{{3}})*)(?:[.,]\d+)?$)"
    rf"(?:(?=.*\d\.\d)(?:{_PLAIN_NUMBER}(?:[,;|]\s*|\s+))+|(?:{_PLAIN_NUMBER}[,;|]\s*){{2,}}"
    rf"|(?:{_PLAIN_NUMBER}\s+){{5,}}){_PLAIN_NUMBER}",
    re.IGNORECASE,
)


def preview(rows: Iterable[Any]) -> list:
    """The first lines, or `(line number, cells)` pairs: enough to tell a file's layout."""
    head, held = [], 0
    for row in rows:
        head.append(row)
        text = row if isinstance(row, str) else "".join(row[1])
        held += len(text)
        if len(head) >= (_PREVIEW_LINES if held < _PREVIEW_CHARACTERS else _FEWEST_LINES):
            break
    return head


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def are_mostly_numbers(lines: list[str]) -> bool:
    """Whether lines are a table of numbers rather than of texts, whatever separates them."""
    ends = (line[-_TELLING_CHARACTERS:] for line in lines[-20:])
    words = re.findall(r"[^\s,;|\"\[\]{}]+", " ".join(ends))
    return 2 * sum(map(is_number, words)) > len(words)


def is_truth_value(cell: str) -> bool:
    return cell.strip().lower() in _TRUTH


def is_sequence(row: Any) -> bool:
    return isinstance(row, list | tuple | range) or getattr(row, "ndim", 0) > 0


def is_bracketed(cell: str) -> bool:
    cell = cell.strip()
    return (cell[:1] in "[{(" and cell[-1:] in ("]", "}", ")")) or bool(_CALL.fullmatch(cell))


def is_list(cell: str) -> bool:
    """Whether a text is a list of numbers, sound or not."""
    cell = cell.strip()
    if is_bracketed(cell):
        start = (called[1] if (called := _CALL.fullmatch(cell)) else cell)[:_TELLING_CHARACTERS]
        sole = start[0] == "(" and not re.search(r"[, ]", start)  # (5) is a negative sum of money
        counts = re.match(r"\W*(\d|$|n[apu]|inf|true|false)", start, re.IGNORECASE)
        return bool(counts and _BRACKETED.fullmatch(start)) and not sole
    if len(cell) > _TELLING_CHARACTERS:
        cell = re.sub(r"[,;|\s]+[^,;|\s]*$", "", cell[:_TELLING_CHARACTERS])
    return bool(_BARE.fullmatch(cell))


def parse_numbers(cells: Sequence[str]) -> tuple[np.ndarray | None, str | None]:
    """A vector, or why there is none."""
    try:
        return np.fromiter(map(float, cells), np.float64, len(cells)), None
    except ValueError:
        plain = [_TRUTH.get(cell.strip().lower(), cell.replace("\u2212", "-")) for cell in cells]
    for cell in plain:
        if not cell.strip():
            return None, "a value is missing"
        if not is_number(cell):
            comma = "," in cell and is_number(cell.replace(".", "").replace(",", "."))
            hint = (
                "see --decimal; thousands marks are not read"
                if comma
                else "see --header and --id-column"
            )
            return None, f"{shown(cell)} is not a number ({hint})"
    return np.array(plain, np.float64), None


def _inside(cell: str) -> str:
    """A list's text without its brackets. Those between a matrix's rows stay, to be refused."""
    cell = cell.strip()
    if cell.endswith(")") and (called := _CALL.fullmatch(cell)):
        cell = called[1]
    while cell[:1] + cell[-1:] in ("[]", "{}", "()"):
        cell = cell[1:-1].strip()
    return cell


def _separator(inside: str) -> str | None:
    return next((mark for mark in ";|," if mark in inside), None)


def split_list(cell: str) -> list[str]:
    """The items of a list as JSON, Python, NumPy or PostgreSQL write it, or without brackets."""
    inside = _SCALAR_CALL.sub(r"\1", _inside(cell)).replace('"', "").replace("'", "")
    return inside.split(_separator(inside))


def parse_vectors(cells: list[str]) -> np.ndarray | None:
    """Many lists in one call, if all are plainly written."""
    insides = [_inside(cell).replace("\n", " ") for cell in cells]
    if not all(insides):
        return None
    try:
        return np.loadtxt(insides, delimiter=_separator(insides[0]), comments=None, ndmin=2)
    except ValueError:
        return None


def as_vector(cell: Any) -> tuple[Any, str | None]:
    """A cell without the wrapping that its writer gave it, or why it holds no vector."""
    if isinstance(cell, str):
        cell = decoded(cell)
    if isinstance(cell, str):
        if not (is_bracketed(cell) or re.match(r"\s*[+-]?\.?\d", cell)):
            return None, f"{shown(cell)} is not a list of numbers"
        if "..." in cell:
            return None, "the list was shortened with '...' when it was saved, so values are lost"
        return parse_numbers(split_list(cell))
    if hasattr(cell, "toArray"):  # PySpark's own classes
        return cell.toArray(), None
    if is_spark_vector(cell):
        return (cell["values"], None) if cell["type"] == 1 else _dense(cell)
    if is_sequence(cell) and len(cell):
        first = next(iter(cell))
        if len(cell) == 1 and is_sequence(first):
            return as_vector(first)
        if isinstance(first, str) and all(isinstance(item, str) for item in cell):
            return parse_numbers(list(cell))
    return cell, None


def is_spark_vector(cell: Any) -> bool:
    return (
        isinstance(cell, Mapping)
        and {"type", "values"} <= cell.keys() <= {"type", "size", "indices", "values"}
        and cell["type"] in (0, 1)
    )


def _dense(sparse: Mapping[str, Any]) -> tuple[np.ndarray | None, str | None]:
    try:
        places, values = np.asarray(sparse["indices"], np.int64), sparse["values"]
        if sparse["size"] > MAX_DIM:
            return None, f"dimension {sparse['size']:,} is past the limit of {MAX_DIM:,}"
        vector = np.zeros(sparse["size"])
        if places.min(initial=0) >= 0 and len(places) == len(values):
            vector[places] = values
            return vector, None
    except (LookupError, TypeError, ValueError):
        pass
    return None, "the sparse vector's size, indices and values do not agree"


def decoded(cell: str) -> Any:
    """The JSON object that a text holds, or else the text."""
    is_object = re.match(r'\s*\{\s*"[^"]*"\s*:', cell)
    return (is_object and json_value(cell)) or cell


def json_value(text: str | bytes) -> Any:
    """None if it is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def parse_members(cell: Any) -> Any:
    """A set as JSON or Python write it. Anything else is left as it is, to be refused."""
    import ast

    for parse in (json.loads, ast.literal_eval) if isinstance(cell, str) else ():
        try:
            return parse(cell.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return cell

"""Numbers and lists as they are written in text."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from bigLSH.inputs.parts import shown

_PREVIEW_LINES = 200
_PREVIEW_CHARACTERS = 250_000
_FEWEST_LINES = 4
_NUMBER = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
_TRUTH = {"true": "1", "false": "0"}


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


def is_truth_value(cell: str) -> bool:
    return cell.strip().lower() in _TRUTH


def parse_numbers(cells: Sequence[str]) -> tuple[np.ndarray | None, str | None]:
    """A vector, or why there is none."""
    try:
        return np.array(cells, np.float64), None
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


def is_list(cell: str) -> bool:
    return cell.lstrip()[:1] in ("[", "{") and cell.rstrip()[-1:] in ("]", "}")


def parse_vector(cell: str) -> tuple[np.ndarray | None, str | None]:
    """A list in one cell, as JSON, NumPy or PostgreSQL write it."""
    if not is_list(cell):
        return None, f"{shown(cell)} is not a list of numbers"
    inner = cell.strip()[1:-1]
    if "..." in inner:
        return None, "the list was shortened with '...' when it was saved, so values are lost"
    return parse_numbers(inner.split("," if "," in inner else None))


def parse_members(cell: str) -> tuple[Any, str | None]:
    """A set in one cell, as JSON or Python write it."""
    import ast

    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell.strip()), None
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None, f"{shown(cell)} is not a list"

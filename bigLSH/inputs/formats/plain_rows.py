"""Many lines of a CSV in one call of NumPy's parser, if all are plain rows of numbers.

Whatever could read otherwise row by row gives None, and is then read that way.
"""

import re
from itertools import groupby

import numpy as np

from bigLSH.inputs.choice import Choice
from bigLSH.inputs.formats.layout import SWAP_MARKS, Layout
from bigLSH.inputs.ids import SURE_INTEGER
from bigLSH.inputs.parts import Chunk


class PlainRows:
    def __init__(self, delimiter: str, cells: int, layout: Layout, choice: Choice) -> None:
        """`cells` is how many a row has, with the blank ones after its last column."""
        self._delimiter, self._layout = delimiter, layout
        self._cells = max(cells, len(layout.columns))
        self._quotes = not choice.reading.literal_quotes
        mark = re.escape(delimiter)
        quoted = rf'(?<![^{mark}\n])(?:"[^"\n]*+")++(?![^{mark}\r\n])'
        self._well_quoted = re.compile(rf'[^"]*+(?:{quoted}[^"]*+)*+')
        before = rf'(?:[^{mark}"\n]*+{mark}){{{choice.label.place if choice.label else 0}}}'
        label = rf'(?:{SURE_INTEGER}|"{SURE_INTEGER}")' if self._quotes else SURE_INTEGER
        self._integer_ids = re.compile(rf"(?:{before}{label}(?:{mark}.*+|\r)?(?:\n|\Z))*+")
        places = [column.place for column in choice.points]
        # Other cells are parsed as one character, which costs least.
        roles = ["other"] * len(layout.columns) + ["blank"] * (self._cells - len(layout.columns))
        for place in places:
            roles[place] = "point"
        self._usable = choice.spread and not any(
            c and c.path for c in (*choice.points, choice.label)
        )
        self._usable &= not (choice.fields or choice.reading.fields)
        if choice.label:
            self._usable &= choice.label.place not in places
            roles[choice.label.place] = "label"
        types = {"point": "i8" if choice.reading.packed else "f8", "label": "O"}
        runs = [(role, len(list(run))) for role, run in groupby(roles)]
        self._dtype = np.dtype(
            [(f"{role}{n}", types.get(role, "U1"), (size,)) for n, (role, size) in enumerate(runs)]
        )
        distinct = sorted(set(places))
        self._order = None if places == distinct else np.searchsorted(distinct, places)

    def chunk(self, lines: list[str], first_line: int) -> Chunk | None:
        table = self._parsed(lines) if self._usable else None
        if table is None or len(table) != len(lines):
            return None

        def runs(role: str) -> list[np.ndarray]:
            return [table[name] for name in self._dtype.names or () if name.startswith(role)]

        if any((run != "").any() for run in runs("blank")):
            return None
        values = np.concatenate(runs("point"), axis=1)
        ids = next((run[:, 0].tolist() for run in runs("label")), None)
        if ids and self._layout.decimal_comma:
            ids = [label.translate(SWAP_MARKS) for label in ids]
        if ids and self._layout.spaced:
            ids = list(map(self._layout.id, ids))
        values = values if self._order is None else values[:, self._order]
        return Chunk(0, values, ids, lines=range(first_line, first_line + len(lines)), typed=False)

    def integer_ids(self, lines: list[str], first_line: int) -> list[str] | None:
        """Nothing, as there is nothing to tell, if the id of every line is an integer."""
        text = "".join(lines)
        whole = text.count("\n") >= len(lines) - 1 and self._are_quotes_plain(text)
        return [] if whole and self._integer_ids.fullmatch(text) else None

    def _are_quotes_plain(self, text: str) -> bool:
        """Whether each cell ends on its line, and has no stray quotation mark."""
        return not self._quotes or '"' not in text or bool(self._well_quoted.fullmatch(text))

    def _parsed(self, lines: list[str]) -> np.ndarray | None:
        text, delimiter = "".join(lines), self._delimiter
        # NumPy forgives stray quotation marks, and splits at any Unicode space.
        if not self._are_quotes_plain(text):
            return None
        if text.isspace() or (delimiter == " " and not text.isascii()):
            return None
        if self._layout.decimal_comma:
            lines = [line.translate(SWAP_MARKS) for line in lines]
            delimiter = delimiter.translate(SWAP_MARKS)
        try:
            return np.loadtxt(
                lines,
                self._dtype,
                comments=None,
                delimiter=None if delimiter == " " else delimiter,
                quotechar='"' if self._quotes else None,
                ndmin=1,
            )
        except ValueError:
            return None

"""The options that say how to read a source."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

from bigLSH.errors import InvalidInput
from bigLSH.inputs.limits import MAX_SHINGLE

STORED_DTYPES = ("float16", "float32", "float64", "int8", "uint8")
NO_IDS = "none"
_CHOICES = {
    "header": ("yes", "no"),
    "decimal": (".", ","),
    "id_type": ("int", "str"),
    "dtype": STORED_DTYPES,
}


def _option(text: str, default: bool | None = None) -> Any:
    return field(default=default, metadata={"help": text})


@dataclass(frozen=True)
class Reading:
    """Each field with a help text is a keyword of `build` and `add`, and a flag."""

    kind: Literal["vectors", "bits", "sets"] = "vectors"
    packed: bool = _option("Hamming rows are packed bytes, 8 bits each", False)
    shingle: int | str | None = _option("make sets from text: 5 (characters) or words:3")
    column: str | None = _option("the column or array of points; also a,b,c or first:last or x*")
    id_column: str | None = _option("the column or array of ids; none for row numbers")
    format: str | None = _option("the file format (npy, csv, ...), where the name does not tell")
    skip_bad_rows: bool = _option("count and leave out rows that cannot be used", False)
    role: Literal["points", "queries"] = "points"
    dtype: str | None = _option(f"round vectors to this type: {', '.join(STORED_DTYPES)}")
    id_type: str | None = _option("read ids as int or str, whatever they look like")
    header: str | None = _option("whether a CSV's first row names the columns: yes or no")
    delimiter: str | None = _option("what separates a CSV's cells: a character, tab or space")
    decimal: str | None = _option("a CSV's decimal mark: . or ,")
    literal_quotes: bool = _option("quotation marks in a CSV or TSV are ordinary text", False)
    encoding: str | None = _option("the encoding of text files (default: utf-8)")

    def __post_init__(self) -> None:
        self._respell()
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in (None, *choices):
                raise InvalidInput(
                    f"{flag(name)} cannot be {getattr(self, name)!r}; "
                    f"give {' or '.join(map(repr, choices))}"
                )
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise InvalidInput(f"{flag('delimiter')} must be one character, tab or space")
        if self.shingle is not None:
            parse_shingle(self.shingle)

    def _respell(self) -> None:
        """Accept what Python callers write: header=True, dtype=np.float32, id_type=str."""
        for name in ("column", "id_column", "delimiter", *_CHOICES):
            value = getattr(self, name)
            if isinstance(value, bool):
                value = "yes" if value else "no"
            elif isinstance(value, list | tuple):
                value = ",".join(map(str, value))
            elif value is not None:
                value = getattr(value, "__name__", str(value))
            if name == "delimiter":
                value = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
            object.__setattr__(self, name, value)


def flag(name: str) -> str:
    """An option as both kinds of user write it."""
    return f"--{name.replace('_', '-')} ({name}=)"


def parse_shingle(shingle: int | str) -> tuple[bool, int]:
    """Whether shingles are of words, and how many units each spans."""
    found = re.fullmatch(r"(words:)?([0-9]{1,9})", str(shingle))
    if not found or not 1 <= int(found[2]) <= MAX_SHINGLE:
        raise InvalidInput(
            f"{flag('shingle')} cannot be {shingle!r}; give a length from 1 to {MAX_SHINGLE}, "
            "like 5 for characters or words:3"
        )
    return bool(found[1]), int(found[2])

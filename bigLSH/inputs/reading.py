"""The options that say how to read a source."""

import re
from dataclasses import dataclass, field, fields
from typing import Literal

from bigLSH.errors import InvalidInput
from bigLSH.inputs.limits import MAX_LINE, MAX_SHINGLE

STORED_DTYPES = ("float16", "float32", "float64", "int8", "uint8")
NO_IDS = "none"
_NOT_KEYWORDS = {"kind", "role", "coordinates", "index_bits", "text_shingle"}
_NOT_KEYWORDS |= {"fields", "known_fields", "longest_text"}
_CHOICES = {
    "header": ("yes", "no"),
    "decimal": (".", ","),
    "id_type": ("int", "str"),
    "dtype": STORED_DTYPES,
}


@dataclass(frozen=True)
class Reading:
    """Each field but those that the index or the command sets is a keyword of `build`."""

    kind: Literal["vectors", "bits", "sets"] = "vectors"
    packed: bool = False
    shingle: int | str | None = None
    column: str | None = None
    id_column: str | None = None
    format: str | None = None
    skip_bad_rows: bool = False
    role: Literal["points", "queries"] = "points"
    dtype: str | None = None
    id_type: str | None = None
    header: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    literal_quotes: bool = False
    encoding: str | None = None
    coordinates: tuple[str, ...] = ()  # columns with just these names are read in this order
    index_bits: int | None = None  # of a packed index, whose queries may come in any form
    text_shingle: int | None = None  # if the source turns out to hold texts, they are read so
    fields: tuple[str, ...] = ()  # the columns to keep
    known_fields: tuple[str, ...] = ()  # those of the index, kept if the source has them
    normalize: bool = False
    # What `memory` holds. It changes no row, so a build may resume under another.
    longest_text: int = field(default=MAX_LINE, repr=False, compare=False)

    @classmethod
    def keywords(cls) -> frozenset[str]:
        return frozenset(own.name for own in fields(cls)) - _NOT_KEYWORDS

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

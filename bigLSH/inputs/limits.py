"""The sizes past which input is refused."""

from bigLSH.errors import InvalidInput, NotEnoughMemory
from bigLSH.memory import least_for_text
from bigLSH.resources import format_size

MAX_DIM = 131_072  # numbers, or bits, in a point
MAX_ROWS = 4_294_967_294  # in one index
MAX_K = 1_000_000
MAX_LINE = 16_777_216  # characters in a line, a cell or a text
MAX_ID_BYTES = 4096  # of UTF-8
MAX_SHINGLE = 256  # characters or words
MAX_MAGNITUDE = 1e60


def check_size(name: str, rows: int | None, dim: int | None) -> None:
    if dim is not None and dim > MAX_DIM:
        raise InvalidInput(
            f"{name}: dimension {dim:,} is past the limit of {MAX_DIM:,}; a row is one point"
        )
    if dim == 0 and rows:
        raise InvalidInput(f"{name}: the rows hold no values; each row must be one point")
    if rows is not None and rows > MAX_ROWS:
        raise InvalidInput(
            f"{name}: {rows:,} rows are past the limit of {MAX_ROWS:,}; build several indexes"
        )


def too_long(where: str, characters: int) -> NotEnoughMemory:
    """For a text that only more memory can hold. It is sound, so it is never skipped."""
    needed = format_size(1.01 * least_for_text(characters)).replace(" ", "")
    return NotEnoughMemory(
        f"{where}: {characters:,} characters need memory={needed} or more; "
        "raise memory (--memory), or split the text"
    )

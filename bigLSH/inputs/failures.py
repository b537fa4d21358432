"""Turning what a format's library raises into a message that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bigLSH import extras
from bigLSH.errors import Error, InvalidInput, NotFound


def cause_of(error: BaseException) -> str:
    return " ".join(str(error).split())[:200] or type(error).__name__


@contextmanager
def explained(name: str) -> Iterator[None]:
    """The libraries share no base class. Only what could be the file's fault is laid to it."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except FileNotFoundError as error:
        raise NotFound(f"{name}: no such file") from error
    except Exception as error:
        remedy = "check that it is whole, and its --format"
        if isinstance(error, AttributeError | ImportError | NotImplementedError):
            remedy = "the library that reads this format lacks something, so upgrade it"
        elif isinstance(error, OSError) and error.errno:
            remedy = "check its permissions, its disk, and that no program is writing it"
        raise InvalidInput(f"{name} cannot be read ({cause_of(error)}); {remedy}") from error


def require(module: str, extra: str, name: str) -> Any:
    return extras.require(module, extra, f"reading {name}")

"""Answers go to standard output, and everything else to standard error."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from bigLSH.progress import Progress

_SILENT_SECONDS = 1


class ReaderLeft(Exception):
    """Standard output was closed by its reader, as `head` does."""


def say(message: str, quiet: bool = False) -> None:
    if not quiet:
        print(message, file=sys.stderr, flush=True)


class _Sayer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        over_a_bar = "\r\x1b[K" if sys.stderr.isatty() else ""
        say(over_a_bar + record.getMessage())


@contextmanager
def telling_of_sources(quiet: bool) -> Iterator[None]:
    """Print the line in which the readers say what they took."""
    logger, handler = logging.getLogger("bigLSH.inputs"), _Sayer()
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def emit(text: str) -> None:
    try:
        sys.stdout.write(text)
        sys.stdout.flush()
    except BrokenPipeError:
        raise ReaderLeft from None


def emit_json(record: dict[str, Any]) -> None:
    emit(json.dumps(record) + "\n")


def emit_table(rows: Sequence[Sequence[str]], align: str = ">") -> None:
    """The first column is flush left, and the others as `align` says."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *others in rows:
        cells = (f"{cell:{align}{width}}" for cell, width in zip(others, widths[1:], strict=True))
        emit("  ".join([first.ljust(widths[0]), *cells]).rstrip() + "\n")


@contextmanager
def counting(
    name: str, total: int | None, unit: str, quiet: bool
) -> Iterator[Callable[[int], None]]:
    """Progress that appears only once the work has proved slow."""
    started, done, shown = time.monotonic(), 0, None

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        if shown:
            shown(amount)
        elif time.monotonic() - started > _SILENT_SECONDS and done != total:
            shown = stack.enter_context(Progress(not quiet).phase(name, total, unit, done))

    with ExitStack() as stack:
        yield advance

"""Progress on standard error: a bar on a terminal, and occasional plain lines in a log.

What is said also goes to `logging`, whether it is shown or not.
"""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG = logging.getLogger("bigLSH")
_LOG_SECONDS = 10


class Progress:
    def __init__(self, shown: bool | None = False) -> None:
        """None shows progress only on a terminal or in a notebook."""
        self._live = bool(sys.stderr and sys.stderr.isatty()) or "ipykernel" in sys.modules
        self.shown = self._live if shown is None else shown

    def say(self, message: str) -> None:
        LOG.info("%s", message)
        self._show(message)

    def _show(self, message: str) -> None:
        if self.shown:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def phase(
        self, name: str, total: int | None, unit: str = "rows", done: int = 0
    ) -> Iterator[Callable[[int], object]]:
        """Give a function to call with each amount of work done."""
        started = time.monotonic()
        with self._meter(name, total, unit, done) as advance:
            yield advance
        LOG.info("%s took %.2f s", name, time.monotonic() - started)

    @contextmanager
    def _meter(
        self, name: str, total: int | None, unit: str, done: int
    ) -> Iterator[Callable[[int], object]]:
        if not self.shown:
            yield lambda amount: None
            return
        from tqdm import tqdm

        unit = f" {unit}"
        if self._live:
            with tqdm(desc=name, total=total, initial=done, unit=unit, unit_scale=True) as bar:
                yield bar.update
            return
        count, started = done, time.monotonic()
        reported = started

        def report() -> None:
            nonlocal reported
            reported = time.monotonic()
            elapsed = reported - started
            options = {"ncols": 0, "unit": unit, "unit_scale": True, "initial": done}
            self._show(tqdm.format_meter(count, total, elapsed, prefix=name, **options))

        def advance(amount: int) -> None:
            nonlocal count
            count += amount
            if time.monotonic() - reported > _LOG_SECONDS:
                report()

        yield advance
        report()


class Notice:
    """Said once at most: by default on a terminal or in a notebook, or as `shown` is set."""

    def __init__(self, message: str) -> None:
        self.message = message
        self.shown: bool | None = None
        self._told = False

    def tell(self) -> None:
        if not self._told:
            self._told = True
            Progress(self.shown).say(self.message)


COMPILING = Notice(
    "bigLSH is compiling its kernels; this takes some seconds, and is done only once"
)

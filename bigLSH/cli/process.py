"""What only the owner of a process may do: handle signals, trim start-up, and exit."""

import io
import os
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

INTERRUPTED = 128 + signal.SIGINT
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 3
_received: list[int] = []
_temporary: set[Path] = set()


def own(run: Callable[[], int], lean: bool) -> NoReturn:
    """Exit with the status of `run`. `lean` promises that it has no use for SciPy."""
    if lean:
        # numba imports all of scipy.linalg to learn whether there is a BLAS. No kernel calls one.
        sys.modules.setdefault("scipy.linalg.cython_blas", None)  # type: ignore[arg-type]
    _forgive_streams()
    try:
        _handle_signals()
        status = run()
    except KeyboardInterrupt:
        status = INTERRUPTED
    _exit(status)


def was_signalled() -> bool:
    return bool(_received)


@contextmanager
def removing(path: Path) -> Iterator[Path]:
    """Remove a temporary file or folder afterwards, even if the process must end abruptly."""
    _temporary.add(path)
    try:
        yield path
    finally:
        _remove(path)
        _temporary.discard(path)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


class _Log(io.FileIO):
    """A build must outlive the reader of its progress."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def _forgive_streams() -> None:
    log = _Log(2, "w", closefd=False) if sys.stderr else _Log(os.devnull, "w")
    sys.stderr = io.TextIOWrapper(log, errors="backslashreplace", write_through=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _handle_signals() -> None:
    woken, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    threading.Thread(target=_end_if_stuck, args=(woken,), daemon=True).start()
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) > 1:  # the first is being cleaned up after
        return
    sys.unraisablehook = lambda lost: None
    while frame:
        # LLVM calls back into Python from here, and would carry on with a broken result.
        if frame.f_globals.get("__name__") == "llvmlite.binding.executionengine":
            _abandon(number)
        frame = frame.f_back
    raise KeyboardInterrupt


def _end_if_stuck(woken: int) -> None:
    """The compiler can hold up or swallow an interrupt. An index survives an abrupt end."""
    while (number := os.read(woken, 1)[0]) not in _STOP_SIGNALS:
        pass
    time.sleep(_GRACE_SECONDS)
    _abandon(number)


def _abandon(number: int) -> NoReturn:
    _received.append(number)
    sys.stderr.write("biglsh: stopped\n")
    _exit(INTERRUPTED)


def _exit(status: int) -> NoReturn:
    """Skip the interpreter's teardown, which takes longer than a query. All output is flushed."""
    for path in list(_temporary):
        _remove(path)
    if status and _received:
        status = 128 + _received[0]
        if threading.current_thread() is threading.main_thread():
            # A shell ends its loop only if the command dies of the signal.
            signal.signal(_received[0], signal.SIG_DFL)
            signal.raise_signal(_received[0])
    os._exit(status)

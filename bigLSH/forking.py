"""A fork waits while another thread compiles or loads a kernel, imports for us, or opens DuckDB.

The child would inherit that thread's locks, with nobody to release them.
"""

import _imp

# Hooks run latest first, and those of this module and of logging take locks that the awaited
# thread may need. They must be registered before the one below.
import concurrent.futures.thread  # noqa: F401
import os
import sys
import threading
import time
from contextlib import ExitStack
from types import FrameType
from typing import Any

_PATIENCE_SECONDS = 120  # the other thread may itself be waiting for this one
_POLL_SECONDS = 0.005
_locks: list[Any] = []
_forking = threading.local()


def wait_for(*locks: Any) -> None:
    """Forks take these reentrant locks, in this order."""
    _locks.extend(locks)


def _imports_for_us(frame: FrameType | None) -> bool:
    importing = False
    while frame:
        importing |= frame.f_code.co_filename == "<frozen importlib._bootstrap>"
        if importing and str(frame.f_globals.get("__name__")).partition(".")[0] == __package__:
            return True
        frame = frame.f_back
    return False


def _hold_others() -> None:
    _forking.held = ExitStack()
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        with ExitStack() as held:
            locks = list(_locks)
            for lock in locks:
                if lock.acquire(timeout=left):
                    held.callback(lock.release)
            _imp.acquire_lock()  # no import can start while this is held
            held.callback(_imp.release_lock)
            others = sys._current_frames() | {threading.get_ident(): None}
            if locks == _locks and not any(map(_imports_for_us, others.values())):
                _forking.held = held.pop_all()
                return
        time.sleep(_POLL_SECONDS)


def _release() -> None:
    if held := vars(_forking).pop("held", None):  # none if this module came in during the fork
        held.close()


os.register_at_fork(before=_hold_others, after_in_parent=_release, after_in_child=_release)

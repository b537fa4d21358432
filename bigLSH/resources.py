"""How much memory and how many cores a job may use."""

import math
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from numbers import Integral
from typing import TypeVar

from bigLSH import cgroups
from bigLSH.errors import InvalidInput

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

MB = 10**6
DEFAULT_MEMORY = "1GB"
_SHARE_OF_LIMIT = 0.75  # the rest is for the caller's own data, and the page cache


def parse_size(size: int | str) -> int:
    """Bytes in 512_000_000, "512MB" or "1.5GiB"."""
    found = re.fullmatch(r"(\d+\.?\d*)\s*(?:([kmgt])(i?))?b?", str(size).strip().lower())
    if not found:
        raise InvalidInput(f"memory={size!r} is not a size; write it like '512MB' or '2GB'")
    power = " kmgt".index(found[2] or " ")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** power)


def format_size(size: float) -> str:
    power = min(4, int(math.log10(max(size, 1)) // 3))
    return f"{size / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"


def memory_cap(memory: int | str | None) -> int:
    """The bytes asked for, or the default, as far as a container's limit leaves room."""
    return int(min(parse_size(memory or DEFAULT_MEMORY), _SHARE_OF_LIMIT * cgroups.memory()))


def machine_memory() -> float:
    """What the process and the page cache share."""
    return min(cgroups.memory(), os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))


def thread_count(threads: int | None) -> int:
    """The threads asked for, or the cores that affinity and container limits leave."""
    if threads is not None:
        if not isinstance(threads, Integral) or threads < 1:
            raise InvalidInput(f"threads={threads!r} is not valid; give a whole number from 1")
        return int(threads)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cgroups.cores()))


def now() -> int:
    """On the clock of a request's deadline."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


def map_ahead(
    work: Callable[[Item], Outcome], items: Iterable[Item], threads: int
) -> Iterator[Outcome]:
    """`map` on threads, in order, with at most `threads` + 1 outcomes held at once.

    The pool lives for one call, so no thread is left to cross a fork.
    """
    if threads == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)

"""Queries a second while the page cache may hold only a part of the index."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bench.report import Row
from bench.sweep import K
from bench.system import MB, disk_traffic, evict, files_under, in_subprocess, timed

CACHED_SHARE = 0.1
BATCH = 1000

Ask = Callable[[np.ndarray], Any]  # one query, or a batch


def cache_limit(path: Path) -> int:
    with bigLSH.open(path) as index:
        return int(CACHED_SHARE * index.info()["disk_bytes"])


def figures(library: str, batch: int, seconds: float, read: float) -> Row:
    """From the costs of one query."""
    return {
        "library": library,
        "queries a call": batch,
        "queries a second": 1 / seconds,
        "MB read a query": read / MB,
    }


@contextmanager
def _cgroup(parent: Path | None, limit: int) -> Iterator[Path | None]:
    if parent is None:
        yield None
        return
    is_version_2 = (parent / "cgroup.controllers").exists()
    group = parent / f"benchmark-{os.getpid()}"
    try:
        group.mkdir()
    except OSError as error:
        raise SystemExit(f"cannot make {group}: {error.strerror}; leave --cgroup out") from None
    try:
        (group / ("memory.high" if is_version_2 else "memory.limit_in_bytes")).write_text(
            str(limit)
        )
        yield group
    finally:
        group.rmdir()


def _ours(path: Path, recall: float) -> Ask:
    index = bigLSH.open(path)
    return lambda call: index.search(call, K, recall=recall, threads=1)


def _serve(
    path: Path, opened: Callable[[], Ask], calls: list[np.ndarray], limit: int, group: Path | None
) -> tuple[float, float, str]:
    opened()(calls[0])  # loads the library's code
    files, costs, cached, most_cached, ask = files_under(path), [], 0, 0, opened()
    ask(np.atleast_2d(calls[0])[0])
    evict(path, files)
    if group:  # joined late, so that the interpreter's memory stays charged to the old group
        (group / "cgroup.procs").write_text(str(os.getpid()))
    for call in calls:
        before = disk_traffic("read")
        seconds, _ = timed(partial(ask, call))
        read = disk_traffic("read") - before
        costs.append((seconds, read, len(np.atleast_2d(call))))
        cached += read
        most_cached = max(most_cached, cached)
        if not group and cached + read > limit:
            evict(path, files)
            cached = 0
    seconds, read, count = np.sum(costs[len(costs) // 5 :], axis=0)  # once the cache has filled
    held = "a cgroup" if group else f"evicting all, at up to {most_cached / MB:,.0f} MB"
    return seconds / count, read / count, held


def throughput(
    library: str,
    path: Path,
    opened: Callable[[], Ask],
    queries: np.ndarray,
    limit: int,
    cgroup: Path | None,
    batches: Sequence[int] = (1, BATCH),
) -> list[Row]:
    """Singly and batched, each in a process of its own.

    Without a cgroup, all is evicted, off the clock, when the next call may pass the limit. That
    is harder on the index than the kernel's eviction, but one batch can read more than the limit.
    """
    rows = []
    os.sync()
    evict(path, files_under(path))  # what this process has mapped, the other could not evict
    for batch in batches:
        parts = max(1, len(queries) // batch)
        calls = list(queries) if batch == 1 else np.array_split(queries, parts)
        with _cgroup(cgroup, limit) as group:
            (seconds, read, held), _ = in_subprocess(_serve, path, opened, calls, limit, group)
        rows.append(figures(library, batch, seconds, read) | {"held by": held})
    return rows


def our_throughput(
    path: Path, queries: np.ndarray, recall: float, cgroup: Path | None
) -> list[Row]:
    opened = partial(_ours, path, recall)
    return throughput("bigLSH", path, opened, queries, cache_limit(path), cgroup)

"""Queries a second while the page cache may hold only a part of the index."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import bigLSH
from bench.report import Row
from bench.sweep import K
from bench.system import MB, disk_traffic, evict, files_under, in_subprocess, timed

CACHED_SHARE = 0.1
BATCH = 1000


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


def _serve(
    path: Path, queries: np.ndarray, recall: float, batch: int, limit: int, group: Path | None
) -> Row:
    files = files_under(path)
    calls = queries if batch == 1 else np.array_split(queries, max(1, len(queries) // batch))
    with bigLSH.open(path) as index:
        index.search(calls[0], K, recall=recall, threads=1)
    costs, cached, most_cached = [], 0, 0
    with bigLSH.open(path) as index:
        index.search(queries[0], K, recall=recall, threads=1)
        evict(path, files)
        if group:  # joined late, so that the interpreter's memory stays charged to the old group
            (group / "cgroup.procs").write_text(str(os.getpid()))
        for call in calls:
            before = disk_traffic("read")
            seconds, _ = timed(lambda: index.search(call, K, recall=recall, threads=1))  # noqa: B023
            read = disk_traffic("read") - before
            costs.append((seconds, read, len(np.atleast_2d(call))))
            cached += read
            most_cached = max(most_cached, cached)
            if not group and cached + read > limit:
                evict(path, files)
                cached = 0
    seconds, read, count = np.sum(costs[len(costs) // 5 :], axis=0)  # once the cache has filled
    held = "a cgroup" if group else f"evicting all, at up to {most_cached / MB:,.0f} MB"
    return figures("bigLSH", batch, seconds / count, read / count) | {"held by": held}


def throughput(path: Path, queries: np.ndarray, recall: float, cgroup: Path | None) -> list[Row]:
    """One thread, singly and batched.

    Without a cgroup, all is evicted, off the clock, when the next call may pass the limit. That
    is harder on the index than the kernel's eviction, but one batch can read more than the limit.
    """
    rows, limit = [], cache_limit(path)
    os.sync()
    evict(path, files_under(path))  # what this process has mapped, the other could not evict
    for batch in (1, BATCH):
        with _cgroup(cgroup, limit) as group:
            rows.append(in_subprocess(_serve, path, queries, recall, batch, limit, group)[0])
    return rows

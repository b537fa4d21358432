"""What Linux can tell about a process: time, memory, disk traffic and the page cache."""

import ctypes
import mmap
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

MB = 1e6


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    outcome = work()
    return time.perf_counter() - start, outcome


def best_time(work: Callable[[], Any], threads: int = 1, budget: float = 1.0) -> tuple[float, Any]:
    """The fastest of the runs that start within `budget` seconds, and the last outcome.

    BLAS and OpenMP are held to `threads`, so that nobody borrows a core.
    """
    times: list[float] = []
    with threadpool_limits(threads):
        while sum(times) < budget:
            seconds, outcome = timed(work)
            times.append(seconds)
    return min(times), outcome


def _proc_field(file: str, name: str) -> int:
    return int(Path(file).read_text().split(f"\n{name}:")[1].split()[0])


def disk_traffic(direction: str) -> int:
    """Bytes that this process has had `read` from, or will `write` to, the device."""
    return _proc_field("/proc/self/io", f"{direction}_bytes")


def in_subprocess(work: Callable[..., Any], *args: Any) -> tuple[Any, int]:
    """Call `work` in a fresh process; give its outcome and that process's peak anonymous bytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        status = f"/proc/{pool.submit(os.getpid).result()}/status"
        future, peak = pool.submit(work, *args), 0
        while not wait([future], timeout=0.005).done:
            peak = max(peak, _proc_field(status, "RssAnon"))
        return future.result(), 1024 * max(peak, _proc_field(status, "RssAnon"))


def files_under(path: Path) -> list[Path]:
    return [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]


def disk_used(path: Path) -> int:
    return 512 * sum(file.stat().st_blocks for file in files_under(path))


def held() -> tuple[int, int]:
    """This process's anonymous bytes, and its memory maps."""
    maps = Path("/proc/self/maps").read_text().count("\n")
    return 1024 * _proc_field("/proc/self/status", "RssAnon"), maps


def evict(path: Path, files: Sequence[Path]) -> None:
    """Drop files from the page cache, which keeps any page that a process has mapped."""
    madvise = ctypes.CDLL(None).madvise
    madvise.argtypes = [ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int]
    prefix = str(path.resolve())
    for line in Path("/proc/self/maps").read_text().splitlines():
        if prefix in line:
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            madvise(start, end - start, mmap.MADV_DONTNEED)
    for file in files:
        descriptor = os.open(file, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def cold_cost(
    path: Path, ask: Callable[[np.ndarray], Any], queries: np.ndarray
) -> tuple[float, float]:
    """Mean seconds and bytes read for a query, with `path` evicted before each."""
    os.sync()  # dirty pages cannot be evicted
    files, costs = files_under(path), []
    with threadpool_limits(1):
        for query in queries:
            time.sleep(0.02)  # nor can pages that read-ahead is still fetching
            evict(path, files)
            before = disk_traffic("read")
            seconds, _ = timed(lambda: ask(query))  # noqa: B023
            costs.append((seconds, disk_traffic("read") - before))
    seconds, read = np.mean(costs, axis=0)
    if min(read for _, read in costs) == 0:
        raise SystemExit(f"{path} stayed in memory: put --work on a disk and close other readers")
    return float(seconds), float(read)

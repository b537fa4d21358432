"""DiskANN's side of the benchmark, run as a script by another Python.

diskannpy pins an old NumPy, so it cannot share an environment with bigLSH.
"""

import sys
import time
from pathlib import Path

import diskannpy
import numpy as np

THREADS = 2  # diskannpy hangs with one; a single query still runs on one thread


def build(base: str, metric: str, folder: str) -> None:
    points = np.load(base).astype(np.float32, copy=False)
    if metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    code_bytes = points.shape[1] // 4
    diskannpy.build_disk_index(
        points,
        "l2",
        folder,
        complexity=100,
        graph_degree=64,
        search_memory_maximum=len(points) * (code_bytes + 0.5) / 2**30,
        build_memory_maximum=8.0,
        num_threads=THREADS,
    )


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split("\nread_bytes:")[1].split()[0])


def sweep(folder: str, queries_file: str, k: str, output: str) -> None:
    """Time every setting. DiskANN reads with O_DIRECT, so each query is a cold one."""
    index = diskannpy.StaticDiskIndex(folder, num_threads=THREADS, num_nodes_to_cache=0)
    queries = np.load(queries_file)
    lists = [int(int(k) * factor) for factor in (1, 1.2, 1.5, 1.8, 2.2, 2.7, 3.3, 4, 5, 7, 10)]
    settings = [(size, beam) for size in lists for beam in (4, 8, 16)]
    ids, seconds, read = [], [], []
    for size, beam in settings:
        before, start = bytes_read(), time.perf_counter()
        ids.append([index.search(query, int(k), size, beam).identifiers for query in queries])
        seconds.append((time.perf_counter() - start) / len(queries))
        read.append((bytes_read() - before) / len(queries))
    np.savez(output, settings=settings, ids=ids, seconds=seconds, read=read)


if __name__ == "__main__":
    (build if sys.argv[1] == "build" else sweep)(*sys.argv[2:])

"""DiskANN's side of the benchmark, run as a script by another Python.

diskannpy pins an old NumPy, so it cannot share an environment with bigLSH.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import diskannpy
import numpy as np

THREADS = 2  # diskannpy hangs with one; a single query still runs on one thread
DEGREE = 64


def build(base: str, metric: str, folder: str) -> Iterator[float]:
    points = np.load(base).astype(np.float32, copy=False)
    if metric == "cosine":
        points /= np.linalg.norm(points, axis=1, keepdims=True)
    code_bytes = points.shape[1] // 4
    start = time.perf_counter()
    diskannpy.build_disk_index(
        points,
        "l2",
        folder,
        complexity=100,
        graph_degree=DEGREE,
        search_memory_maximum=len(points) * (code_bytes + 0.5) / 2**30,
        build_memory_maximum=8.0,
        num_threads=THREADS,
    )
    yield time.perf_counter() - start


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split("\nread_bytes:")[1].split()[0])


def nodes_within(folder: str, memory: int) -> int:
    codes = Path(folder, "ann_pq_compressed.bin")
    rows, code_bytes = np.fromfile(codes, np.int32, 2).tolist()
    node_bytes = 4 * (4 * code_bytes + DEGREE + 1)
    return min(rows, max(0, memory - codes.stat().st_size) // node_bytes)


def serve(folder: str, memory: str) -> Iterator[dict]:
    """Answer a request a line. DiskANN reads with O_DIRECT, so each query is a cold one."""
    cached = nodes_within(folder, int(memory))
    index = diskannpy.StaticDiskIndex(folder, num_threads=THREADS, num_nodes_to_cache=cached)
    for line in sys.stdin:
        file, k, size, beam, batched = json.loads(line)
        queries = np.load(file)
        before, start = bytes_read(), time.perf_counter()
        if batched:
            ids = index.batch_search(queries, k, size, 1, beam).identifiers
        else:
            ids = [index.search(query, k, size, beam).identifiers for query in queries]
        seconds, read = time.perf_counter() - start, bytes_read() - before
        count = len(queries)
        yield {"ids": np.array(ids).tolist(), "seconds": seconds / count, "read": read / count}


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # the library logs there
    for reply in {"build": build, "serve": serve}[sys.argv[1]](*sys.argv[2:]):
        print(json.dumps(reply), file=replies, flush=True)

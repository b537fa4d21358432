"""FAISS's inverted file of full vectors, mapped from disk."""

import math
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from bench.dataset import Dataset
from bench.peers.faiss_scan import METRICS
from bench.stored import Stored
from bench.sweep import K, Variant, efforts
from bench.system import timed


def list_counts(data: Dataset) -> list[int]:
    """Around the power of two nearest to 2 sqrt(n): 2,048 for a million rows."""
    usual = 2 ** round(math.log2(2 * math.sqrt(data.rows)))
    return [lists for lists in (usual // 2, usual, usual * 2) if lists * 39 <= data.rows]


def fill(data: Dataset, index: Any, folder: Path) -> float:
    points = data.for_peers(data.base)
    seconds, _ = timed(lambda: (index.train(points), index.add(points)))
    faiss.write_index(index, str(folder / "index"))
    return seconds


def stored(data: Dataset, lists: int) -> Stored:
    name, flags = f"IVF{lists},Flat", faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY
    return Stored(
        data.cache / f"FAISS {name}",
        lambda folder: faiss.read_index(str(folder / "index"), flags),
        lambda folder: fill(
            data, faiss.index_factory(data.dim, name, METRICS[data.metric]), folder
        ),
    )


def singly(data: Dataset, index: Any, queries: np.ndarray, nprobe: int) -> Any:
    faiss.extract_index_ivf(index).nprobe = nprobe
    return [index.search(query, K)[1] for query in data.for_peers(queries)[:, None]]


def variants(args: Namespace) -> list[Variant]:
    """Prefetch threads only cost time when the file is warm, but may help when it is cold."""

    def search(prefetch: int, index: Any, queries: np.ndarray, nprobe: int) -> Any:
        on_disk: Any = faiss.downcast_InvertedLists(index.invlists)
        on_disk.prefetch_nthread = prefetch
        return singly(args.data, index, queries, nprobe)

    found = []
    for lists in list_counts(args.data):
        index = stored(args.data, lists)
        for prefetch in (0, 4, 32):
            name, ask = f"{index.path.name}, {prefetch} prefetch threads", partial(search, prefetch)
            found.append(Variant(name, "nprobe", efforts(1, lists), index, ask))
    return found

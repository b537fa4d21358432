"""RaBitQ's inverted file, in RAM: one bit filters, and more bits or the points rank."""

import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rabitqlib import IvfIndex

from bench.dataset import Dataset
from bench.stored import Stored
from bench.sweep import K, Search, Variant, efforts
from bench.system import timed

METRICS = {"euclidean": "l2", "cosine": "ip", "dot": "ip"}
# Lists over sqrt(n), bits a coordinate, and routing. The first is the usual one.
DESIGNS = [
    (3, 32, "auto"),
    (1.5, 32, "auto"),
    (6, 32, "auto"),
    (3, 32, "flat_rabitq"),
    (6, 32, "hnsw"),
    (3, 4, "auto"),
    (3, 5, "auto"),
    (3, 8, "auto"),
]


def _lists(data: Dataset, factor: float) -> int:
    return round(factor * math.sqrt(data.rows))


def _fill(data: Dataset, index: Any, threads: int) -> float:
    """Train and add, with the points already in RAM and nothing written."""
    points = data.for_peers(data.base)
    return timed(lambda: index.add(points, num_threads=threads))[0]


def build_seconds(data: Dataset, threads: int) -> float:
    factor, bits, _ = DESIGNS[0]
    index = IvfIndex(data.dim, _lists(data, factor), nbits=bits, metric=METRICS[data.metric])
    return _fill(data, index, threads)


def stored(args: Namespace, name: str, kind: Any, empty: Callable[[], Any]) -> Stored:
    def build(folder: Path) -> float:
        index = empty()
        seconds = _fill(args.data, index, args.threads)
        index.save(folder / "index")
        return seconds

    return Stored(args.data.cache / name, lambda folder: kind.load(folder / "index"), build)


def searches(data: Dataset, **options: Any) -> tuple[Search, Search]:
    """Singly and batched. The library's default is one thread."""

    def singly(index: Any, queries: np.ndarray, value: int) -> Any:
        search = partial(index.search, **options) if options else index.search
        return [search(query, K, value)[0] for query in data.for_peers(queries)[:, None]]

    def batched(index: Any, queries: np.ndarray, value: int) -> Any:
        return index.search(data.for_peers(queries), K, value, **options)[0]

    return singly, batched


def variants(args: Namespace) -> list[Variant]:
    data, found = args.data, []
    designs = [(*design, METRICS[data.metric]) for design in DESIGNS]
    if data.metric == "cosine":  # which ranks unit vectors as L2 does
        designs.append((*DESIGNS[0], "l2"))
    for factor, bits, routing, metric in designs:
        lists = _lists(data, factor)
        name = f"RaBitQ IVF{lists}, nbits={bits}, {metric}, routing={routing}"
        empty = partial(
            IvfIndex, data.dim, lists, nbits=bits, metric=metric, routing=routing, seed=0
        )
        index = stored(args, name, IvfIndex, empty)
        found.append(Variant(name, "nprobe", efforts(1, lists), index, *searches(data)))
        if bits < 32:
            rough = searches(data, high_accuracy=False)
            found.append(Variant(f"{name}, no HACC", "nprobe", efforts(1, lists), index, *rough))
    return found

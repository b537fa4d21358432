"""FAISS's IVF,PQx4fs,RFlat in RAM, over list counts, code sizes and depths of refinement."""

from argparse import Namespace
from functools import cache, partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from bench.dataset import Dataset
from bench.peers import faiss_mapped
from bench.stored import Stored
from bench.sweep import Variant, efforts

CODES = [(2, "fs"), (4, "fs"), (2, "fsr")]  # dimensions to a code, and whether of residuals


def _build(data: Dataset, metric: int, lists: int, name: str, folder: Path) -> float:
    """Reuses the centres of the flat index, whose time therefore counts too."""
    flat, index = faiss_mapped.stored(data, lists), faiss.index_factory(data.dim, name, metric)
    centres = faiss.extract_index_ivf(flat.index).quantizer.reconstruct_n(0, lists)
    faiss.extract_index_ivf(index).quantizer.add(centres)
    return faiss_mapped.fill(data, index, folder) + (flat.build_seconds or 0)


def variants(args: Namespace) -> list[Variant]:
    data, found = args.data, []
    # L2 ranks unit vectors as cosine does, and best.
    metric = faiss.METRIC_INNER_PRODUCT if data.metric == "dot" else faiss.METRIC_L2

    @cache
    def exact() -> Any:
        """One copy of the points serves every variant."""
        points = faiss.IndexFlat(data.dim, metric)
        points.add(data.for_peers(data.base))
        return points

    def load(folder: Path) -> Any:
        return faiss.IndexRefine(faiss.read_index(str(folder / "index")), exact())

    def search(k_factor: float, index: Any, queries: np.ndarray, nprobe: int) -> Any:
        index.k_factor = k_factor
        return faiss_mapped.singly(data, index, queries, nprobe)

    for lists in faiss_mapped.list_counts(data):
        for block, kind in CODES:
            if data.dim % block:
                continue
            name = f"IVF{lists},PQ{data.dim // block}x4{kind}"
            build = partial(_build, data, metric, lists, name)
            index = Stored(data.cache / f"FAISS {name}", load, build)
            for k_factor in (2, 3, 5, 8, 14, 30):
                label, ask = f"FAISS {name},RFlat, k_factor={k_factor}", partial(search, k_factor)
                found.append(Variant(label, "nprobe", efforts(1, lists), index, ask))
    return found

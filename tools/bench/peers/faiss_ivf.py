"""FAISS's inverted files: full vectors mapped from disk, and 4-bit codes held in RAM."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from bench.dataset import Dataset
from bench.sweep import EFFORTS, K, Variant
from bench.system import timed


def usual_lists(rows: int) -> int:
    """The power of two nearest to 2 sqrt(n): 2,048 for a million rows."""
    return 2 ** round(math.log2(2 * math.sqrt(rows)))


def list_counts(data: Dataset) -> list[int]:
    usual = usual_lists(data.rows)
    return [lists for lists in (usual // 2, usual, usual * 2) if lists * 39 <= data.rows]


def _filled(data: Dataset, points: np.ndarray, lists: int) -> Any:
    metric = faiss.METRIC_INNER_PRODUCT if data.metric == "cosine" else faiss.METRIC_L2
    index = faiss.index_factory(data.dim, f"IVF{lists},Flat", metric)
    index.train(points)
    index.add(points)
    return index


def build_seconds(data: Dataset, threads: int) -> float:
    """Train and add, with the points already in RAM and nothing written."""
    points = data.for_peers(data.base)
    with threadpool_limits(threads):
        return timed(lambda: _filled(data, points, usual_lists(data.rows)))[0]


def _save(index: Any, file: Path) -> None:
    faiss.write_index(index, str(file.with_suffix(".part")))
    file.with_suffix(".part").rename(file)


def _flat_file(data: Dataset, lists: int) -> Path:
    file = data.cache / f"IVF{lists},Flat.faiss"
    if not file.exists():
        _save(_filled(data, data.for_peers(data.base), lists), file)
    return file


def mapped(data: Dataset, prefetch_threads: int = 0) -> list[Variant]:
    """Prefetch threads only cost time when the file is warm, but may help when it is cold."""

    def search(index: Any, queries: np.ndarray, nprobe: int) -> np.ndarray:
        index.nprobe = nprobe
        return index.search(data.for_peers(queries), K)[1]

    variants = []
    for lists in list_counts(data):
        file = _flat_file(data, lists)
        index: Any = faiss.read_index(str(file), faiss.IO_FLAG_MMAP | faiss.IO_FLAG_READ_ONLY)
        on_disk: Any = faiss.downcast_InvertedLists(index.invlists)
        on_disk.prefetch_nthread = prefetch_threads
        probes = [effort for effort in EFFORTS if effort <= lists]
        variants.append(
            Variant(f"FAISS {file.stem}", "nprobe", probes, partial(search, index), file)
        )
    return variants


def _codes_file(data: Dataset, lists: int, codes: str) -> Path:
    """Reuses the centres of the flat index. L2 ranks unit vectors as cosine does, and best."""
    file = data.cache / f"IVF{lists},{codes}.faiss"
    if not file.exists():
        flat = faiss.read_index(str(_flat_file(data, lists)), faiss.IO_FLAG_MMAP)
        index = faiss.index_factory(data.dim, file.stem)
        centres = faiss.extract_index_ivf(flat).quantizer.reconstruct_n(0, lists)
        faiss.extract_index_ivf(index).quantizer.add(centres)
        points = data.for_peers(data.base)
        index.train(points)
        index.add(points)
        _save(index, file)
    return file


def in_ram(data: Dataset) -> list[Variant]:
    """IVF,PQx4fs,RFlat over list counts, code sizes, residual coding and refinement depths."""
    exact = faiss.IndexFlatL2(data.dim)  # one copy of the points serves every variant
    exact.add(data.for_peers(data.base))

    def search(index: Any, k_factor: float, queries: np.ndarray, nprobe: int) -> np.ndarray:
        index.k_factor = k_factor
        faiss.extract_index_ivf(index).nprobe = nprobe
        return index.search(data.for_peers(queries), K)[1]

    variants = []
    for lists in list_counts(data):
        for codes in (
            f"PQ{data.dim // 2}x4fs",
            f"PQ{data.dim // 4}x4fs",
            f"PQ{data.dim // 2}x4fsr",
        ):
            if data.dim % int(codes[2:].split("x")[0]):
                continue
            file = _codes_file(data, lists, codes)
            index = faiss.IndexRefine(faiss.read_index(str(file)), exact)
            probes = [effort for effort in EFFORTS if effort <= lists]
            for k_factor in (2, 3, 5, 8, 14, 30):
                name = f"FAISS {file.stem},RFlat, k_factor={k_factor}"
                variants.append(
                    Variant(name, "nprobe", probes, partial(search, index, k_factor), file)
                )
    return variants

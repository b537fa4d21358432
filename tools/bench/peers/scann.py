"""ScaNN, in RAM: a tree of leaves, 4-bit codes, and exact reordering."""

import math
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scann import scann_ops_pybind

from bench.dataset import Dataset
from bench.planted import some_rows
from bench.stored import Stored
from bench.sweep import K, Variant, efforts
from bench.system import timed

REORDERED = (20, 30, 45, 60, 100, 200, 500)
WIDE = 256  # from this many dimensions, shorter codes may pay


@dataclass(frozen=True)
class Design:
    leaves: int
    block: int = 2  # dimensions to a 4-bit code
    anisotropic: bool = False
    soar: bool = False
    pca: int = 0

    def __str__(self) -> str:
        parts = (n if v is True else f"{n}={v}" for n, v in vars(self).items() if v)
        return ", ".join(["ScaNN", *parts])


def _designs(data: Dataset) -> list[Design]:
    few, usual = (round(factor * math.sqrt(data.rows)) for factor in (1, 3))
    by_product = data.metric != "euclidean"  # ScaNN has its loss, SOAR and PCA for no other
    design = partial(Design, anisotropic=by_product)
    designs = [design(usual), design(few)]
    if by_product:
        designs += [Design(usual), design(usual, soar=True), design(few, soar=True)]
    if data.dim >= WIDE:
        designs.append(design(usual, block=4, soar=by_product))
        designs += [design(usual, pca=data.dim // 3)] if by_product else []
    return designs


def _build(data: Dataset, design: Design, threads: int, folder: Path) -> float:
    points = data.for_peers(data.base)
    # The usual 0.2 is meant for unit rows, and must stay below the length of the short ones.
    threshold = 0.2 * float(np.percentile(np.linalg.norm(some_rows(points, 10_000), axis=1), 1))
    distance = "squared_l2" if data.metric == "euclidean" else "dot_product"
    builder = scann_ops_pybind.builder(points, K, distance).set_n_training_threads(threads)
    if design.pca:
        builder.pca(reduction_dim=design.pca, pca_significance_threshold=None)
    builder.tree(
        design.leaves,
        design.leaves,
        training_sample_size=min(data.rows, 250_000),
        min_partition_size=min(50, data.rows // design.leaves // 4),
        spherical=data.metric == "cosine",
        quantize_centroids=True,
        soar_lambda=1.5 if design.soar else None,
    )
    builder.score_ah(design.block, threshold if design.anisotropic else math.nan)
    seconds, searcher = timed(builder.reorder(REORDERED[0]).build)
    searcher.serialize(str(folder), relative_path=True)
    return seconds


def _load(folder: Path) -> Any:
    return scann_ops_pybind.load_searcher(str(folder.resolve()))


def variants(args: Namespace) -> list[Variant]:
    data, found = args.data, []

    def singly(reordered: int, index: Any, queries: np.ndarray, leaves: int) -> Any:
        return [index.search(query, K, reordered, leaves)[0] for query in data.for_peers(queries)]

    def batched(reordered: int, index: Any, queries: np.ndarray, leaves: int) -> Any:
        return index.search_batched(data.for_peers(queries), K, reordered, leaves)[0]

    for design in _designs(data):
        index = Stored(data.cache / str(design), _load, partial(_build, data, design, args.threads))
        for depth in REORDERED:
            name, values = f"{design}, reorder={depth}", efforts(1, design.leaves)
            searches = partial(singly, depth), partial(batched, depth)
            found.append(Variant(name, "leaves_to_search", values, index, *searches))
    return found

"""LanceDB's indexes. It keeps its own threads, and its cache holds the whole index."""

import math
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.index import BTree, IvfHnswSq, IvfRq, IvfSq

from bench.dataset import Dataset
from bench.stored import Stored
from bench.sweep import K, Variant, efforts
from bench.system import timed


def _build(data: Dataset, config: Any, fields: dict[str, np.ndarray], folder: Path) -> float:
    vectors = pa.FixedSizeListArray.from_arrays(data.for_peers(data.base).ravel(), data.dim)
    table = lancedb.connect(folder).create_table("points", pa.table({"vector": vectors, **fields}))
    for name in fields:
        table.create_index(name, config=BTree())
    return timed(lambda: table.create_index("vector", config=config))[0]


def load(folder: Path, cache_bytes: int | None = None) -> Any:
    session = lancedb.Session(index_cache_size_bytes=cache_bytes)
    return lancedb.connect(folder, session=session).open_table("points")


def variants(
    args: Namespace,
    fields: dict[str, np.ndarray] | None = None,
    where: Callable[[], str] | None = None,
) -> list[Variant]:
    """Each of the `fields` gets a scalar index, and `where` gives each query its filter."""
    data = args.data
    if data.metric == "dot":
        raise SystemExit("LanceDB is set up for euclidean and cosine only; leave it out")

    def search(knob: str, refine: int, table: Any, queries: np.ndarray, value: int) -> np.ndarray:
        ids = np.full((len(queries), K), -1)
        for row, query in zip(ids, data.for_peers(queries), strict=True):
            # Row addresses need no read of a column, so they are the cheapest ids.
            request = table.search(query).limit(K).select(["_distance"]).with_row_id(True)
            request = getattr(request, knob)(value)
            if where:
                request = request.where(where(), prefilter=True)
            if refine:
                request = request.refine_factor(refine)
            addresses = request.to_arrow()["_rowid"].to_numpy()
            row[: len(addresses)] = (addresses >> 32) * 2**20 + (addresses & 0xFFFFFFFF)
        return ids

    lists = 2 ** round(math.log2(math.sqrt(data.rows) / 2))
    indexes = [
        ("IVF_HNSW_SQ", IvfHnswSq(num_partitions=1, ef_construction=150), "ef", (0,)),
        (f"IVF{lists}_SQ", IvfSq(num_partitions=lists), "nprobes", (0,)),
        (f"IVF{lists}_RQ", IvfRq(num_partitions=lists), "nprobes", (0, 4)),
    ]
    found = []
    for name, config, knob, refinements in indexes[1:] if args.skip_hnsw else indexes:
        folder = data.cache / " ".join(["LanceDB", name, *(fields or ())])
        table = Stored(folder, load, partial(_build, data, config, fields or {}))
        values = efforts(K) if knob == "ef" else efforts(1, lists)
        for refine in refinements:
            label = f"LanceDB {name}" + (f", refine_factor={refine}" if refine else "")
            found.append(Variant(label, knob, values, table, partial(search, knob, refine)))
    return found

"""LanceDB's indexes. It keeps its own threads, and its cache holds the whole index."""

import math
import shutil
from functools import partial
from typing import Any

import lancedb
import numpy as np
import pyarrow as pa
from lancedb.index import IvfHnswSq, IvfRq, IvfSq

from bench.dataset import Dataset
from bench.sweep import EFFORTS, K, Variant


def _table(data: Dataset, name: str, config: Any) -> Any:
    folder = data.cache / f"lance-{name}"
    if not folder.exists():
        draft = folder.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        vectors = pa.FixedSizeListArray.from_arrays(data.for_peers(data.base).ravel(), data.dim)
        table = lancedb.connect(draft).create_table("points", pa.table({"vector": vectors}))
        table.create_index("vector", config=config)
        draft.rename(folder)
    return lancedb.connect(folder).open_table("points")


def variants(data: Dataset, skip_hnsw: bool) -> list[Variant]:
    def search(table: Any, knob: str, refine: int, queries: np.ndarray, value: int) -> np.ndarray:
        ids = np.full((len(queries), K), -1)
        for row, query in zip(ids, data.for_peers(queries), strict=True):
            # Row addresses need no read of a column, so they are the cheapest ids.
            request = table.search(query).limit(K).select(["_distance"]).with_row_id(True)
            request = getattr(request, knob)(value)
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
    for name, config, knob, refinements in indexes[1:] if skip_hnsw else indexes:
        table = _table(data, name, config)
        values = [
            effort for effort in EFFORTS if (effort >= K if knob == "ef" else effort <= lists)
        ]
        for refine in refinements:
            label = f"LanceDB {name}" + (f", refine_factor={refine}" if refine else "")
            ask = partial(search, table, knob, refine)
            found.append(Variant(label, knob, values, ask, data.cache / f"lance-{name}"))
    return found

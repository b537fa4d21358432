"""What a worker does with its shards when it is asked. A shard that is gone is left out."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from distributed import Worker

from bigLSH.dask import shards
from bigLSH.dask.layout import Placed
from bigLSH.dataset.ids import integers_among
from bigLSH.fields.conditions import Condition
from bigLSH.results import Answers
from bigLSH.sets import Points

_MAPPED_SHARE = 0.5  # of a worker's memory limit; Dask starts to spill at 0.7 and kills at 0.95


@dataclass
class Question:
    method: str
    queries: Points
    keywords: dict[str, Any]
    filters: dict[str, np.ndarray]  # `only` and `exclude`, in global ids
    threads: int | None
    timeout: float
    where: Condition | None = None
    exclude_each: list[np.ndarray] | None = None
    fields: Sequence[str] = ()


def describe(worker: Worker, share: list[Placed], path: str) -> dict[int, dict[str, Any]]:
    return {
        placed.shard.number: index.info() | {"worker": worker.address, "path": str(index.path)}
        for placed in share
        if (index := shards.opened(path, placed.name, placed.shard.token)) is not None
    }


def answer(worker: Worker, share: list[Placed], path: str, asked: Question) -> dict[int, Answers]:
    answers, started = {}, time.monotonic()
    threads = worker.state.nthreads if asked.threads is None else asked.threads
    for done, placed in enumerate(share):
        index = shards.opened(path, placed.name, placed.shard.token)
        if index is None:
            continue
        keywords = {name: _own_ids(ids, placed) for name, ids in asked.filters.items()}
        keywords |= asked.keywords
        if asked.where and placed.shard.rows:
            keywords["where"] = replace(asked.where, first_id=placed.id_offset)
        if asked.exclude_each is not None:
            keywords["exclude_each"] = [_own_ids(ids, placed) for ids in asked.exclude_each]
        keywords["fields"] = [name for name in asked.fields if name in placed.shard.fields] or None
        if asked.timeout < math.inf:
            left = max(0.0, asked.timeout - (time.monotonic() - started))
            keywords["timeout"] = left / (len(share) - done)
        found = getattr(index, asked.method)(asked.queries, threads=threads, **keywords)
        own = Answers.of_batch(found) if asked.method == "search" else Answers.of_each(found)
        if placed.id_offset:
            own.ids = own.ids + placed.id_offset
        answers[placed.shard.number] = own
    _unmap_if_crowded(worker)
    return answers


def _own_ids(ids: np.ndarray, placed: Placed) -> Any:
    if placed.shard.ids != "rows":
        return ids
    ids, first = integers_among(ids)[1], placed.first_row
    return ids[(ids >= first) & (ids < first + placed.shard.input_rows)] - first


def _unmap_if_crowded(worker: Worker) -> None:
    """Dask counts mapped pages as a worker's memory. Unmapped, they stay in the page cache."""
    limit = worker.memory_manager.memory_limit
    if limit and worker.monitor.get_process_memory() > _MAPPED_SHARE * limit:
        shards.close_all()

"""What a worker does with its shards when it is asked. Each reply is by shard."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Worker

from bigLSH.dask import shards
from bigLSH.dask.held import Filter, Held, held_among
from bigLSH.dask.layout import Placed
from bigLSH.results import Answers
from bigLSH.sets import Points

_MAPPED_SHARE = 0.5  # of a worker's memory limit; Dask starts to spill at 0.7 and kills at 0.95


@dataclass
class Question:
    method: str
    queries: Points
    keywords: dict[str, Any]
    threads: int | None
    exclude_each: list[np.ndarray] | None = None
    timeout: float = math.inf
    fields: Sequence[str] = ()


def each(
    worker: Worker, share: list[Placed], path: str, function: Any, *common: Any
) -> dict[int, Any]:
    """`function(shard, *common)`."""
    found = {held.number: function(held, *common) for held in held_among(share, path)}
    _unmap_if_crowded(worker)
    return found


def describe(held: Held) -> dict[str, Any]:
    return held.index.info() | {"path": str(held.index.path)}


def answer(
    worker: Worker, share: list[Placed], path: str, asked: Question, chosen: Filter
) -> dict[int, Answers]:
    deadline, threads = time.monotonic() + asked.timeout, threads_of(worker, asked.threads)
    waiting = iter(range(len(share), 0, -1))

    def answer_in_turn(held: Held) -> Answers:
        keywords = held.keywords(chosen) | asked.keywords | {"threads": threads}
        if asked.exclude_each is not None:
            keywords["exclude_each"] = list(map(held.own_ids, asked.exclude_each))
        keywords["fields"] = _own_fields(held, asked.fields) or None
        if deadline < math.inf:
            keywords["timeout"] = max(0.0, deadline - time.monotonic()) / next(waiting)
        return answers_of(held, getattr(held.index, asked.method)(asked.queries, **keywords))

    return each(worker, share, path, answer_in_turn)


def answers_of(held: Held, found: Any) -> Answers:
    answers = Answers.of_each(found) if isinstance(found, list) else Answers.of_batch(found)
    answers.ids = held.global_ids(answers.ids)
    return answers


def threads_of(worker: Worker, asked: int | None) -> int:
    return worker.state.nthreads if asked is None else asked


def get(held: Held, ids: np.ndarray) -> tuple[np.ndarray, Any]:
    """The places of the ids that it holds, and their points."""
    places = held.places_of(ids)
    return places, held.index.get(held.own_ids(ids[places]))


def read(held: Held, ids: np.ndarray, names: list[str]) -> tuple[np.ndarray, Any]:
    """The places of the ids that it holds, and those of the fields that it has."""
    places, own = held.places_of(ids), _own_fields(held, names)
    table = held.index.read(held.own_ids(ids[places]), own)
    return places, table.remove_column(0).rename_columns(own) if own else None


def _own_fields(held: Held, names: Sequence[str]) -> list[str]:
    return [name for name in names if name in held.manifest.fields]


def _unmap_if_crowded(worker: Worker) -> None:
    """Dask counts mapped pages as a worker's memory. Unmapped, they stay in the page cache."""
    limit = worker.memory_manager.memory_limit
    if limit and worker.monitor.get_process_memory() > _MAPPED_SHARE * limit:
        shards.close_all()

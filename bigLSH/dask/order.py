"""An order for one shard, and the task that fills it on a worker."""

import secrets
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

from distributed import Worker

from bigLSH import options
from bigLSH.dask import shards, state
from bigLSH.dask.pieces import OwnIds, Piece, PieceSource, count_rows, has_ids
from bigLSH.dask.shards import Shard
from bigLSH.index import build
from bigLSH.inputs.reading import NO_IDS
from bigLSH.store import disk

# A task goes on after its build was interrupted, and the next run must wait for its shard.
_building: defaultdict[Path, Lock] = defaultdict(Lock)


@dataclass
class Order:
    path: str
    name: str
    number: int
    total: int
    piece: Piece
    ids: OwnIds | None
    fields: Any  # names of columns, or this shard's rows of a table
    keywords: dict[str, Any]


def fill(worker: Worker, order: Order) -> Shard:
    """Build the shard, unless it is here already and its input is unchanged."""
    folder = shards.root_of(order.path) / order.name
    with _building[folder], disk.explained(folder):
        shard = shards.finished(folder)
        if shard is None or shard.content != order.piece.content():
            disk.remove(folder / shards.SHARD)
            shard = _build(order, folder, worker.state.nthreads)
            state.record(folder)
            shards.write_record(folder / shards.SHARD, shard)
        return shard


def _build(order: Order, folder: Path, threads: int) -> Shard:
    keywords: dict[str, Any] = order.keywords | {"progress": False}
    keywords["threads"] = keywords.get("threads") or threads
    reading = options.reading_from(options.settings_from(keywords), keywords)
    source = PieceSource(order.piece, reading, order.ids, order.fields)
    reading, parts = source.reading, source.parts
    info = build(source, folder, overwrite=True, **keywords).info()
    input_rows = info["rows"]
    if reading.skip_bad_rows:
        input_rows = source.consumed or sum(map(count_rows, parts))
    in_files = order.piece.files and reading.id_column != NO_IDS and any(map(has_ids, parts))
    return Shard(
        order.number,
        order.total,
        secrets.token_hex(6),
        source.fingerprint or order.piece.content(),
        input_rows,
        info["rows"],
        info["dim"],
        info["ids"] if order.ids or in_files else "rows",
        info.get("fields", {}),
    )

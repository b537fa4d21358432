"""An order for one shard, and the task that fills it on a worker."""

import secrets
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

from distributed import get_worker

from bigLSH import options
from bigLSH.dask import shards
from bigLSH.dask.cluster import located
from bigLSH.dask.pieces import Piece, PieceSource, count_rows, has_ids
from bigLSH.dask.shards import Shard
from bigLSH.dask.splitting import OwnIds
from bigLSH.errors import Error
from bigLSH.index import build
from bigLSH.inputs.given_fields import with_fields
from bigLSH.inputs.given_ids import open_ids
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


def fill(order: Order) -> Shard | Error:
    """Build the shard, unless it is here already and its input is unchanged."""
    folder, worker = shards.root_of(order.path) / order.name, get_worker()
    try:
        with _building[folder], disk.explained(folder):
            shard = shards.finished(folder)
            if shard is None or shard.content != order.piece.content():
                disk.remove(folder / shards.SHARD)
                shard = _build(order, folder, worker.state.nthreads)
                shards.write_record(folder / shards.SHARD, shard)
            return shard
    except Error as error:  # raised, it would be logged as a crash
        return located(error, worker)


def _build(order: Order, folder: Path, threads: int) -> Shard:
    keywords: dict[str, Any] = order.keywords | {"progress": False}
    keywords["threads"] = keywords.get("threads") or threads
    reading, given = options.reading_from(options.settings_from(keywords), keywords), None
    if order.ids is not None:
        given = replace(open_ids(order.ids[0], reading, None), id_type=order.ids[1])
    reading, table = with_fields(reading, order.fields)
    parts = order.piece.parts(reading)
    source = PieceSource(order.piece, parts, reading, given, table)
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
        info["ids"] if given or in_files else "rows",
        info.get("fields", {}),
    )

"""`read`, `select` and `update`."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

import numpy as np

import bigLSH
from bigLSH.cli import cluster, console, flags, incoming, output
from bigLSH.cli.field_columns import FieldColumns
from bigLSH.cli.query import values_a_batch
from bigLSH.cli.records import Records
from bigLSH.fields.names import ALL_FIELDS


def read(args: Namespace) -> None:
    incoming.require_ids(args)
    with cluster.opened(args) as index:
        info = index.info()
        names = incoming.asked_fields(args, info, [ALL_FIELDS])
        _write(args, index, names, incoming.id_batches(args, info, args.ids, args.named))


def select(args: Namespace) -> None:
    with cluster.opened(args) as index:
        info = index.info()
        names, chosen = incoming.asked_fields(args, info), incoming.filters(args, info)
        _write(args, index, names, index.select(**chosen).id_blocks())


def _write(args: Namespace, index: Any, names: list[str], batches: Iterable[np.ndarray]) -> None:
    def records(ids: np.ndarray) -> Records:
        if not names and "named" not in args:
            return {"id": ids}
        table = index.read(ids, names).remove_column(0).rename_columns(names)
        return {"id": ids, "fields": FieldColumns(table)}

    info = index.info()
    step = max(1, values_a_batch(args) // incoming.values_a_row(info, names))
    with output.writing(
        args.output, output.inputs_of(args), records(incoming.no_ids(info))
    ) as write:
        for ids in batches:
            for start in range(0, len(ids), step):
                write(records(ids[start : start + step]))


def update(args: Namespace) -> None:
    with bigLSH.open(args.index, "r+", **flags.job(args)) as index:
        ids = None if args.ids is None else incoming.all_ids(args, index.info(), args.ids)
        table = incoming.as_paths([args.table])[0]
        updated = index.update(ids, table, id_column=args.id_column, lossy=args.lossy)
        console.emit_json({"updated": updated, "rows": len(index)})

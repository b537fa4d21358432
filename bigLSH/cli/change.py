"""`add`, `upsert`, `delete`, `get`, `calibrate` and `compact`."""

import os
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

import bigLSH
from bigLSH.cli import cluster, console, flags, incoming, output
from bigLSH.cli.query import in_pieces, values_a_batch
from bigLSH.cli.records import Lists, Records

_USUAL_SET = 1000


def add(args: Namespace) -> None:
    with cluster.opened(args, "r+", progress=not args.quiet) as index:
        _load(args, index, partial(index.add, **flags.given(args, ["unless_within"])), "added")


def upsert(args: Namespace) -> None:
    with cluster.opened(args, "r+", progress=not args.quiet) as index:
        delete = incoming.all_ids(args, index.info(), args.delete)
        _load(args, index, partial(index.upsert, delete=delete), "upserted")


def _load(args: Namespace, index: Any, change: Callable[..., Any], verb: str) -> None:
    source, before = incoming.as_paths(args.source), index.info()
    ids = incoming.ids_file(args)
    # The output is opened first: once the change is committed, it is too late to refuse it.
    writing: Any = nullcontext()
    if args.output is not None:
        inputs = output.inputs_of(args, incoming.files_of(args))
        writing = output.writing(args.output, inputs, {"id": incoming.no_ids(before)})
    with writing as write:

        def on_ids(new_ids: np.ndarray) -> None:
            for records in in_pieces(args, {"id": new_ids}) if write else ():
                write(records)

        reading = flags.given(args, flags.ADDED_READING)
        added = change(
            source,
            ids,
            fields=incoming.stored_fields(args),
            lossy=args.lossy,
            on_ids=on_ids,
            **reading,
        )
    skipped = index.info()["skipped_rows"] - before["skipped_rows"]
    if args.output != "-":
        console.emit_json({verb: added, "skipped": skipped, "rows": len(index)})


def delete(args: Namespace) -> None:
    if "where" not in args:
        incoming.require_ids(args, ", or give --where")
    with cluster.opened(args, "r+", progress=not args.quiet) as index:
        has_ids = args.named or args.ids is not None
        ids = incoming.all_ids(args, index.info(), args.ids, args.named) if has_ids else None
        deleted = index.delete(ids, **flags.given(args, ["where"]))
        if not deleted and any(map(os.path.isfile, args.named)):
            console.say("biglsh: no row has such an id; give a file of ids as --ids FILE")
        console.emit_json({"deleted": deleted, "rows": len(index)})


def get(args: Namespace) -> None:
    incoming.require_ids(args)
    with cluster.opened(args) as index:
        info = index.info()
        step = max(1, values_a_batch(args) // (info["dim"] or _USUAL_SET))
        none = incoming.no_ids(info)
        with output.writing(args.output, output.inputs_of(args), _points(index, none)) as write:
            for ids in incoming.id_batches(args, info, args.ids, args.named):
                for start in range(0, len(ids), step):
                    write(_points(index, ids[start : start + step]))


def _points(index: Any, ids: np.ndarray) -> Records:
    points = index.get(ids)
    if isinstance(points, list):
        points = Lists.of(points) if points else Lists(np.zeros(0, np.int64), np.zeros(1, np.int64))
    return {"id": ids, "point": points}


def calibrate(args: Namespace) -> None:
    with bigLSH.open(args.index, "r+", **flags.job(args)) as index:
        queries = incoming.Queries(args, index.info())
        index.calibrate(drawn := queries.sample(index.MOST_CALIBRATION_QUERIES, 0))
        console.emit_json({"queries": queries.count, "kept": len(drawn)})


def compact(args: Namespace) -> None:
    with cluster.opened(args, "r+", progress=not args.quiet) as index:
        before = index.info()["disk_bytes"]
        index.compact()
        after = index.info()["disk_bytes"]
        console.emit_json({"rows": len(index), "disk_bytes_before": before, "disk_bytes": after})

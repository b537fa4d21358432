"""`pairs`, `join` and `neighbours`."""

from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from bigLSH.cli import cluster, flags, incoming, output
from bigLSH.cli.query import in_pieces, is_quiet, values_a_batch
from bigLSH.cli.records import Records
from bigLSH.errors import Error


def _terms(args: Namespace, info: dict[str, Any]) -> dict[str, Any]:
    return flags.given(args, flags.RECALL) | incoming.filters(args, info)


def _write_pairs(args: Namespace, blocks: Iterable[Any], empty: Records, files: list[str]) -> None:
    with output.writing(args.output, output.inputs_of(args, files), empty) as write:
        for block in blocks:
            for records in in_pieces(args, dict(zip(empty, block, strict=True))):
                write(records)


def pairs(args: Namespace) -> None:
    with cluster.opened(args, progress=not is_quiet(args)) as index:
        ids = incoming.no_ids(info := index.info())
        blocks = index.pairs(getattr(args, "radius", None), **_terms(args, info))
        _write_pairs(args, blocks, {"a": ids, "b": ids, "distance": np.zeros(0)}, [])


def join(args: Namespace) -> None:
    with cluster.opened(args, progress=not is_quiet(args)) as index:
        ids = incoming.no_ids(info := index.info())
        terms = _terms(args, info) | flags.given(args, flags.ADDED_READING)
        source, r = incoming.as_paths(args.source), getattr(args, "radius", None)
        blocks = index.join(source, r, ids=incoming.ids_file(args), **terms)
        empty: Records = {"source": np.zeros(0, np.int64), "id": ids, "distance": np.zeros(0)}
        files = list(args.source)
        with suppress(Error):  # it may be an index, or lie on the workers' disks
            files += incoming.files_of(args)
        _write_pairs(args, blocks, empty, files)


def neighbours(args: Namespace) -> None:
    with cluster.opened(args, progress=not is_quiet(args)) as index:
        no_ids, k = incoming.no_ids(info := index.info()), getattr(args, "k", 10)
        is_csv = (args.output or "").lower().endswith(".csv")
        as_records = _edges if is_csv else _rows
        empty = as_records(no_ids, no_ids.reshape(0, k), np.zeros((0, k)))
        step = max(1, values_a_batch(args) // (4 * min(k, len(index) + 1)))
        with output.writing(args.output, output.inputs_of(args), empty) as write:
            for block in index.neighbours(k, **_terms(args, info)):
                for start in range(0, len(block[0]), step):
                    write(as_records(*(column[start : start + step] for column in block)))


def _rows(ids: np.ndarray, nearest: np.ndarray, distances: np.ndarray) -> Records:
    return {"id": ids, "neighbours": nearest, "distances": distances}


def _edges(ids: np.ndarray, nearest: np.ndarray, distances: np.ndarray) -> Records:
    k = nearest.shape[1]
    return {
        "id": ids.repeat(k),
        "rank": np.tile(np.arange(1, k + 1), len(ids)),
        "neighbour": nearest.ravel(),
        "distance": distances.ravel(),
    }

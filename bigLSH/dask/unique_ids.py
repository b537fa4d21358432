"""Refusing an id that two shards share, without holding all the ids anywhere.

Each shard deals its ids into files by hash, so equal ids meet in one hand. Hands are read in turn.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, Worker

from bigLSH.dask import shards
from bigLSH.dask.cluster import Unreachable, call, named
from bigLSH.dask.layout import Layout, Placed
from bigLSH.dataset.ids import as_text, id_keys
from bigLSH.errors import InvalidInput
from bigLSH.index import Index
from bigLSH.store import disk

IDS_AT_ONCE = 1 << 19
_SCRATCH = "id-check"


def refuse_repeats(client: Client, path: str, layout: Layout, rows: int, text: bool) -> None:
    """`text` says whether any shard has string ids."""
    hands = -(-rows // IDS_AT_ONCE)

    def ask(function: Any, *arguments: Any) -> list[Any]:
        replies = call(client, function, layout.shares, path, *arguments)
        if lost := [
            p.shard.number for w in layout.shares.keys() - replies for p in layout.shares[w]
        ]:
            raise Unreachable(
                f"the worker of {named(lost)} stopped while ids were compared; run this again, "
                "which keeps the finished shards"
            )
        return list(replies.values())

    ask(_deal, hands, text)
    for hand in range(hands):
        owners: dict[int | str, int] = {}
        for number, ids in sorted(pair for reply in ask(_show, hand) for pair in reply):
            if repeated := owners.keys() & ids:
                raise InvalidInput(
                    f"shard {number} repeats the id {min(repeated)!r} of shard "
                    f"{owners[min(repeated)]}; give each row an id of its own"
                )
            owners.update(dict.fromkeys(ids, number))
    ask(_clear)


def _scratch(path: str, placed: Placed) -> Path:
    return shards.root_of(path) / placed.name / _SCRATCH


def _deal(worker: Worker, share: list[Placed], path: str, hands: int, text: bool) -> None:
    _clear(worker, share, path)
    for placed in share:
        scratch = _scratch(path, placed)
        with disk.explained(scratch):
            scratch.mkdir()
            for ids in Index(scratch.parent).select().id_blocks():
                ids = ids + placed.id_offset if placed.id_offset else ids
                ids = as_text(ids) if text else ids
                dealt = id_keys(ids) % hands
                order = np.argsort(dealt)
                present, starts = np.unique(dealt[order], return_index=True)
                for hand, own in zip(present, np.split(ids[order], starts[1:]), strict=True):
                    with (scratch / str(hand)).open("a") as file:
                        print(json.dumps(own.tolist()), file=file)


def _show(worker: Worker, share: list[Placed], path: str, hand: int) -> list[tuple[int, list]]:
    shown = []
    for placed in share:
        file = _scratch(path, placed) / str(hand)
        with disk.explained(file):
            lines = file.read_text().splitlines() if file.exists() else []
        shown.append((placed.shard.number, [own for line in lines for own in json.loads(line)]))
    return shown


def _clear(worker: Worker, share: list[Placed], path: str) -> None:
    for placed in share:
        with disk.explained(_scratch(path, placed)):
            disk.remove(_scratch(path, placed))

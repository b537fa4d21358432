"""A worker's side of a change. Each step may be asked twice, if another worker dies meanwhile.

A change has a folder in each shard, where its rows wait. The next change removes that under the
shard's lock, so one whose client has gone is either over by then, or can no longer be made.
"""

import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Worker

from bigLSH.dask import serving, shards, state
from bigLSH.dask.cluster import located
from bigLSH.dask.held import Filter, Held, held_among
from bigLSH.dask.layout import Placed
from bigLSH.dask.spool import Checked
from bigLSH.errors import Error, Locked
from bigLSH.index import Index
from bigLSH.inputs import Block
from bigLSH.sets import Sets
from bigLSH.store import disk

ADDS = "adds.json"
_DONE = "done"


@dataclass
class Change:
    name: str
    keywords: dict[str, Any]  # those of `bigLSH.open`
    lock_timeout: float


@dataclass
class Adds:
    """Those that were begun and not seen to end. The first shard keeps them."""

    ids: dict[str, list[int]] = field(default_factory=dict)  # by digest: the first, and the limit


@dataclass
class Upsert:
    blocks: dict[int, list[int]]  # the rows of each that waits, by shard
    dim: int | None
    coordinates: list[str]
    delete: np.ndarray
    skipped: int  # which the first of the shards counts

    def __call__(self, held: Held, folder: Path) -> Callable[[Index], Any] | None:
        sizes, delete = self.blocks.get(held.number, []), held.own_ids(self.delete)
        skipped = self.skipped if held.number == min(self.blocks, default=0) else 0
        if not (sizes or skipped or len(held.places_of(self.delete))):
            return None
        blocks = (pickle.loads((folder / str(place)).read_bytes()) for place in range(len(sizes)))
        source = Checked(blocks, sum(sizes), self.dim, self.coordinates, skipped)
        return lambda index: index.upsert(source, delete=delete, on_ids=len)


@dataclass
class Delete:
    chosen: Filter

    def __call__(self, held: Held, folder: Path) -> Callable[[Index], Any] | None:
        doomed = held.index.select(**held.keywords(self.chosen))
        return (lambda index: index.delete(doomed)) if len(doomed) else None


def compact(held: Held, folder: Path) -> Callable[[Index], Any]:
    return Index.compact


def begin(held: Held, change: Change) -> tuple[dict[str, Any], int, Adds | None]:
    """Once any earlier change is over: what the shard says of itself, and its next free id."""
    folder, placed = held.index.path, held.placed
    with state.locked(folder, change.lock_timeout) as changes:
        for earlier in changes.iterdir():
            if earlier.name != change.name:
                disk.remove(earlier)
        disk.make_folder(changes / change.name)
        if not (folder / state.STATE).exists():  # as first released
            state.record(folder)
        next_id = held.index._reader.manifest().next_id
        adds = shards.read_record(folder / ADDS, Adds)
        return serving.describe(held), next_id + placed.id_offset, adds


def differs(held: Held, block: Block) -> np.ndarray:
    """For each of these rows, whose ids it holds, whether it holds another point."""
    assert block.ids is not None
    view = held.index._reader.view()
    stored, given = view.take(view.ids.rows_of(block.ids)), block.points
    if not isinstance(given, Sets):
        return (stored != given).any(axis=1)
    each = (np.split(own.values, own.offsets[1:-1]) for own in (stored, given))
    return ~np.fromiter(map(np.array_equal, *each), bool)


def stage(held: Held, change: Change, place: int, block: Block) -> None:
    file = held.index.path / state.CHANGE / change.name / str(place)
    with disk.explained(file):
        disk.write(file, pickle.dumps(block, pickle.HIGHEST_PROTOCOL))


def note(held: Held, change: Change, adds: Adds) -> None:
    with state.locked(held.index.path, change.lock_timeout) as changes:
        _own_folder(held, change, changes)
        shards.write_record(held.index.path / ADDS, adds)


def apply(
    worker: Worker, share: list[Placed], path: str, change: Change, prepare: Any
) -> dict[int, int | Error | None]:
    """The rows that each shard has added or deleted, or why it has not; None if it had no part."""
    outcomes: dict[int, int | Error | None] = {}
    threads = serving.threads_of(worker, change.keywords.get("threads"))
    keywords: Any = change.keywords | {"threads": threads, "progress": False}
    for placed in share:
        try:
            for held in held_among([placed], path):
                outcomes[held.number] = _apply(held, change, prepare, keywords)
        except Error as error:
            outcomes[placed.shard.number] = located(error, worker)
    return outcomes


def _apply(held: Held, change: Change, prepare: Any, keywords: Any) -> int | None:
    with state.locked(held.index.path, math.inf) as changes:
        folder = _own_folder(held, change, changes)
        if (folder / _DONE).exists():
            return int((folder / _DONE).read_bytes() or 0)
        if (write := prepare(held, folder)) is None:
            return None
        with state.changing(held.index.path):
            count = write(Index(held.index.path, "r+", **keywords)) or 0
        len(held.index)  # lets go of replaced files
        with suppress(OSError):
            disk.write(folder / _DONE, b"%d" % count)
        return count


def _own_folder(held: Held, change: Change, changes: Path) -> Path:
    if not (changes / change.name).exists():
        raise Locked(f"another writer has taken over shard {held.number}; wait for it")
    return changes / change.name


def end(worker: Worker, share: list[Placed], path: str, change: Change) -> None:
    """Free the space of the rows that waited, unless a shard is still taking them."""
    for placed in share:
        folder = shards.root_of(path) / placed.name
        if (folder / state.CHANGE / change.name).exists():
            with suppress(OSError), state.locked(folder, 0) as changes:
                disk.remove(changes / change.name)


def look(worker: Worker, share: list[Placed], path: str) -> dict[int, dict[str, Any]]:
    """What each shard says of itself, whoever has changed it."""
    folders = {own.shard.number: shards.root_of(path) / own.name for own in share}
    return {number: Index(own).info() | {"path": str(own)} for number, own in folders.items()}


def accept(worker: Worker, share: list[Placed], path: str, timeout: float) -> dict[int, None]:
    for placed in share:
        with state.locked(shards.root_of(path) / placed.name, timeout) as changes:
            state.record(changes.parent)
    return dict.fromkeys(placed.shard.number for placed in share)

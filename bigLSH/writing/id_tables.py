"""Filing a draft's new ids, and leaving one live row for each."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bigLSH import costs
from bigLSH.codecs.packed import Packed
from bigLSH.dataset.appending import mark_deleted
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.ids import id_keys
from bigLSH.dataset.schema import Schema
from bigLSH.errors import InvalidInput
from bigLSH.families.base import Hashed
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Manifest
from bigLSH.writing import segments
from bigLSH.writing.job import Job

_ID_BLOCK_BYTES, _ID_WORKING_BYTES = 4 << 20, 128


def _id_blocks(manifest: Manifest, rows: range) -> Iterator[range]:
    size = _ID_BLOCK_BYTES // (_ID_WORKING_BYTES + Schema.of(manifest).id_text_bytes)
    return (rows[start : start + size] for start in range(0, len(rows), size))


def content(dataset: Dataset) -> segments.Content:
    def hash_ids(rows: range) -> Hashed:
        return Hashed(id_keys(dataset.ids.of(np.arange(rows.start, rows.stop)))[None])

    blocks = partial(_id_blocks, dataset.manifest)
    cost = costs.HASHED_TEXT_ID if dataset.schema.text_ids else costs.HASHED_ID
    return segments.Content(segments.ID_TABLE, Packed(), blocks, hash_ids, dataset.deleted, cost)


def index_ids(draft: Draft, job: Job) -> None:
    """File the ids of the rows that no id table covers yet."""
    if segments.unfiled(draft.manifest, segments.ID_TABLE):
        segments.extend(draft, content(Dataset(draft.snapshot())), job)


def id_blocks_from(draft: Draft, first: int) -> Iterator[np.ndarray]:
    ids, rows = Dataset(draft.snapshot()).ids, range(first, draft.manifest.rows)
    return (ids.of(np.arange(own.start, own.stop)) for own in _id_blocks(draft.manifest, rows))


def ids_from(draft: Draft, first: int) -> np.ndarray:
    """The ids of the rows from `first` on, with no working copy as large as they are."""
    found = np.empty(
        draft.manifest.rows - first, object if Schema.of(draft.manifest).text_ids else np.int64
    )
    done = 0
    for ids in id_blocks_from(draft, first):
        found[done : (done := done + len(ids))] = ids
    return found


def _repeats(
    draft: Draft, first: int
) -> Iterator[tuple[range, np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of rows from `first` on, their ids, and each (place, earlier live row of that id)."""
    ids, start = Dataset(draft.snapshot()).ids, max(first, draft.manifest.implicit_ids)
    for block in _id_blocks(draft.manifest, range(start, draft.manifest.rows)):
        own = ids.of(np.arange(block.start, block.stop))
        places, rows = ids.find(own)
        earlier = rows < block.start + places
        yield block, own, places[earlier], rows[earlier]


def keep_last_of_each_id(draft: Draft) -> None:
    """A write that missed an id in a damaged table has left two rows with it."""
    mark_deleted(draft, np.concatenate([[], *(rows for *_, rows in _repeats(draft, 0))]))


def settle_ids(draft: Draft, files: Sequence[str], first: int, replace: bool) -> None:
    """Leave one live row for each id of the rows from `first` on, or refuse."""
    for block, own, places, rows in _repeats(draft, first):
        refused = np.flatnonzero(rows >= first if replace else rows >= 0)
        if len(refused):
            worst = refused[np.argmin(places[refused])]
            place, row = int(places[worst]), int(rows[worst])
            name = ", ".join(files[:3]) or "the input"
            where = f"{name}, row {block.start + place - first} has the id {own.tolist()[place]!r}"
            if row >= first:
                raise InvalidInput(f"{where}, as row {row - first} has; give each row its own id")
            raise InvalidInput(f"{where}, which the index holds; use upsert to replace that row")
        mark_deleted(draft, rows)

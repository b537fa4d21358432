"""Appending points and their ids to a draft."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from bigLSH.building import segments
from bigLSH.building.job import Job
from bigLSH.errors import Disconnected, InvalidInput
from bigLSH.families.base import Hashed
from bigLSH.families.packed import packed_records
from bigLSH.inputs import MAX_ROWS, Block, Source, as_lossless
from bigLSH.searching.ids import Ids, as_text, encoded, id_keys
from bigLSH.sets import Points, Sets
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Manifest

_ID_BLOCK_BYTES, _ID_WORKING_BYTES = 4 << 20, 128
ID_BYTES = 14  # a row's stored id, or the offset of its string, and its posting in the id table


def id_bytes(block: Block) -> int:
    """About what a block's ids take on disk."""
    if block.ids is None:
        return 0
    return ID_BYTES * len(block) + (sum(map(len, block.ids)) if block.ids.dtype == object else 0)


def append(draft: Draft, points: Points, ids: np.ndarray, expected_rows: int) -> None:
    manifest, count = draft.manifest, len(ids)
    if manifest.rows + count > MAX_ROWS:
        raise InvalidInput(f"an index holds at most {MAX_ROWS:,} rows; compact it, or use shards")
    expected_rows = max(expected_rows, count)
    if isinstance(points, Sets):
        draft.append_ragged(("points", "offsets"), points.values, points.offsets, expected_rows)
    else:
        draft.append("points", points, expected_rows)
    if ids.dtype == object:
        texts = encoded(ids)
        values, offsets = np.frombuffer(b"".join(texts), np.uint8), np.cumsum([0, *map(len, texts)])
        draft.append_ragged(("ids", "id_offsets"), values, offsets, expected_rows)
    else:
        if manifest.implicit_ids == manifest.rows:
            differing = np.flatnonzero(ids != np.arange(manifest.rows, manifest.rows + count))
            implicit = int(differing[0]) if len(differing) else count
            manifest.implicit_ids += implicit
        else:
            implicit = 0
        if implicit < count:
            draft.append("ids", ids[implicit:], expected_rows)
        manifest.next_id = max(manifest.next_id, int(ids.max()) + 1)
    manifest.rows += count


def load(draft: Draft, source: Source, blocks: Iterator[Block], job: Job, lossy: bool) -> None:
    """Copy a source in, from where the draft's progress says that it stopped."""
    manifest, progress = draft.manifest, draft.progress
    first_id = progress.setdefault("first_id", manifest.next_id)
    first_row = progress.setdefault("first_row", manifest.rows)
    with job.progress.phase("loading", source.rows, done=progress.get("consumed", 0)) as advance:
        for block in _keeping_progress(draft, blocks):
            points = _conforming_points(draft, source, block, lossy)
            append(draft, points, _conforming_ids(draft, block, first_id), source.rows or 0)
            progress["consumed"] = int(block.positions[-1]) + 1
            draft.checkpoint_if_due()
            advance(len(points))
    # Not `source.skipped`, which counts only from where a resumed build went on.
    if skipped := source.consumed - (manifest.rows - first_row):
        manifest.skipped_rows += skipped
        job.progress.say(f"skipped {skipped:,} bad rows")


def _keeping_progress(draft: Draft, blocks: Iterator[Block]) -> Iterator[Block]:
    """What came before a connection was lost is not fetched again."""
    try:
        yield from blocks
    except Disconnected:
        if draft.resume_key:
            draft.checkpoint()
        raise


def _conforming_points(draft: Draft, source: Source, block: Block, lossy: bool) -> Points:
    manifest = draft.manifest
    if isinstance(block.points, Sets):
        return block.points
    manifest.dim = manifest.dim or source.dim
    padding = manifest.settings["packed"] and source.dim == -(-(manifest.dim or 0) // 8) * 8
    if source.dim != manifest.dim and not padding:
        raise InvalidInput(
            f"{block.locate(0)} has {source.dim} dimensions, but the index has {manifest.dim}; "
            "give rows of the index's width"
        )
    _note_coordinates(manifest, source.coordinates, block)
    column = manifest.columns.get("points")
    return (
        as_lossless(block.points, np.dtype(column.dtype), block, lossy) if column else block.points
    )


def _note_coordinates(manifest: Manifest, names: list[str], block: Block) -> None:
    known = manifest.coordinates = manifest.coordinates or list(names)
    # The source is put in order as it is opened, so only a write since then can cause this.
    if names != known and sorted(names) == sorted(known):
        raise InvalidInput(
            f"{block.locate(0)} has the index's columns in another order; run this again"
        )


def _conforming_ids(draft: Draft, block: Block, first_id: int) -> np.ndarray:
    are_text = "id_offsets" in draft.manifest.columns
    if block.ids is None:
        if are_text:
            raise InvalidInput("this index has string ids; give an id for each new row")
        if first_id + int(block.positions[-1]) >= 2**63:
            raise InvalidInput("automatic ids would pass 2^63 - 1; give an id for each new row")
        return block.automatic_ids(first_id)
    if block.ids.dtype == object and draft.manifest.rows and not are_text:
        raise InvalidInput(
            f"{block.locate(0)} has the string id {block.ids[0]!r}, but this index has integer "
            "ids; give integers"
        )
    ids = as_text(block.ids) if are_text else block.ids
    listed = ids.tolist()
    if len(set(listed)) < len(listed):
        places: dict[object, int] = {}
        later = next(i for i, own in enumerate(listed) if places.setdefault(own, i) != i)
        raise InvalidInput(
            f"{block.locate(later)} repeats the id {listed[later]!r} of "
            f"{block.locate(places[listed[later]])}; give each row an id of its own"
        )
    return ids


def mean_text_bytes(manifest: Manifest) -> int:
    """Of a string id; 0 for integers."""
    are_text = "id_offsets" in manifest.columns
    return manifest.columns["ids"].rows // max(1, manifest.rows) if are_text else 0


def _id_blocks(manifest: Manifest, rows: range) -> Iterator[range]:
    size = _ID_BLOCK_BYTES // (_ID_WORKING_BYTES + mean_text_bytes(manifest))
    return (rows[start : start + size] for start in range(0, len(rows), size))


def index_ids(draft: Draft, job: Job) -> None:
    """File the ids of the rows that no id table covers yet."""
    manifest = draft.manifest
    covered = manifest.id_tables[-1].stop if manifest.id_tables else manifest.implicit_ids
    if covered == manifest.rows:
        return
    ids = Ids(draft.snapshot())

    def hash_ids(rows: range) -> Hashed:
        return Hashed.of_keys(id_keys(ids.of(np.arange(rows.start, rows.stop)))[None])

    blocks = partial(_id_blocks, manifest)
    content = segments.Content("id_table", 1, 0, blocks, hash_ids, packed_records)
    segments.extend(draft, manifest.id_tables, manifest.implicit_ids, content, job)


def id_blocks_from(draft: Draft, first: int) -> Iterator[np.ndarray]:
    ids, blocks = (
        Ids(draft.snapshot()),
        _id_blocks(draft.manifest, range(first, draft.manifest.rows)),
    )
    return (ids.of(np.arange(block.start, block.stop)) for block in blocks)


def ids_from(draft: Draft, first: int) -> np.ndarray:
    """The ids of the rows from `first` on, with no working copy as large as they are."""
    ids = Ids(draft.snapshot())
    found = np.empty(draft.manifest.rows - first, object if ids.are_text else np.int64)
    for block in _id_blocks(draft.manifest, range(len(found))):
        found[block.start : block.stop] = ids.of(first + np.arange(block.start, block.stop))
    return found


def _repeats(
    draft: Draft, first: int
) -> Iterator[tuple[range, np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of rows from `first` on, their ids, and each (place, earlier live row of that id)."""
    ids, start = Ids(draft.snapshot()), max(first, draft.manifest.implicit_ids)
    for block in _id_blocks(draft.manifest, range(start, draft.manifest.rows)):
        own = ids.of(np.arange(block.start, block.stop))
        places, rows = ids.find(own)
        earlier = rows < block.start + places
        yield block, own, places[earlier], rows[earlier]


def keep_last_of_each_id(draft: Draft) -> None:
    """A write that missed an id in a damaged table has left two rows with it."""
    stale = np.unique(np.concatenate([[], *(rows for *_, rows in _repeats(draft, 0))]))
    if len(stale):
        draft.append("deleted", stale.astype(np.uint32))


def settle_ids(draft: Draft, source: Source, first: int, replace: bool) -> None:
    """Leave one live row for each id of the rows from `first` on, or refuse."""
    for block, own, places, rows in _repeats(draft, first):
        refused = np.flatnonzero(rows >= first if replace else rows >= 0)
        if len(refused):
            worst = refused[np.argmin(places[refused])]
            place, row = int(places[worst]), int(rows[worst])
            name = ", ".join(source.files[:3]) or "the input"
            where = f"{name}, row {block.start + place - first} has the id {own.tolist()[place]!r}"
            if row >= first:
                raise InvalidInput(f"{where}, as row {row - first} has; give each row its own id")
            raise InvalidInput(f"{where}, which the index holds; use upsert to replace that row")
        if len(rows):
            draft.append("deleted", np.sort(rows).astype(np.uint32))

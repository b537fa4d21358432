"""Adding rows to a draft, in the form that its schema fixes."""

import numpy as np

from bigLSH.dataset.ids import as_text, encoded
from bigLSH.dataset.schema import DELETED, ID_BYTES, IDS, POINTS, Schema
from bigLSH.errors import InvalidInput
from bigLSH.inputs import MAX_ROWS, Block, Source, as_lossless
from bigLSH.sets import Points, Sets, starts_of
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Manifest


def side_bytes(block: Block) -> int:
    """About what a block's ids and fields take on disk."""
    if block.ids is None:
        return block.field_bytes
    texts = sum(map(len, block.ids)) if block.ids.dtype == object else 0
    return ID_BYTES * len(block) + texts + block.field_bytes


def append(draft: Draft, points: Points, ids: np.ndarray, expected_rows: int) -> None:
    manifest, count = draft.manifest, len(ids)
    if manifest.rows + count > MAX_ROWS:
        raise InvalidInput(f"an index holds at most {MAX_ROWS:,} rows; compact it, or use shards")
    expected_rows = max(expected_rows, count)
    if isinstance(points, Sets):
        draft.append_ragged(POINTS, points.values, points.offsets, expected_rows)
    else:
        draft.append(POINTS[0], points, expected_rows)
    if ids.dtype == object:
        texts = encoded(ids)
        values = np.frombuffer(b"".join(texts), np.uint8)
        draft.append_ragged(IDS, values, starts_of(list(map(len, texts))), expected_rows)
    else:
        if manifest.implicit_ids == manifest.rows:
            differing = np.flatnonzero(ids != np.arange(manifest.rows, manifest.rows + count))
            implicit = int(differing[0]) if len(differing) else count
            manifest.implicit_ids += implicit
        else:
            implicit = 0
        if implicit < count:
            draft.append(IDS[0], ids[implicit:], expected_rows)
        manifest.next_id = max(manifest.next_id, int(ids.max()) + 1)
    manifest.rows += count


def mark_deleted(draft: Draft, rows: np.ndarray) -> int:
    """Live rows, perhaps with repeats. Return how many they are."""
    rows = np.unique(rows)
    if len(rows):
        draft.append(DELETED, rows.astype(np.uint32))
    return len(rows)


def keep_schema(draft: Draft, schema: Schema) -> None:
    """An index without rows still has its type of points, and its kind of ids."""
    if schema.stored is not None and schema.kind != "sets":
        draft.new_column(POINTS[0], schema.stored, 0)
    if schema.text_ids:
        draft.append_ragged(IDS, np.zeros(0, np.uint8), np.zeros(1, np.int64), 0)


def conforming_points(draft: Draft, source: Source, block: Block, lossy: bool) -> Points:
    manifest = draft.manifest
    if isinstance(block.points, Sets):
        return block.points
    manifest.dim = manifest.dim or source.dim
    check_width(manifest, source, block)
    _note_coordinates(manifest, source.coordinates, block)
    stored = Schema.of(manifest).stored
    return block.points if stored is None else as_lossless(block.points, stored.dtype, block, lossy)


def check_width(manifest: Manifest, source: Source, block: Block) -> None:
    padding = manifest.settings["packed"] and source.dim == -(-(manifest.dim or 0) // 8) * 8
    if manifest.dim not in (None, source.dim) and not padding:
        raise InvalidInput(
            f"{block.locate(0)} has {source.dim} dimensions, but the index has {manifest.dim}; "
            "give rows of the index's width"
        )


def _note_coordinates(manifest: Manifest, names: list[str], block: Block) -> None:
    known = manifest.coordinates = manifest.coordinates or list(names)
    # The source is put in order as it is opened, so only a write since then can cause this.
    if names != known and sorted(names) == sorted(known):
        raise InvalidInput(
            f"{block.locate(0)} has the index's columns in another order; run this again"
        )


def conforming_ids(draft: Draft, block: Block, first_id: int) -> np.ndarray:
    are_text = Schema.of(draft.manifest).text_ids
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

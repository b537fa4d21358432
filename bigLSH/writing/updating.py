"""Setting fields of stored rows. Columns only grow, so each row is replaced by a changed copy."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.dataset import appending
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.fields import Fields
from bigLSH.dataset.ids import as_text
from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.fields.types import NULL, UNTYPED, name_of
from bigLSH.inputs import Reading, as_ids
from bigLSH.inputs.field_files import ABSENT
from bigLSH.inputs.given_fields import GivenFields, open_fields
from bigLSH.inputs.parts import listed, shown
from bigLSH.store.draft import Draft
from bigLSH.writing import id_tables
from bigLSH.writing.changes import changing
from bigLSH.writing.fields import FieldWriter, Kept
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import schedule

_COPIES = 16  # of a row's bytes, while scattered rows are gathered


def update(
    folder: Path, ids: np.ndarray | None, fields: Any, id_column: str, job: Job, lossy: bool
) -> int:
    """Without `ids`, they are in the `id_column` of `fields`. Return how many rows were changed."""
    given = open_fields(fields, Reading(), marks_absent=True)
    with changing(folder, job) as draft:
        first = draft.manifest.rows
        _copy_changed(draft, ids, id_column, given, job, lossy)
        if count := draft.manifest.rows - first:
            id_tables.index_ids(draft, job)
            id_tables.settle_ids(draft, [given.name if ids is None else "ids"], first, True)
            schedule.after_change(draft, job, count)
            draft.commit()
        return count


def _copy_changed(
    draft: Draft, ids: np.ndarray | None, id_column: str, given: GivenFields, job: Job, lossy: bool
) -> None:
    data, size = Dataset(draft.snapshot()), job.budget.block_bytes
    known, total = data.fields.types, None if ids is None else len(ids)
    field_bytes = data.fields.size(known, range(data.manifest.rows)) // max(1, data.manifest.rows)
    step = max(1, size // (data.schema.row_bytes + _COPIES * field_bytes))
    writer, done = FieldWriter(draft, total or 0, size, lossy), 0
    for count, table in given.tables(size):
        if ids is None:
            if given.is_endless:  # single values, among them one id
                table, total = table[:1], 1
            own, table = _ids_in(table, id_column, given.name)
        else:
            own = ids[done : done + count]
            if len(own) < count and not given.is_endless:
                raise given.mismatch(f"over {len(ids)}", f"{len(ids)} ids")
            if id_column in table.column_names and id_column not in known:
                table = _without_ids(table[: len(own)], id_column, own, given, done)
        if not table.num_columns:
            raise InvalidInput("there is no field to set; give some, like {'year': years}")
        rows = data.ids.rows_of(own)
        for at in range(0, len(rows), step):
            part, start = rows[at : at + step], draft.manifest.rows
            locate = partial(given.locate, done + at)
            appending.append(draft, data.take(part), data.ids.of(part), total or 0)
            changed, kept = _with_stored(table.slice(at, len(part)), data.fields, part)
            writer.append(changed, start, locate, kept)
            draft.checkpoint_if_due()
        done += len(own)
        if given.is_endless and done == total:
            break
    if total not in (None, done):
        raise given.mismatch(done, f"{total} ids")
    writer.settle()


def _with_stored(table: Any, stored: Fields, rows: np.ndarray) -> tuple[Any, Kept]:
    """A column for every field, old or new, and the stored values that are to stay."""
    given, kept = dict(zip(table.column_names, table.columns, strict=True)), {}
    columns = {name: own for name, own in given.items() if not name.startswith(ABSENT)}
    for name in (name for name, type_ in stored.types.items() if type_ != NULL):
        stays = np.ones(len(rows), bool)
        # A null in the place of the object `meta` clears `meta.year`.
        objects = [name[:at] for at, letter in enumerate(name) if letter == "."]
        for own in (name, *(own for own in objects if own not in stored.types)):
            stays &= given[ABSENT + own].to_numpy() if ABSENT + own in given else own not in given
        if stays.any():
            columns.setdefault(name, arrow().nulls(len(rows)))
            kept[name] = stays, stored.array(name, rows)
    return arrow().table(columns), kept


def _without_ids(table: Any, column: str, ids: np.ndarray, given: GivenFields, first: int) -> Any:
    """As a field they would hide the ids from `where`. A table from `read` has them."""
    own, table = _ids_in(table, column, given.name)
    if len(differing := np.flatnonzero(as_text(own) != as_text(ids))):
        at = int(differing[0])
        raise InvalidInput(
            f"{given.locate(first, at)} has the id {shown(own[at])}, and is given for "
            f"{shown(ids[at])}; give the ids in one place"
        )
    return table


def _ids_in(table: Any, column: str, name: str) -> tuple[np.ndarray, Any]:
    """The ids, and the other columns."""
    if column not in table.column_names:
        raise InvalidInput(
            f"{name} has no column {column!r} for the ids; give --id-column (id_column=) one of "
            f"{listed(table.column_names)}, or give the ids apart"
        )
    ids = table[column]
    ids = ids.cast("large_string") if name_of(ids.type) == UNTYPED else ids
    return as_ids(ids), table.drop_columns(column)

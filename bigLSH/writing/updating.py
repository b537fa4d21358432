"""Setting fields of stored rows. Columns only grow, so each row is replaced by a changed copy."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.dataset import appending
from bigLSH.dataset.dataset import Dataset
from bigLSH.errors import InvalidInput
from bigLSH.fields.types import UNTYPED, name_of
from bigLSH.inputs import as_ids
from bigLSH.inputs.given_fields import GivenFields
from bigLSH.inputs.parts import listed
from bigLSH.store.draft import Draft
from bigLSH.writing import id_tables, tables
from bigLSH.writing.changes import changing
from bigLSH.writing.fields import FieldWriter
from bigLSH.writing.job import Job

_COPIES = 16  # of a row's bytes, while scattered rows are gathered


def update(folder: Path, ids: np.ndarray | str, given: GivenFields, job: Job, lossy: bool) -> int:
    """`ids` may name the column of `given` that holds them. Return how many rows were changed."""
    with changing(folder, job) as draft:
        first = draft.manifest.rows
        _copy_changed(draft, ids, given, job, lossy)
        if draft.manifest.rows > first:
            id_tables.index_ids(draft, job)
            id_tables.settle_ids(
                draft, [given.name if isinstance(ids, str) else "ids"], first, True
            )
            tables.update(draft, job)
            draft.commit()
        return draft.manifest.rows - first


def _copy_changed(
    draft: Draft, ids: np.ndarray | str, given: GivenFields, job: Job, lossy: bool
) -> None:
    data, size = Dataset(draft.snapshot()), job.budget.block_bytes
    known, total = data.fields.types, None if isinstance(ids, str) else len(ids)
    field_bytes = data.fields.size(known, range(data.manifest.rows)) // max(1, data.manifest.rows)
    step = max(1, size // (data.schema.row_bytes + _COPIES * field_bytes))
    writer, done = FieldWriter(draft, total or 0, size, lossy), 0
    for count, table in given.tables(size):
        if isinstance(ids, str):
            if given.is_endless:  # single values, among them one id
                table, total = table[:1], 1
            own, table = _ids_in(table, ids, given.name)
        else:
            own = ids[done : done + count]
            if len(own) < count and not given.is_endless:
                raise given.mismatch(f"over {len(ids)}", f"{len(ids)} ids")
        if not table.num_columns:
            raise InvalidInput("there is no field to set; give some, like {'year': years}")
        rows, kept = data.ids.rows_of(own), [n for n in known if n not in table.column_names]
        for at in range(0, len(rows), step):
            part, start = rows[at : at + step], draft.manifest.rows
            locate = partial(given.locate, done + at)
            appending.append(draft, data.take(part), data.ids.of(part), total or 0)
            writer.append(data.fields.table(kept, part), start, locate)
            writer.append(table.slice(at, len(part)), start, locate)
            draft.checkpoint_if_due()
        done += len(own)
        if given.is_endless and done == total:
            break
    if total not in (None, done):
        raise given.mismatch(done, f"{total} ids")
    writer.settle()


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

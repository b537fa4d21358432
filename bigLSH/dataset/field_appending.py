"""Adding Arrow arrays to a field's columns."""

from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.extras import arrow
from bigLSH.fields import types
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Field

_PADDING_ROWS = 1 << 18


def append_field(draft: Draft, field: Field, array: Any, start: int, expected_rows: int) -> Field:
    """Give the rows from `start` these values, of the field's type. Return the field as it is."""
    if array.null_count == len(array):
        return field
    if not (stored := field.stored_rows(draft.manifest.columns)):
        field = replace(field, first_row=start)
    expected_rows = max(expected_rows, len(array))
    for row in range(field.first_row + stored, start, _PADDING_ROWS):
        gap = arrow().nulls(min(_PADDING_ROWS, start - row), array.type)
        _append(draft, field, gap, expected_rows)
    _append(draft, field, array, expected_rows)
    return field


def _append(draft: Draft, field: Field, array: Any, expected_rows: int) -> None:
    values, offsets, lists, nulls = field.roles
    columns = draft.manifest.columns
    if array.null_count:
        marked, stored = columns[nulls].rows if nulls in columns else 0, field.stored_rows(columns)
        for row in range(marked, stored, _PADDING_ROWS):
            unmarked = np.zeros(min(_PADDING_ROWS, stored - row), np.uint8)
            draft.append(nulls, unmarked, max(stored, expected_rows))
        draft.append(nulls, _numbers(array.is_null()), expected_rows)
    if field.type == types.STRINGS:
        counts, array = _numbers(array.value_lengths()), array.flatten()
        if lists not in columns:
            draft.append(lists, np.zeros(1, np.int64), expected_rows)
        before = columns[offsets].rows - 1 if offsets in columns else 0
        draft.append(lists, before + counts.cumsum())
        expected_rows = expected_rows * len(array) // len(counts)
    if field.type in (types.STRING, types.STRINGS, types.UNTYPED):
        texts = array.cast("large_string")
        texts = texts.fill_null("") if texts.null_count else texts
        starts, data = np.zeros(1, np.int64), np.zeros(0, np.uint8)
        if len(texts):
            starts = np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1, 8 * texts.offset)
            data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[starts[0] : starts[-1]]
        draft.append_ragged((values, offsets), data, starts - starts[0], expected_rows)
    else:
        draft.append(values, _numbers(array), expected_rows)


def _numbers(array: Any) -> np.ndarray:
    """With 0 for a null. Times are their counts since 1970."""
    array = array.cast("uint8") if str(array.type) == "bool" else array
    name, size = str(array.type), array.type.bit_width // 8
    kind = "f" if name in ("float", "double") else "u" if size == 1 else "i"
    numbers = np.frombuffer(array.buffers()[1], f"{kind}{size}", len(array), size * array.offset)
    return np.where(_numbers(array.is_null()), 0, numbers) if array.null_count else numbers

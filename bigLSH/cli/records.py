"""A batch of output records, held by column."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from bigLSH.results import beside
from bigLSH.sets import starts_of


@dataclass(frozen=True)
class Lists:
    """A column whose record i is `values[offsets[i]:offsets[i + 1]]`."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, lists: Any) -> "Lists":
        """From a 2-D array, or from one or more 1-D arrays."""
        if isinstance(lists, Lists):
            return lists
        if isinstance(lists, np.ndarray):
            return cls(lists.ravel(), np.arange(len(lists) + 1) * lists.shape[1])
        return cls(np.concatenate(lists), starts_of(list(map(len, lists))))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def tolist(self) -> list[list[Any]]:
        values = self.values.tolist()
        return [values[start:stop] for start, stop in pairwise(self.offsets.tolist())]


# A 1-D array has a value for each record, and a 2-D one a list. Strings are objects.
Column = np.ndarray | Lists
Records = dict[str, Any]  # Columns, and perhaps FieldColumns under "fields"


class Writer(Protocol):
    def write(self, records: Records) -> None: ...

    def finish(self) -> None:
        """Called only if all went well."""

    def close(self) -> None: ...


def length(records: Records) -> int:
    return len(next(iter(records.values())))


def flattened(records: Records, columns_of: Callable[[Any], dict[str, Any]]) -> Records:
    """With a column for each field in place of "fields", if those are one row's each."""
    fields = records.get("fields")
    if fields is None or fields.offsets is not None:
        return records
    return beside({n: own for n, own in records.items() if own is not fields}, columns_of(fields))


def holds_lists(column: Column) -> bool:
    return isinstance(column, Lists) or column.ndim == 2

"""From a query's `where`, `only`, `exclude` and `exclude_each` to the rows that may answer."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH.dataset.ids import as_text
from bigLSH.errors import InvalidInput
from bigLSH.fields.conditions import Condition
from bigLSH.inputs import as_ids
from bigLSH.kernels.request import NEVER, NO_ROWS, Selection
from bigLSH.memory import Budget
from bigLSH.searching.criteria import AllOf, Among, Criterion, Where, find_in_time, rows_with
from bigLSH.searching.filters import Passing, RowFilter, first_admitted, of_rows
from bigLSH.searching.view import View

_MOST_KEPT = 256
_CHECKED_ROWS = 2048
_BYTES_A_ROW = 0.75  # of a kept filter: two bitmaps and a list
_BYTES_A_LETTER = 10  # of its condition, whose values are Python's objects


class Subset:
    """The rows that pass a filter, in each commit of an index. `Index.select` makes one."""

    def __init__(self, index: Any, narrowing: "Narrowing", where: Any, *ids: Any) -> None:
        condition = None if where is None else Condition.of(where)
        self._index, self._terms = index, (condition, *map(narrowing.as_given, ids))
        self._filter = narrowing.lasting(*self._terms)
        len(self)  # a wrong condition is refused here, and the first query finds its rows ready

    def rows_in(self, view: View) -> np.ndarray:
        return np.concatenate([NO_ROWS, *self._filter.row_blocks(view)])

    def resolved(self) -> tuple[View, Selection]:
        """Its index's last commit, and its rows in that."""
        view = self._index._reader.view()
        return view, self._filter.passing(view).selection

    def ids(self) -> np.ndarray:
        """In row order."""
        view = self._index._reader.view()
        return view.ids.of(self.rows_in(view))

    def id_blocks(self) -> Iterator[np.ndarray]:
        """The same ids, a block at a time."""
        view = self._index._reader.view()
        return map(view.ids.of, self._filter.row_blocks(view))

    def __len__(self) -> int:
        return self.resolved()[1].unmasked

    def __reduce__(self) -> tuple[Any, ...]:
        return self._index.select, self._terms

    def __repr__(self) -> str:
        return f"<bigLSH.Subset of {str(self._index.path)!r}>"


class Narrowing:
    """An open index's filters. The conditions used last are kept, with their rows."""

    def __init__(self, folder: Path, budget: Budget) -> None:
        self._folder, self._budget, self._kept = folder, budget, dict[Condition, RowFilter]()

    def as_given(self, ids: Any) -> Subset | np.ndarray | None:
        """Another index's Subset stands for its ids: its rule would pass other rows here."""
        if not isinstance(ids, Subset):
            return None if ids is None else as_ids(ids)
        folder = ids._index.path
        return (
            ids
            if folder == self._folder or folder.resolve() == self._folder.resolve()
            else ids.ids()
        )

    def rows_of(self, view: View, ids: Any) -> np.ndarray:
        """Each id must have one."""
        own = self.as_given(ids)
        return own.rows_in(view) if isinstance(own, Subset) else view.ids.rows_of(as_ids(own))

    def _where(self, where: Any, rows: int) -> RowFilter:
        condition, kept = Condition.of(where), self._kept
        found = kept.pop(condition, None) or self._filter(Where(condition))
        size = 1 + _BYTES_A_ROW * rows + _BYTES_A_LETTER * len(condition.key)
        room = min(_MOST_KEPT, max(1, int(self._budget.filter_bytes / size)))
        if len(kept) >= room:
            for oldest in list(kept)[: 1 - room or None]:
                kept.pop(oldest, None)
        kept[condition] = found
        return found

    def _filter(self, criterion: Criterion) -> RowFilter:
        return RowFilter(criterion, self._budget.block_bytes)

    def lasting(self, where: Any, only: Any, exclude: Any) -> RowFilter:
        """A filter for any commit."""
        kept, dropped = (_criteria(self.as_given(own)) for own in (only, exclude))
        if where is not None:
            kept.append(Where(Condition.of(where)))
        return self._filter(kept[0] if len(kept) == 1 and not dropped else AllOf(kept, dropped))

    def doomed(self, ids: Any, where: Any) -> np.ndarray | RowFilter:
        """What `delete` is to remove."""
        if ids is None and (where is None or (isinstance(where, Mapping) and not where)):
            raise InvalidInput("nothing says what to delete; give ids, or a condition as where=")
        if where is None and not isinstance(ids, Subset):
            return as_ids(ids)
        return self.lasting(where, ids, None)

    def as_bitmap(self, view: View, where: Any, only: Any, exclude: Any) -> Passing | None:
        """For a join, whose queries are the rows that are not masked."""
        if where is only is exclude is None:
            return None
        return self.lasting(where, only, exclude).passing(view)

    def passing(
        self,
        view: View,
        where: Any,
        only: Any,
        exclude: Any,
        each: list[np.ndarray] | None,
        deadline: int,
        least: int,
    ) -> Passing:
        """Ids are looked up past the deadline to find `least` rows."""
        only, exclude = self.as_given(only), self.as_given(exclude)
        found = self._for_all(view, where, only, exclude, deadline)
        if (
            not found.is_whole
            and where is None
            and found.selection.available(view.live_rows) < least
        ):
            found = self._for_all(view, where, only, exclude, NEVER)
        return found if each is None else _with_barred(view, found, each, deadline, least)

    def _for_all(self, view: View, where: Any, only: Any, exclude: Any, deadline: int) -> Passing:
        filters = [] if where is None else [self._where(where, view.manifest.rows)]
        filters += [only._filter] if isinstance(only, Subset) else []
        dropped = [exclude._filter.criterion] if isinstance(exclude, Subset) else []
        excluded, is_whole = NO_ROWS, True
        if isinstance(exclude, np.ndarray):
            excluded, is_whole = rows_with(view, exclude, deadline)
            # No row can be trusted until its own id has been seen not to be among them.
            dropped += [] if is_whole else [Among(exclude)]
        if dropped or filters[1:]:
            filters = [self._filter(AllOf([own.criterion for own in filters], dropped))]
        base = filters[0].passing(view, deadline) if filters else None
        if base and not isinstance(only, np.ndarray) and not len(excluded):
            return base
        selection = base.selection if base else view.everything
        is_whole = base.is_whole if base else True
        if isinstance(only, np.ndarray):
            rows, in_time = rows_with(view, only, deadline)
            rows = np.setdiff1d(rows[selection.masked.lacks(rows)], excluded, assume_unique=True)
            return Passing(of_rows(view, rows), is_whole and in_time)
        if selection.only_listed:
            listed = np.setdiff1d(selection.listed, excluded, assume_unique=True)
        else:
            listed = excluded[selection.masked.lacks(excluded)]
        return Passing(selection.replace(listed=listed), is_whole)


def _criteria(ids: Subset | np.ndarray | None) -> list[Criterion]:
    if isinstance(ids, Subset):
        return [ids._filter.criterion]
    return [] if ids is None else [Among(ids)]


def _with_barred(
    view: View, passing: Passing, lists: list[np.ndarray], deadline: int, least: int
) -> Passing:
    """With a list of excluded ids for each query."""
    are_text = any(ids.dtype == object for ids in lists)
    joined = np.concatenate([NO_ROWS, *(map(as_text, lists) if are_text else lists)])
    places, rows, in_time = find_in_time(view, joined, deadline)
    if not in_time:  # a row may answer only once its own id has been looked for in the lists
        checked = first_admitted(view, passing.selection, least + _CHECKED_ROWS)
        passing = Passing(Selection(view.deleted, checked, True), False)
        places, rows = view.ids.find_among(joined, checked)
    owners = np.repeat(np.arange(len(lists)), [len(ids) for ids in lists])[places]
    order = np.lexsort((rows, owners))
    starts = owners[order].searchsorted(np.arange(len(lists) + 1))
    runs = np.stack([starts[:-1], starts[1:]], axis=1)
    return Passing(
        passing.selection.replace(barred=rows[order], barred_runs=runs), passing.is_whole
    )

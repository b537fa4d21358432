"""A filter that each worker resolves once."""

import secrets
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigLSH.dask.finding import Finder, Found
from bigLSH.dask.held import Chosen, Filter, Held
from bigLSH.dataset.ids import as_text
from bigLSH.fields.conditions import Condition
from bigLSH.inputs import as_ids


class ShardedSubset:
    """The rows that pass a filter, also after later changes. `ShardedIndex.select` makes one."""

    def __init__(self, finder: Finder, chosen: Filter) -> None:
        self._finder, self._filter = finder, Filter(only=Chosen(secrets.token_hex(8), chosen))
        len(self)  # a wrong condition is refused here, and the first query finds its rows ready

    def ids(self) -> np.ndarray:
        """Shard after shard."""
        return np.concatenate(list(self.id_blocks()))

    def id_blocks(self) -> Iterator[np.ndarray]:
        """The same ids, a shard at a time."""
        for number in range(len((found := self._finder.find()).infos)):
            [ids] = self._finder.each(found.layout.shares_of([number]), _ids, self._filter)
            yield as_text(ids) if found.has_text_ids else ids

    def __len__(self) -> int:
        def attempt(found: Found, chosen: Filter) -> int:
            return sum(self._finder.each(found.layout.shares, _count, chosen))

        return self._finder.retried(attempt, self._filter)

    def __repr__(self) -> str:
        return f"<bigLSH.dask.ShardedSubset of {self._finder.path!r}>"


def as_filter(finder: Finder, where: Any = None, only: Any = None, exclude: Any = None) -> Filter:
    def rows(given: Any) -> Any:
        if isinstance(given, ShardedSubset) and given._finder.is_same(finder):
            return given._filter.only
        # Another index's subset stands for its ids: its rule would pass other rows here.
        return None if given is None else ids_in(given)

    return Filter(None if where is None else Condition.of(where), rows(only), rows(exclude))


def ids_in(given: Any) -> np.ndarray:
    return given.ids() if hasattr(given, "id_blocks") else as_ids(given)


def _count(held: Held, chosen: Filter) -> int:
    return len(held.keywords(chosen)["only"])


def _ids(held: Held, chosen: Filter) -> np.ndarray:
    return held.global_ids(held.keywords(chosen)["only"].ids())

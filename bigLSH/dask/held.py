"""A shard in a worker's hands, and filters in the whole index's terms that it takes in its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bigLSH.dask import shards, state
from bigLSH.dask.layout import Placed
from bigLSH.dask.shards import Opened
from bigLSH.dataset.ids import integers_among
from bigLSH.errors import Error
from bigLSH.fields.conditions import Condition

_MOST_SUBSETS = 16  # each takes a few bits for each of the shard's rows


class Outdated(Error):
    """The client must look at the shards again, and repeat its question in full."""


@dataclass
class Filter:
    where: Condition | None = None
    only: "np.ndarray | Chosen | None" = None
    exclude: "np.ndarray | Chosen | None" = None

    def brief(self) -> "Filter":
        """For workers that still have its subsets."""
        named = (Chosen(own.name) if isinstance(own, Chosen) else own for own in self.lists)
        return Filter(self.where, *named)

    @property
    def is_empty(self) -> bool:
        return self.where is self.only is self.exclude is None

    @property
    def lists(self) -> tuple[Any, Any]:
        return self.only, self.exclude


@dataclass
class Chosen:
    """A subset, by the name that workers keep it under."""

    name: str
    filter: Filter | None = None


class Held:
    def __init__(self, placed: Placed, opened: Opened) -> None:
        self.placed, self.number, self._opened = placed, placed.shard.number, opened
        self.index, self.manifest = opened.index, opened.index._reader.manifest()

    def own_ids(self, ids: np.ndarray) -> np.ndarray:
        """In a shard that numbers its own rows, added ids are kept less the same offset."""
        offset = self.placed.id_offset
        return integers_among(ids)[1] - offset if offset else ids

    def global_ids(self, ids: np.ndarray) -> np.ndarray:
        return ids + self.placed.id_offset if self.placed.id_offset else ids

    def places_of(self, ids: np.ndarray) -> np.ndarray:
        """Those in `ids` of the ids that it holds."""
        places = np.sort(self.index._reader.view().ids.find(self.own_ids(ids))[0])
        return integers_among(ids)[0][places] if self.placed.id_offset else places

    def keywords(self, chosen: Filter) -> dict[str, Any]:
        found = dict(zip(("only", "exclude"), map(self._rows, chosen.lists), strict=True))
        # A shard that has never had a row does not know the type of its ids.
        if chosen.where and self.manifest.rows:
            whole = self.placed.all_fields
            found["where"] = replace(chosen.where, elsewhere=whole, first_id=self.placed.id_offset)
        return found

    def subset(self, chosen: Chosen) -> Any:
        kept, key = self._opened.subsets, (chosen.name, self.placed.all_fields)
        if (found := kept.pop(key, None)) is None:
            if chosen.filter is None:
                raise Outdated(f"shard {self.number} has let go of a subset; ask again")
            found = self.index.select(**self.keywords(chosen.filter))
        for oldest in list(kept)[: 1 - _MOST_SUBSETS]:
            kept.pop(oldest, None)
        if self.manifest.rows:
            kept[key] = found
        return found

    def _rows(self, given: np.ndarray | Chosen | None) -> Any:
        if isinstance(given, Chosen):
            return self.subset(given)
        return None if given is None else self.own_ids(given)


def held_among(share: list[Placed], path: str) -> Iterator[Held]:
    """A shard that is gone is left out."""
    for placed in share:
        if opened := shards.opened(path, placed.name, placed.shard.token):
            state.check(opened, placed.shard)
            held = Held(placed, opened)
            if placed.fields not in (None, {n: f.type for n, f in held.manifest.fields.items()}):
                raise Outdated(f"the fields of shard {held.number} have just changed; ask again")
            yield held

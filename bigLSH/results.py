"""What a query returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


class Stats(dict[str, Any]):
    """`probes`, `postings`, `fetched` and `far`, as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(slots=True, eq=False)
class Result:
    """Neighbours, nearest first. For a batch of `search`, each field has one entry a query."""

    ids: np.ndarray
    distances: np.ndarray
    promise: Any  # "exact", "proved", "measured" or "gave_up"
    recall: Any  # the probability promised
    stats: Stats

    def __len__(self) -> int:
        return len(self.ids)

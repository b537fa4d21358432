"""A batch of sets, the points of the Jaccard metric."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sets:
    """Set i is `values[offsets[i]:offsets[i + 1]]`: int64, ascending, without repeats."""

    values: np.ndarray
    offsets: np.ndarray  # int64, starting at 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> "Sets":
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        offsets = np.concatenate([[0], np.cumsum(ends - starts)])
        places = np.repeat(starts - offsets[:-1], ends - starts) + np.arange(offsets[-1])
        return Sets(self.values[places], offsets)

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.offsets.nbytes


Points = np.ndarray | Sets


def concatenate(parts: list[Points]) -> Points:
    sets = [part for part in parts if isinstance(part, Sets)]
    if not sets:
        return np.concatenate([part for part in parts if isinstance(part, np.ndarray)])
    sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in sets)])
    return Sets(np.concatenate([part.values for part in sets]), np.cumsum(sizes))

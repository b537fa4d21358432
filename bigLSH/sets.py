"""A batch of sets, the points of the Jaccard metric."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LONG_RUN = 128  # from here on, a slice for each set is cheaper than an index for each member


def starts_of(counts: np.ndarray | list[int]) -> np.ndarray:
    """Where runs of these lengths start, and the last one ends."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def places_of(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The places in some runs, one run after another."""
    places = np.repeat(starts + counts - counts.cumsum(), counts)
    places += np.arange(len(places))
    return places


@dataclass(frozen=True)
class Sets:
    """Set i is `values[offsets[i]:offsets[i + 1]]`: int64, ascending, without repeats."""

    values: np.ndarray
    offsets: np.ndarray  # int64, starting at 0

    @classmethod
    def of(cls, sets: Sequence[np.ndarray]) -> "Sets":
        """From one or more."""
        return cls(np.concatenate(sets), starts_of(list(map(len, sets))))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, rows: slice | np.ndarray) -> "Sets":
        starts, ends = self.offsets[:-1][rows], self.offsets[1:][rows]
        offsets = starts_of(ends - starts)
        if offsets[-1] <= _LONG_RUN * len(starts):
            return Sets(self.values[places_of(starts, ends - starts)], offsets)
        runs = map(slice, starts.tolist(), ends.tolist())
        return Sets.of([self.values[run] for run in runs])

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.offsets.nbytes


Points = np.ndarray | Sets


def concatenate(parts: Sequence[Points]) -> Points:
    """A single part is returned as it is."""
    if len(parts) == 1:
        return parts[0]
    sets = [part for part in parts if isinstance(part, Sets)]
    if not sets:
        return np.concatenate([part for part in parts if isinstance(part, np.ndarray)])
    sizes = np.concatenate([np.diff(part.offsets) for part in sets])
    return Sets(np.concatenate([part.values for part in sets]), starts_of(sizes))

"""Lines of text as sets of character shingles, with exact Jaccard answers from SciPy."""

from collections.abc import Iterable
from itertools import chain, count
from pathlib import Path

import numpy as np
from scipy import sparse

SHINGLE = 5
SHARED_PREFIX = 4
TOLERANCE = 1e-9


def read_lines(folder: Path) -> list[str]:
    return (folder / "base.txt").read_text("utf-8").removesuffix("\n").split("\n")


def shingles(line: str) -> set[str]:
    return {line[i : i + SHINGLE] for i in range(max(1, len(line) - SHINGLE + 1))}


def plant_text(lines: list[str], distance: float, queries: int) -> list[str]:
    """Stored lines, each changed one letter at a time for as long as it stays within distance."""
    rng, planted = np.random.default_rng(0), []
    for line in (lines[row] for row in rng.integers(len(lines), size=queries)):
        original = shingles(line)
        for at in [*rng.integers(len(line) + 1, size=len(line) // 8), *[10**9] * SHINGLE * 2]:
            changed = line[:at] + chr(rng.integers(97, 123)) + line[at + 1 :]
            tokens = shingles(changed)
            if 1 - len(tokens & original) / len(tokens | original) <= distance - TOLERANCE:
                line = changed
        planted.append(line)
    return planted


class ShingleSets:
    def __init__(self, lines: list[str]) -> None:
        sets = list(map(shingles, lines))
        self.columns = dict(zip(sorted(set(chain.from_iterable(sets))), count(), strict=False))
        self.matrix = self._matrix(sets)
        self.sizes = np.diff(self.matrix.indptr)
        self.postings = self.matrix.T.tocsr()

    def _matrix(self, sets: Iterable[set[str]]) -> sparse.csr_array:
        rows = [[self.columns[token] for token in row if token in self.columns] for row in sets]
        values = np.fromiter(chain.from_iterable(rows), np.int32)
        offsets = np.cumsum([0, *map(len, rows)], dtype=np.int32)
        shape = (len(rows), len(self.columns))
        return sparse.csr_array((np.ones(len(values), np.int32), values, offsets), shape)

    def nearest(self, lines: list[str]) -> np.ndarray:
        """Each line's distance to the nearest set, through an inverted index of shingles."""
        sets = list(map(shingles, lines))
        shared, best = self._matrix(sets) @ self.postings, []
        for tokens, start, end in zip(sets, shared.indptr, shared.indptr[1:], strict=False):
            overlap, sizes = shared.data[start:end], self.sizes[shared.indices[start:end]]
            best.append(1 - (overlap / (len(tokens) + sizes - overlap)).max(initial=0))
        return np.array(best)

    def distances(self, pairs: np.ndarray) -> np.ndarray:
        first, second = pairs.T
        overlap = self.matrix[first].multiply(self.matrix[second]).sum(1)
        return 1 - overlap / (self.sizes[first] + self.sizes[second] - overlap)

    def pairs(self, radius: float) -> np.ndarray:
        """Every pair within the radius, earlier row first.

        Sets that must overlap in o shingles share s of them among their n - o + s rarest.
        """
        rank = np.argsort(np.argsort(np.diff(self.postings.indptr)))
        matrix = self.matrix
        prefixes = sparse.csr_array(
            (matrix.data.copy(), rank[matrix.indices], matrix.indptr.copy()), matrix.shape
        )
        prefixes.sort_indices()
        needed = np.ceil((1 - radius) * self.sizes - TOLERANCE)
        place = np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], self.sizes)
        prefixes.data[place >= np.repeat(self.sizes - needed + SHARED_PREFIX, self.sizes)] = 0
        prefixes.eliminate_zeros()
        postings, found = prefixes.T.tocsr(), []
        for start in range(0, len(self.sizes), 5000):
            shared = (prefixes[start : start + 5000] @ postings).tocoo()
            first, second = shared.row + start, shared.col
            likely = (first < second) & (shared.data >= np.minimum(SHARED_PREFIX, needed[first]))
            candidates = np.column_stack([first[likely], second[likely]])
            found.append(candidates[self.distances(candidates) <= radius + TOLERANCE])
        return np.concatenate(found).astype(np.int64)

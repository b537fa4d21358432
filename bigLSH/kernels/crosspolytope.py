"""Keys, probe order and miss probability for cross-polytope hashing.

A hash projects a unit vector on 32 directions and names the projection of largest magnitude, with
its sign: a vertex. A probe takes, for each hash, the query's vertex of a given rank. Every table
and query goes through one list of such ranks, so the chances of a miss are looked up.
"""

import math
from typing import NamedTuple

import numpy as np

from bigLSH.kernels.btree import ADDRESS, SIZE
from bigLSH.kernels.compiler import inline, kernel, step, with_methods
from bigLSH.kernels.embedding import Embedding
from bigLSH.kernels.linear import PANEL, project_one
from bigLSH.kernels.machine import address_of, pointer
from bigLSH.kernels.postings import key_of, read_rows
from bigLSH.kernels.probing import ADAPTIVE, LOG_MISS, aim, round_size
from bigLSH.kernels.row_codes import announce_codes, filter_rows
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.search import HIGH, LOW

DIRECTIONS = PANEL
_VERTEX_MASK = 0xFFFFFFFF
_ABOVE_ALL = 2**63 - 1


@inline
def _best_below(projections: int, ceiling: int) -> int:
    """The greatest (magnitude << 32 | vertex) under `ceiling`. Magnitudes sort as their bits do."""
    words, best = pointer(projections, np.uint32), 0
    for i in range(DIRECTIONS):
        bits = np.int64(words[i])
        packed = (bits & 0x7FFFFFFF) << 32 | 2 * i | bits >> 31
        best = max(best, int(packed) if packed < ceiling else 0)
    return best


@kernel
def vertex_keys(projections: np.ndarray, multipliers: np.ndarray, keys: np.ndarray) -> None:
    """keys[table, row] is the top of sum(multiplier * vertex) over the table's hashes."""
    tables, hashes = multipliers.shape
    for row in range(len(projections)):
        for table in range(tables):
            mixed = np.uint64(0)
            for i in range(hashes):
                own = address_of(projections[row]) + 4 * DIRECTIONS * (table * hashes + i)
                vertex = _best_below(own, _ABOVE_ALL) & _VERTEX_MASK
                mixed += multipliers[table, i] * np.uint64(vertex)
            keys[table, row] = key_of(mixed)


class Ranking(NamedTuple):
    """One query's place in the probe order."""

    vector: np.ndarray
    projections: np.ndarray
    vertices: np.ndarray  # (tables * hashes, ranks): magnitude << 32 | vertex, descending
    known: np.ndarray  # (tables * hashes,): the ranks worked out so far
    done: np.ndarray
    spans: np.ndarray
    coldness: np.ndarray


def new_ranking(functions: int, ranks: int, dim: int) -> Ranking:
    return Ranking(
        np.zeros(dim, np.float32),
        np.zeros(functions * DIRECTIONS, np.float32),
        np.zeros((functions, ranks), np.int64),
        np.zeros(functions, np.int64),
        np.zeros(1, np.int64),
        np.zeros((256, 2), np.int64),
        np.zeros(1, np.int64),
    )


@step
def _vertex(ranking: Ranking, function: int, rank: int) -> np.uint64:
    vertices = ranking.vertices[function]
    projections = address_of(ranking.projections) + 4 * DIRECTIONS * function
    for more in range(ranking.known[function], rank + 1):
        vertices[more] = _best_below(projections, vertices[more - 1] if more else _ABOVE_ALL)
        ranking.known[function] = more + 1
    return np.uint64(vertices[rank] & _VERTEX_MASK)


def tabulated_chords(count: int) -> np.ndarray:
    """The distances on the unit sphere that the rows of `log_misses` stand for."""
    return 2 * np.linspace(0, 1, count) ** 2


@with_methods
class CrossPolytopeProber(NamedTuple):
    sphere: Embedding
    panels: np.ndarray  # one a hash
    multipliers: np.ndarray
    order: np.ndarray  # (probes, hashes): the ranks of each of a table's probes
    log_misses: np.ndarray  # (chords, probes + 1): for one table, after that many probes
    codes: np.ndarray
    ranking: Ranking

    def begin(self, queries: Rows, query: int) -> None:
        ranking = self.ranking
        queries.visit(query, self.sphere, ranking.vector)
        project_one(ranking.vector, self.panels, ranking.projections)
        ranking.known[:] = 0
        ranking.done[0] = 0

    def reach(self, distance: float) -> float:
        return self.sphere.stretch(distance, 1.0)

    def progress(self, reach: float, hidden: float, rule: np.ndarray) -> float:
        tables = len(self.multipliers)
        depth, deeper = divmod(self.ranking.done[0], tables)
        if not rule[ADAPTIVE]:
            return 1.0 if depth else 0.0
        # The next longer chord in the table overstates the miss.
        chord = math.ceil((len(self.log_misses) - 1) * math.sqrt(min(reach, 2.0) / 2))
        log_misses = self.log_misses[chord]
        log_miss = (tables - deeper) * log_misses[depth]
        if deeper:
            log_miss += deeper * log_misses[depth + 1]
        return log_miss / rule[LOG_MISS]

    def next_probes(self, reach: float, rule: np.ndarray, probes: np.ndarray) -> int:
        tables, hashes = self.multipliers.shape
        done = self.ranking.done[0]
        count = min(round_size(done, tables), tables * len(self.order) - done)
        for probe in range(count):
            depth, table = divmod(done + probe, tables)
            mixed = np.uint64(0)
            for i in range(hashes):
                vertex = _vertex(self.ranking, table * hashes + i, self.order[depth, i])
                mixed += self.multipliers[table, i] * vertex
            aim(probes[probe], table, key_of(mixed), key_of(mixed))
        self.ranking.done[0] += count
        return count

    def sift(
        self, cursor: np.ndarray, probe: np.ndarray, reach: float, rule: np.ndarray, out: np.ndarray
    ) -> tuple[int, int]:
        ranking = self.ranking
        read = read_rows(cursor[ADDRESS], cursor[SIZE], probe[LOW], probe[HIGH], out)
        if read <= 0 or not rule[ADAPTIVE]:
            return read, read
        announce_codes(self.codes, out[:read], ranking.spans, ranking.coldness)
        return read, filter_rows(self.codes, ranking.vector, 2, reach, out, read)

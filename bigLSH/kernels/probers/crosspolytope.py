"""Keys, probe order and miss probability for cross-polytope hashing (Andoni et al., 2015).

A hash projects a unit vector on 32 directions and names the projection of largest magnitude, with
its sign: a vertex. A probe takes, for each hash, the query's vertex of a given rank. Every table
and query goes through one list of such ranks, so the chances of a miss are looked up.
"""

import math

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.keys import key_of
from bigLSH.kernels.linear import PANEL, project_one
from bigLSH.kernels.probers.random import MissBound, aim, round_size
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import address_of, pointer
from bigLSH.kernels.spaces import Space
from bigLSH.kernels.stages import Prober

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


def tabulated_chords(count: int) -> np.ndarray:
    """The distances on the unit sphere that the rows of `log_misses` stand for."""
    return 2 * np.linspace(0, 1, count) ** 2


class CrossPolytopeProber(Prober[MissBound]):
    sphere: Space
    panels: np.ndarray  # one a hash
    multipliers: np.ndarray
    order: np.ndarray  # (probes, hashes): the ranks of each of a table's probes
    log_misses: np.ndarray  # (chords, probes + 1): for one table, after that many probes
    vector: np.ndarray
    placed: np.ndarray
    projections: np.ndarray
    vertices: np.ndarray  # (tables * hashes, ranks): magnitude << 32 | vertex, descending
    known: np.ndarray  # (tables * hashes,): the ranks worked out so far
    done: int = 0

    @step
    def _vertex(self, function: int, rank: int) -> np.uint64:
        vertices = self.vertices[function]
        projections = address_of(self.projections) + 4 * DIRECTIONS * function
        for more in range(self.known[function], rank + 1):
            vertices[more] = _best_below(projections, vertices[more - 1] if more else _ABOVE_ALL)
            self.known[function] = more + 1
        return np.uint64(vertices[rank] & _VERTEX_MASK)

    def coded_query(self, slot: int) -> int:
        return address_of(self.vector)

    def begin(self, slot: int, queries: Rows, query: int, rule: MissBound) -> None:
        self.sphere.place_query(queries, query, self.vector, self.placed[0])
        project_one(self.vector, self.panels, self.projections)
        self.known[:] = 0
        self.done = 0

    def reach(self, slot: int, distance: float) -> float:
        return self.sphere.reach(distance, self.placed[0])

    @step
    def progress(self, slot: np.record, met: Candidates, reach: float, rule: MissBound) -> float:
        tables = len(self.multipliers)
        depth, deeper = divmod(self.done, tables)
        if not rule.adaptive:
            return 1.0 if depth else 0.0
        # The next longer chord in the table overstates the miss.
        chord = math.ceil((len(self.log_misses) - 1) * math.sqrt(min(reach, 2.0) / 2))
        log_misses = self.log_misses[chord]
        log_miss = (tables - deeper) * log_misses[depth]
        if deeper:
            log_miss += deeper * log_misses[depth + 1]
        return log_miss / rule.log_miss

    def next_probes(self, slot: int, reach: float, rule: MissBound, probes: np.ndarray) -> int:
        tables, hashes = self.multipliers.shape
        done = self.done
        count = min(round_size(done, tables), tables * len(self.order) - done)
        for probe in range(count):
            depth, table = divmod(done + probe, tables)
            mixed = np.uint64(0)
            for i in range(hashes):
                vertex = self._vertex(table * hashes + i, self.order[depth, i])
                mixed += self.multipliers[table, i] * vertex
            aim(probes[probe], table, key_of(mixed), key_of(mixed))
        self.done += count
        return count

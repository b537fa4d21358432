"""Keys, probe order and miss probability for sampled bits (Indyk and Motwani, 1998).

A key is the top of the XOR of one random word for each sampled bit that is set. Probes flip no
sampled bit, then each one, then each two, and so on, in every table before the next depth.
"""

import math

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.keys import key_of
from bigLSH.kernels.probers.random import MissBound, aim, round_size
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import load8
from bigLSH.kernels.stages import Prober

MOST_FLIPS = 3


@inline
def _mixed(address: int, positions: np.ndarray, words: np.ndarray) -> np.uint64:
    mixed = np.uint64(0)
    for i in range(len(positions)):
        bit = load8(address + (positions[i] >> 3)) >> (7 - (positions[i] & 7)) & 1
        mixed ^= words[i] * np.uint64(bit)
    return mixed


@kernel
def sampled_keys(points: Rows, positions: np.ndarray, words: np.ndarray, keys: np.ndarray) -> None:
    for row in range(keys.shape[1]):
        for table in range(len(positions)):
            keys[table, row] = key_of(_mixed(points.address(row), positions[table], words[table]))


@step
def _next_set(flips: np.ndarray, depth: int, hashes: int) -> bool:
    """Step the first `depth` flips to the next ascending combination, if there is one."""
    for place in range(depth - 1, -1, -1):
        if flips[place] < hashes - depth + place:
            flips[place] += 1
            for later in range(place + 1, depth):
                flips[later] = flips[later - 1] + 1
            return True
    return False


class BitProber(Prober[MissBound]):
    positions: np.ndarray  # (tables, hashes), drawn with replacement
    words: np.ndarray
    dim: int
    homes: np.ndarray
    flips: np.ndarray
    query: int = 0  # its address
    done: int = 0
    depth: int = 0
    table: int = 0
    sets_done: int = 0  # of this depth, in every table

    def begin(self, slot: int, queries: Rows, query: int, rule: MissBound) -> None:
        self.query = queries.address(query)
        self.done = self.depth = self.table = self.sets_done = 0

    def reach(self, slot: int, distance: float) -> float:
        return np.floor(distance + 1e-9)

    @step
    def progress(self, slot: np.record, met: Candidates, reach: float, rule: MissBound) -> float:
        tables, hashes = self.positions.shape
        depth, table = self.depth, self.table
        if not rule.adaptive:
            return 1.0 if depth else 0.0
        differs = reach / self.dim
        if differs >= 1:
            return 0.0
        shallower, sets, each = 0.0, 1.0, (1 - differs) ** hashes
        for flipped in range(depth):
            shallower += sets * each
            sets *= (hashes - flipped) / (flipped + 1)
            each *= differs / (1 - differs)
        deeper = shallower + self.sets_done * each
        log_miss = table * math.log(max(1 - deeper - each, 1e-300))
        log_miss += (tables - table) * math.log(max(1 - deeper, 1e-300))
        return log_miss / rule.log_miss

    def next_probes(self, slot: int, reach: float, rule: MissBound, probes: np.ndarray) -> int:
        tables, hashes = self.positions.shape
        count = 0
        size = round_size(self.done, tables)
        while count < size and self.depth <= min(MOST_FLIPS, hashes):
            table, depth = self.table, self.depth
            if depth == 0:
                self.homes[table] = _mixed(self.query, self.positions[table], self.words[table])
            mixed = self.homes[table]
            for place in range(depth):
                mixed ^= self.words[table, self.flips[place]]
            aim(probes[count], table, key_of(mixed), key_of(mixed))
            count += 1
            self.table = (table + 1) % tables
            if table + 1 == tables:
                self.sets_done += 1
                if not _next_set(self.flips, depth, hashes):
                    self.depth, self.sets_done = depth + 1, 0
                    for place in range(len(self.flips)):
                        self.flips[place] = place
        self.done += count
        return count

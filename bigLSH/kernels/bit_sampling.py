"""Keys, probe order and miss probability for sampled bits.

A key is the top of the XOR of one random word for each sampled bit that is set. Probes flip no
sampled bit, then each one, then each two, and so on, in every table before the next depth.
"""

import math
from typing import NamedTuple

import numpy as np

from bigLSH.kernels.btree import ADDRESS, SIZE
from bigLSH.kernels.compiler import inline, kernel, step, with_methods
from bigLSH.kernels.machine import load8
from bigLSH.kernels.postings import key_of, read_rows
from bigLSH.kernels.probing import ADAPTIVE, LOG_MISS, aim, round_size
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.search import HIGH, LOW

MOST_FLIPS = 3
_DONE, _DEPTH, _TABLE, _SETS_DONE = range(4)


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


@with_methods
class BitProber(NamedTuple):
    positions: np.ndarray  # (tables, hashes), drawn with replacement
    words: np.ndarray
    dim: int
    homes: np.ndarray
    flips: np.ndarray
    counters: np.ndarray
    query: np.ndarray  # its address

    def begin(self, queries: Rows, query: int) -> None:
        self.query[0] = queries.address(query)
        self.counters[:] = 0

    def reach(self, distance: float) -> float:
        return np.floor(distance + 1e-9)

    def progress(self, reach: float, hidden: float, rule: np.ndarray) -> float:
        tables, hashes = self.positions.shape
        depth, table = self.counters[_DEPTH], self.counters[_TABLE]
        if not rule[ADAPTIVE]:
            return 1.0 if depth else 0.0
        differs = reach / self.dim
        if differs >= 1:
            return 0.0
        shallower, sets, each = 0.0, 1.0, (1 - differs) ** hashes
        for flipped in range(depth):
            shallower += sets * each
            sets *= (hashes - flipped) / (flipped + 1)
            each *= differs / (1 - differs)
        deeper = shallower + self.counters[_SETS_DONE] * each
        log_miss = table * math.log(max(1 - deeper - each, 1e-300))
        log_miss += (tables - table) * math.log(max(1 - deeper, 1e-300))
        return log_miss / rule[LOG_MISS]

    def next_probes(self, reach: float, rule: np.ndarray, probes: np.ndarray) -> int:
        tables, hashes = self.positions.shape
        counters, count = self.counters, 0
        size = round_size(counters[_DONE], tables)
        while count < size and counters[_DEPTH] <= min(MOST_FLIPS, hashes):
            table, depth = counters[_TABLE], counters[_DEPTH]
            if depth == 0:
                self.homes[table] = _mixed(self.query[0], self.positions[table], self.words[table])
            mixed = self.homes[table]
            for place in range(depth):
                mixed ^= self.words[table, self.flips[place]]
            aim(probes[count], table, key_of(mixed), key_of(mixed))
            count += 1
            counters[_TABLE] = (table + 1) % tables
            if table + 1 == tables:
                counters[_SETS_DONE] += 1
                if not _next_set(self.flips, depth, hashes):
                    counters[_DEPTH], counters[_SETS_DONE] = depth + 1, 0
                    for place in range(len(self.flips)):
                        self.flips[place] = place
        counters[_DONE] += count
        return count

    def sift(
        self, cursor: np.ndarray, probe: np.ndarray, reach: float, rule: np.ndarray, out: np.ndarray
    ) -> tuple[int, int]:
        read = read_rows(cursor[ADDRESS], cursor[SIZE], probe[LOW], probe[HIGH], out)
        return read, read

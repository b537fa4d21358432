"""Keys, probe order and miss probability for MinHash (Broder, 1997).

A key is a series of digits, each a hash of some of the table's minima. A shorter prefix depends
on fewer minima and is one range of keys, so probes widen by dropping digits, table by table,
as in LSH Forest (Bawa, Condie and Ganesan, 2005).
"""

import math

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.keys import KEY_BITS
from bigLSH.kernels.probers.random import MissBound, aim, round_size
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import pointer
from bigLSH.kernels.stages import Prober

_GREATEST = np.uint64(2**64 - 1)


@inline
def mix(word: np.uint64) -> np.uint64:
    """A bijection in which each input bit changes each output bit half the time."""
    word = (word ^ word >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ word >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return word ^ word >> np.uint64(31)


@step
def _minima_of_many(address: int, size: int, seeds: np.ndarray, minima: np.ndarray) -> None:
    """Vector lanes go along the members here, and the minima stay in registers."""
    values, last = pointer(address, np.uint64), len(seeds) - 1
    for a in range(0, len(seeds), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        least_a = least_b = least_c = least_d = _GREATEST
        for j in range(size >> 3):
            value = mix(values[j])
            least_a = min(least_a, mix(value ^ seeds[a]))
            least_b = min(least_b, mix(value ^ seeds[b]))
            least_c = min(least_c, mix(value ^ seeds[c]))
            least_d = min(least_d, mix(value ^ seeds[d]))
        minima[a], minima[b], minima[c], minima[d] = least_a, least_b, least_c, least_d


@step
def _minima(address: int, size: int, seeds: np.ndarray, minima: np.ndarray) -> None:
    values = pointer(address, np.uint64)
    if size >> 3 >= 2 * len(seeds):
        _minima_of_many(address, size, seeds, minima)
        return
    minima[:] = _GREATEST
    for j in range(size >> 3):
        value = mix(values[j])
        for i in range(len(seeds)):
            minima[i] = min(minima[i], mix(value ^ seeds[i]))


@inline
def _key(minima: np.ndarray, digits: int) -> int:
    """Digit d covers the minima from d * k // digits up to the next digit's."""
    key, bits, i = 0, KEY_BITS // digits, 0
    for digit in range(digits):
        mixed = np.uint64(0)
        while (i + 1) * digits <= (digit + 1) * len(minima):
            mixed, i = mix(mixed ^ minima[i]), i + 1
        key = key << bits | int(np.int64(mixed >> np.uint64(64 - bits)))
    return key


@kernel
def minhash_keys(
    points: Rows, seeds: np.ndarray, digits: int, minima: np.ndarray, keys: np.ndarray
) -> None:
    hashes = len(seeds) // len(keys)
    for row in range(keys.shape[1]):
        _minima(points.address(row), points.length(row), seeds, minima)
        for table in range(len(keys)):
            keys[table, row] = _key(minima[table * hashes : (table + 1) * hashes], digits)


class MinHashProber(Prober[MissBound]):
    seeds: np.ndarray  # tables * hashes
    digits: int
    minima: np.ndarray
    homes: np.ndarray
    done: int = 0

    def begin(self, slot: int, queries: Rows, query: int, rule: MissBound) -> None:
        _minima(queries.address(query), queries.length(query), self.seeds, self.minima)
        hashes = len(self.seeds) // len(self.homes)
        for table in range(len(self.homes)):
            self.homes[table] = _key(self.minima[table * hashes :][:hashes], self.digits)
        self.done = 0

    def reach(self, slot: int, distance: float) -> float:
        return min(distance, 1.0)

    @step
    def progress(self, slot: np.record, met: Candidates, reach: float, rule: MissBound) -> float:
        tables = len(self.homes)
        dropped, widened = divmod(self.done, tables)
        if not rule.adaptive:
            return 1.0 if dropped else 0.0
        hashes, log_miss = len(self.seeds) // tables, 0.0
        for count, kept in (
            (widened, self.digits - dropped),
            (tables - widened if dropped else 0, self.digits - dropped + 1),
        ):
            found = (1 - reach) ** (kept * hashes // self.digits)
            log_miss += count * math.log(max(1 - found, 1e-300))
        return log_miss / rule.log_miss

    def next_probes(self, slot: int, reach: float, rule: MissBound, probes: np.ndarray) -> int:
        tables, done = len(self.homes), self.done
        count = min(round_size(min(done, tables - 1), 2 * tables), tables - done % tables)
        if done >= self.digits * tables:
            return 0
        for i in range(count):
            table, loose = done % tables + i, (1 << done // tables * (KEY_BITS // self.digits)) - 1
            aim(probes[i], table, self.homes[table] & ~loose, self.homes[table] | loose)
        self.done += count
        return count

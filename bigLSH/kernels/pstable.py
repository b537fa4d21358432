"""Keys, probe order and miss probability for h(v) = floor((a.v + b) / w).

A key is the top of sum(multiplier * h) over a table's hashes, so a step to the next cell of one
hash adds its multiplier. Cells are probed from most to least likely at the fixed scale w / 4,
over all tables at once. A cell therefore comes after every cell between it and the home cell.
"""

import math
from typing import NamedTuple

import numpy as np

from bigLSH.kernels.btree import ADDRESS, SIZE
from bigLSH.kernels.compiler import inline, kernel, step, with_methods
from bigLSH.kernels.embedding import Embedding, norm
from bigLSH.kernels.heap import entry, heapify, item_of, pop, priority_of, push
from bigLSH.kernels.linear import project_one
from bigLSH.kernels.machine import leading_zeros, trailing_zeros
from bigLSH.kernels.postings import key_of, read_rows
from bigLSH.kernels.probing import ADAPTIVE, LOG_MISS, aim, round_size
from bigLSH.kernels.row_codes import announce_codes, filter_rows
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.search import HIGH, LOW

MOST_PROBES = 1 << 14
MOST_STEPS = 62  # of a table's 2k steps to a next cell, so that a set of them fits one word
_DONE, _WEIGHED, _QUEUED, _NODES = range(4)
_NORM, _WEIGHED_AT = range(2)
_STRETCH = 2  # the rule also says how much reducing dimensions may lengthen a distance


@inline
def _cell(projection: float, offset: float) -> tuple[np.uint64, float]:
    position = min(1e18, max(-1e18, np.float64(projection) + offset))
    cell = np.floor(position)
    return np.uint64(np.int64(cell)), position - cell


@kernel
def pstable_keys(
    projections: np.ndarray, offsets: np.ndarray, multipliers: np.ndarray, keys: np.ndarray
) -> None:
    """keys[table, row], from projections that are already divided by w."""
    tables, hashes = offsets.shape
    for row in range(len(projections)):
        for table in range(tables):
            mixed, own = np.uint64(0), projections[row, table * hashes :]
            for i in range(hashes):
                mixed += multipliers[table, i] * _cell(own[i], offsets[table, i])[0]
            keys[table, row] = key_of(mixed)


@inline
def _tail(cells: float, power: int) -> float:
    """The chance that a standard Cauchy (power 1) or normal (power 2) exceeds `cells`."""
    if power == 1:
        return 0.5 - math.atan(cells) / math.pi
    return 0.5 * math.erfc(cells * math.sqrt(0.5)) if cells < 8 else 0.0


class Walk(NamedTuple):
    """One query's place in the probe order. Step 2i goes down along hash i, and 2i + 1 up."""

    embedded: np.ndarray
    vector: np.ndarray  # `embedded` itself, unless dimensions are reduced
    projections: np.ndarray
    fractions: np.ndarray  # (tables, hashes): the query's place in each cell
    homes: np.ndarray  # (tables,): the sum behind the home cell's key
    steps: np.ndarray  # (tables, 2 * hashes): heap entries (score, step), ascending
    queue: np.ndarray  # heap entries (score, node)
    nodes: np.ndarray  # rows of (table, set of ranks in `steps`)
    probed: np.ndarray  # the nodes probed so far
    at_home: np.ndarray  # (tables,): the chance that a point at the weighed reach is at home
    odds: np.ndarray  # (tables, 2 * hashes): a step's chance over that of staying
    found: np.ndarray  # (tables,): the chance that it is in a probed cell
    spans: np.ndarray
    coldness: np.ndarray
    counters: np.ndarray
    figures: np.ndarray


def new_walk(tables: int, hashes: int, embedded: int, reduced: int, projections: int) -> Walk:
    wide = np.zeros(embedded, np.float32)
    return Walk(
        wide,
        np.zeros(reduced, np.float32) if reduced else wide,
        np.zeros(projections, np.float32),
        np.zeros((tables, hashes)),
        np.zeros(tables, np.uint64),
        np.zeros((tables, 2 * hashes), np.int64),
        np.zeros(tables + 4 * MOST_PROBES + 2, np.int64),
        np.zeros((tables + 4 * MOST_PROBES + 2, 2), np.int64),
        np.zeros(MOST_PROBES, np.int64),
        np.zeros(tables),
        np.zeros((tables, 2 * hashes)),
        np.zeros(tables),
        np.zeros((256, 2), np.int64),
        np.zeros(1, np.int64),
        np.zeros(4, np.int64),
        np.zeros(2),
    )


@step
def _enqueue(walk: Walk, table: int, ranks: int, score: float) -> None:
    node = walk.counters[_NODES]
    walk.nodes[node, 0], walk.nodes[node, 1] = table, ranks
    push(walk.queue, walk.counters[_QUEUED], entry(score, node))
    walk.counters[_NODES] += 1
    walk.counters[_QUEUED] += 1


@step
def _rank_steps(walk: Walk, step_scores: np.ndarray) -> None:
    tables, hashes = walk.fractions.shape
    for table in range(tables):
        unsorted = walk.probed[-2 * hashes :]
        for i in range(hashes):
            place = min(int(walk.fractions[table, i] * len(step_scores)), len(step_scores) - 1)
            unsorted[2 * i] = entry(step_scores[place], 2 * i)
            unsorted[2 * i + 1] = entry(step_scores[len(step_scores) - 1 - place], 2 * i + 1)
        heapify(unsorted, 2 * hashes)
        for rank in range(2 * hashes):
            walk.steps[table, rank] = pop(unsorted, 2 * hashes - rank)
        _enqueue(walk, table, 1, priority_of(walk.steps[table, 0]))


@step
def _next_node(walk: Walk) -> int:
    """The likeliest set of steps not yet probed, or -1. Each set has one parent (Lv et al.)."""
    while walk.counters[_QUEUED] and walk.counters[_NODES] + 2 <= len(walk.nodes):
        packed = pop(walk.queue, walk.counters[_QUEUED])
        walk.counters[_QUEUED] -= 1
        node, score = item_of(packed), priority_of(packed)
        table, ranks = walk.nodes[node, 0], walk.nodes[node, 1]
        steps, last = walk.steps[table], 63 - leading_zeros(ranks)
        if last + 1 < min(len(steps), MOST_STEPS):
            added = score + priority_of(steps[last + 1])
            _enqueue(walk, table, ranks | 2 << last, added)
            _enqueue(walk, table, ranks ^ 3 << last, added - priority_of(steps[last]))
        if not _steps_both_ways(steps, ranks):
            return node
    return -1


@inline
def _steps_both_ways(steps: np.ndarray, ranks: int) -> bool:
    while ranks:
        opposite = item_of(steps[trailing_zeros(ranks)]) ^ 1
        ranks &= ranks - 1
        others = ranks
        while others:
            if item_of(steps[trailing_zeros(others)]) == opposite:
                return True
            others &= others - 1
    return False


@step
def _weigh(walk: Walk, cells: float, power: int) -> float:
    """ln of the chance that a point 1 / `cells` cell widths away is in no probed cell."""
    tables, hashes = walk.fractions.shape
    for probe in range(walk.counters[_WEIGHED], walk.counters[_DONE]):
        if probe < tables:
            chance = 1.0
            for i in range(hashes):
                place = walk.fractions[probe, i]
                down, up = _tail(place * cells, power), _tail((1 - place) * cells, power)
                stay = max(1 - down - up, 1e-300)
                walk.odds[probe, 2 * i] = (down - _tail((1 + place) * cells, power)) / stay
                walk.odds[probe, 2 * i + 1] = (up - _tail((2 - place) * cells, power)) / stay
                chance *= stay
            walk.at_home[probe] = walk.found[probe] = chance
        else:
            node = walk.probed[probe - tables]
            table, ranks = walk.nodes[node, 0], walk.nodes[node, 1]
            chance = walk.at_home[table]
            while ranks:
                chance *= walk.odds[table, item_of(walk.steps[table, trailing_zeros(ranks)])]
                ranks &= ranks - 1
            walk.found[table] += chance
    walk.counters[_WEIGHED] = walk.counters[_DONE]
    log_miss = 0.0
    for table in range(min(tables, walk.counters[_DONE])):
        log_miss += math.log(max(1 - walk.found[table], 1e-300))
    return log_miss


@with_methods
class PStableProber(NamedTuple):
    embedding: Embedding
    reducer: np.ndarray  # panels; none if dimensions are not reduced
    panels: np.ndarray  # a / w
    offsets: np.ndarray
    multipliers: np.ndarray
    step_scores: np.ndarray  # -ln(odds) of a step at the scale w / 4, by distance to the wall
    width: float
    power: int
    codes: np.ndarray
    walk: Walk

    def begin(self, queries: Rows, query: int) -> None:
        walk = self.walk
        queries.visit(query, self.embedding, walk.embedded)
        project_one(walk.embedded, self.reducer, walk.vector)
        project_one(walk.vector, self.panels, walk.projections)
        tables, hashes = self.offsets.shape
        for table in range(tables):
            mixed = np.uint64(0)
            for i in range(hashes):
                cell, fraction = _cell(walk.projections[table * hashes + i], self.offsets[table, i])
                mixed += self.multipliers[table, i] * cell
                walk.fractions[table, i] = fraction
            walk.homes[table] = mixed
        walk.counters[:] = 0
        walk.figures[_NORM] = norm(walk.embedded, self.power)
        walk.figures[_WEIGHED_AT] = math.inf

    def reach(self, distance: float) -> float:
        return self.embedding.stretch(distance, self.walk.figures[_NORM])

    def progress(self, reach: float, hidden: float, rule: np.ndarray) -> float:
        walk = self.walk
        if not rule[ADAPTIVE]:
            return walk.counters[_DONE] / len(walk.homes)
        if reach == math.inf:
            return 0.0
        # Weights for a slightly longer reach overstate the miss, and save weighing afresh.
        if reach < 0.99 * walk.figures[_WEIGHED_AT]:
            walk.figures[_WEIGHED_AT] = reach
            walk.counters[_WEIGHED] = 0
        cells = self.width / max(walk.figures[_WEIGHED_AT] * rule[_STRETCH], 1e-30)
        return _weigh(walk, cells, self.power) / rule[LOG_MISS]

    def next_probes(self, reach: float, rule: np.ndarray, probes: np.ndarray) -> int:
        walk, tables = self.walk, len(self.offsets)
        done = walk.counters[_DONE]
        if done == tables:
            _rank_steps(walk, self.step_scores)
        count = 0
        while count < round_size(done, tables) and done + count < tables + MOST_PROBES:
            table = done + count
            if table < tables:
                mixed = walk.homes[table]
            else:
                node = _next_node(walk)
                if node < 0:
                    break
                walk.probed[done + count - tables] = node
                table, ranks = walk.nodes[node, 0], walk.nodes[node, 1]
                mixed = walk.homes[table]
                while ranks:
                    taken = item_of(walk.steps[table, trailing_zeros(ranks)])
                    multiplier = self.multipliers[table, taken >> 1]
                    mixed = mixed + multiplier if taken & 1 else mixed - multiplier
                    ranks &= ranks - 1
            aim(probes[count], table, key_of(mixed), key_of(mixed))
            count += 1
        walk.counters[_DONE] += count
        return count

    def sift(
        self, cursor: np.ndarray, probe: np.ndarray, reach: float, rule: np.ndarray, out: np.ndarray
    ) -> tuple[int, int]:
        walk = self.walk
        read = read_rows(cursor[ADDRESS], cursor[SIZE], probe[LOW], probe[HIGH], out)
        if read <= 0 or not rule[ADAPTIVE]:
            return read, read
        announce_codes(self.codes, out[:read], walk.spans, walk.coldness)
        kept = filter_rows(self.codes, walk.vector, self.power, reach * rule[_STRETCH], out, read)
        for i in range(kept if rule[_STRETCH] > 1 else 0):
            out[i] = entry(priority_of(out[i]) / rule[_STRETCH], item_of(out[i]))
        return read, kept

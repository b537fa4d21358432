"""Keys, probe order and miss probability for h(v) = floor((a.v + b) / w) (Datar et al., 2004).

A key is the top of sum(multiplier * h) over a table's hashes, so a step to the next cell of one
hash adds its multiplier. Cells are probed from most to least likely at the fixed scale w / 4,
over all tables at once. A cell therefore comes after every cell between it and the home cell.
"""

import math

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.heap import entry, heapify, item_of, pop, priority_of, push
from bigLSH.kernels.keys import key_of
from bigLSH.kernels.linear import project_one
from bigLSH.kernels.probers.random import MissBound, aim, round_size
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import address_of, leading_zeros, trailing_zeros
from bigLSH.kernels.simd.structs import Struct
from bigLSH.kernels.spaces import PLACED, Space
from bigLSH.kernels.stages import Prober

MOST_PROBES = 1 << 14
MOST_STEPS = 62  # of a table's 2k steps to a next cell, so that a set of them fits one word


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


class ProbeState(Struct):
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
    placed: np.ndarray
    done: int = 0
    queued: int = 0
    made: int = 0  # nodes
    weighed: int = 0  # the probes that `found` counts
    weighed_at: float = math.inf


def new_state(
    tables: int, hashes: int, embedded: int, reduced: int, projections: int
) -> ProbeState:
    wide = np.zeros(embedded, np.float32)
    return ProbeState(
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
        np.zeros(1, PLACED),
    )


@step
def _enqueue(state: ProbeState, table: int, ranks: int, score: float) -> None:
    node = state.made
    state.nodes[node, 0], state.nodes[node, 1] = table, ranks
    push(state.queue, state.queued, entry(score, node))
    state.made += 1
    state.queued += 1


@step
def _rank_steps(state: ProbeState, step_scores: np.ndarray) -> None:
    tables, hashes = state.fractions.shape
    for table in range(tables):
        unsorted = state.probed[-2 * hashes :]
        for i in range(hashes):
            place = min(int(state.fractions[table, i] * len(step_scores)), len(step_scores) - 1)
            unsorted[2 * i] = entry(step_scores[place], 2 * i)
            unsorted[2 * i + 1] = entry(step_scores[len(step_scores) - 1 - place], 2 * i + 1)
        heapify(unsorted, 2 * hashes)
        for rank in range(2 * hashes):
            state.steps[table, rank] = pop(unsorted, 2 * hashes - rank)
        _enqueue(state, table, 1, priority_of(state.steps[table, 0]))


@step
def _next_node(state: ProbeState) -> int:
    """The likeliest set of steps not yet probed, or -1. Each has one parent (Lv et al., 2007)."""
    while state.queued and state.made + 2 <= len(state.nodes):
        packed = pop(state.queue, state.queued)
        state.queued -= 1
        node, score = item_of(packed), priority_of(packed)
        table, ranks = state.nodes[node, 0], state.nodes[node, 1]
        steps, last = state.steps[table], 63 - leading_zeros(ranks)
        if last + 1 < min(len(steps), MOST_STEPS):
            added = score + priority_of(steps[last + 1])
            _enqueue(state, table, ranks | 2 << last, added)
            _enqueue(state, table, ranks ^ 3 << last, added - priority_of(steps[last]))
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
def _weigh(state: ProbeState, cells: float, power: int) -> float:
    """ln of the chance that a point 1 / `cells` cell widths away is in no probed cell."""
    tables, hashes = state.fractions.shape
    for probe in range(state.weighed, state.done):
        if probe < tables:
            chance = 1.0
            for i in range(hashes):
                place = state.fractions[probe, i]
                down, up = _tail(place * cells, power), _tail((1 - place) * cells, power)
                stay = max(1 - down - up, 1e-300)
                state.odds[probe, 2 * i] = (down - _tail((1 + place) * cells, power)) / stay
                state.odds[probe, 2 * i + 1] = (up - _tail((2 - place) * cells, power)) / stay
                chance *= stay
            state.at_home[probe] = state.found[probe] = chance
        else:
            node = state.probed[probe - tables]
            table, ranks = state.nodes[node, 0], state.nodes[node, 1]
            chance = state.at_home[table]
            while ranks:
                chance *= state.odds[table, item_of(state.steps[table, trailing_zeros(ranks)])]
                ranks &= ranks - 1
            state.found[table] += chance
    state.weighed = state.done
    log_miss = 0.0
    for table in range(min(tables, state.done)):
        log_miss += math.log(max(1 - state.found[table], 1e-300))
    return log_miss


class PStableProber(Prober[MissBound]):
    space: Space
    reducer: np.ndarray  # panels; none if dimensions are not reduced
    panels: np.ndarray  # a / w
    offsets: np.ndarray
    multipliers: np.ndarray
    step_scores: np.ndarray  # -ln(odds) of a step at the scale w / 4, by distance to the wall
    width: float
    state: ProbeState

    def coded_query(self, slot: int) -> int:
        return address_of(self.state.vector)

    def begin(self, slot: int, queries: Rows, query: int, rule: MissBound) -> None:
        state = self.state
        self.space.place_query(queries, query, state.embedded, state.placed[0])
        project_one(state.embedded, self.reducer, state.vector)
        project_one(state.vector, self.panels, state.projections)
        tables, hashes = self.offsets.shape
        for table in range(tables):
            mixed = np.uint64(0)
            for i in range(hashes):
                cell, fraction = _cell(
                    state.projections[table * hashes + i], self.offsets[table, i]
                )
                mixed += self.multipliers[table, i] * cell
                state.fractions[table, i] = fraction
            state.homes[table] = mixed
        state.done = state.queued = state.made = state.weighed = 0
        state.weighed_at = math.inf

    def reach(self, slot: int, distance: float) -> float:
        return self.space.reach(distance, self.state.placed[0])

    @step
    def progress(self, slot: np.record, met: Candidates, reach: float, rule: MissBound) -> float:
        state = self.state
        if not rule.adaptive:
            return state.done / len(state.homes)
        if reach == math.inf:
            return 0.0
        # Weights for a slightly longer reach overstate the miss, and save weighing afresh.
        if reach < 0.99 * state.weighed_at:
            state.weighed_at = reach
            state.weighed = 0
        cells = self.width / max(state.weighed_at * rule.stretch, 1e-30)
        return _weigh(state, cells, self.space.power) / rule.log_miss

    def next_probes(self, slot: int, reach: float, rule: MissBound, probes: np.ndarray) -> int:
        state, tables = self.state, len(self.offsets)
        done = state.done
        if done == tables:
            _rank_steps(state, self.step_scores)
        count = 0
        while count < round_size(done, tables) and done + count < tables + MOST_PROBES:
            table = done + count
            if table < tables:
                mixed = state.homes[table]
            else:
                node = _next_node(state)
                if node < 0:
                    break
                state.probed[done + count - tables] = node
                table, ranks = state.nodes[node, 0], state.nodes[node, 1]
                mixed = state.homes[table]
                while ranks:
                    taken = item_of(state.steps[table, trailing_zeros(ranks)])
                    multiplier = self.multipliers[table, taken >> 1]
                    mixed = mixed + multiplier if taken & 1 else mixed - multiplier
                    ranks &= ranks - 1
            aim(probes[count], table, key_of(mixed), key_of(mixed))
            count += 1
        state.done += count
        return count

"""The learned family's probe order: home, and then buckets by their keys.

A bucket whose farthest row cannot be in reach is passed over. A query that wants a proof reads the
nearest few, and then sweeps all the rest in key order.
"""

import math

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.linear import dot
from bigLSH.kernels.probers.stop_rule import StopRule
from bigLSH.kernels.rotation import BlockRotation, Mixing
from bigLSH.kernels.routing import NO_BUCKET, Router
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.lanes import LANES, at_most, larger, load, root, smaller, splat, store
from bigLSH.kernels.simd.machine import address_of, trailing_zeros
from bigLSH.kernels.spaces import Space
from bigLSH.kernels.stages import MOST_PROBES, Prober

_BEFORE_SWEEP = 16  # probes
_ROUNDING_ERROR = 5 * 2 / math.sqrt(12)  # five deviations of 2 q.c, for each step and length of c


class LearnedProber(Prober[StopRule]):
    space: Space
    mixing: Mixing
    rotation: BlockRotation
    router: Router
    group_of_panel: np.ndarray
    radii: np.ndarray  # of the rows at home in each bucket
    group_radii: np.ndarray
    spreads: np.ndarray  # what those add to a squared key, at most
    group_spreads: np.ndarray  # the least in each group
    vectors: np.ndarray  # (slots, 2, dim): mixed, and then rotated
    placed: np.ndarray
    states: np.ndarray

    @step
    def mix(self, slot: int, queries: Rows, query: int) -> None:
        mixed = self.vectors[slot, 0]
        mixed[:] = 0
        self.space.place_query(queries, query, mixed, self.placed[slot])
        self.mixing.apply(mixed, self.vectors[slot, 1])

    def begin(self, slot: int, queries: Rows, query: int, rule: StopRule) -> None:
        self.mix(slot, queries, query)
        self.rotation.apply(self.vectors[slot, 0], self.vectors[slot, 1])
        router, state = self.router, self.states[slot]
        group = router.route(slot, self.vectors[slot, 0], rule.proves)
        state.home, state.to_home = router.best[slot, group], math.sqrt(router.nearest[slot, group])
        state.done, state.swept, state.bias, state.most_spread = 0, 0, 0.0, 0.0
        state.norm = math.sqrt(dot(self.vectors[slot, 0], self.vectors[slot, 0]))
        state.home_radius = max(self.radii[state.home], 1e-20)

    def coded_query(self, slot: int) -> int:
        return address_of(self.vectors[slot, 1])

    def reach(self, slot: int, distance: float) -> float:
        return self.space.reach(distance, self.placed[slot])

    def _spread(self, slot: int, whole: float) -> float:
        """What a spread adds to this query's squared keys."""
        return min(self.states[slot].bias * whole, self.states[slot].most_spread)

    def _spreads(self, slot: int, first: int) -> float:
        """The same for a panel."""
        whole, state = load(address_of(self.spreads) + 4 * first), self.states[slot]
        return smaller(whole * splat(state.bias), splat(state.most_spread))

    @step
    def add_spreads(self, slot: int, reach: float) -> None:
        """Turn distances into keys. Spreads count for little if the reach is small.

        None counts for more than the reach, or a few outliers would hide a bucket's dense core.
        """
        router, state = self.router, self.states[slot]
        state.bias = min(1.0, (reach / max(state.to_home, 1e-30)) ** 2)
        state.most_spread = min(reach * reach, 1e36)
        state.to_home = math.sqrt(state.to_home**2 + self._spread(slot, self.spreads[state.home]))
        for group in range(len(self.group_spreads)):
            if router.is_open[slot, group]:
                self._add_spreads_in(slot, group)
            else:
                router.nearest[slot, group] += self._spread(slot, self.group_spreads[group])

    @step
    def _add_spreads_in(self, slot: int, group: int) -> None:
        router, keys = self.router, address_of(self.router.to_buckets[slot])
        for first in range(router.buckets.firsts[group], router.buckets.firsts[group + 1], LANES):
            store(keys + 4 * first, load(keys + 4 * first) + self._spreads(slot, first))
        router.refresh(slot, group)

    @step
    def _open(self, slot: int, group: int, reach: float, rule: StopRule) -> None:
        router = self.router
        if not self._may_reach(slot, group, reach):
            router.nearest[slot, group] = math.inf
        else:
            router.open(slot, self.vectors[slot, 0], group, rule.proves)
            if not rule.proves:
                self._add_spreads_in(slot, group)

    @step
    def _nearest_left(self, slot: int, reach: float, rule: StopRule) -> int:
        """The next bucket to probe, unless the query has gone far enough."""
        router, state = self.router, self.states[slot]
        while True:
            group = router.best_group(slot)
            squared = float(np.float64(router.nearest[slot, group]))
            if squared == math.inf or squared > state.enough * state.enough:
                return NO_BUCKET
            if not router.is_open[slot, group]:
                self._open(slot, group, reach, rule)
                continue
            bucket = router.best[slot, group]
            squared = max(0.0, squared - self._spread(slot, self.spreads[bucket]))
            if not math.sqrt(squared) - self.radii[bucket] > reach:
                return bucket
            router.take(slot, group, bucket)

    def _may_reach(self, slot: int, group: int, reach: float) -> bool:
        return not math.sqrt(self.router.to_groups[slot, group]) - self.group_radii[group] > reach

    def _in_reach(self, slot: int, first: int, reach: float) -> int:
        """A bit for each bucket of a panel that is not yet probed, and may have a row in reach."""
        keys = load(address_of(self.router.to_buckets[slot, first:]))
        centres = root(larger(keys - self._spreads(slot, first), splat(0)))
        return at_most(centres - load(address_of(self.radii[first:])), splat(min(reach, 1e30)))

    @step
    def _sweep(self, slot: int, reach: float, rule: StopRule) -> int:
        """Move on to the next panel that has buckets left to probe, and return those as bits."""
        router, state = self.router, self.states[slot]
        while state.swept < len(self.radii):
            group = self.group_of_panel[state.swept // LANES]
            if not router.is_open[slot, group] and router.nearest[slot, group] < math.inf:
                self._open(slot, group, reach, rule)
            if router.is_open[slot, group]:
                left = self._in_reach(slot, state.swept, reach)
                if left:
                    return left
            state.swept += LANES
        return 0

    def _aim(self, slot: int, bucket: int, reach: float, rule: StopRule, probe: np.record) -> None:
        router, key = self.router, self.router.to_buckets[slot, bucket]
        probe.table, probe.first_key, probe.last_key, probe.to_centre_error = 0, bucket, bucket, 0
        probe.to_centre = key - self._spread(slot, self.spreads[bucket])
        probe.key = math.sqrt(max(0.0, key))
        if rule.proves:  # which has lower bounds
            probe.reach, probe.screened = reach, 0
        else:
            size = router.roundings[slot, self.group_of_panel[bucket // LANES]]
            probe.to_centre_error = (
                _ROUNDING_ERROR * size * math.sqrt(router.buckets.squares[bucket])
            )

    def _is_sweeping(self, slot: int, rule: StopRule) -> bool:
        return rule.proves and self.states[slot].done >= _BEFORE_SWEEP

    @step
    def progress(self, slot: np.record, met: Candidates, reach: float, rule: StopRule) -> float:
        state = self.states[slot.number]
        if slot.probes == 1 and not rule.proves:
            self.add_spreads(slot.number, reach)
        rule.judge(state, slot, met, reach, self.space.unit(reach))
        if self._is_sweeping(slot.number, rule):
            return 0.99 if self._sweep(slot.number, reach, rule) else 1.0
        if self._nearest_left(slot.number, reach, rule) != NO_BUCKET:
            return 0.99
        return 1.0 if state.is_covered or rule.proves else 0.0

    @step
    def next_probes(self, slot: int, reach: float, rule: StopRule, probes: np.ndarray) -> int:
        state, count = self.states[slot], 0
        if self._is_sweeping(slot, rule):
            # Rounds end at round numbers, which keeps the queries of a wave in step.
            end = (state.swept // MOST_PROBES + 1) * MOST_PROBES
            while state.swept < end:
                left = self._sweep(slot, reach, rule)
                if state.swept >= min(end, len(self.radii)):
                    break
                while left:
                    self._aim(slot, state.swept + trailing_zeros(left), reach, rule, probes[count])
                    count, left = count + 1, left & left - 1
                state.swept += LANES
        else:
            while count < min(len(probes), rule.round_size(state.done) if state.done else 1):
                bucket = self._nearest_left(slot, reach, rule) if state.done else state.home
                if bucket == NO_BUCKET:
                    break
                self._aim(slot, bucket, reach, rule, probes[count])
                self.router.take(slot, self.group_of_panel[bucket // LANES], bucket)
                count += 1
        state.done += count
        return count


@kernel
def home_groups(prober: LearnedProber, queries: Rows, first: int, groups: np.ndarray) -> None:
    router = prober.router
    for query in range(len(groups)):
        prober.mix(0, queries, first + query)
        router.groups.measure(prober.vectors[0, 0], 0, False, router.nearest[0])
        groups[query] = router.best_group(0)


@kernel
def evidence_of(
    prober: LearnedProber, queries: Rows, distances: np.ndarray, rule: StopRule, out: np.ndarray
) -> None:
    """What the stop rule sees of queries that have found neighbours at these distances.

    `out` has their gaps, units, isolation and norms.
    """
    for query in range(len(distances)):
        prober.begin(0, queries, query, rule)
        reach = prober.reach(0, distances[query])
        prober.add_spreads(0, reach)
        out[1, query] = prober.space.unit(reach)
        out[0, query] = (prober.states[0].to_home - reach) / max(out[1, query], 1e-30)
        out[2, query] = out[1, query] / prober.states[0].home_radius
        out[3, query] = prober.states[0].norm

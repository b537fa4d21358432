"""When a query on the learned family has probed enough.

A bucket's key is a distance that stands for its rows': that of its centre, lengthened by their
spread. With R the reach, a query probes every bucket whose key is at most

    max(h, R + g R) + t (s^2 + u / 2) R.

All evidence is from the near rows: those whose codes may be within R. h is the key of the first
bucket that had one, and is taken to be no nearer than it usually is. A row is filed in two buckets,
and s is the share met in only one, so s^2 stands for those met in neither (capture and recapture).
u is how late in the probe order they were met, which shrinks as the yield dries up. Only t is
fitted, and a query unlike all trials has none. docs/learned.md has the reasons.
"""

import math

import numpy as np

from bigLSH.codecs.residuals import CodeFilter
from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.machine import bits_of_float, float_of_bits

# One query's place in the probe order. `to_home` and `enough` are keys; `bias` weighs the spreads.
STATE = np.dtype(
    [
        *((name, "i8") for name in ("home", "done", "swept", "is_covered")),
        *(
            (name, "f8")
            for name in ("to_home", "home_radius", "norm", "enough", "bias", "most_spread")
        ),
    ]
)
# What the trials at one rank showed, for usual queries and then for hard ones: g, t, and the widest
# reach and the least gap that they cover. A reach of many times home's radius is isolated, and a
# query of little norm lies amid all the data. One that is far from home lies where no centre was
# trained, however near its neighbours are.
USUAL_GAP, THRESHOLD, WIDEST, LEAST_GAP = range(4)
HARD, MOST_ISOLATED, LEAST_NORM, FARTHEST_HOME, PARAMETERS = 4, 8, 9, 10, 11
UNREACHED = 1000.0  # the threshold where none gave the recall
RANK_RATIO = 10.0  # the ranks tried are its powers
_EXTRAPOLATION = 2.0  # past the highest rank tried
_NOVEL = 0.2  # of the way from the usual share of later rows to all, beyond a standard error
_HOME_TOLERANCE = 3e-3  # routing rounds the query, so a near-tie may have gone the other way
_NO_KEY = 0x7F800000  # the bits of infinity; those of keys sort as keys do, and in vectors


class StopRule(CodeFilter):
    def round_size(self, done: int) -> int:
        """Short rounds let the reach shrink, and the rule see the yield."""
        return 2 + done // 3

    def judge(
        self, state: np.record, slot: np.record, met: Candidates, reach: float, unit: float
    ) -> None:
        """Say how far to probe, and whether the promise can be made if the query stops there."""
        raise NotImplementedError


class Evidence(StopRule):
    trials: np.ndarray = np.zeros((0, PARAMETERS))  # a row for each rank; a proof needs none
    k: int = 0  # 0 for a radius
    planned_rows: int = 0
    later_share: float = 0.0  # of the live rows, at most: those that came after the plan

    @step
    def _are_novel(self, rows: np.ndarray, edge: np.float32, near: int) -> bool:
        """Whether many more of the near rows than of all rows came after the plan.

        A new topic lies scattered over buckets that were made for others. Once it has its own, it
        is still too small a part of the trials for them to show what it needs.
        """
        usual, later = self.later_share, 0
        for i in range(len(rows)):
            later += (rows[i].coarse <= edge) & (rows[i].row >= self.planned_rows)
        error = math.sqrt(near * usual * (1 - usual))
        return later > near * (usual + _NOVEL * (1 - usual)) + error

    @step
    def judge(
        self, state: np.record, slot: np.record, met: Candidates, reach: float, unit: float
    ) -> None:
        state.enough, state.is_covered = math.inf, False
        if len(self.trials) == 0 or reach == math.inf:
            return
        rows, edge = met.met[slot.first : slot.next], np.float32(reach)
        near = nearer = turns = once = 0
        first = np.int32(_NO_KEY)
        for i in range(len(rows)):
            is_near = rows[i].coarse <= edge
            near, nearer = near + is_near, nearer + (rows[i].fine <= edge)
            turns += rows[i].turn * is_near
            once += rows[i].once * is_near
            first = min(first, bits_of_float(rows[i].key) if is_near else np.int32(_NO_KEY))
        # A few imagined rows keep a query with few real ones from being too sure.
        lateness = (turns + 0.5 * near + state.done) / (state.done * (near + 2))
        doubt = ((once + 2) / (near + 3)) ** 2 + lateness / 2
        rank = self.k if self.k else max(1.0, nearer)
        rank *= 1 + slot.refused / (slot.admitted + 1)
        place = math.log(rank) / math.log(RANK_RATIO)
        last = len(self.trials) - 1
        if rank > _EXTRAPOLATION * RANK_RATIO**last:
            state.enough = 0.0  # no more probes can bring it back among the trials
            return
        below, above = self.trials[min(int(place), last)], self.trials[min(int(place) + 1, last)]
        share, gap = place - int(place), state.to_home - reach
        # No usual trial has most of its near rows masked.
        is_hard = slot.refused > slot.admitted or state.norm < below[LEAST_NORM]
        if self.later_share > 0:
            is_hard |= self._are_novel(rows, edge, near)
        tier = HARD * (is_hard or gap + unit > _between(below, above, FARTHEST_HOME, share))
        while True:
            threshold = _between(below, above, tier + THRESHOLD, share)
            is_seen = unit <= _between(below, above, tier + WIDEST, share)
            is_seen &= gap >= _between(below, above, tier + LEAST_GAP, share) * unit
            if is_seen or tier:
                break
            tier = HARD
        is_seen &= unit <= _between(below, above, MOST_ISOLATED, share) * state.home_radius
        state.is_covered = is_seen and threshold < UNREACHED / 2
        home = state.to_home + _HOME_TOLERANCE * max(0.0, gap)
        home = max(home, float_of_bits(first) if near else 0.0)
        state.enough = max(home, reach + _between(below, above, tier + USUAL_GAP, share) * unit)
        if threshold < UNREACHED / 2:
            state.enough += threshold * doubt * unit


@inline
def _between(below: np.ndarray, above: np.ndarray, figure: int, share: float) -> float:
    return below[figure] + share * (above[figure] - below[figure])

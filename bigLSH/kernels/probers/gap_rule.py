"""Format 1's stop rule for the learned family."""

import math

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.probers.stop_rule import StopRule
from bigLSH.kernels.simd.compiler import step

_HOME_TOLERANCE = 1 + 1e-4  # another CPU may have rounded a stored row the other way


class GapRule(StopRule):
    thresholds: np.ndarray = np.zeros(0)  # at first_reach * reach_ratio^i
    first_reach: float = 1.0
    reach_ratio: float = 2.0

    def round_size(self, done: int) -> int:
        """Format 1's recall counts on the probes by which such long rounds overshoot."""
        return 5 + 2 * done

    def _threshold(self, reach: float) -> float:
        """Linear in the reach below the calibrated range, and quadratic above it."""
        values, relative = self.thresholds, reach / self.first_reach
        if relative <= 1:
            return values[0] * relative
        place = math.log(relative) / math.log(self.reach_ratio)
        if place >= len(values) - 1:
            return values[-1] * math.pow(self.reach_ratio, 2 * (place - len(values) + 1))
        below = int(place)
        return values[below] + (values[below + 1] - values[below]) * (place - below)

    @step
    def judge(
        self, state: np.record, slot: np.record, met: Candidates, reach: float, unit: float
    ) -> None:
        state.enough, state.is_covered = math.inf, True
        if reach < math.inf:
            home, gap = state.to_home**2 * _HOME_TOLERANCE, self._threshold(reach)
            masked = slot.refused / max(1, slot.refused + slot.admitted)
            state.enough = math.sqrt(home + gap + masked * (gap / 2 + max(0.0, reach**2 - home)))

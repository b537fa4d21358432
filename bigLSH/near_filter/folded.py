"""Hamming signatures, in which r changed bits can never change more than a known number.

A fold adds each of a row's bits, modulo 2, into a random bin. Rows too short to gain by folding
keep a random sample of their bits.
"""

import math
from functools import partial, reduce

import numpy as np

from bigLSH.kernels.signatures import fold
from bigLSH.near_filter.design import WORD_BITS, Design, Goal, log_choices, shortest
from bigLSH.near_filter.signer import Layout, Signer
from bigLSH.sets import Points

_MOST_WORDS = 512
_FOLD_COUNTS = (1, 2, 4, 8, 16, 32)
_SAMPLE = 0


class Folded(Signer):
    never_misses = True

    @classmethod
    def plan(cls, goal: Goal, dim: int, far_chance: float) -> Design:
        near, far = _gap(goal, dim)
        if far <= near:
            raise goal.too_narrow(f"lower the radius, since the rows have only {dim} bits")
        best = shortest(partial(_sampled, dim, near, far), -(-dim // WORD_BITS), far_chance)
        assert best is not None  # the largest sample makes no errors
        for folds in (count for count in _FOLD_COUNTS if count == 1 or count * near <= 128):
            most = min(best.words - (best.scale != _SAMPLE), _MOST_WORDS)
            best = shortest(partial(_folded, near, far, folds), most, far_chance) or best
        if best.scale == _SAMPLE and _sample_size(dim, near, far, best.words) == dim:
            raise goal.too_narrow("raise c or the radius, or build an index instead")
        return best

    @property
    def layout(self) -> Layout:
        return "<i4", (-(-self.dim // 8) * 8, max(1, int(self.design.scale)))

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        targets, folds = np.full(self.layout[1], -1, np.int32), int(self.design.scale)
        if folds == _SAMPLE:
            size = _sample_size(self.dim, *_gap(self.goal, self.dim), self.design.words)
            targets[rng.permutation(self.dim)[:size], 0] = np.arange(size)
        else:
            bins = self.bits // folds
            targets[:] = rng.integers(bins, size=targets.shape) + bins * np.arange(folds)
        return targets

    def adopt(self, functions: np.ndarray) -> None:
        if functions.max(initial=0) >= self.bits:  # the kernel writes where they point
            raise ValueError("a bin lies outside the signature")
        super().adopt(functions)

    def sign(self, points: Points) -> np.ndarray:
        out = np.zeros((len(points), self.bits // 8), np.uint8)
        fold(np.array(points, np.uint8, order="C"), self.functions, out)
        return out

    def slack(self, prefix_bits: int) -> int:
        bins = self.bits // max(1, int(self.design.scale))
        return int(self.goal.radius) * math.ceil(prefix_bits / bins)


def _gap(goal: Goal, dim: int) -> tuple[int, int]:
    """The greatest distance that is near, and the least that is far."""
    return int(goal.radius), int(min(goal.c * goal.radius, dim - 1)) + 1


def _sample_size(dim: int, near: int, far: int, words: int) -> int:
    """Leaving out fewer bits than the gap is wide cannot bring a far row near."""
    return min(WORD_BITS * words, dim - (far - near - 1))


def _sampled(dim: int, near: int, far: int, words: int) -> Design:
    """The bits that differ in a sample are hypergeometric."""
    size = _sample_size(dim, near, far, words)
    seen = np.arange(max(0, size - (dim - far)), min(near, size) + 1)
    logs = log_choices(far)[seen] + log_choices(dim - far)[size - seen] - log_choices(dim)[size]
    return Design(words, near, float(np.exp(logs).sum()), _SAMPLE)


def _folded(near: int, far: int, folds: int, words: int) -> Design:
    """The odd bins of a fold walk like Ehrenfest's urn, a step for each bit that differs.

    Two more steps never make few odd bins likelier, so `far` and `far + 1` bound all beyond them.
    """
    bins, threshold, far = WORD_BITS * words // folds, folds * near, min(far, 8 * near + 256)
    odd = np.arange(min(bins, far + 1) + 1)
    chances, falling, worst = (odd == 0).astype(float), odd / bins, 0.0
    for step in range(1, far + 2):
        down = chances * falling
        up, chances = chances - down, np.append(down[1:], 0.0)
        chances[1:] += up[:-1]
        if step >= far:
            total = reduce(np.convolve, [chances[: threshold + 1]] * folds)
            worst = max(worst, float(total[: threshold + 1].sum()))
    return Design(words, threshold, worst, folds)

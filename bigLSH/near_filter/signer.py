"""What turns the points of one metric into signatures."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from bigLSH.metrics import METRICS
from bigLSH.near_filter.design import WORD_BITS, Design, Goal
from bigLSH.sets import Points

Layout = tuple[str, tuple[int, ...]]  # a dtype and a shape


class Signer(ABC):
    never_misses = False

    def __init__(self, goal: Goal, dim: int, design: Design) -> None:
        self.goal, self.dim, self.design = goal, dim, design
        self.bits, self.metric = WORD_BITS * design.words, METRICS[goal.metric]

    @classmethod
    @abstractmethod
    def plan(cls, goal: Goal, dim: int, far_chance: float) -> Design:
        """The shortest signature that a far row passes with at most this chance."""

    @property
    @abstractmethod
    def layout(self) -> Layout:
        """Of the functions."""

    @abstractmethod
    def draw(self, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def sign(self, points: Points) -> np.ndarray:
        """A row of packed bits for each point."""

    @abstractmethod
    def slack(self, prefix_bits: int) -> int:
        """In how many of a signature's first bits a near row must be allowed to differ."""

    def adopt(self, functions: np.ndarray) -> None:
        """Take the functions, drawn or read. `sign` needs them."""
        self.functions = functions

    def unfit(self, points: Points) -> np.ndarray:
        """Which rows are too large for arithmetic to resolve the radius."""
        return np.zeros(len(points), bool)

    @property
    def function_bytes(self) -> int:
        dtype, shape = self.layout
        return np.dtype(dtype).itemsize * math.prod(shape)

    def parts(self, rows: int, size: int) -> Iterator[slice]:
        """Stretches of rows that `sign` works through in about `size` bytes."""
        step = max(1, size // (16 * (self.bits + self.dim)))
        return (slice(start, start + step) for start in range(0, rows, step))

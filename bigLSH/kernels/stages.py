"""What a hash family and a codec each bring to the search loop."""

import math
from typing import Generic, TypeVar

import numpy as np

from bigLSH.kernels.candidates import Candidates
from bigLSH.kernels.heap import priority_of
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.simd.structs import Struct

MOST_PROBES = 256  # for one query in one round
MOST_IN_RECORD = 8192  # postings
BATCH = 64  # of rows that are refined or fetched together


class Rule(Struct):
    """One way to answer a request. A family adds the numbers of its stop rule."""

    probe_cost: float  # estimated nanoseconds
    posting_cost: float
    fetch_cost: float = 0.0
    next_cost: float = math.inf  # of the method that takes over, at last the exact scan
    repeats_rows: bool = True  # whether two probes can yield one row
    estimates: bool = False  # whether codes stand in for exact distances until the end


OwnRule = TypeVar("OwnRule", bound=Rule)


class Prober(Struct, Generic[OwnRule]):
    """A family's probe order and stop rule, with a probe state for each slot of a wave."""

    def begin(self, slot: int, queries: Rows, query: int, rule: OwnRule) -> None:
        raise NotImplementedError

    def coded_query(self, slot: int) -> int:
        """The address of the query in the space of the codes, where there are any."""
        return 0

    def reach(self, slot: int, distance: float) -> float:
        """How far from the query, in the space that is hashed, a row at `distance` can be."""
        raise NotImplementedError

    def progress(self, slot: np.record, met: Candidates, reach: float, rule: OwnRule) -> float:
        """The share of the stop rule that the probes so far meet; 1 or more is all of it."""
        raise NotImplementedError

    def next_probes(self, slot: int, reach: float, rule: OwnRule, probes: np.ndarray) -> int:
        """Write a round of probes, and return how many. With none, the query is passed on."""
        raise NotImplementedError


class Scanner(Struct, Generic[OwnRule]):
    """A codec's reader. The other methods refer to the record that was scanned last."""

    def begin(self, slot: int, query: int) -> None:
        pass

    def scan(
        self,
        query: int,
        probes: np.ndarray,
        place: int,
        reach: float,
        rule: OwnRule,
        passed: np.ndarray,
    ) -> tuple[int, int]:
        """Write heap entries (least reach, place) for the rows of probes[place] in reach.

        Return the postings read, or -1 if the record is damaged, and the entries written.
        """
        raise NotImplementedError

    def prefetch(self, place: int) -> None:
        pass

    def row(self, place: int) -> int:
        return place

    def refine(self, entries: np.ndarray, refined: np.ndarray) -> None:
        """By a finer code, write the least that each entry's reach can be in refined[0], and a
        high estimate of it in refined[1].
        """
        for i in range(len(entries)):
            refined[0, i], refined[1, i] = priority_of(entries[i]), math.inf

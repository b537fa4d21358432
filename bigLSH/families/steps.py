"""A family's long work in steps, between which a write may stop and a later write go on.

The later write makes the same calls again, and is given the outcomes of the steps that were done.
So the calls must depend only on the data and on earlier outcomes. A cost is in nanoseconds.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from bigLSH.resources import map_ahead

Item = TypeVar("Item")
Answer = Callable[..., Any]
Outcome = Sequence[np.ndarray]


class Steps:
    """These run to the end."""

    def once(self, work: Callable[[], Outcome], cost: float = 0.0) -> Outcome:
        """`work` may have steps of its own."""
        return work()

    def map(
        self, work: Callable[[Item], np.ndarray], items: Sequence[Item], threads: int, cost: float
    ) -> Iterable[np.ndarray]:
        """`cost` is that of all the items."""
        return map_ahead(work, items, threads)

    def fold(
        self,
        work: Callable[[Item], Any],
        items: Sequence[Item],
        threads: int,
        cost: float,
        add: Callable[[Any], object],
        totals: Outcome,
    ) -> None:
        """`add` takes what `work` makes of each item, in order, and changes only the `totals`."""
        for made in map_ahead(work, items, threads):
            add(made)

    def answering(self, answer: Answer) -> Answer:
        """The same, with its queries as steps."""
        return answer


UNBROKEN = Steps()

"""The queries that the stop rule is tried on."""

from typing import NamedTuple

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.families.learned.training import is_held_out
from bigLSH.kernels.probers.stop_rule import RANK_RATIO
from bigLSH.metrics import Metric

RANKS = [round(RANK_RATIO**place) for place in range(4)]
MOST_GIVEN = 2000  # queries that one call of `calibrate` adds, and that one calibration uses
# For each rank. A query's recall varies less where it has more neighbours.
_USUAL, _OTHER = np.array([2000, 1200, 240, 60]), np.array([480, 160, 60, 20])
_QUERY_BYTES, _LEAST_ADDED = 16 << 20, 20


class Trials(NamedTuple):
    queries: np.ndarray  # in random order, so that the first few are a sample
    is_usual: bool
    counts: np.ndarray  # how many are tried at each rank
    is_real: bool = True
    is_drifted: bool = False


def draw(
    data: Dataset, metric: Metric, rng: np.random.Generator
) -> tuple[list[Trials], np.ndarray]:
    """Held-out rows first, and then harder sets. Also the rows that stand for queries."""

    def held_out(count: int, first: int) -> np.ndarray:
        rows = data.live_sample(9 * count, rng, first)
        return rng.permutation(rows[is_held_out(rows)])[:count]

    def distinct(rows: np.ndarray) -> np.ndarray:
        """Copies are easy to find, and slow to try, as each trial would meet them all."""
        points = metric.normalised(data.take(rows))
        firsts = np.unique(points.view(f"V{points.strides[0]}"), return_index=True)[1]
        return points[np.sort(firsts)]

    most = min(data.live_rows // 12, max(64, _QUERY_BYTES // (8 * data.schema.values)))
    count, planned = min(most, _USUAL[0]), data.manifest.planned_rows
    # Later rows must not widen what counts as usual, as long as enough earlier ones are left.
    usual = held_out(count * data.manifest.rows // planned, 0)
    usual = (own if 2 * len(own := usual[usual < planned]) >= count else usual)[:count]
    added = held_out(min(most, 2 * _OTHER[0]), planned)
    sets = [Trials(distinct(usual), True, _USUAL)]
    stored = rng.permutation(data.live_sample(min(most, _OTHER[0]), rng))
    for queries in made_up(distinct(stored), rng):
        sets.append(Trials(queries, False, _OTHER, is_real=False))
    if len(added) >= _LEAST_ADDED:
        sets.append(Trials(distinct(added), False, 2 * _OTHER))
        further = along_drift(sets[-1].queries[: _OTHER[0]], sets[0].queries, rng)
        sets.append(Trials(further, False, _OTHER, is_real=False, is_drifted=True))
    if len(given := data.given_queries(MOST_GIVEN)):
        sets.append(Trials(rng.permutation(given), False, _USUAL))
    return sets, np.union1d(usual, added)


def made_up(rows: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Points on a line from each row: beside it, between rows, deep inside the data and outside."""
    another, middle = np.roll(rows, 1, axis=0), rows.mean(axis=0)
    lines = (another, 0.01, 0.2), (another, 0.5, 0.5), (middle, 0.7, 1.0), (middle, -3.0, -0.5)
    shape = len(rows), 1
    return [rows + rng.uniform(low, high, shape) * (end - rows) for end, low, high in lines]


def along_drift(added: np.ndarray, usual: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Added rows, moved on by up to the data's spread in the direction in which they have come.

    That is where the centres misjudge their rows most, and under dot any query may point there.
    """
    drift = added.mean(axis=0) - usual.mean(axis=0)
    spread = np.median(np.linalg.norm(usual - usual.mean(axis=0), axis=1))
    return added + rng.random((len(added), 1)) * drift * (
        spread / max(np.linalg.norm(drift), 1e-300)
    )

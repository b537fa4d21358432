"""Print each random family's measured rho = ln p1 / ln p2 beside its theory, as a Markdown table.

A rate is the share of one-hash tables in which the family's own keys agree, for one query and a
point at r, or at c * r.
"""

import argparse
import math
from typing import Any

import numpy as np

from bigLSH.families import FAMILIES
from bigLSH.families.base import Sample
from bigLSH.sets import Points, Sets
from bigLSH.settings import MOST_TABLES, Settings

DIM, BITS, MEMBERS = 32, 128, 200
NO_ROWS: Any = None  # a random family reads none
CASES = [
    ("e2lsh", "euclidean", 1),
    ("cauchy", "manhattan", 1),
    ("bitsampling", "hamming", 6),
    ("minhash", "jaccard", 0.2),
    *((family, "cosine", r) for r in (0.05, 0.25, 0.5) for family in ("e2lsh", "crosspolytope")),
]


def points_at(metric: str, distances: np.ndarray) -> Points:
    """A point at each distance from the first, whose own distance is 0."""
    if metric == "hamming":
        return np.packbits(np.arange(BITS) < distances[:, None], axis=1)
    if metric == "jaccard":
        sets = [np.arange(round(MEMBERS * distance), MEMBERS) for distance in distances]
        return Sets(np.concatenate(sets), np.cumsum([0, *map(len, sets)]))
    along, across = np.linalg.qr(np.random.default_rng(0).standard_normal((DIM, 2)))[0].T
    if metric == "cosine":
        angles = np.arccos(1 - distances)
        return np.outer(np.cos(angles), along) + np.outer(np.sin(angles), across)
    return np.outer(distances, along / np.linalg.norm(along, 1 if metric == "manhattan" else 2))


def measure(name: str, metric: str, radius: float, c: float, draws: int) -> list[str]:
    settings = Settings(metric, radius=radius, c=c, n_tables=MOST_TABLES, hashes_per_table=1)
    points = points_at(metric, np.array([0, radius, c * radius]))
    sample = Sample(points, len(points), {"hamming": BITS, "jaccard": None}.get(metric, DIM))
    kind, rng, rates = FAMILIES[name], np.random.default_rng(1), np.zeros(2)
    plan = kind.make_plan(sample, settings)
    for _ in range(draws):
        arrays = kind(settings, sample.dim, plan, {}).fit(sample, NO_ROWS, rng, 1)
        keys = kind(settings, sample.dim, plan, arrays).hash(points).keys
        rates += (keys[:, 1:] == keys[:, :1]).mean(axis=0) / draws
    figures = *rates, math.log(rates[0]) / math.log(rates[1]), plan["rho"]
    return [f"`{name}`", metric, f"{radius:g}", *(f"{figure:.3f}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-c", type=float, default=2.0)
    parser.add_argument("--draws", type=int, default=128, help=f"of {MOST_TABLES} hashes each")
    arguments = parser.parse_args()
    print("| family | metric | r | p1 | p2 | measured rho | rho by theory |")
    print("|---|---|---|---|---|---|---|")
    for case in CASES:
        print(f"| {' | '.join(measure(*case, arguments.c, arguments.draws))} |", flush=True)


if __name__ == "__main__":
    main()

"""Text to verified pairs with datasketch and rensa, on one thread."""

import os
from collections.abc import Callable, Iterable

import numpy as np

from bench.shingles import TOLERANCE, shingles

Join = Callable[[list[str], float, int, int], np.ndarray]


def _verified(sets: list[set[str]], candidates: Iterable[list[int]], radius: float) -> np.ndarray:
    pairs = []
    for row, others in enumerate(candidates):
        for other in others:
            if other > row:
                overlap = len(sets[row] & sets[other])
                if (
                    1 - overlap / (len(sets[row]) + len(sets[other]) - overlap)
                    <= radius + TOLERANCE
                ):
                    pairs.append((row, other))
    return np.array(pairs, np.int64).reshape(-1, 2)


def datasketch_pairs(lines: list[str], radius: float, bands: int, band_rows: int) -> np.ndarray:
    from datasketch import MinHash, MinHashLSH
    from xxhash import xxh32_intdigest

    sets = list(map(shingles, lines))
    sketches = MinHash.bulk(
        (map(str.encode, tokens) for tokens in sets),
        num_perm=bands * band_rows,
        hashfunc=xxh32_intdigest,  # several times faster than its default, SHA-1
    )
    tables = MinHashLSH(num_perm=bands * band_rows, params=(bands, band_rows))
    for row, sketch in enumerate(sketches):
        tables.insert(row, sketch, check_duplication=False)
    return _verified(sets, map(tables.query, sketches), radius)


def rensa_pairs(lines: list[str], radius: float, bands: int, band_rows: int) -> np.ndarray:
    os.environ["RAYON_NUM_THREADS"] = "1"
    from rensa import RMinHash, RMinHashLSH

    sets = list(map(shingles, lines))
    sketches = RMinHash.from_token_sets(sets, bands * band_rows, 0)
    tables = RMinHashLSH(1 - radius, bands * band_rows, bands)
    tables.insert_many(sketches)
    return _verified(sets, tables.query_all(sketches), radius)


def least_bands(distances: np.ndarray, band_rows: int, recall: float) -> int:
    """The fewest bands expected to find this share of pairs at these distances."""
    missed, bands = 1 - (1 - distances) ** band_rows, 2
    while (missed**bands).mean() > 1 - recall:
        bands += 1
    return bands


JOINS: dict[str, Join] = {"datasketch": datasketch_pairs, "rensa": rensa_pairs}

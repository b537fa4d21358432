"""From gzipped JSON Lines to the kept lines with rensa or FastSketchLSH, on one thread.

Neither library reads, shingles or verifies. Here NumPy hashes the shingles, which is many times
as fast as giving them strings, and only the rows that have candidates are sorted and compared.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from isal import igzip

from bench.shingles import SHINGLE, TOLERANCE

Candidates = Sequence[Iterable[int]]
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def read(files: Sequence[Path]) -> tuple[list[bytes], list[str]]:
    lines = []
    for file in files:
        lines += igzip.decompress(file.read_bytes()).splitlines(keepends=True)
    return lines, [json.loads(line)["text"] for line in lines]


def hashed(text: str) -> np.ndarray:
    """Its shingles, with repeats."""
    units = np.frombuffer(text.ljust(SHINGLE).encode("utf-32-le"), np.uint32).astype(np.uint64)
    count = len(units) - SHINGLE + 1
    hashes = units[:count] * _FACTOR
    for place in range(1, SHINGLE):
        hashes += units[place : place + count]
        hashes *= _FACTOR
    hashes ^= hashes >> np.uint64(32)
    return hashes


def _distinct(hashes: np.ndarray) -> np.ndarray:
    hashes = np.sort(hashes)
    return hashes[np.r_[True, hashes[1:] != hashes[:-1]]]


def _is_near(a: np.ndarray, b: np.ndarray, radius: float) -> bool:
    if min(len(a), len(b)) < (1 - radius - TOLERANCE) * max(len(a), len(b)):
        return False
    merged = np.concatenate([a, b])
    merged.sort(kind="stable")  # which merges the two runs
    shared = np.count_nonzero(merged[1:] == merged[:-1])
    return bool(1 - shared / (len(merged) - shared) <= radius + TOLERANCE)


def _whole(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return hashes, np.array([0, len(hashes)], np.uint64)


def _rensa(sets: list[np.ndarray], bands: int, band_rows: int) -> Candidates:
    """Its own tables give no candidates for sketches of hashes."""
    os.environ["RAYON_NUM_THREADS"] = "1"
    from rensa import RMinHash

    buckets: dict[tuple[int, ...], list[int]] = defaultdict(list)
    candidates, size = [], bands * band_rows
    for row, own in enumerate(sets):
        [sketch] = RMinHash.digest_matrix_from_flat_token_hashes(*_whole(own), size, 0).to_rows()
        met = [buckets[at, *sketch[at : at + band_rows]] for at in range(0, size, band_rows)]
        candidates.append(set().union(*met))
        for bucket in met:
            bucket.append(row)
    return candidates


def _fast_sketch(sets: list[np.ndarray], bands: int, band_rows: int) -> Candidates:
    from FastSketchLSH import LSH, FastSimilaritySketch

    sketch = FastSimilaritySketch(bands * band_rows).batch_csr
    sketches = np.vstack([sketch(*_whole(own), prehashed=True, num_threads=1) for own in sets])
    tables = LSH(bands * band_rows, bands, num_threads=1)
    tables.insert(sketches)
    return tables.query(sketches)


PEERS: dict[str, Callable[..., Candidates]] = {"rensa": _rensa, "FastSketchLSH": _fast_sketch}


def keep(name: str, sets: list[np.ndarray], radius: float, banding: tuple[int, int]) -> np.ndarray:
    """A row is dropped if an earlier candidate that is kept lies within the radius."""
    kept, members = np.ones(len(sets), bool), cache(lambda row: _distinct(sets[row]))
    for row, others in enumerate(PEERS[name](sets, *banding)):
        kept[row] = not any(
            np.array_equal(sets[row], sets[other]) or _is_near(members(row), members(other), radius)
            for other in others
            if other < row and kept[other]
        )
    return kept


def clean(name: str, files: list[Path], out: Path, radius: float, banding: tuple[int, int]) -> None:
    lines, texts = read(files)
    kept = keep(name, list(map(hashed, texts)), radius, banding)
    with out.open("wb") as file:
        file.writelines(line for line, stays in zip(lines, kept, strict=True) if stays)
        file.flush()
        os.fsync(file.fileno())

"""Write one tiny index of each family, in the current format, for later releases to open.

Run it once for each new format version, and never over a released one.
"""

import json
from pathlib import Path

import numpy as np

import bigLSH
from bigLSH.store.manifest import FORMAT_VERSION

FOLDER = Path(__file__).parent.parent / "tests" / "released" / f"format-{FORMAT_VERSION}"
ADDED = 140  # enough for a second segment


def make(family: str, points: list, ids: list, dtype: str | None = None, **options: object) -> None:
    def part(rows: slice) -> object:
        return np.array(points[rows], dtype) if dtype else points[rows]

    path, first, rest = FOLDER / family, slice(-ADDED), slice(-ADDED, None)
    bigLSH.build(part(first), path, ids=ids[first], family=family, **options)
    with bigLSH.open(path, "r+") as index:
        index.add(part(rest), ids[rest])
        index.delete(ids[:3])
    (FOLDER / f"{family}.json").write_text(json.dumps({"ids": ids[3:], "points": points[3:]}))


def main() -> None:
    FOLDER.mkdir(parents=True)
    rng = np.random.default_rng(0)
    vectors = rng.integers(-100, 100, (1200, 8)).tolist()
    few, numbers, small = vectors[:500], list(range(500)), {"n_tables": 2}
    words = [" ".join(f"{word:x}" for word in row) for row in rng.integers(4096, size=(500, 3))]
    make("learned", vectors, list(range(1200)), "float32")
    make("e2lsh", few, [f"né {row}" for row in numbers], "float16", radius=5, **small)
    make("crosspolytope", few, numbers, "float64", metric="cosine", radius=0.01, **small)
    make("cauchy", few, numbers[::-1], "int8", metric="manhattan", radius=9, **small)
    bits = rng.integers(2, size=(500, 45)).tolist()
    make("bitsampling", bits, numbers, "uint8", metric="hamming", radius=2, **small)
    make("minhash", words, numbers, metric="jaccard", shingle=4, radius=0.1, **small)
    bigLSH.NearFilter.build(np.array(vectors[3:], "float32"), radius=1, c=8).save(FOLDER / "filter")


if __name__ == "__main__":
    main()

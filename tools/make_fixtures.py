"""Write indexes and a filter in the current format, and freeze their answers, for later releases.

Run it with the code that is to be released. What exists already is never written again.
"""

import gzip
import json
import tarfile
import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client

import bigLSH
from bigLSH.store.manifest import FORMAT_VERSION

FOLDER = Path(__file__).parent.parent / "tests" / "released" / f"format-{FORMAT_VERSION}"
ARCHIVE = FOLDER / "routed.tar.xz"
ADDED = 140  # enough for a second segment
QUERIES = 300
PROVED = ("e2lsh", "crosspolytope", "cauchy", "bitsampling", "minhash")


def make(family: str, points: list, ids: list, dtype: str | None = None, **options: object) -> None:
    def part(rows: slice) -> object:
        return np.array(points[rows], dtype) if dtype else points[rows]

    path, first, rest = FOLDER / family, slice(-ADDED), slice(-ADDED, None)
    bigLSH.build(part(first), path, ids=ids[first], family=family, **options)
    with bigLSH.open(path, "r+") as index:
        index.add(part(rest), ids[rest])
        index.delete(ids[:3])
    (FOLDER / f"{family}.json").write_text(json.dumps({"ids": ids[3:], "points": points[3:]}))


def make_one_of_each_family() -> None:
    FOLDER.mkdir(parents=True)
    rng = np.random.default_rng(0)
    vectors = rng.integers(-100, 100, (1200, 8)).tolist()
    few, numbers, small = vectors[:800], list(range(800)), {"n_tables": 2}
    words = [" ".join(f"{word:x}" for word in row) for row in rng.integers(4096, size=(800, 3))]
    make("learned", vectors, list(range(1200)), "float32")
    make("e2lsh", few, [f"né {row}" for row in numbers], "float16", radius=5, **small)
    make("crosspolytope", few, numbers, "float64", metric="cosine", radius=0.01, **small)
    make("cauchy", few, numbers[::-1], "int8", metric="manhattan", radius=9, **small)
    bits = rng.integers(2, size=(800, 45)).tolist()
    make("bitsampling", bits, numbers, "uint8", metric="hamming", radius=2, **small)
    make("minhash", words, numbers, metric="jaccard", shingle=4, radius=0.1, **small)
    bigLSH.NearFilter.build(np.array(vectors[3:], "float32"), radius=1, c=8).save(FOLDER / "filter")


def clustered(rows: int, seed: int) -> np.ndarray:
    """Whole numbers within ±127, which compress well, in 12 dimensions."""
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, sheet = 1.5 * shape.normal(size=(60, 7)), shape.normal(size=(7, 12))
    flat = centres[rng.integers(60, size=rows)] + rng.normal(size=(rows, 7))
    return np.rint(6 * flat @ sheet + rng.normal(size=(rows, 12))).clip(-127, 127)


def as_bytes(points: np.ndarray) -> np.ndarray:
    return (points + 128).astype(np.uint8)


def make_routed(client: Client, work: Path) -> None:
    """Indexes with so many groups of centres that a query must be routed among them."""
    points = clustered(40_000, 1)
    bigLSH.build(as_bytes(points[:37_000]), work / "learned-euclidean")
    with bigLSH.open(work / "learned-euclidean", "r+") as index:
        index.add(as_bytes(np.rint(0.8 * points[0] + 0.2 * points[37_000:])))
        index.add(as_bytes(points[37_000:]))
        assert index._reader.manifest().rebalanced_changes  # some buckets have been split
    points, ids = clustered(33_050, 2).astype(np.float16), [f"é{row}" for row in range(33_050)]
    bigLSH.build(points[:30_000], work / "learned-cosine", ids=ids[:30_000], metric="cosine")
    with bigLSH.open(work / "learned-cosine", "r+") as index:
        for rows in (slice(30_000, 32_800), slice(32_800, 33_000), slice(33_000, None)):
            index.add(points[rows], ids[rows])
        index.delete(ids[::37])
        made = index.info()
        indexed = index._reader.manifest().indexed_rows
    assert made["segments"] == 3 and indexed == 33_000  # the last 50 are in no table
    bigLSH.dask.build(as_bytes(clustered(20_000, 3)), work / "sharded", client=client, shards=2)

    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with tarfile.open(ARCHIVE, "x:xz") as archive:
        for path in sorted(work.iterdir()):
            archive.add(path, path.name, filter=anonymous)


def freeze(name: str, frozen: dict[str, Any]) -> None:
    path = FOLDER / "answers" / f"{name}.json.gz"
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        path.write_bytes(gzip.compress(json.dumps(frozen).encode(), mtime=0))


def answers(index: Any, queries: Any, calls: list[tuple[str, dict]]) -> dict[str, Any]:
    def answer(method: str, keywords: dict, query: Any) -> dict[str, Any]:
        found = getattr(index, method)(query, **keywords)
        return {
            "ids": found.ids.tolist(),
            "distances": found.distances.tolist(),
            "promise": found.promise,
            "stats": {name: int(count) for name, count in found.stats.items()},
        }

    return {
        "rows": len(index),
        "queries": np.asarray(queries).tolist(),
        "calls": [
            {"method": call[0], "keywords": call[1], "answers": [answer(*call, q) for q in queries]}
            for call in calls
        ],
    }


def checksums(ids: np.ndarray, points: np.ndarray) -> dict[str, Any]:
    ids_sum = zlib.crc32(json.dumps(ids.tolist()).encode())
    return {"checksums": {"ids": ids_sum, "points": zlib.crc32(points)}}


def rows_of(*indexes: Any) -> list[np.ndarray]:
    blocks = [block for index in indexes for block in index.items()]
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


def learned_answers(index: Any, queries: np.ndarray) -> dict[str, Any]:
    radius = float(np.median(index.search(queries, 10, recall=1).distances[:, -1]))
    searches = [{"k": 10}, {"k": 10, "recall": 0.8}, {"k": 1, "recall": 0.9}]
    calls = [*(("search", keywords) for keywords in searches), ("within", {"r": radius})]
    return answers(index, queries, calls)


def beside(family: str, points: list, rng: np.random.Generator) -> Any:
    """Queries about one radius from stored rows, which the tables now and then miss."""
    points = points[-QUERIES:]
    if family == "minhash":
        return [text + "x" * (row % 3) for row, text in enumerate(points)]
    if family == "bitsampling":
        return np.array(points) ^ (rng.random((QUERIES, 45)).argsort() < 2)
    spread = {"crosspolytope": 6.0, "e2lsh": 1.5, "cauchy": 1.2, "filter": 1.0, "learned": 20.0}
    return np.round(points + spread[family] * rng.normal(size=(QUERIES, 8)), 2)


def freeze_small() -> None:
    rng = np.random.default_rng(1)

    def queries(family: str, source: str) -> Any:
        return beside(family, json.loads((FOLDER / f"{source}.json").read_text())["points"], rng)

    for family in PROVED:
        index = bigLSH.open(FOLDER / family)
        wider = {"r": 1.25 * index.info()["radius"], "recall": 0.5}
        calls = [("within", {}), ("within", wider), ("near", {"recall": 0.5})]
        freeze(family, answers(index, queries(family, family), calls))
    index, calls = bigLSH.open(FOLDER / "learned"), [("search", {"k": 1, "recall": 0.8})]
    frozen = answers(index, queries("learned", "learned"), [*calls, ("within", {"r": 50})])
    freeze("learned", frozen | checksums(*rows_of(index)))
    asked = queries("filter", "learned")
    said = bigLSH.NearFilter.load(FOLDER / "filter").maybe_near(asked)
    freeze("filter", {"queries": asked.tolist(), "answers": said.tolist()})


def freeze_routed(client: Client, work: Path) -> None:
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(work, filter="data")
    queries = clustered(QUERIES, 4)
    for name, asked in (("learned-euclidean", queries + 128), ("learned-cosine", queries)):
        index = bigLSH.open(work / name)
        freeze(name, learned_answers(index, asked) | checksums(*rows_of(index)))
    shards = [bigLSH.open(path) for path in sorted((work / "sharded").iterdir())]
    frozen = learned_answers(bigLSH.dask.open(work / "sharded", client=client), queries + 128)
    freeze("sharded", frozen | checksums(np.arange(frozen["rows"]), rows_of(*shards)[1]))


def main() -> None:
    if not FOLDER.exists():
        make_one_of_each_family()
    freeze_small()
    cluster = {"n_workers": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with Client(**cluster) as client, tempfile.TemporaryDirectory() as work:
        if not ARCHIVE.exists():
            make_routed(client, Path(work, "made"))
        freeze_routed(client, Path(work, "unpacked"))


if __name__ == "__main__":
    main()

"""`demo`: both kinds of index on made-up data, measured as `eval` would."""

import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import bigLSH
from bigLSH.cli import console, evaluate, process

_DIM, _CLUSTERS, _SPREAD_DIM = 64, 200, 12
_BLOCK_ROWS, _QUERIES, _RADIUS = 10_000, 500, 1.0


def demo(args: Namespace) -> None:
    rng = np.random.default_rng(0)
    rows = next(_points(args.rows))
    rows = rows[rng.integers(len(rows), size=_QUERIES)]
    steps = rng.standard_normal(rows.shape)
    queries = rows + 0.99 * _RADIUS * steps / np.linalg.norm(steps, axis=1, keepdims=True)
    console.emit(f"{args.rows:,} made-up points of dimension {_DIM}; each query lies near one\n")
    with process.removing(Path(tempfile.mkdtemp(prefix="biglsh-demo-"))) as folder:
        console.emit(f"\n== biglsh build --radius {_RADIUS:g}: random hashing, recall proved\n")
        _show(args, folder / "proved", queries, k=1, radius=_RADIUS)
        console.emit("\n== biglsh build: learned hashing, recall measured\n")
        _show(args, folder / "learned", queries, k=10)
    console.emit("\nOn your own data: biglsh build points.npy my.lsh && biglsh eval my.lsh\n")


def _points(rows: int) -> Iterator[np.ndarray]:
    """Clusters that vary in few directions, as embeddings do."""
    rng = np.random.default_rng(1)
    centres = rng.standard_normal((_CLUSTERS, _DIM))
    directions = rng.standard_normal((_SPREAD_DIM, _DIM)) / 6
    for start in range(0, rows, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, rows - start)
        spread = rng.standard_normal((count, _SPREAD_DIM)) @ directions
        yield (centres[rng.integers(_CLUSTERS, size=count)] + spread).astype(np.float32)


def _show(args: Namespace, path: Path, queries: np.ndarray, k: int, **options: Any) -> None:
    started = time.monotonic()
    with bigLSH.build(_points(args.rows), path, progress=False, **options) as index:
        console.emit(f"built in {time.monotonic() - started:.1f} s\n")
        report = bigLSH.evaluate(index, queries, k=k, recall=index.info()["recall"], progress=False)
    evaluate.show_report(report)

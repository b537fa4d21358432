"""Every pair within a radius, on one thread.

Jaccard joins base.txt against datasketch and rensa, from the raw text. Cosine joins an index of
base.npy against NumPy's float32 product alone, with each pair multiplied once.
"""

import gc
from argparse import Namespace
from functools import partial
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

import bigLSH
from bench import indexes, oracle, shingles
from bench.commands.scan import product_seconds
from bench.dataset import Dataset
from bench.peers import faiss_scan, minhash
from bench.report import Report, Row
from bench.system import best_time, timed

SCANNED_ROWS = 10_000


def _our_join(args: Namespace, source: Any, **options: Any) -> tuple[float, np.ndarray]:
    options |= {"metric": args.data.metric, "radius": args.radius, "recall": args.recall}

    def join(rows: Any) -> np.ndarray:
        with (
            indexes.scratch(args.work) as folder,
            bigLSH.build(rows, folder / "index", threads=1, progress=False, **options) as index,
        ):
            blocks = [np.column_stack(block[:2]) for block in index.pairs(args.radius, threads=1)]
        return np.concatenate([np.empty((0, 2), np.int64), *blocks])

    with threadpool_limits(1):
        join(source[: indexes.WARM_UP_ROWS])
        return timed(lambda: join(source))


def _score(name: str, seconds: float, pairs: np.ndarray, truth: np.ndarray) -> Row:
    correct = len(set(map(tuple, pairs.tolist())) & set(map(tuple, truth.tolist())))
    recall, false = correct / max(1, len(truth)), len(pairs) - correct
    return {"join": name, "seconds": seconds, "recall": recall, "false or repeated": false}


def peer_join(data: Dataset, name: str, radius: float, recall: float) -> Row:
    """The peer's fastest banding whose measured recall is enough."""
    lines, truth = shingles.read_lines(data.folder), true_pairs(data, radius)

    def attempt(bands: int, band_rows: int) -> Row:
        gc.disable()  # millions of small sets make the collector most of a peer's time
        seconds, pairs = timed(lambda: minhash.JOINS[name](lines, radius, bands, band_rows))
        gc.enable()
        return _score(f"{name}, {bands} bands of {band_rows}", seconds, pairs, truth)

    def tune() -> tuple[int, int]:
        distances, trials = shingles.ShingleSets(lines).distances(truth), []
        for band_rows in (4, 6, 8):
            bands = minhash.least_bands(distances, band_rows, recall)
            while (trial := attempt(bands, band_rows))["recall"] < recall:
                bands += 1
            trials.append((trial["seconds"], bands, band_rows))
        return min(trials)[1:]

    return attempt(*data.remembered(f"{name}, r={radius}, recall={recall}", tune))


def true_pairs(data: Dataset, radius: float) -> np.ndarray:
    return data.cached_array(
        f"pairs-{radius}",
        lambda: shingles.ShingleSets(shingles.read_lines(data.folder)).pairs(radius),
    )


def _jaccard(args: Namespace, report: Report) -> None:
    data, truth = args.data, true_pairs(args.data, args.radius)
    if not len(truth):
        raise SystemExit(f"no two lines lie within {args.radius}; give a larger --radius")
    lines = shingles.read_lines(data.folder)
    ours = _score("bigLSH", *_our_join(args, lines, shingle=shingles.SHINGLE), truth)
    peer = partial(peer_join, data, radius=args.radius, recall=args.recall)
    rows = [ours, peer("datasketch"), peer("rensa")]
    report.table(f"{len(truth):,} pairs of {len(lines):,} lines within {args.radius}", rows)
    report.at_least("speed / datasketch", rows[1]["seconds"] / ours["seconds"], 5)
    report.at_least("recall", ours["recall"], args.recall, "")
    report.at_most("false or repeated pairs", ours["false or repeated"], 0, "")


def _cosine(args: Namespace, report: Report) -> None:
    data = args.data
    with bigLSH.open(indexes.kept(data), threads=1, progress=False) as own:
        seconds, blocks = best_time(
            lambda: list(own.pairs(args.radius, recall=args.recall)), budget=5
        )
    pairs = np.concatenate([np.column_stack(block[:2]) for block in blocks])
    whole = product_seconds(data.base, data.base[:1000]) * data.rows / 1000 / 2
    sample = np.random.default_rng(0).permutation(data.rows)[:SCANNED_ROWS]
    index, queries = faiss_scan.flat_index(data.base, "cosine"), data.for_peers(data.base[sample])
    offsets, _, others = index.range_search(queries, 1 - args.radius)
    truth = np.column_stack([np.repeat(sample, np.diff(offsets.astype(np.int64))), others])
    truth = np.unique(np.sort(truth[truth[:, 0] != truth[:, 1]], axis=1), axis=0)
    ours = _score("bigLSH", seconds, pairs, truth)
    distances = oracle.distances(data.base[pairs[:, 0]], data.base[pairs[:, 1]], "cosine")
    true = np.unique(pairs[distances <= oracle.with_ties(args.radius)], axis=0)
    ours["false or repeated"] = len(pairs) - len(true)
    name = "NumPy's float32 product, scaled up from 1,000 rows"
    title = f"{len(pairs):,} pairs within {args.radius}; recall on {len(truth):,} sampled pairs"
    report.table(title, [ours, {"join": name, "seconds": whole, "recall": 1.0}])
    report.at_least("speed / the product", whole / seconds, 30)
    report.at_least("recall", ours["recall"], args.recall, "")
    report.at_most("false or repeated pairs", ours["false or repeated"], 0, "")


def run(args: Namespace, report: Report) -> None:
    (_jaccard if args.data.metric == "jaccard" else _cosine)(args, report)

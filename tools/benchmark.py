#!/usr/bin/env python3
"""Measure bigLSH against its targets and its peers. Needs Linux and the `bench` extra.

DATA is a folder of base.npy and queries.npy. It may hold words.npy (harder queries)
and, for Jaccard, base.txt (one text a line).
Peers' indexes, their tuning and exact answers are kept in --work between runs.
"""

import argparse
import os
import platform
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from bench import peers

from bigLSH.resources import thread_count

UNSIGNED_METRICS = ("euclidean", "cosine")
VECTOR_METRICS = (*UNSIGNED_METRICS, "dot")


def some_of(*choices: str, help: str) -> dict[str, Any]:
    return {"nargs": "+", "choices": choices, "default": choices, "help": help}


OPTIONS: dict[str, dict[str, Any]] = {
    "metric": {"choices": VECTOR_METRICS, "default": "euclidean", "help": "the distance"},
    "queries": {"type": int, "default": 1000, "help": "how many queries to use"},
    "recall": {"type": float, "default": 0.9, "help": "the recall to reach"},
    "work": {"type": Path, "default": Path("bench-work"), "help": "a folder on a real disk"},
    "json": {"type": Path, "help": "also save the figures in this file"},
    "radius": {"type": float, "help": "r, in the metric's units"},
    "c": {"type": float, "default": 5.0, "help": "rows beyond c * r are far"},
    "guarantee": {"action": "store_true", "help": "ask for proved recall"},
    "family": {"help": "a hash family other than the metric's own"},
    "memory": {"default": "512MB", "help": "the build's cap"},
    "threads": {"type": int, "default": thread_count(None), "help": "for every build compared"},
    "diskann-python": {"type": Path, "help": "a Python that has diskannpy"},
    "lance": {"action": "store_true", "help": "also run LanceDB"},
    "skip-hnsw": {"action": "store_true", "help": "leave out LanceDB's graph, a slow build"},
    "output": {"type": Path, "default": Path("recall-speed.png"), "help": "the picture"},
    "adds": {"type": int, "default": 100, "help": "how many adds to make"},
    "writes": {"type": int, "default": 20_000, "help": "how many writes the soak makes"},
    "copies": {"type": int, "default": 56, "help": "how many copies, up to 64"},
    "rows": {"type": int, "default": 10_000, "help": "how many rows to lift"},
    "dim": {"type": int, "default": 20_000, "help": "the lifted width"},
    "eps": {"type": float, "default": 0.2, "help": "the distortion allowed"},
    "questions": some_of("1", "10", "100", "1000", "within", "pairs", help="each k, and others"),
    "parts": some_of("built", "sorted", "drift", "topic", help="the indexes to ask"),
    "peers": {
        "nargs": "*",
        "choices": (*peers.IN_RAM, *peers.ON_DISK),
        "help": "if not given, those in RAM, or ScaNN alone under dot",
    },
    "designs": {
        "nargs": "+",
        "default": [
            "n_neighbors=16,n_trees=4,delta=0.1",
            "n_neighbors=12,n_trees=8,leaf_size=128,delta=0.1,progressive_build=True",
        ],
        "help": "PyNNDescent's keywords",
    },
    "recalls": {"type": float, "nargs": "+", "default": [0.9, 0.95], "help": "to reach"},
    "rounds": {"type": int, "default": 7, "help": "how many turns each contender takes"},
    "stream": {"type": int, "default": 10_000, "help": "how many queries make a steady run"},
    "cgroup": {
        "type": Path,
        "help": "a memory cgroup that is yours to make groups in; without one, evict by hand",
    },
    "seed": {"type": int, "nargs": "+", "default": [0], "help": "of the data and of the build"},
    "only": {"nargs": "+", "default": ["*"], "metavar": "NAME", "help": "cases, such as 'dot-*'"},
}
SHARED = ("queries", "work", "json")
PEERS: dict[str, dict[str, Any]] = {
    name: {} for name in ("peers", "threads", "diskann-python", "skip-hnsw")
}
WITHOUT_RECALL = ("peers", "speed", "curve", "recall", "hard", "scan", "neighbours", "templates")

# Each sub-command's summary and its own options, with what it changes in them.
COMMANDS: dict[str, tuple[str, dict[str, dict[str, Any]]]] = {
    "peers": ("build and tune the peers ahead of time", {**PEERS, "recalls": {}}),
    "build": (
        "build time against RaBitQ IVF, memory and size",
        {"radius": {}, "family": {}, "memory": {}, "threads": {}, "rounds": {"default": 2}},
    ),
    "guarantee": (
        "proved `search`, and `near` if given a radius, against a scan",
        {
            "radius": {},
            "family": {"help": "also time these hash tables, such as e2lsh"},
            "rounds": {"default": 5},
            "recall": {"default": 0.95},
            "queries": {"default": 300},
        },
    ),
    "speed": ("warm and cold queries against the peers", {**PEERS, "recalls": {}, "rounds": {}}),
    "limited": (
        "steady queries with a tenth of the index in memory, optionally beside peers",
        {"diskann-python": {}, "lance": {}, "skip-hnsw": {}, "stream": {}, "cgroup": {}},
    ),
    "curve": ("draw recall against queries a second", {**PEERS, "output": {}, "rounds": {}}),
    "recall": (
        "asked against measured recall",
        {"guarantee": {}, "questions": {}, "parts": {}, "queries": {"default": 400}},
    ),
    "hard": (
        "asked against measured recall, on data invented to be hard",
        {
            "only": {},
            "seed": {},
            "guarantee": {},
            "questions": {},
            "rows": {"default": 50_000, "help": "how many rows to build from"},
            "queries": {"default": 200},
        },
    ),
    "growth": ("costs on DATA against LARGER", {"guarantee": {}, "memory": {}, "threads": {}}),
    "adds": ("small adds to DATA against LARGER", {"guarantee": {}, "adds": {}}),
    "upkeep": (
        "stalls, disk, query time and recall under long runs of small writes",
        {
            "parts": some_of(
                "growth", "topic", "daily", "churn", "deletes", "reader", "soak", help="what to run"
            ),
            "family": {},
            "writes": {},
            "metric": {"choices": UNSIGNED_METRICS},
            "queries": {"default": 400},
        },
    ),
    "scale": (
        "an index larger than RAM, from turned copies of SIFT rows",
        {
            "copies": {},
            "stream": {},
            "cgroup": {},
            "guarantee": {},
            "threads": {},
            "memory": {"default": "1GB"},
            "queries": {"default": 100},
            "metric": {"choices": ("euclidean",)},
        },
    ),
    "metric": (
        "planted queries under one metric, against the fastest scan",
        {
            "metric": {"choices": (*UNSIGNED_METRICS, "manhattan", "hamming", "jaccard")},
            "radius": {"required": True},
            "queries": {"default": 500},
            "family": {},
        },
    ),
    "scan": (
        "the exact scan of a batch against NumPy's product, FAISS or SciPy",
        {"metric": {"choices": (*VECTOR_METRICS, "hamming", "jaccard")}},
    ),
    "join": (
        "all pairs within a radius, against datasketch, rensa or NumPy's product",
        {
            "metric": {"choices": ("jaccard", "cosine"), "default": "jaccard"},
            "radius": {"required": True},
            "recall": {"default": 0.95},
        },
    ),
    "pairs": (
        "`pairs` on DATA against LARGER",
        {"radius": {"required": True}, "memory": {}, "threads": {}, "recall": {"default": 0.95}},
    ),
    "neighbours": (
        "the neighbour graph against PyNNDescent",
        {"designs": {}, "threads": {}, "metric": {"choices": UNSIGNED_METRICS}},
    ),
    "dedup": (
        "FILES of texts to the cleaned file, against rensa and FastSketchLSH",
        {"radius": {"default": 0.2}, "recall": {"default": 0.95}, "rounds": {"default": 3}},
    ),
    "templates": (
        "`dedup` of lines from one template, and of ten times as many",
        {"rows": {"default": 8000, "help": "the fewer lines"}},
    ),
    "reduce": (
        "very wide rows with and without dimension reduction",
        {"guarantee": {}, "rows": {}, "dim": {}, "eps": {}, "queries": {"default": 200}},
    ),
    "where": (
        "filtered queries against unfiltered ones, and optionally against LanceDB",
        {
            "lance": {},
            "skip-hnsw": {},
            "recall": {"default": 0.95},
            "queries": {"default": 300},
            "metric": {"choices": UNSIGNED_METRICS},
        },
    ),
    "filter": ("size and error rates of a NearFilter", {"radius": {"required": True}, "c": {}}),
    "startup": ("the costs of a first query and of checked reads", {"guarantee": {}, "rounds": {}}),
    "features": (
        "other types, widths, metrics and k, through the library, the command and Dask",
        {"only": {}, "rows": {"default": 200_000, "help": "of the larger indexes"}},
    ),
    "dask": ("two workers against one, and against direct queries", {}),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, own) in COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=summary,
            formatter_class=argparse.ArgumentDefaultsHelpFormatter,
        )
        shared = [*SHARED] if name in WITHOUT_RECALL else ["recall", *SHARED]
        if "FILES" in summary:
            command.add_argument("files", type=Path, nargs="+", metavar="FILES", help=".jsonl.gz")
        elif name not in ("hard", "templates"):
            shared.insert(0, "metric")
            command.add_argument("data", type=Path, metavar="DATA")
        if "LARGER" in summary:
            command.add_argument("larger", type=Path, metavar="LARGER")
        for option in dict.fromkeys([*own, *shared]):
            command.add_argument(f"--{option}", **OPTIONS[option] | own.get(option, {}))
    return parser.parse_args()


def unleash_blas() -> None:
    """Give every library the CPU's widest instructions. Must run before NumPy is imported.

    FAISS bundles an OpenBLAS that takes CPUs newer than itself for SSE-only ones, at a
    quarter of the speed, so leaving the choice to it would flatter bigLSH.
    """
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    flags = Path("/proc/cpuinfo").read_text().split()
    if "avx2" in flags:
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if "avx512bw" in flags else "Haswell"


def main() -> None:
    args = parse_arguments()
    unleash_blas()
    from bench.dataset import Dataset
    from bench.report import Report

    run: dict[str, Any] = vars(args) | {
        "platform": platform.platform(),
        "cores": thread_count(None),
    }
    for name in {"data", "larger"} & set(run):
        try:
            setattr(args, name, Dataset(run[name], args.metric, args.work, args.queries))
        except OSError as error:
            sys.exit(f"{error.filename}: {error.strerror}")
    report = Report()
    import_module(f"bench.commands.{args.command}").run(args, report)
    report.finish(args.json, run)


if __name__ == "__main__":
    main()

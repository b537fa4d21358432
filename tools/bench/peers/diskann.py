"""Drives diskann_process.py under the Python that has diskannpy."""

import shutil
import subprocess
from pathlib import Path

import numpy as np

from bench.dataset import Dataset
from bench.indexes import scratch
from bench.report import Row
from bench.sweep import K
from bench.system import MB


def _run(python: Path, *arguments: object) -> None:
    script = Path(__file__).with_name("diskann_process.py")
    subprocess.run([python, script, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def built(data: Dataset, python: Path) -> Path:
    folder = data.cache / "diskann"
    if not folder.exists():
        draft = folder.with_suffix(".part")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        _run(python, "build", data.file, data.metric, draft)
        draft.rename(folder)
    return folder


def fastest(data: Dataset, python: Path, target: float) -> Row:
    with scratch(data.cache) as folder:
        np.save(folder / "queries.npy", data.for_peers(data.queries[:300]))
        _run(python, "sweep", built(data, python), folder / "queries.npy", K, folder / "out.npz")
        swept = dict(np.load(folder / "out.npz"))
    for best in np.argsort(swept["seconds"]):
        if (recall := data.recall(swept["ids"][best], K)) >= target:
            return {
                "setting": "DiskANN, complexity={}, beam_width={}".format(*swept["settings"][best]),
                "recall": recall,
                "ms a query": swept["seconds"][best] * 1e3,
                "MB read": swept["read"][best] / MB,
            }
    raise SystemExit(f"no setting of DiskANN reaches recall {target} on {data.name}")

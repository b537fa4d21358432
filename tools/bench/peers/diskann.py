"""Drives diskann_process.py under the Python that has diskannpy."""

import json
import subprocess
import tempfile
import weakref
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.stored import Stored
from bench.sweep import K, Variant, efforts

SCRIPT = Path(__file__).with_name("diskann_process.py")


class Server:
    """A loaded index. With `memory`, it caches as many nodes as fit there beside its codes."""

    def __init__(self, args: Namespace, folder: Path, memory: int = 0) -> None:
        command = [args.diskann_python, SCRIPT, "serve", folder, str(memory)]
        self._data, pipe = args.data, subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
        weakref.finalize(self, self._process.communicate)  # it ends when its input does

    def ask(self, queries: np.ndarray, size: int, beam: int, batched: bool = False) -> Any:
        """`ids`, and the `seconds` and bytes `read` a query, measured on the far side."""
        assert self._process.stdin and self._process.stdout
        with tempfile.NamedTemporaryFile(suffix=".npy") as file:
            np.save(file.name, self._data.for_peers(queries))
            print(
                json.dumps([file.name, K, size, beam, batched]),
                file=self._process.stdin,
                flush=True,
            )
            if not (reply := self._process.stdout.readline()):
                raise SystemExit("DiskANN has stopped; see its message above")
        return json.loads(reply)


def beam_of(variant: Variant) -> int:
    return int(variant.name.rpartition("=")[2])


def variants(args: Namespace) -> list[Variant]:
    data = args.data
    if not args.diskann_python:
        raise SystemExit("DiskANN needs --diskann-python, a Python that has diskannpy")
    if data.metric == "dot":
        raise SystemExit("DiskANN is set up for euclidean and cosine only; leave it out")

    def build(folder: Path) -> float:
        command = [args.diskann_python, SCRIPT, "build", data.file, data.metric, folder]
        return float(subprocess.check_output(command))

    def search(beam: int, server: Server, queries: np.ndarray, size: int) -> Any:
        return server.ask(queries, size, beam)["ids"]

    def cost(beam: int, server: Server, queries: np.ndarray, size: int) -> tuple[float, float]:
        reply = server.ask(queries, size, beam)
        return reply["seconds"], reply["read"]

    index = Stored(data.cache / "DiskANN", partial(Server, args), build)
    return [
        Variant(
            f"DiskANN, beam_width={beam}",
            "complexity",
            efforts(K, 500),
            index,
            partial(search, beam),
            own_cold_cost=partial(cost, beam),
        )
        for beam in (2, 4, 8, 16)
    ]

import socket
from pathlib import Path

import numpy as np
import pytest
from distributed import LocalCluster

import bigLSH
from bigLSH.cli import cluster


@pytest.fixture
def scheduler():
    shape = {"n_workers": 1, "threads_per_worker": 1, "processes": False}
    with LocalCluster(
        host="127.0.0.1", protocol="tcp", dashboard_address="127.0.0.1:0", **shape
    ) as local:
        yield "--scheduler", local.scheduler_address


def test_shards_answer_like_one_index(biglsh, small, scheduler):
    path = Path("sharded").absolute()
    biglsh("build", small.points_file, path, "--shards", 2, *scheduler)
    assert "shard 1" in biglsh("info", path, *scheduler).out
    Path("ids.txt").write_text("1\n200\n")
    for command, *words in (["search"], ["within", "-r", 4], ["search", "--only", "ids.txt"]):
        one = biglsh(command, small.index, small.queries_file, *words).records
        assert biglsh(command, path, small.queries_file, *words, *scheduler).records == one
    records = biglsh("near", path, small.queries_file, "-r", 3, "-c", 1, *scheduler).records
    assert [bool(record["ids"]) for record in records] == list(small.distances.min(axis=1) <= 3)


def test_a_missing_scheduler_is_named(refusal, monkeypatch):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        assert address in refusal("info", "i", "--scheduler", address)


def test_shards_are_changed_and_read(biglsh, small, scheduler):
    path = Path("sharded").absolute()
    biglsh("build", small.points_file, path, "--shards", 2, *scheduler)
    biglsh("build", small.points_file, "one")
    np.save("ids.npy", np.arange(len(np.load(small.queries_file))) * 40)
    for command, *words in (
        ["add", small.queries_file, "-o", "-"],
        ["upsert", small.queries_file, "--ids", "ids.npy"],
        ["delete", "--where", "id BETWEEN 100 AND 250"],
        ["get", 40, 299, 301],
        ["read", 40, 299],
        ["select", "--where", "id = 299"],
    ):
        one = biglsh(command, "one", *words).records
        assert biglsh(command, path, *words, *scheduler).records == one
    for command, *words in (
        ["pairs", "-r", 0],
        ["join", small.queries_file, "-r", 0],
        ["neighbours", "-k", 1, "--where", "id < 40"],
    ):
        one = sorted(map(str, biglsh(command, "one", *words).records))
        assert one and sorted(map(str, biglsh(command, path, *words, *scheduler).records)) == one
    assert biglsh("compact", path, *scheduler).records[0]["rows"] == len(bigLSH.open("one"))

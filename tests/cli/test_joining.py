import csv
from pathlib import Path

import numpy as np
import pyarrow.parquet
from scipy.spatial.distance import cdist

import bigLSH
from bigLSH.memory import Budget
from bigLSH.searching.scratch import Scratch


def test_join_prints_the_ids_of_both_sides(biglsh, small):
    Path("ids.txt").write_text("".join(f"q{i}\n" for i in range(40)))
    expected = [(f"q{a}", b) for a, b in np.argwhere(small.distances <= 4).tolist()]
    biglsh("build", small.queries_file, "other", "--ids", "ids.txt")
    for source in ([small.queries_file, "--ids", "ids.txt"], ["other"]):
        records = biglsh("join", small.index, *source, "-r", 4).records
        assert list(records[0]) == ["source", "id", "distance"]
        assert sorted((own["source"], own["id"]) for own in records) == sorted(expected)


def test_the_source_may_be_an_index_that_has_tables(biglsh, refusal):
    Path("a.txt").write_text("the river rose\na cold front\n")
    Path("b.txt").write_text("prices fall\nthe river rose\n")
    for name in "ab":
        biglsh("build", f"{name}.txt", name, "--shingle", 5)
    assert biglsh("join", "a", "b", "-r", 0.1).records == [{"source": 1, "id": 0, "distance": 0}]
    assert "is inside" in refusal("join", "a", "b", "-r", 0.1, "-o", "b/pairs.csv")
    assert "no file matches" in refusal("join", "a", "c", "-r", 0.1)


def test_join_never_writes_into_its_source(biglsh, refusal, small):
    Path("rows.csv").write_text(",".join(["1.5"] * 16) + "\n")
    assert "would overwrite" in refusal("join", small.index, "rows.csv", "-r", 1, "-o", "rows.csv")
    biglsh("build", "rows.csv", "other")
    assert "is inside" in refusal("join", small.index, "other", "-r", 1, "-o", "other/a.csv")


def test_a_join_keeps_what_outgrows_memory_in_scratch(biglsh, monkeypatch):
    points, folders, file = np.repeat(np.arange(1500.0), 2)[:, None], [], Scratch.file
    monkeypatch.setattr(Budget, "by_row_bytes", 0)
    monkeypatch.setattr(
        Scratch, "file", lambda own, size: folders.append(own._folder) or file(own, size)
    )
    index = bigLSH.build(points, "index", radius=0.1, scratch="built")
    assert sum(len(a) for a, _, _ in index.pairs()) == 1500
    assert len(biglsh("pairs", "index", "--scratch", "given").records) == 1500
    assert list(dict.fromkeys(folder.name for folder in folders)) == ["built", "given"]


def test_neighbours_in_every_format(biglsh, small):
    expected = cdist(small.points, small.points).argsort()[:, 1:4].tolist()
    records = biglsh("neighbours", small.index, "-k", 3).records
    assert list(records[0]) == ["id", "neighbours", "distances"]
    assert {own["id"]: own["neighbours"] for own in records} == dict(enumerate(expected))
    for suffix in ("npz", "parquet", "csv"):
        biglsh("neighbours", small.index, "-k", 3, "-o", f"graph.{suffix}")
    with np.load("graph.npz") as arrays:
        assert arrays["neighbours"][arrays["id"].argsort()].tolist() == expected
    assert pyarrow.parquet.read_table("graph.parquet").to_pylist() == records
    header, *lines = csv.reader(Path("graph.csv").read_text().splitlines())
    assert header == ["id", "rank", "neighbour", "distance"] and len(lines) == 900
    assert all(expected[int(own)][int(rank) - 1] == int(other) for own, rank, other, _ in lines)


def test_neighbours_are_filtered_on_both_sides(biglsh, small):
    Path("only.txt").write_text("3\n8\n")
    records = biglsh("neighbours", small.index, "--only", "only.txt").records
    assert [(own["id"], own["neighbours"]) for own in records] == [(3, [8]), (8, [3])]

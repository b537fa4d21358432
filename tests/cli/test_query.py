import io
import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import bigLSH


def test_search_gives_the_true_neighbours(biglsh, small):
    records = biglsh("search", small.index, small.queries_file, "-k", 3).records
    assert [record["query"] for record in records] == list(range(40))
    assert list(records[0]) == ["query", "ids", "distances", "promise"]
    assert [record["ids"] for record in records] == small.distances.argsort()[:, :3].tolist()
    assert np.allclose([r["distances"] for r in records], np.sort(small.distances)[:, :3])


def test_recall_reaches_the_library(biglsh, large):
    for words, promise in (([], "measured"), (["--recall", 1], "exact")):
        records = biglsh("search", large.index, large.queries_file, *words).records
        assert promise in {record["promise"] for record in records}
    assert [record["ids"] for record in records] == large.distances.argsort()[:, :10].tolist()


@pytest.mark.parametrize("spelling", ["-r", "--r", "--radius"])
def test_within_gives_every_row(biglsh, small, spelling):
    records = biglsh("within", small.index, small.queries_file, spelling, 4).records
    expected = [set(np.flatnonzero(row <= 4).tolist()) for row in small.distances]
    assert [set(record["ids"]) for record in records] == expected
    assert any(expected) and not all(expected)


def test_near_answers_within_c_times_r(biglsh, small):
    words = "-r", 3, "-c", 1.2, "--no-give-up"
    records = biglsh("near", small.index, small.queries_file, *words).records
    for record, row in zip(records, small.distances, strict=True):
        assert all(row[found] <= 3.6 for found in record["ids"])
        assert record["ids"] or row.min() > 3
    assert {len(record["ids"]) for record in records} == {0, 1}


def test_only_and_exclude(biglsh, small):
    Path("only.txt").write_text("5\n7\n9\n")
    np.save("exclude.npy", [7])
    words = "--only", "only.txt", "--exclude", "exclude.npy"
    records = biglsh("search", small.index, small.queries_file, *words).records
    assert {tuple(sorted(record["ids"])) for record in records} == {(5, 9)}


def test_an_empty_only_file_allows_nothing(biglsh, small):
    Path("only.txt").write_text("")
    records = biglsh("search", small.index, small.queries_file, "--only", "only.txt").records
    assert [record["ids"] for record in records] == [[]] * 40


def test_each_query_has_its_own_timeout(biglsh, small, monkeypatch):
    calls, search = [], bigLSH.Index.search

    def spy(self, q, **terms):
        calls.append((len(q), terms["timeout"]))
        return search(self, q, **terms)

    monkeypatch.setattr(bigLSH.Index, "search", spy)
    assert len(biglsh("search", small.index, small.queries_file, "--timeout", 9).records) == 40
    assert set(calls) == {(1, 9)}


def test_queries_are_numbered_across_files_and_batches(biglsh, small, monkeypatch):
    sizes, search = [], bigLSH.Index.search
    monkeypatch.setattr(
        bigLSH.Index, "search", lambda self, q, **k: sizes.append(len(q)) or search(self, q, **k)
    )
    np.savetxt("more.csv", small.points[:50], delimiter=",")
    words = "-k", 300, "--memory", "256MB", "-o", "out.npz"
    biglsh("search", small.index, small.points_file, "more.csv", *words)
    with np.load("out.npz") as found:
        assert found["query"].tolist() == list(range(350))
        assert found["ids"][:, 0].tolist() == [*range(300), *range(50)]
    assert max(sizes) < 300


def test_queries_from_standard_input(biglsh, small, monkeypatch):
    text = json.dumps(small.points[17].tolist()) + "\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert biglsh("search", small.index, "-", "-k", 1).records[0]["ids"] == [17]


def test_bad_queries_are_named(refusal, small):
    queries = small.queries.copy()
    queries[17, 3] = np.nan
    np.save("nan.npy", queries)
    assert "nan.npy, row 17" in refusal("search", small.index, "nan.npy")
    np.save("narrow.npy", queries[:5, :7])
    message = refusal("search", small.index, "narrow.npy")
    assert "7" in message and "16" in message
    assert "-r" in refusal("within", small.index, small.queries_file)


def test_text_queries_are_shingled_like_the_index(biglsh):
    Path("docs.txt").write_text("the quick brown fox\njumps over the dog\n")
    Path("queries.txt").write_text("jumps over the dogs\n")
    biglsh("build", "docs.txt", "i", "--shingle", 5)
    [record] = biglsh("search", "i", "queries.txt", "-k", 1).records
    assert (record["ids"], record["distances"]) == ([1], [pytest.approx(1 / 15)])


@pytest.mark.parametrize(
    ("width", "built", "asked"),
    [
        (13, ["bits.npy"], ["bits.npy"]),
        (13, ["bits.npy"], ["bytes.npy", "--packed"]),
        (16, ["bytes.npy", "--packed"], ["bytes.npy"]),
        (16, ["bytes.npy", "--packed"], ["bits.npy"]),
    ],
)
def test_hamming_queries_in_either_form(biglsh, width, built, asked):
    bits = np.random.default_rng(0).integers(2, size=(9, width), dtype=np.uint8)
    np.save("bits.npy", bits)
    np.save("bytes.npy", np.packbits(bits, axis=1))
    biglsh("build", built[0], "i", "--metric", "hamming", *built[1:])
    records = biglsh("search", "i", *asked).records
    expected = np.sort((bits[:, None] != bits).sum(axis=2))
    assert [record["distances"] for record in records] == expected.tolist()


def test_pairs(biglsh, small):
    distances = np.linalg.norm(small.points[:, None].astype(float) - small.points, axis=2)
    expected = np.argwhere(np.triu(distances <= 3, 1)).tolist()
    records = biglsh("pairs", small.index, "-r", 3, "--recall", 1).records
    assert expected and sorted([record["a"], record["b"]] for record in records) == expected
    assert all(r["distance"] == pytest.approx(distances[r["a"], r["b"]]) for r in records)


@pytest.mark.parametrize("words", [["search", "-k", 1], ["near", "-r", 0], ["within", "-r", 0]])
@pytest.mark.parametrize("ids", [["b", "=a"], [70, 5]])
def test_a_query_files_own_ids_are_printed(biglsh, small, words, ids):
    rows = [{"id": own, "v": small.points[n].tolist()} for own, n in zip(ids, (3, 9), strict=True)]
    Path("q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    ask = partial(biglsh, *words, small.index, "q.jsonl")
    found = [(own["query"], own["query_id"], own["ids"]) for own in ask().records]
    assert found == [(0, ids[0], [3]), (1, ids[1], [9])]
    assert "query_id" not in ask("--id-column", "none").records[0]
    for name in ("a.csv", "a.npz", "a.parquet"):
        ask("-o", name)
    assert (
        Path("a.csv")
        .read_text()
        .startswith(f"query,query_id,rank,id,distance,promise\n0,{ids[0]},1,3,")
    )
    assert np.load("a.npz")["query_id"].tolist() == ids
    assert pq.read_table("a.parquet")["query_id"].to_pylist() == ids

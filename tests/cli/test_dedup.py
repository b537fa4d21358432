import io
import json
import os
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bigLSH

TEXTS = [
    "the quick brown fox jumps over the lazy dog",
    'an entirely different line, with "quotes"',
    "the quick brown fox jumps over the lazy dogs",
]
GROUPS = [(0, True), (1, True), (0, False)]


def groups(outcome):
    return [(record["group"], record["keep"]) for record in outcome.records]


def test_text_is_shingled_and_the_index_removed(biglsh):
    Path("docs.txt").write_text("\n".join(TEXTS))
    outcome = biglsh("dedup", "docs.txt", "--radius", 0.2, "-o", "groups.csv")
    first = outcome.err.splitlines()[0]
    assert "jaccard distance <= 0.2" in first and "similarity >= 0.8" in first
    head, *rows = (line.split(",") for line in Path("groups.csv").read_text().splitlines())
    assert head == ["id", "group", "keep", "distance"]
    assert [",".join(row[:3]) for row in rows] == ["0,0,true", "1,1,true", "2,0,false"]
    assert float(rows[2][3]) == pytest.approx(1 / 40)
    assert sorted(os.listdir()) == ["docs.txt", "groups.csv"]


@pytest.mark.parametrize("words", [[], ["--metric", "jaccard"], ["--column", "text"]])
@pytest.mark.parametrize("more", [{}, {"year": 2020}])
def test_text_in_a_table(biglsh, words, more):
    Path("docs.jsonl").write_text("\n".join(json.dumps({"text": text} | more) for text in TEXTS))
    assert groups(biglsh("dedup", "docs.jsonl", "-r", 0.2, *words)) == GROUPS


@pytest.mark.parametrize("words", [[], ["--metric", "jaccard"], ["--column", "text"]])
@pytest.mark.parametrize("later", [[], ["the river rose"]])
@pytest.mark.parametrize("name", ["docs.csv", "docs.jsonl"])
def test_texts_may_be_empty_in_all_the_first_rows(biglsh, name, later, words):
    table = pd.DataFrame({"text": [""] * 300 + later, "year": 2020})
    is_csv = name.endswith("csv")
    Path(name).write_text(
        table.to_csv(index=False) if is_csv else table.to_json(orient="records", lines=True)
    )
    expected = [(0, True)] + [(0, False)] * 299 + [(300, True)] * len(later)
    assert groups(biglsh("dedup", name, "-r", 0.2, *words)) == expected


def test_an_empty_column_is_not_guessed_at(biglsh, refusal):
    Path("a.csv").write_text("id,body\n1,\n2,\n")
    assert "nothing in 'body'" in refusal("dedup", "a.csv", "-r", 0.2, "--column", "body")
    outcome = biglsh("dedup", "a.csv", "-r", 0.2, "--column", "body", "--shingle", 5)
    assert groups(outcome) == [(1, True), (1, False)]
    Path("b.csv").write_text('text,vector\n,"[1,2]"\n,"[5,2]"\n')
    assert groups(biglsh("dedup", "b.csv", "-r", 0.2)) == [(0, True), (1, True)]


def test_text_from_a_pipe(biglsh, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(TEXTS).encode())))
    assert groups(biglsh("dedup", "-", "-r", 0.2)) == GROUPS
    assert os.listdir() == []


def test_sets_are_not_shingled(biglsh):
    Path("sets.jsonl").write_text('["a", "b", "c"]\n["x"]\n["c", "b", "a"]\n')
    assert groups(biglsh("dedup", "sets.jsonl", "-r", 0.2, "--metric", "jaccard")) == GROUPS


@pytest.mark.parametrize("name", ["chain.npy", "chain.csv"])
def test_vectors_in_a_chain_are_not_merged(biglsh, name):
    chain = np.array([[0.5, 0], [1.5, 0], [2.5, 0]])
    np.save("chain.npy", chain)
    np.savetxt("chain.csv", chain, delimiter=",")
    outcome = biglsh("dedup", name, "-r", 1)
    assert groups(outcome) == [(0, True), (0, False), (2, True)]
    assert "euclidean" in outcome.err


def test_hamming_similarity_counts_bits(biglsh):
    np.save("bits.npy", np.array([[0] * 10, [1] * 10, [1] + [0] * 9], bool))
    outcome = biglsh("dedup", "bits.npy", "-r", 1, "--metric", "hamming")
    assert groups(outcome) == GROUPS and "similarity >= 0.9" in outcome.err


def test_text_beside_vectors_is_not_guessed(refusal):
    Path("both.jsonl").write_text(json.dumps({"text": "hello", "embedding": [1.0, 2.0]}))
    message = refusal("dedup", "both.jsonl", "-r", 0.2)
    assert "--shingle" in message and "--metric" in message


@pytest.mark.parametrize(("words", "place"), [([], "out"), (["--scratch", "fast"], "fast")])
def test_where_the_index_goes_and_that_a_failure_removes_it(attempt, monkeypatch, words, place):
    seen = []

    def fail(index):
        seen.append(index.path)
        raise KeyboardInterrupt

    monkeypatch.setattr(bigLSH.Index, "groups", fail)
    os.mkdir("out")
    Path("docs.txt").write_text("\n".join(TEXTS))
    assert attempt("dedup", "docs.txt", "-r", 0.2, "-o", "out/g.csv", *words).status == 130
    assert seen[0].is_relative_to(Path(place).absolute())
    assert os.listdir(place) == os.listdir("out") == []


META = "crawled from the same site, under the same licence, and cleaned in the same way " * 3
SOURCES = {
    "a.csv": "id,text,year,score\n"
    + "".join(
        f"d{n},{t!r},2020,1\n".replace('"', "").replace("'", '"') for n, t in enumerate(TEXTS)
    ),
    "b.csv": "body,year\n" + "".join(f"{t.replace(',', '')},2020\n" for t in TEXTS),
    "c.tsv": "".join(f"{n + 7}\t{t}\n" for n, t in enumerate(TEXTS)),
    "d.jsonl": "".join(json.dumps({"text": t, "meta": META}) + "\n" for t in TEXTS),
    "e.json": json.dumps([{"doc": {"body": t}, "meta": {"n": 1}} for t in TEXTS], indent=1),
    "f.txt": "\n".join(f"[{t}]" for t in TEXTS),
    "g.csv": "0.5,1\n7.5,2\n0.5,1\n",
    "h.jsonl": "".join(json.dumps({"year": 1, "v": str([n, 0.5])}) + "\n" for n in (1, 5, 1)),
}


@pytest.mark.parametrize("name", SOURCES)
def test_a_pipe_reads_as_the_file_does(biglsh, monkeypatch, name):
    Path(name).write_text(SOURCES[name])
    by_name = biglsh("dedup", name, "-r", 0.2)
    assert [record["keep"] for record in by_name.records] == [True, True, False]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(SOURCES[name].encode())))
    piped = biglsh("dedup", "-", "-r", 0.2)
    assert piped.records == by_name.records
    assert piped.err.splitlines()[1] == by_name.err.splitlines()[1].replace(name, "standard input")


def test_years_are_not_compared_in_place_of_texts(biglsh, refusal):
    Path("a.csv").write_text(
        "id,title,body,year\na,Flood,the river rose,2020\nb,Flood,a front,2020"
    )
    assert "--column" in refusal("dedup", "a.csv", "-r", 0.2)
    for columns, keep in (("title", False), ("title,body", True)):
        assert biglsh("dedup", "a.csv", "-r", 0.2, "--column", columns).records[1]["keep"] == keep


@pytest.mark.parametrize(
    "text", ["call 555 1234\ncall 555 9999\n", "id,note,x,y\n1,so so,1.5,2.5\n", "A b,C d\ne f,g\n"]
)
def test_a_pipe_that_could_be_two_things_names_a_flag(refusal, monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert re.search("--shingle|--format", refusal("dedup", "-", "-r", 0.2))

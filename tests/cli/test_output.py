import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bigLSH.cli import output
from bigLSH.cli.records import Lists
from bigLSH.errors import InvalidInput

SUFFIXES = ["jsonl", "csv", "npz", "parquet"]


def rows_of(name):
    with open(name, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def answers_in(name, as_id=int):
    """Any format, in the shape of JSON Lines."""
    if name.endswith("jsonl"):
        return [json.loads(line) for line in Path(name).read_text().splitlines()]
    if name.endswith("parquet"):
        return pyarrow.parquet.read_table(name).to_pylist()
    if name.endswith("npz"):
        with np.load(name, allow_pickle=False) as arrays:
            columns = dict(arrays)
        if (offsets := columns.pop("offsets", None)) is not None:
            for key in ("ids", "distances"):
                columns[key] = np.split(columns[key], offsets[1:-1])
        rows = range(len(columns["query"]))
        return [{key: values[row].tolist() for key, values in columns.items()} for row in rows]
    answers = {}
    for row in rows_of(name):
        blank = {"query": int(row["query"]), "ids": [], "distances": [], "promise": row["promise"]}
        answer = answers.setdefault(row["query"], blank)
        if row["rank"]:
            answer["ids"].append(as_id(row["id"]))
            answer["distances"].append(float(row["distance"]))
            assert int(row["rank"]) == len(answer["ids"])
    return list(answers.values())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("words", [["search"], ["within", "-r", 4], ["near", "-r", 2]])
def test_every_format_holds_the_same_answers(biglsh, small, suffix, words):
    command = words[0], small.index, small.queries_file, *words[1:]
    assert biglsh(*command, "-o", f"out.{suffix}").out == ""
    assert answers_in(f"out.{suffix}") == biglsh(*command).records
    assert os.listdir() == [f"out.{suffix}"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_queries_give_a_valid_empty_file(biglsh, small, suffix):
    np.save("none.npy", small.queries[:0])
    for words in (["search"], ["within", "-r", 1]):
        outcome = biglsh(words[0], small.index, "none.npy", *words[1:], "-o", f"out.{suffix}")
        assert "no query in none.npy" in outcome.err
        assert answers_in(f"out.{suffix}") == []


def build_with_ids(biglsh, ids):
    lines = (json.dumps({"id": own, "v": [place, 0]}) + "\n" for place, own in enumerate(ids))
    Path("rows.jsonl").write_text("".join(lines))
    np.save("origin.npy", np.zeros((1, 2)))
    biglsh("build", "rows.jsonl", "i")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "ids", [[0, -5, 2**31, 2**53 + 1, 2**63 - 1], ["007", "NA", 'a,"b"', "c\rd\ne", "é😀 "]]
)
def test_ids_are_exact(biglsh, suffix, ids):
    build_with_ids(biglsh, ids)
    assert biglsh("search", "i", "origin.npy", "-o", f"out.{suffix}").err == ""
    assert answers_in(f"out.{suffix}", type(ids[0]))[0]["ids"] == ids


def test_csv_ids_do_not_become_formulas(biglsh):
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", " =2"]
    build_with_ids(biglsh, [*risky, "a=b"])
    assert "escaped 6 " in biglsh("search", "i", "origin.npy", "-o", "out.csv", "--quiet").err
    assert [row["id"] for row in rows_of("out.csv")] == [*("'" + own for own in risky), "a=b"]
    assert biglsh("search", "i", "origin.npy").records[0]["ids"] == [*risky, "a=b"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_late_failure_leaves_the_old_file(refusal, small, suffix):
    queries = np.tile(small.queries, (500, 1))
    queries[-1, 0] = np.nan
    np.save("late.npy", queries)
    Path(f"out.{suffix}").write_text("old")
    assert "row 19999" in refusal("search", small.index, "late.npy", "-k", 1, "-o", f"out.{suffix}")
    assert Path(f"out.{suffix}").read_text() == "old"
    assert sorted(os.listdir()) == ["late.npy", f"out.{suffix}"]


def test_a_replaced_file_stays_private(biglsh, small):
    Path("out.csv").touch(0o600)
    biglsh("search", small.index, small.queries_file, "-o", "out.csv")
    assert os.stat("out.csv").st_mode & 0o777 == 0o600
    assert len(rows_of("out.csv")) == 400


def test_inputs_are_never_overwritten(refusal, small):
    shutil.copytree(small.index, "i")
    os.mkdir("shards")
    np.savetxt("shards/q.csv", small.queries, delimiter=",")
    os.symlink("shards/q.csv", "link.csv")
    Path("ids.csv").write_text("1\n")
    before = Path("shards/q.csv").read_bytes()
    for words in (
        ["search", "i", "shards/q.csv", "-o", "./shards/../shards/q.csv"],
        ["search", "i", "shards", "-o", "link.csv"],
        ["search", "i", "shards", "--only", "ids.csv", "-o", "ids.csv"],
        ["search", "i", "shards", "-o", "i/out.csv"],
        ["get", "i", "--ids", "ids.csv", "-o", "ids.csv"],
        ["add", "i", "shards/*.csv", "-o", "shards/q.csv"],
        ["dedup", "shards", "-r", 1, "-o", "shards/q.csv"],
    ):
        assert "the input" in refusal(*words)
    assert Path("shards/q.csv").read_bytes() == before


def test_unusable_output_names(refusal, small):
    os.mkdir("folder.csv")
    for name, cause in (("a.xlsx", ".parquet"), ("no/a.csv", "no/a.csv"), ("folder.csv", "plain")):
        assert cause in refusal("search", small.index, small.queries_file, "-o", name)


def write_batches(name, batches):
    def records(first, lists):
        offsets = np.cumsum([0, *map(len, lists)])
        ids = np.array([own for listed in lists for own in listed], object)
        return {
            "query": np.arange(first, first + len(lists)),
            "ids": Lists(ids, offsets),
            "distances": Lists(np.full(len(ids), 0.1), offsets),
            "promise": np.full(len(lists), "exact", object),
        }

    with output.writing(name, [], records(0, [])) as write:
        for number, lists in enumerate(batches):
            write(records(sum(map(len, batches[:number])), lists))


TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6).map("x".__add__)


@settings(
    derandomize=True,
    deadline=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.lists(st.lists(st.lists(TEXTS, max_size=3), max_size=3), max_size=4))
def test_any_batches_read_back_as_written(batches):
    for suffix in SUFFIXES:
        write_batches(f"out.{suffix}", batches)
        found = [answer["ids"] for answer in answers_in(f"out.{suffix}", str)]
        assert found == [listed for lists in batches for listed in lists]


def test_npz_refuses_an_id_that_it_would_shorten():
    with pytest.raises(InvalidInput, match="NUL"):
        write_batches("out.npz", [[["a\0"]]])
    assert os.listdir() == []

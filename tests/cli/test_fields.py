import csv
import json
import re
import shlex
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from fields.documents import vectors

import bigLSH

DOCS = Path(__file__).parents[2] / "docs"
FIELDS = {
    "text": ["=HYPERLINK(1)", 'a, "b"\nç', None],
    "year": [-1, None, 2021],
    "rank": pa.array([0.7, float("nan"), None], pa.float32()),
    "day": [date(2020, 1, 2), None, None],
    "at": [None, datetime(2020, 1, 2, 3, tzinfo=UTC), None],
    "@tags": [["a", "b"], [], None],
}
AS_JSON = FIELDS | {
    "rank": [0.7, None, None],
    "day": ["2020-01-02", None, None],
    "at": [None, "2020-01-02T03:00:00.000000Z", None],
}


@pytest.fixture(autouse=True)
def _index(in_own_folder):
    bigLSH.build(np.float32([[0], [1], [2]]), "i", ids=["a", "b", "c"], fields=FIELDS)
    np.save("q.npy", [[0.0], [9.0]])


def test_the_recipe_goes_from_parquet_to_filtered_texts(biglsh):
    points, years = vectors(200), np.arange(200) % 30 + 2000
    columns = {"id": [f"d{row}" for row in range(200)], "text": [f"t{row}" for row in range(200)]}
    columns |= {"year": years, "tenant": ["a", "b"] * 100, "embedding": list(points)}
    pyarrow.parquet.write_table(pa.table(columns), "docs.parquet")
    np.save("question.npy", points[0])
    build, search = re.search(r"```sh\n(.*?)```", (DOCS / "recipes.md").read_text(), re.S)[
        1
    ].splitlines()
    assert "passed over 'tenant'" in biglsh(*shlex.split(build)[1:]).err
    (answer,) = biglsh(*shlex.split(search)[1:]).records
    cosines = np.where(years >= 2020, points @ points[0] / np.linalg.norm(points, axis=1), -9)
    assert answer["fields"] == {"text": [f"t{row}" for row in np.argsort(-cosines)[:3]]}

    names = {"bigLSH": bigLSH, "q": points[0]}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (DOCS / "fields.md").read_text(), re.S)), names
    )
    assert len(names["hits"].fields["text"]) == 3
    assert names["recent"].ids().tolist()[-2:] == ["d1", "d2"]


@pytest.mark.parametrize("question", [["search"], ["within", "-r", "2"]])
def test_every_format_carries_the_fields(biglsh, question):
    def ask(*words):
        return biglsh(question[0], "i", "q.npy", *question[1:], "--fields", "*", *words)

    assert ask().records[0]["fields"] == AS_JSON
    ask("-o", "out.parquet")
    found = pyarrow.parquet.read_table("out.parquet").to_pylist()[0]["fields"]
    assert found | {"rank": None} == FIELDS | {"rank": None}
    ask("-o", "out.npz")
    with np.load("out.npz") as arrays:
        assert arrays["fields.text"].shape == arrays["nulls.year"].shape == arrays["ids"].shape
        assert arrays["fields.text"].ravel()[:3].tolist() == [*FIELDS["text"][:2], ""]
        assert arrays["fields.day"].ravel()[0] == np.datetime64("2020-01-02")
        assert arrays["nulls.year"].ravel()[:3].tolist() == [False, True, False]
    assert "escaped" in ask("-o", "out.csv").err
    with open("out.csv", newline="") as file:
        assert [row[5:] for row in csv.reader(file)][:4] == [
            ["text", "year", "fields.rank", "day", "at", "'@tags"],
            ["'=HYPERLINK(1)", "-1", "0.7", "2020-01-02", "", '["a", "b"]'],
            ['a, "b"\nç', "", "", "", AS_JSON["at"][1], "[]"],
            ["", "2021", "", "", "", ""],
        ]


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "npz", "parquet"])
def test_a_filter_that_nothing_passes_still_gives_a_file(biglsh, suffix):
    none = ["--where", "false", "--fields", "*", "-o", f"out.{suffix}"]
    for words in (["search", "i", "q.npy"], ["near", "i", "q.npy", "-r", 1], ["select", "i"]):
        biglsh(*words, *none)
        assert b"year" in Path(none[-1]).read_bytes() or (words[0], suffix) == ("select", "jsonl")


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
def test_what_read_writes_update_takes(biglsh, suffix):
    biglsh("read", "i", "c", "a", "--fields", "year,day", "-o", f"rows.{suffix}")
    bigLSH.open("i", "r+").update(["a", "c"], {"year": 0, "day": None})
    assert biglsh("update", "i", f"rows.{suffix}").records == [{"updated": 2, "rows": 3}]
    for row, found in enumerate(biglsh("read", "i", "a", "b", "c").records):
        assert found == {"id": "abc"[row]} | {name: own[row] for name, own in AS_JSON.items()}


def test_filters_select_and_delete(biglsh):
    Path("not.txt").write_text("a\n")
    dated = ["--where", "year IS NOT NULL"]
    assert biglsh("search", "i", "q.npy", *dated).records[1]["ids"] == ["c", "a"]
    assert biglsh("pairs", "i", "-r", 5, *dated).records == [{"a": "a", "b": "c", "distance": 2}]
    chosen = biglsh("select", "i", *dated, "--exclude", "not.txt", "--fields", "year")
    assert chosen.records == [{"id": "c", "year": 2021}]
    assert "year (int64)" in biglsh("info", "i").out
    assert biglsh("delete", "i", "a", "b", *dated).records == [{"deleted": 1, "rows": 2}]
    assert biglsh("delete", "i", *dated).records == [{"deleted": 1, "rows": 1}]


def test_earlier_answers_as_exclusions_give_the_next_page(biglsh, refusal):
    biglsh("search", "i", "q.npy", "-k", 1, "-o", "seen.jsonl")
    pages = biglsh("search", "i", "q.npy", "-k", 1, "--exclude-each", "seen.jsonl").records
    assert [answer["ids"] for answer in pages] == [["b"], ["b"]]
    Path("seen.jsonl").write_text('["a", "b"]\n[]\n')
    pages = biglsh("search", "i", "q.npy", "--exclude-each", "seen.jsonl", "--fields", "year")
    assert [answer["fields"]["year"] for answer in pages.records] == [[2021], [2021, None, -1]]
    for text, complaint in (("[]\n", "fewer lists"), ("[]\n" * 3, "more"), ("[]\nb\n", "line 2")):
        Path("seen.jsonl").write_text(text)
        words = ["search", "i", "q.npy", "--exclude-each", "seen.jsonl", "-o", "out.csv"]
        assert complaint in refusal(*words)


def test_fields_come_from_a_file_beside_the_points(biglsh, refusal):
    Path("meta.csv").write_text("year,lang\n1990,en\n,fr\n")
    biglsh("build", "q.npy", "new", "--fields", "meta.csv")
    Path("more.jsonl").write_text(json.dumps({"vector": [1], "lang": "de", "other": 1}))
    biglsh("add", "new", "more.jsonl")
    biglsh("add", "new", "more.jsonl", "--fields", "")
    found = bigLSH.open("new").read(range(4)).to_pydict()
    assert found == {
        "id": [0, 1, 2, 3],
        "year": [1990, *[None] * 3],
        "lang": ["en", "fr", "de", None],
    }
    assert "overwrite" in refusal("add", "new", "q.npy", "--fields", "meta.csv", "-o", "meta.csv")
    Path("meta.csv").write_text("year\n1990\nsoon\n")
    assert "meta.csv, row 1: 'year' is 'soon'" in refusal(
        "add", "new", "q.npy", "--fields", "meta.csv"
    )
    assert "choose from 'year'" in refusal("search", "new", "q.npy", "--where", "yaer = 1")

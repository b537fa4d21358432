"""Each command says what it took from its source."""

from pathlib import Path

import pytest

TABLE = 'id,year,v\na,2020,"[1.5, 2]"\nb,1999,"[3, 4]"\n'
TAKEN = "reading a.csv: dimension 2 from 'v'; ids from 'id'; passed over 'year'"


def reports(outcome):
    return [line for line in outcome.err.splitlines() if line.startswith("reading")]


@pytest.mark.parametrize(
    "command",
    [
        "build a.csv j",
        "build a.csv j --dry-run",
        "upsert i a.csv",
        "dedup a.csv -r 1",
        "filter build a.csv f -r 1",
        "search i a.csv",
    ],
)
def test_one_line(biglsh, command):
    Path("a.csv").write_text(TABLE)
    assert not reports(biglsh("build", "a.csv", "i", "--quiet"))
    wanted = TAKEN.replace(" ids from 'id';", "") if "search" in command else TAKEN
    assert reports(biglsh(*command.split())) == [wanted]


def test_a_file_that_is_left_out_is_named_even_when_quiet(biglsh):
    Path("in").mkdir()
    Path("in/a.csv").write_text(TABLE)
    Path("in/b.dat").write_text(TABLE)
    assert "in/b.dat" in reports(biglsh("build", "in", "i", "--quiet"))[0]


def test_ids_are_not_dropped(biglsh, refusal):
    Path("a.csv").write_text(TABLE.replace("id,", "doc_id,"))
    assert "--id-column" in refusal("build", "a.csv", "i")
    assert "automatic ids" in reports(biglsh("build", "a.csv", "i", "--id-column", "none"))[0]

import os
from pathlib import Path

import numpy as np
import pytest

import bigLSH


def test_flags_reach_the_index(biglsh, small):
    words = "-r 2 -c 3 --recall 0.8 --n-tables 4 --hashes-per-table 3 --width 7 --seed 5"
    outcome = biglsh("build", small.points_file, "i", *words.split(), "--dtype", "float16")
    assert outcome.out == "" and "loading" in outcome.err
    expected = {"radius": 2, "c": 3, "recall": 0.8, "n_tables": 4, "hashes_per_table": 3}
    expected |= {"width": 7, "seed": 5, "dtype": "float16", "rows": 300}
    assert biglsh("info", "i", "--json").records[0].items() >= expected.items()


def test_quiet_is_silent_unless_rows_are_lost(biglsh, small):
    assert biglsh("build", small.points_file, "i", "--quiet").err == ""
    np.save("bad.npy", [[1.0, 2.0], [np.nan, 0.0]])
    assert "skipped 1" in biglsh("build", "bad.npy", "j", "-q", "--skip-bad-rows").err


def test_several_sources_with_an_ids_file(biglsh, small):
    Path("ids.txt").write_text("".join(f"row {n}\n" for n in range(340)))
    biglsh("build", small.points_file, small.queries_file, "i", "--ids", "ids.txt")
    assert np.array_equal(bigLSH.open("i").get("row 301"), small.queries[1])


def test_nothing_is_overwritten_unasked(biglsh, refusal, small):
    biglsh("build", small.points_file, "i")
    assert "--overwrite" in refusal("build", small.queries_file, "i")
    biglsh("build", small.queries_file, "i", "--overwrite")
    assert len(bigLSH.open("i")) == 40
    np.save("last.npy", small.points)
    assert "not a bigLSH index" in refusal("build", small.points_file, "last.npy", "--overwrite")
    assert np.array_equal(np.load("last.npy"), small.points)


def test_dry_run_predicts_the_size_and_writes_nothing(biglsh, large):
    [plan] = biglsh("build", large.points_file, "i", "--dry-run", "--json").records
    real = bigLSH.open(large.index).info()["disk_bytes"]
    assert plan["disk_bytes"] == pytest.approx(real, rel=0.25)
    text = biglsh("build", large.points_file, "i", "--dry-run").out
    assert all(word in text for word in ("30,000", "size on disk", "memory", "time"))
    assert os.listdir() == []


def test_info_is_readable_or_json(biglsh, large):
    assert biglsh("info", large.index, "--json").records == [bigLSH.open(large.index).info()]
    lines = [line.split() for line in biglsh("info", large.index).out.splitlines()]
    assert ["rows", "30,000"] in lines and ["of", "points", "1.9", "MB"] in lines


def test_demo_measures_both_promises(biglsh):
    lines = [line.split() for line in biglsh("demo", "--rows", 30_000).out.splitlines()]
    [near] = [line for line in lines if line[:2] == ["near", "r=1"]]
    [search] = [line for line in lines if line[:2] == ["search", "k=10"]]
    assert float(near[4]) > 0.9 and "proved" in near
    assert float(search[3]) > 0.9 and "measured" in search
    assert os.listdir() == []

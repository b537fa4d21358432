from pathlib import Path

import numpy as np


def test_near_queries_get_yes_and_far_ones_no(biglsh, small):
    biglsh("filter", "build", small.points_file, "f", "-r", 0.1, "-c", 5, "--recall", 0.99)
    np.save("queries.npy", np.concatenate([small.points + 0.01, small.points + 100]))
    records = biglsh("filter", "query", "f", "queries.npy").records
    assert [record["query"] for record in records] == list(range(600))
    answers = np.array([record["maybe_near"] for record in records])
    assert answers[:300].mean() > 0.95 and answers[300:].mean() < 0.05
    assert biglsh("filter", "info", "f", "--json").records[0]["radius"] == 0.1
    assert "euclidean" in biglsh("filter", "info", "f").out


def test_text_queries_are_shingled_like_the_filter(biglsh):
    Path("docs.txt").write_text("the quick brown fox\n")
    Path("queries.txt").write_text("nothing of that kind\nthe quick brown fox\n")
    biglsh("filter", "build", "docs.txt", "f", "--shingle", 5, "-r", 0.1, "-c", 5)
    biglsh("filter", "query", "f", "queries.txt", "-o", "out.csv")
    assert Path("out.csv").read_text() == "query,maybe_near\n0,false\n1,true\n"


def test_only_a_filter_is_overwritten_and_only_when_asked(biglsh, refusal, small):
    np.save("other.npy", small.points)
    build = "filter", "build", small.points_file
    biglsh(*build, "f", "-r", 0.1)
    assert "--overwrite" in refusal(*build, "f", "-r", 0.2)
    biglsh(*build, "f", "-r", 0.2, "--overwrite")
    refusal(*build, "other.npy", "-r", 0.1, "--overwrite")
    assert np.array_equal(np.load("other.npy"), small.points)

import os
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest

import bigLSH


def test_recall_is_what_brute_force_finds(biglsh, large):
    words = "--recall", 0.5, "-r", 1.2, "--json"
    [report] = biglsh("eval", large.index, large.queries_file, *words).records
    index, distances = bigLSH.open(large.index), large.distances
    found = [index.search(query, recall=0.5).ids for query in large.queries]
    shares = [np.isin(ids, row.argsort()[:10]) for ids, row in zip(found, distances, strict=True)]
    [row] = report["search"]
    assert row["asked"] == 0.5 and row["measured"] == pytest.approx(np.mean(shares))
    assert row["measured"] < 1 and row["reads"]["probes"] > 0
    assert 0 < row["latency_ms"]["p50"] <= row["latency_ms"]["p99"]
    answerable = large.queries[distances.min(axis=1) <= 1.2]
    assert 0 < report["near"]["answerable"] == len(answerable) < 40
    hits = [len(index.near(query, 1.2, recall=0.5)) for query in answerable]
    assert report["near"]["successes"] == sum(hits)


def test_stored_rows_do_not_find_themselves(biglsh, small):
    [report] = biglsh("eval", small.index, "-r", 0.001, "--json").records
    distances = np.linalg.norm(small.points[:, None].astype(float) - small.points, axis=2)
    assert report["nearest_distance"]["p50"] == pytest.approx(np.median(np.sort(distances)[:, 1]))
    assert (report["queries"], report["near"]["measured"]) == (300, None)
    assert [row["measured"] for row in report["search"]] == [1] * 4


def test_text_with_string_ids_and_copies(biglsh):
    Path("docs.csv").write_text("id,text\na,hello world\nb,hello world\nc,goodbye now\n")
    biglsh("build", "docs.csv", "i", "--shingle", 3, "-r", 0.1)
    out = biglsh("eval", "i", "--plot", "report.svg").out
    assert "search k=2" in out and "answered 2 of the 2 queries" in out
    assert "Bucket sizes" in Path("report.svg").read_text()


def test_the_plot_has_three_panels(biglsh, large):
    biglsh("eval", large.index, "--sample", 50, "--plot", "report.png")
    pixels = matplotlib.image.imread("report.png")
    coloured = np.ptp(pixels[..., :3], axis=2) > 0.2
    assert all(third.any() for third in np.array_split(coloured, 3, axis=1))


def test_nothing_to_measure(biglsh, refusal, small):
    np.save("none.npy", small.points[:0])
    assert "no query" in refusal("eval", small.index, "none.npy", "--plot", "report.png")
    assert os.listdir() == ["none.npy"]
    biglsh("build", "none.npy", "i")
    assert "too few rows" in refusal("eval", "i")


def test_the_command_prints_what_the_library_returns(biglsh, large):
    def untimed(report):
        timed = ("scan_ms", "latency_ms", "queries_per_second")
        if isinstance(report, list):
            return list(map(untimed, report))
        if isinstance(report, dict):
            return {name: untimed(own) for name, own in report.items() if name not in timed}
        return round(report, 9) if isinstance(report, float) else report

    index, words = bigLSH.open(large.index), ("-k", 3, "-r", 1, "--sample", 20, "--seed", 5)
    for files in ([], [large.queries_file]):
        [printed] = biglsh("eval", large.index, *files, *words, "--json").records
        returned = bigLSH.evaluate(index, *files, k=3, radius=1, sample=20, seed=5)
        assert untimed(printed) == untimed(returned)
        assert ("harder" in printed) == (not files)


def test_harder_queries_are_labelled_and_a_guarantee_is_passed_on(biglsh, large):
    out = biglsh("eval", large.index, "--sample", 20, "--recall", 0.9, "--guarantee").out
    rows = [line for line in out.splitlines() if "+-" in line]
    labels = [row.split("  ")[0] for row in rows]
    assert labels == ["search k=10", "harder: nearest 30 hidden", "harder: made up"]
    assert all("proved" in row and "measured" not in row for row in rows)

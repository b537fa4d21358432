from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def products(biglsh, small):
    biglsh("build", small.points_file, "i", "--metric", "dot")
    return small.queries.astype(float) @ small.points.T.astype(float)


def test_search_and_eval(biglsh, small, products):
    records = biglsh("search", "i", small.queries_file, "-k", 3).records
    assert [record["ids"] for record in records] == np.argsort(-products)[:, :3].tolist()
    words = "-r", -150, "--json", "--plot", "report.svg"
    [report] = biglsh("eval", "i", small.queries_file, *words).records
    assert [row["measured"] for row in report["search"]] == [1] * 4
    answerable = (products.max(axis=1) >= 150).sum()
    assert 0 < report["near"]["successes"] == answerable < 40 and report["near"]["c"] == 1
    assert "\N{MINUS SIGN}" in Path("report.svg").read_text()


@pytest.mark.parametrize("words", ["-r -150", "-r -1.5e2", "--radius -150.", "--r=-150", "-r-150"])
def test_a_negative_radius_in_any_spelling(biglsh, small, products, words):
    records = biglsh("within", "i", small.queries_file, *words.split()).records
    expected = [np.flatnonzero(row >= 150).tolist() for row in products]
    assert any(expected) and [sorted(record["ids"]) for record in records] == expected
    records = biglsh("near", "i", small.queries_file, *words.split()).records
    assert [bool(record["ids"]) for record in records] == list(map(bool, expected))
    pairs = [[own["a"], own["b"]] for own in biglsh("pairs", "i", *words.split()).records]
    among = small.points.astype(float) @ small.points.T.astype(float)
    assert sorted(pairs) == np.argwhere(np.triu(among >= 150, 1)).tolist()


def test_what_has_no_meaning_is_refused(refusal, small, products):
    dot = "--metric", "dot", "-r", -1
    for words in (
        ["build", small.points_file, "other", *dot],
        ["dedup", small.points_file, *dot],
        ["filter", "build", small.points_file, "other", *dot],
        ["search", "i", small.queries_file, "-c", 2],
        ["near", "i", small.queries_file, "-r", -1, "-c", 2],
        ["eval", "i", "-r", -1, "-c", 2],
    ):
        assert "no meaning under metric='dot'" in refusal(*words)
    assert "give 0 or more" in refusal("within", small.index, small.queries_file, "-r", "-1e-3")

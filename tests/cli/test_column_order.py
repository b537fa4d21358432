"""Tables that have an index's columns in another order."""

import numpy as np
import pandas as pd
import pytest

import bigLSH

FRAME = pd.DataFrame(np.random.default_rng(0).random((20, 3)), columns=["red", "green", "blue"])
TURNED = FRAME[["blue", "red", "green"]]
SAVERS = {
    "csv": lambda frame, name: frame.to_csv(name, index=False),
    "parquet": lambda frame, name: frame.to_parquet(name),
    "jsonl": lambda frame, name: frame.to_json(name, orient="records", lines=True),
}


@pytest.mark.parametrize("suffix", SAVERS)
def test_commands_match_columns_by_name(biglsh, suffix):
    first, later = f"first.{suffix}", f"later.{suffix}"
    SAVERS[suffix](FRAME, first)
    SAVERS[suffix](TURNED.rename(columns=str.upper), later)
    biglsh("build", first, "my.lsh")
    biglsh("compact", "my.lsh")
    answers = biglsh("search", "my.lsh", later, "-k", 1).records
    assert [answer["ids"] for answer in answers] == [[row] for row in range(20)]
    biglsh("add", "my.lsh", later)
    np.testing.assert_allclose(bigLSH.open("my.lsh").get(range(20, 40)), FRAME, atol=1e-9)


def test_frames_their_rows_and_their_blocks_are_matched_by_name():
    bigLSH.build(iter([FRAME[:10], TURNED[10:]]), "my.lsh")
    index = bigLSH.open("my.lsh", "r+")
    assert index.info()["coordinates"] == ["red", "green", "blue"]
    np.testing.assert_array_equal(index.get(range(20)), FRAME)
    assert index.search(TURNED, 1).ids.ravel().tolist() == list(range(20))
    assert index.search(TURNED.iloc[7], 1).ids.tolist() == [7]
    rows = [row for _, row in TURNED.iterrows()]
    for source in (TURNED, rows, iter(rows)):
        np.testing.assert_array_equal(index.get(index.add(source)), FRAME)


def test_other_names_or_none_are_matched_by_position(biglsh):
    FRAME.to_csv("bare.csv", index=False, header=False)
    biglsh("build", "bare.csv", "my.lsh")
    biglsh("add", "my.lsh", "bare.csv", "--column", "3,1,2")
    index = bigLSH.open("my.lsh", "r+")
    np.testing.assert_array_equal(index.get(range(20, 40)), TURNED)
    index.add(FRAME)
    renamed = FRAME.set_axis(["z", "y", "x"], axis=1)
    np.testing.assert_array_equal(index.get(index.add(renamed)), FRAME)


def test_shards_that_disagree_on_the_order_are_refused(refusal):
    FRAME.to_csv("1.csv", index=False, header=False)
    FRAME.to_csv("2.csv", index=False)
    TURNED.rename(columns=str.upper).to_csv("3.csv", index=False)
    message = refusal("build", "1.csv", "2.csv", "3.csv", "my.lsh")
    assert "3.csv has the columns of 2.csv in another order" in message


def test_a_saved_filter_matches_columns_by_name(tmp_path):
    bigLSH.NearFilter.build(FRAME, radius=0.001, c=10).save(tmp_path / "filter")
    loaded = bigLSH.NearFilter.load(tmp_path / "filter")
    assert loaded.maybe_near(TURNED).all()
    assert not loaded.maybe_near(TURNED.to_numpy()).any()

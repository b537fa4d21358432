import numpy as np
import pytest

import bigLSH


def promises(outcome):
    return {record["promise"] for record in outcome.records}


@pytest.mark.parametrize("words", [["search"], ["within", "-r", 1], ["near", "-r", 1]])
def test_any_query_can_be_proved(biglsh, large, words):
    words = words[0], large.index, large.queries_file, *words[1:]
    assert "measured" in promises(biglsh(*words))
    assert promises(biglsh(*words, "--guarantee")) - {"exact"} == {"proved"}


def test_a_query_can_waive_the_guarantee_of_its_index(biglsh, large):
    biglsh("build", large.points_file, "i", "--guarantee")
    assert promises(biglsh("search", "i", large.queries_file)) - {"exact"} == {"proved"}
    assert "measured" in promises(biglsh("search", "i", large.queries_file, "--no-guarantee"))


def test_pairs_pass_the_guarantee_on(biglsh, small, monkeypatch):
    asked = []
    monkeypatch.setattr(bigLSH.Index, "pairs", lambda _, r, **terms: asked.append(terms) or [])
    biglsh("pairs", small.index, "-r", 1, "--guarantee")
    assert asked == [{"guarantee": True}]


def test_calibrate_keeps_a_sample_of_all_its_files(biglsh, refusal, large, monkeypatch):
    monkeypatch.setattr(bigLSH.Index, "MOST_CALIBRATION_QUERIES", 50)
    index = bigLSH.build(large.points[:2000], "i")
    np.save("more.npy", large.queries + 100)
    outcome = biglsh("calibrate", "i", large.queries_file, "more.npy")
    assert outcome.records == [{"queries": 80, "kept": 50}]
    kept = index._reader.view().given_queries(1000)
    assert len(kept) == 50 and 10 < (kept[:, 0] > 50).sum() < 40
    np.save("none.npy", large.queries[:0])
    np.save("narrow.npy", large.queries[:, :3])
    assert "no query in none.npy" in refusal("calibrate", "i", "none.npy")
    assert "dimension 3" in refusal("calibrate", "i", "narrow.npy")
    bigLSH.build(large.points[:100], "random", radius=1)
    assert "proves its recall" in refusal("calibrate", "random", large.queries_file)


def test_warmup_rehearses_changes_in_scratch_and_leaves_nothing(
    biglsh, small, tmp_path, monkeypatch
):
    compacted = []
    monkeypatch.setattr(bigLSH.Index, "compact", lambda index: compacted.append(index.path.parent))
    assert "nothing is left" in biglsh("warmup", small.index, "--scratch", "room").err
    assert compacted == [tmp_path / "room"] and not any(compacted[0].iterdir())

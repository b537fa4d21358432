import json
import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import folded
from scipy.spatial.distance import cdist

import bigLSH
from bigLSH.cli import main

ORACLES = {"manhattan": "cityblock", "hamming": "cityblock"}


def opened(source, path, **options):
    bigLSH.build(source, path, **options)
    return bigLSH.open(path, "r+")


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    st.sampled_from(
        [("euclidean", 1.5), ("cosine", 0.13), ("manhattan", 2), ("hamming", 1), ("jaccard", 0.3)]
    ),
    st.integers(0, 30),
    st.integers(0, 150),
    st.integers(0, 9),
)
def test_it_agrees_with_a_plain_loop(tmp_path_factory, terms, stored, added, seed):
    (metric, r), rows = terms, np.random.default_rng(seed).random((stored + added, 11)) < 0.6
    index = opened(rows[:stored], tmp_path_factory.mktemp("new") / "i", metric=metric)
    index.delete([0])
    kept = list(range(1, stored))
    for row in range(stored, len(rows)):
        if cdist(rows[[row]], rows[kept], ORACLES.get(metric, metric)).min(initial=9) > r + 1e-9:
            kept.append(row)
    blocks = (rows[start : start + 40] for start in range(stored, len(rows), 40))
    assert index.add(blocks, unless_within=r).tolist() == [row for row in kept if row >= stored]
    info = index.info()
    assert (info["rows"], info["deleted_rows"], info["skipped_rows"]) == (len(kept), stored > 0, 0)


def test_a_large_batch_goes_through_tables(tmp_path):
    rows = folded(12_000)
    index = opened(rows[:6000], tmp_path / "i")
    batch = np.vstack([rows[3000:], rows[9000:]]) + np.float32(1e-5)
    ids = index.add(batch, unless_within=1e-3, memory="48MB", scratch=tmp_path / "scratch") - 6000
    assert np.isin(np.arange(3000, 9000), ids).all() and len(ids) < 6000 + 0.05 * 6000
    assert np.array_equal(index.get(ids + 6000), batch[ids])
    assert index.verify() and not os.listdir(tmp_path / "scratch")


def test_ids_and_fields_stay_with_their_rows_and_may_repeat_with_them(tmp_path, capsys):
    options = {"metric": "jaccard", "shingle": 3, "normalize": True}
    index = opened(["old text"], tmp_path / "i", ids=["a"], fields={"n": [0]}, **options)
    rows = [("a", "OLD  text"), ("b", "news"), ("b", "News"), ("c", None), ("d", "more")]
    lines = (json.dumps({"id": own, "text": text, "n": n}) for n, (own, text) in enumerate(rows))
    (source := tmp_path / "a.jsonl").write_text("\n".join(lines))
    command = ["add", str(index.path), str(source), "--unless-within", "0", "--skip-bad-rows"]
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out) == {"added": 2, "skipped": 1, "rows": 3}
    assert index.read(["b", "d"])["n"].to_pylist() == [1, 4]
    assert main(command) == 0 and len(index) == 3


def test_rows_are_compared_as_they_are_stored(tmp_path):
    index = opened(np.float32([[0.1, 0.2]]), tmp_path / "i")
    assert index.add([[0.1, 0.2], [0.3, 0.4]], unless_within=0).tolist() == [2]


def test_a_refusal_adds_nothing_and_leaves_nothing(tmp_path):
    index = opened(np.eye(3), tmp_path / "i")
    before = sorted(os.listdir(index.path))
    with pytest.raises(bigLSH.Error, match="row 2 repeats the id 8 of input, row 1"):
        index.add([[1, 0, 0], [5, 5, 5], [7, 7, 7]], [8, 8, 8], unless_within=0.5)
    with pytest.raises(bigLSH.Error, match="unless_within=-1"):
        index.add(np.eye(3), unless_within=-1)
    assert len(index) == 3 and sorted(os.listdir(index.path)) == before
    with pytest.raises(bigLSH.Error, match="dot"):
        opened(np.eye(3), tmp_path / "dot", metric="dot").add(np.eye(3), unless_within=1)


def test_progress_counts_the_rows_that_are_left_out(tmp_path, capsys):
    index = opened(np.eye(7)[::2], tmp_path / "i", progress=False)
    assert len(index.add(np.eye(7), unless_within=0, progress=True)) == 3
    told = capsys.readouterr().err
    assert "looking up: 100% 7.00/7.00" in told and "loading: 100% 7.00/7.00" in told

import json

import numpy as np
import pytest
from reference import distances, folded

import bigLSH
from bigLSH.errors import InvalidInput
from bigLSH.evaluation import draw


@pytest.mark.parametrize("metric", ["euclidean", "dot"])
def test_stored_and_hidden_rows_get_the_recall_that_brute_force_finds(tmp_path, metric):
    points = folded(20_000)
    index = bigLSH.build(points, tmp_path / "i", metric=metric)
    report = bigLSH.evaluate(index, recall=0.5, sample=60, seed=3)
    ids, rows = draw(index.items(), 60, np.random.default_rng(3))
    true = distances(rows, points) if metric == "euclidean" else -(rows.astype(float) @ points.T)
    true[np.arange(60), ids] = np.inf
    for hidden, [figures] in ((0, report["search"]), (30, report["harder"]["nearest_hidden"])):
        shares = [
            np.isin(
                index.search(row, recall=0.5, exclude=[own, *order[:hidden]]).ids,
                order[hidden : hidden + 10],
            )
            for own, row, order in zip(ids, rows, true.argsort(), strict=True)
        ]
        assert figures["measured"] == pytest.approx(np.mean(shares)) and np.mean(shares) < 1
    assert report["nearest_distance"]["p50"] == pytest.approx(np.median(true.min(axis=1)))
    assert sum(report["harder"]["made_up"][0]["promises"].values()) == 60
    assert json.loads(json.dumps(report)) == report


@pytest.mark.parametrize("options", [{}, {"packed": True}])
def test_bits_are_taken_as_the_index_takes_them(tmp_path, options):
    bits = np.random.default_rng(0).integers(2, size=(100, 40), dtype=np.uint8)
    points = np.packbits(bits, axis=1) if options else bits
    index = bigLSH.build(points[20:], tmp_path / "i", metric="hamming", **options)
    report = bigLSH.evaluate(index, points[:20], recall=1)
    assert report["nearest_distance"]["p50"] == np.median(
        (bits[:20, None] != bits[20:]).sum(2).min(1)
    )
    assert list(bigLSH.evaluate(index, recall=1)["harder"]) == ["nearest_hidden"]


def test_mistakes_are_named(tmp_path):
    index = bigLSH.build(folded(20), tmp_path / "i")
    for named, keywords in (
        ("k=0", {"k": 0}),
        ("sample=0", {"sample": 0}),
        ("needs a radius", {"c": 2}),
        ("radius=-1", {"radius": -1}),
        ("guarantee='yes'", {"guarantee": "yes"}),
        ("no query", {"queries": np.zeros((0, 32))}),
    ):
        with pytest.raises(InvalidInput, match=named):
            bigLSH.evaluate(index, **keywords)
    with pytest.raises(InvalidInput, match=r"bigLSH\.open"):
        bigLSH.evaluate(tmp_path / "i")


def test_the_sample_is_uniform_over_blocks():
    blocks = [(rows, rows[:, None]) for rows in np.split(np.arange(10_000), 50)]
    labels, points = draw(blocks, 1000, np.random.default_rng(0))
    assert labels.tolist() == points[:, 0].tolist() and len(set(labels)) == 1000
    assert np.bincount(labels // 2000).min() > 150

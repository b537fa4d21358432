"""`neighbours`, and `join` with another collection."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import bigLSH
from bigLSH import costs
from bigLSH.kernels import scan

METRICS = ["euclidean", "cosine", "dot", "manhattan", "hamming", "jaccard"]


def columns(blocks):
    return [np.concatenate(column) for column in zip(*blocks, strict=True)]


def graph(index, *arguments, **keywords):
    ids, nearest, distances = columns(index.neighbours(*arguments, **keywords))
    order = np.argsort(ids)
    return ids[order], nearest[order], distances[order]


def triples(blocks):
    return sorted(own for block in blocks for own in zip(*(c.tolist() for c in block), strict=True))


def made(metric, rows, seed=0):
    mixing = np.random.default_rng(9).normal(size=(6, 64))
    points = (np.random.default_rng(seed).normal(size=(rows, 6)) @ mixing).astype(np.float32)
    return points > 0.5 if metric in ("hamming", "jaccard") else points


def given_as(metric, points):
    return [set(np.flatnonzero(row).tolist()) for row in points] if metric == "jaccard" else points


def between(metric, a, b):
    if metric == "dot":
        return -a.astype(float) @ b.astype(float).T
    scale = a.shape[1] if metric == "hamming" else 1
    return scale * cdist(a, b, {"manhattan": "cityblock"}.get(metric, metric))


@pytest.mark.parametrize("guarantee", [False, True])
@pytest.mark.parametrize("metric", METRICS)
def test_the_recall_holds_and_distances_are_true(tmp_path, metric, guarantee):
    points, others = made(metric, 6000), made(metric, 400, 1)
    index = bigLSH.build(given_as(metric, points), tmp_path, metric=metric, recall=0.9)
    ids, nearest, distances = graph(index, 5, guarantee=guarantee)
    assert (ids == np.arange(6000)).all() and (nearest != ids[:, None]).all()
    assert (np.diff(distances) >= 0).all() and (np.diff(np.sort(nearest)) > 0).all()
    true = between(metric, points[::10], points)
    np.testing.assert_allclose(distances[::10], np.take_along_axis(true, nearest[::10], 1), 1e-9)
    true[np.arange(600), ids[::10]] = np.inf
    assert (distances[::10] <= np.sort(true)[:, 4:5] + 1e-9).mean() >= 0.89

    true = between(metric, others, points)
    r = np.quantile(true, 0.001) + 1e-7
    a, b, distances = columns(index.join(given_as(metric, others), r, guarantee=guarantee))
    np.testing.assert_allclose(distances, true[a, b], 1e-9)
    assert distances.max() <= r
    assert len(a) == len(set(zip(a, b, strict=True))) >= 0.89 * (true <= r).sum()


@pytest.mark.parametrize("metric", METRICS)
def test_a_sifted_scan_answers_as_single_queries_do(tmp_path, monkeypatch, metric):
    points, queries = (given_as(metric, made(metric, rows, rows)) for rows in (1000, 50))
    bigLSH.build(points, tmp_path, metric=metric)
    (index := bigLSH.open(tmp_path, "r+")).delete(np.arange(0, 1000, 9))
    sifts, sift = [], scan.sift
    monkeypatch.setattr(scan, "sift", lambda *arguments: sifts.append(1) or sift(*arguments))
    for name in ("SIEVE_SETUP", "SIEVE_SETUP_VALUE"):
        monkeypatch.setattr(costs, name, 0)
    r = np.median(index.search(queries[0], 20).distances)
    for terms in ({}, {"only": np.arange(1, 1000, 3)}, {"exclude": np.arange(500), "threads": 2}):
        alone = [
            (index.search(q, 7, recall=1, **terms), index.within(q, r, recall=1, **terms))
            for q in queries
        ]
        assert not sifts
        nearest, near = (
            index.search(queries, 7, recall=1, **terms),
            index.within(queries, r, recall=1, **terms),
        )
        assert sifts
        sifts.clear()
        assert nearest.ids.tolist() == [own.ids.tolist() for own, _ in alone]
        assert nearest.distances.tolist() == [own.distances.tolist() for own, _ in alone]
        assert [own.ids.tolist() for own in near] == [own.ids.tolist() for _, own in alone]


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(1, 300), st.integers(1, 30), st.sampled_from([1, 3, 400]), st.integers(0, 9))
def test_exact_answers_agree_with_brute_force(tmp_path_factory, count, spread, k, seed):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("graph") / "index"
    points, others = (rng.integers(spread, size=(n, 2)).astype(np.float32) for n in (count, 50))
    bigLSH.build(points, path)
    bigLSH.open(path, "r+").delete(np.arange(1, count, 7))
    terms = {"recall": 1, "exclude": np.arange(2, count, 5) if seed % 2 else None}
    live = np.array([i for i in range(count) if i % 7 != 1 and (i % 5 != 2 or seed % 2 == 0)])
    index, true = bigLSH.open(path, memory="100kB"), cdist(points[live], points[live])
    np.fill_diagonal(true, np.inf)
    order = np.argsort(true, kind="stable")[:, : min(k, len(live) - 1)]
    expected = live, live[order], np.take_along_axis(true, order, 1)
    assert [own.tolist() for own in graph(index, k, **terms)] == [own.tolist() for own in expected]

    true = cdist(others, points)
    close = [(a, b, true[a, b]) for a in range(50) for b in live if true[a, b] <= 3]
    assert triples(index.join(others, 3, **terms)) == close


def test_both_sides_keep_their_own_ids(tmp_path):
    points = np.array([[0.0], [10], [20]])
    index = bigLSH.build(points, tmp_path / "a", ids=list("xyz"))
    expected = [(7, "z", 1), (9, "x", 1)]
    assert triples(index.join(np.array([[21.0], [50], [1]]), 2, ids=[7, 8, 9])) == expected
    (tmp_path / "b.csv").write_text("key,v\n7,21\n8,oops\n9,1\n")
    reading = {"id_column": "key", "column": "v", "skip_bad_rows": True}
    assert triples(index.join(tmp_path / "b.csv", 2, **reading)) == expected

    bigLSH.build(np.array([[10.0], [21], [1]]), tmp_path / "b", ids=[5, 7, 9])
    (other := bigLSH.open(tmp_path / "b", "r+")).delete([5])
    assert triples(index.join(other, 2)) == triples(index.join(tmp_path / "b", 2)) == expected
    assert triples(index.join(other.select(exclude=[9]), 2)) == expected[:1]
    assert [own.tolist() for own in graph(index, 1)[:2]] == [list("xyz"), [["y"], ["x"], ["y"]]]


def test_texts_and_packed_bits_are_read_as_the_index_reads_them(tmp_path):
    index = bigLSH.build(["abcdef", "uvwxyz"], tmp_path / "t", metric="jaccard", shingle=3)
    assert triples(index.join(["zzz", "uvwxy"], 0.3)) == [(1, 1, 0.25)]
    other = bigLSH.build(["abcdef"], tmp_path / "u", metric="jaccard", shingle=4)
    with pytest.raises(bigLSH.Error, match=r"shingle=4.*shingle=3"):
        index.join(other, 0.3)
    bits = np.array([[0, 255], [7, 0]], np.uint8)
    index = bigLSH.build(bits, tmp_path / "h", metric="hamming", packed=True)
    assert triples(index.join(np.array([[6, 0]], np.uint8), 1)) == [(0, 1, 1)]


def test_bad_arguments_are_refused(tmp_path):
    index, wide = (bigLSH.build(np.eye(dim), tmp_path / str(dim)) for dim in (3, 4))
    for message, call in {
        "k=0": lambda: index.neighbours(0),
        "recall=2": lambda: index.neighbours(recall=2),
        "without a radius": lambda: index.join(np.eye(3)),
        "did you mean id_column": lambda: index.join(np.eye(3), 1, id_colum="a"),
        "missing.npy": lambda: index.join(tmp_path / "missing.npy", 1),
        "dimension 4": lambda: index.join(wide, 1),
        "has its own ids": lambda: index.join(index, 1, ids=[1, 2, 3]),
        "row 0 has 4 dimensions": lambda: list(index.join(np.eye(4), 1)),
    }.items():
        with pytest.raises(bigLSH.Error, match=message):
            call()


def test_the_commit_at_the_call_is_seen_and_an_empty_index_has_nothing(tmp_path):
    bigLSH.build(np.eye(2), tmp_path / "index")
    index = bigLSH.open(tmp_path / "index", "r+")
    nearest, joined = index.neighbours(1), index.join(index, 0)
    index.delete([0, 1])
    index.compact()
    assert columns(nearest)[1].tolist() == [[1], [0]]
    assert triples(joined) == [(0, 0, 0), (1, 1, 0)]
    assert list(index.neighbours()) == list(index.join(np.eye(2), 5)) == []


def test_large_answers_are_streamed_within_memory(tmp_path):
    points, memory = np.random.default_rng(0).random((3000, 2), np.float32), 4_000_000
    bigLSH.build(points, tmp_path / "index")
    index = bigLSH.open(tmp_path / "index", memory=memory)
    next(index.neighbours(500)), next(index.join(points, 2))
    tracemalloc.start()
    try:
        assert sum(nearest.size for _, nearest, _ in index.neighbours(500)) == 1_500_000
        assert sum(len(a) for a, _, _ in index.join(points[:500], 2)) == 1_500_000
        assert tracemalloc.get_traced_memory()[1] < memory
    finally:
        tracemalloc.stop()


def test_progress_counts_the_rows(tmp_path, capsys):
    bigLSH.build(np.eye(7), tmp_path / "index")
    for shown in (True, False):
        index = bigLSH.open(tmp_path / "index", progress=shown)
        list(index.pairs(1)), list(index.join(np.eye(7)[:5], 1)), list(index.neighbours(1))
        told = capsys.readouterr().err
        assert (told.count("7.00/7.00"), told.count("5.00/5.00")) == (2 * shown, shown)

"""`pairs`, `join` and `neighbours` on shards, against one index and SciPy."""

import os
import pickle
import signal

import dask.array as da
import numpy as np
import pyarrow.parquet
import pytest
from reference import distances, floor_for, folded

import bigLSH
from bigLSH.dask import Unreachable, cluster
from bigLSH.errors import AlreadyExists, InvalidInput


def rows_of(blocks):
    rows = [row for block in blocks for row in zip(*(c.tolist() for c in block), strict=True)]
    return sorted(rows)


def rows_in(files):
    tables = [pyarrow.parquet.read_table(file["path"]) for file in files]
    assert [len(table) for table in tables] == [file["rows"] for file in files]
    return sorted(tuple(row.values()) for row in pyarrow.concat_tables(tables).to_pylist())


def jobs_left(client):
    return sum(client.run(lambda: len(bigLSH.dask.join_work._sides)).values())


@pytest.mark.parametrize(
    ("metric", "r", "shards"),
    [("euclidean", 1.5, 4), ("dot", -17, 2), ("hamming", 2, 3), ("jaccard", 0.5, 5)],
)
def test_shards_give_what_one_index_gives(client, name, homes, tmp_path, points, metric, r, shards):
    given = {"metric": metric, "recall": 1, "fields": {"n": range(90)}}
    if metric == "hamming":
        points = np.hstack([points > 0, points > 1, points > 2])
    if metric == "jaccard":
        points = np.array([" ".join(f"{i}{x:g}" for i, x in enumerate(row)) for row in points])
        given |= {"shingle": "words:1", "ids": [f"é{n:02}" for n in range(90)]}
    sharded = bigLSH.dask.build(points, name, client=client, shards=shards, **given)
    one = bigLSH.build(points, tmp_path / "one", **given)
    for number, terms in enumerate([{}, {"where": "n % 3 > 0 AND n < 60"}, {"where": "n = 50"}]):
        for method, *own in (["pairs", r], ["neighbours", 7], ["join", points[::4], r]):
            expected = rows_of(getattr(one, method)(*own, **terms))
            assert expected or (number, method) in [(2, "pairs"), (2, "join")]
            assert rows_of(getattr(sharded, method)(*own, **terms)) == expected
            files = getattr(sharded, method)(*own, output=f"{name}-{method}{number}", **terms)
            assert rows_in(files) == expected and len(files) == shards
    assert all(list(home.glob(f"{name}-pairs0/part-*")) for home in homes)
    assert not jobs_left(client)


def test_hashed_shards_keep_the_recall_and_send_the_client_no_points(client, name, monkeypatch):
    def counted(replies):
        received.append(len(pickle.dumps(replies)))
        return usual(replies)

    points, received, usual = folded(4000, 64), [], cluster._values
    points = points[np.random.default_rng(0).permutation(4000)]
    index = bigLSH.dask.build(points, name, client=client, shards=3)
    assert index.info()["promise"] == "measured"
    exact = distances(points, points) + np.diag(np.full(4000, np.inf))
    r, tenth = np.median(exact.min(axis=1)), np.sort(exact)[:, 9]
    monkeypatch.setattr(cluster, "_values", counted)
    pairs = rows_in(index.pairs(r, output=f"{name}-pairs"))
    graph = rows_in(index.neighbours(10, output=f"{name}-graph"))
    assert sum(received) < points.nbytes / 20
    assert all(a < b and d == pytest.approx(exact[a, b]) and d <= r for a, b, d in pairs)
    true = (exact <= r).sum() // 2
    assert len(pairs) == len({pair[:2] for pair in pairs}) >= floor_for(0.95, true) * true
    ids, nearest, reported = map(np.array, zip(*graph, strict=True))
    assert ids.tolist() == list(range(4000))
    np.testing.assert_allclose(reported, np.take_along_axis(exact, nearest, 1))
    assert (reported <= tenth[:, None] * (1 + 1e-9)).mean() >= floor_for(0.95, 4000)


def test_a_join_takes_files_arrays_and_other_indexes(client, name, tmp_path, points):
    index = bigLSH.dask.build(points[:50], name, client=client, shards=3)
    one, rest = bigLSH.build(points[:50], tmp_path / "one"), points[50:]
    other = bigLSH.dask.build(rest, f"{name}-other", client=client)
    expected = rows_of(one.join(rest, 1))
    for number, part in enumerate(np.split(rest, [7, 30])):
        np.save(tmp_path / f"{number}.npy", part)
    for source in (tmp_path / "*.npy", da.from_array(rest, 9), other, other.path):
        assert rows_of(index.join(source, 1)) == expected
    assert rows_of(index.join(other.select("id >= 25"), 1)) == [r for r in expected if r[0] >= 25]
    assert rows_of(index.join(index, 0)) == [(n, n, 0) for n in range(50)]
    # Only the second file shows that the ids are strings.
    for file, own, row in (("a.csv", 7, 3), ("b.csv", "x", 40)):
        (tmp_path / file).write_text(f"id,a,b,c,d\n{own},{','.join(map(str, points[row]))}\n")
    files = index.join(tmp_path / "*.csv", 0, output=tmp_path / "out")
    assert rows_in(files) == [("7", 3, 0), ("x", 40, 0)]
    narrow = bigLSH.dask.build(rest[:, :3], f"{name}-narrow", client=client)
    for source, message in [(rest[:, :3], "has 3 dimensions"), (narrow, "built alike")]:
        with pytest.raises(InvalidInput, match=message):
            index.join(source, 1, output=tmp_path / "refused")
    with pytest.raises(InvalidInput, match="without a radius"):
        index.pairs(output=tmp_path / "refused")
    with pytest.raises(AlreadyExists, match="not an empty folder"):
        index.pairs(1, output=tmp_path / "out")
    index.pairs(1)  # dropped unread
    assert not list((tmp_path / "refused").iterdir()) and rows_in(files) and not jobs_left(client)


def test_a_join_sees_the_index_as_it_was_when_it_began(client, name, points, monkeypatch):
    def change_first(*given, **keywords):
        assert index.delete(range(0, 90, 2)) == 45
        index.compact()
        return usual(*given, **keywords)

    index, usual = bigLSH.dask.build(points, name, client=client), bigLSH.dask.tasks.run
    before = rows_of(index.pairs(1))
    with monkeypatch.context() as patch:
        patch.setattr(bigLSH.dask.tasks, "run", change_first)
        assert rows_of(index.pairs(1)) == before
    assert rows_of(index.pairs(1)) == [row for row in before if row[0] % 2 and row[1] % 2]


def test_a_worker_that_dies_in_a_join_leaves_no_results(start_cluster, tmp_path, points):
    def die_when_asked():
        bigLSH.dask.join_work.Side.write = lambda *_: os.kill(os.getpid(), signal.SIGKILL)

    with start_cluster([tmp_path / "a", tmp_path / "b"]) as client:
        index = bigLSH.dask.build(points, "index", client=client)
        client.run(die_when_asked, workers=[index.info()["shards"][1]["worker"]])
        with pytest.raises(Unreachable):
            index.pairs(1, output="out")
        assert not list(tmp_path.glob("*/out/part-*"))
        bigLSH.dask.building._survey_when_back(client, "index", 2)
        expected = (distances(points, points) == 1).sum() / 2
        assert len(rows_in(index.pairs(1, output="out"))) == expected

"""What a release has stored opens whole, answers as it did, and takes changes.

tools/make_fixtures.py wrote the files and froze the answers. Only the public API is used here.
"""

import gzip
import json
import shutil
import zlib

import numpy as np
import pytest
from distributed import Client
from reference import distances
from store.specimens import RELEASED, passes_on_a_read_only_copy, released_copy

import bigLSH

TOLERANCE = 0.005
MOST_FETCHED = 0.05  # of the rows


def released(pattern, but=()):
    paths = sorted(RELEASED.glob(f"format-*/answers/{pattern}.json.gz"))
    names = [(path.parts[-3], path.name.removesuffix(".json.gz")) for path in paths]
    cases = [f"{version}/{name}" for version, name in names if name not in but]
    assert cases
    return pytest.mark.parametrize("case", cases)


every_index = released("*", but=("filter", "sharded"))


@pytest.fixture
def frozen(case):
    version, name = case.split("/")
    with gzip.open(RELEASED / version / "answers" / f"{name}.json.gz") as file:
        return json.load(file)


@pytest.fixture
def folder(case, tmp_path):
    return released_copy(case, tmp_path)


def files_of(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in (folder, *folder.rglob("*"))
    }


def rows_of(*indexes):
    blocks = [block for index in indexes for block in index.items()]
    return [own for ids, _ in blocks for own in ids.tolist()], [p for _, ps in blocks for p in ps]


def assert_same(found, answers):
    assert [result.ids.tolist() for result in found] == [answer["ids"] for answer in answers]
    assert [result.promise for result in found] == [answer["promise"] for answer in answers]
    for result, answer in zip(found, answers, strict=True):
        np.testing.assert_allclose(result.distances, answer["distances"], rtol=1e-9, atol=1e-14)


def assert_as_good(found, call, exact, ids):
    """`exact` has the distance from each query to each of `ids`."""
    columns, k = {own: column for column, own in enumerate(ids)}, call["keywords"].get("k")
    now = before = wanted = 0
    for result, answer, true in zip(found, call["answers"], exact, strict=True):
        reach = (np.partition(true, k - 1)[k - 1] if k else call["keywords"]["r"]) * (1 + 1e-9)
        own = true[[columns[one] for one in result.ids.tolist()]]
        np.testing.assert_allclose(result.distances, own, rtol=1e-9, atol=1e-14)
        assert len(set(result.ids)) == len(own) and result.promise == "measured"
        now += (own <= reach).sum()
        before += (true[[columns[one] for one in answer["ids"]]] <= reach).sum()
        wanted += k or (true <= reach).sum()
    assert now / wanted >= before / wanted - TOLERANCE


def assert_answers_as_frozen(index, frozen, rows):
    (ids, points), queries, exact = rows, frozen["queries"], None
    assert len(index) == len(ids) == frozen["rows"]
    if "checksums" in frozen:  # a learned index, whose answers may differ but be no worse
        assert zlib.crc32(json.dumps(ids).encode()) == frozen["checksums"]["ids"]
        assert zlib.crc32(np.array(points)) == frozen["checksums"]["points"]
        exact = distances(queries, points, index.info()["metric"])
    for call in frozen["calls"]:
        found = [getattr(index, call["method"])(query, **call["keywords"]) for query in queries]
        assert np.mean([result.stats.fetched for result in found]) < MOST_FETCHED * len(ids)
        if exact is None:
            assert_same(found, call["answers"])
        else:
            assert_as_good(found, call, exact, ids)


@released("*", but=("filter", "sharded", "learned-euclidean", "learned-cosine"))
def test_an_index_of_each_family_holds_what_it_was_given(case, folder):
    stored, index = json.loads((RELEASED / f"{case}.json").read_text()), bigLSH.open(folder)
    ids, points = stored["ids"], stored["points"]
    assert (index.info()["family"], index.info()["segments"]) == (folder.name, 2)
    assert rows_of(index)[0] == ids
    if folder.name != "minhash":
        np.testing.assert_array_equal(index.get(ids), points)
    # Through the stored tables and hash functions: a scan would hide a change to either.
    found = index.within(points, 0)
    assert [result.ids.tolist() for result in found] == [[own] for own in ids]
    assert "exact" not in {result.promise for result in found}


@every_index
def test_an_index_answers_from_its_tables_without_a_write(folder, frozen):
    def read(folder):
        for mode in ("r+", "r"):
            index = bigLSH.open(folder, mode)
            assert index.verify()["rows"] == frozen["rows"]
        assert_answers_as_frozen(index, frozen, rows_of(index))

    before = files_of(folder)
    read(folder)
    assert files_of(folder) == before
    assert passes_on_a_read_only_copy(folder, read)


@every_index
def test_an_index_takes_changes_and_survives_compact(case, folder):
    index = bigLSH.open(folder, "r+")
    ids, points = rows_of(index)
    if folder.name == "minhash":
        points = json.loads((RELEASED / f"{case}.json").read_text())["points"]
    held = dict(zip(ids, points, strict=True))

    def as_source(points):
        return points if folder.name == "minhash" else np.array(points)

    def check():
        reopened = bigLSH.open(folder)
        assert reopened.verify()["rows"] == len(held)
        assert rows_of(reopened)[0] == list(held)
        asked = list(held)[:: len(held) // 100] + list(held)[-300:]
        found = reopened.within(as_source([held[own] for own in asked]), 0)
        assert all(own in result.ids for own, result in zip(asked, found, strict=True))
        assert "exact" not in {result.promise for result in found}
        assert {own for result in found for own in result.ids.tolist()} <= held.keys()

    gone, moved = ids[:20], ids[20:30]
    new = [f"new {n}" if isinstance(ids[0], str) else 10**6 + n for n in range(200)]
    assert index.delete(gone) == len(gone)
    assert index.add(as_source(points[:200]), new).tolist() == new  # more than waits unindexed
    index.upsert(as_source(points[-10:]), moved, delete=new[:1])
    held |= zip(new, points, strict=False)
    for own in (*gone, *moved, new[0]):
        del held[own]
    held |= zip(moved, points[-10:], strict=True)
    check()
    index.compact()
    assert (index.info()["deleted_rows"], index.info()["segments"]) == (0, 1)
    check()


@released("sharded")
def test_shards_answer_together_without_a_write_and_open_alone(folder, frozen):
    def read_alone(folder):
        shards = [bigLSH.open(path) for path in sorted(folder.iterdir())]
        for shard in shards:
            assert shard.verify()["rows"] == frozen["rows"] // 2
            found = shard.search(shard.get(range(300)), 1)
            assert not found.distances.any() and "exact" not in found.promise
        return rows_of(*shards)

    before, rows = files_of(folder), read_alone(folder)
    assert passes_on_a_read_only_copy(folder, read_alone)
    with Client(n_workers=1, processes=False, dashboard_address="127.0.0.1:0") as client:
        index = bigLSH.dask.open(folder, client=client)
        # A shard's own ids start from 0, and the whole index's run on.
        assert rows[0] == 2 * list(range(frozen["rows"] // 2))
        assert_answers_as_frozen(index, frozen, (list(range(frozen["rows"])), rows[1]))
        assert len(list(index.join(np.array(rows[1][:3]), 0))) == 1
    assert files_of(folder) == before


@released("sharded")
def test_shards_take_changes_and_compact_upgrades_them(case, folder, frozen):
    total = frozen["rows"]
    with Client(n_workers=1, processes=False, dashboard_address="127.0.0.1:0") as client:
        index = bigLSH.dask.open(folder, client=client)
        assert f"format-{index.info()['format_version']}/sharded" == case
        new = index.get([0, 1, total - 1]) ^ 1
        assert index.add(new[:1]).tolist() == [total]
        index.upsert(new[1:], [1, total - 1], delete=[2])
        assert index.delete([3, total - 2]) == 2
        for _ in range(2):
            assert len(index) == total - 2 and not len(index.select(only=[2, 3, total - 2]))
            assert index.search(new, 1).ids.ravel().tolist() == [total, 1, total - 1]
            if index.info()["deleted_rows"]:
                index.compact()
        assert (index.info()["format_version"], index.info()["deleted_rows"]) == (2, 0)


@released("filter")
def test_a_filter_answers_as_it_did(case, frozen, tmp_path):
    path = RELEASED / case
    points = np.array(json.loads(path.with_name("learned.json").read_text())["points"])

    def read(folder):
        loaded = bigLSH.NearFilter.load(folder / "filter")
        assert loaded.maybe_near(np.array(frozen["queries"])).tolist() == frozen["answers"]
        assert loaded.maybe_near(points).all() and not loaded.maybe_near(points + 1000).any()

    shutil.copy(path, tmp_path)
    before = files_of(tmp_path)
    read(tmp_path)
    assert files_of(tmp_path) == before
    assert passes_on_a_read_only_copy(tmp_path, read)

"""Changes to a sharded index, against the same changes to one index, and when they fail."""

import errno
import gc
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from operator import methodcaller

import numpy as np
import pytest
from distributed import Semaphore
from reference import folded

import bigLSH
from bigLSH.dask import Unreachable, changing, held
from bigLSH.errors import InvalidInput, Locked, ReadOnly, StorageError, UnknownId


@pytest.fixture(autouse=True)
def spread(monkeypatch):
    """So that a few rows reach every shard."""
    monkeypatch.setattr(changing, "_LEAST_RUN", 1)


def contents(index):
    ids = index.select().ids().tolist()
    assert len(set(ids)) == len(ids) == len(index)
    rows = zip(ids, index.get(ids), index.read(ids).to_pylist(), strict=True)
    return {own: (point.tolist(), fields) for own, point, fields in rows}


def on_both(indexes, call):
    first, second = (np.asarray(call(index)).tolist() for index in indexes)
    assert first == second


@pytest.mark.parametrize(
    ("kind", "metric"), [("row numbers", "dot"), ("integers", "euclidean"), ("strings", "dot")]
)
def test_changes_leave_what_they_leave_in_one_index(client, name, tmp_path, points, kind, metric):
    def named(*numbers):
        return [f"é{n}" if kind == "strings" else n for n in numbers]

    ids = None if kind == "row numbers" else named(*range(60))
    given = {"ids": ids, "fields": {"n": range(60)}, "metric": metric}
    bigLSH.build(points[:60], tmp_path / "one", **given)
    sharded = bigLSH.dask.build(points[:60], name, client=client, shards=3, **given)
    both = sharded, bigLSH.open(tmp_path / "one", "r+")
    reader = bigLSH.dask.open(name, "r", client=client)
    small = reader.select("n < 5 OR n > 100")
    new = named(*range(60, 70)) if kind == "strings" else None
    on_both(both, lambda i: i.add(points[60:70], new, fields={"tag": list("abcdefghij")}))
    changed, fields = named(59, 0, -5, 200, 65), {"n": range(101, 106)}
    on_both(both, lambda i: i.upsert(points[70:75], changed, named(1, 30, 999), fields=fields))
    on_both(both, lambda i: i.delete(named(2, 66, 66, 999)))
    on_both(both, lambda i: i.delete(where="n BETWEEN 15 AND 44 OR tag = 'b'"))
    on_both(both, lambda i: i.add(points[75:77], named(300, 301) if new else None))
    on_both(both, lambda i: i.get(named(200, 3, 200)))
    on_both(both, lambda i: i.get(named(-5)[0]))
    assert contents(reader) == contents(both[1])
    assert sorted(small.ids()) == sorted(named(0, 3, 4, -5, 59, 200, 65)) and len(small) == 7
    assert sorted(reader.search(points[72], only=small).ids) == sorted(small.ids())
    two, found = named(-5, 3), reader.search(points[72], where={"id": named(-5, 3)})
    own, query = points[[72, 3]], points[72]
    exact = -own @ query if metric == "dot" else np.linalg.norm(own - query, axis=1)
    assert dict(zip(found.ids, found.distances, strict=True)) == pytest.approx(
        dict(zip(two, exact, strict=True))
    )
    assert both[1].delete(small.ids()) == sharded.delete(small) == 7
    sharded.compact()
    assert contents(reader) == contents(both[1]) and reader.info()["deleted_rows"] == 0
    with pytest.raises(UnknownId, match=r"no row with the id .*200.* \(nor 1 more"):
        reader.get(named(5, 200, 0))
    with pytest.raises(ReadOnly):
        reader.delete(named(5))


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_an_empty_index_of_bits_or_sets_grows(client, name, tmp_path, metric):
    rows, options = np.random.default_rng(0).random((12, 21)) < 0.5, {"metric": metric}
    if metric == "jaccard":
        rows, options["shingle"] = np.array([f"text number {n}" for n in range(12)]), 3
    index = bigLSH.dask.build(rows[:0], name, client=client, shards=3, **options)
    ids = [f"r{n}" for n in range(12)]
    assert index.add(rows[:2], ids[:2]).tolist() == ids[:2]
    index.add(rows[2:], ids[2:])
    one = bigLSH.build(rows, tmp_path / "one", ids=ids, **options)
    assert contents(index) == contents(one) and index.search(rows, 1).ids.ravel().tolist() == ids
    assert all(3 <= shard["rows"] <= 5 for shard in index.info()["shards"])


def test_the_upkeep_of_a_shard_is_no_change_of_its_own(client, name):
    points = folded(6000)
    index = bigLSH.dask.build(points, name, client=client, fields={"n": range(6000)})
    odd, ids = index.select("n % 2 = 1"), np.arange(0, 6000, 3)
    for _ in range(8):
        points[ids] += 1
        index.upsert(points[ids], ids, fields={"n": ids + 1})
    assert index.info()["deleted_rows"] < 4 * len(ids)  # rows were moved to free their space
    assert np.array_equal(index.get(range(6000)), points)
    assert sorted(odd.ids()) == [n for n in range(6000) if (n + (n % 3 == 0)) % 2]


def test_a_text_file_gives_a_new_field_one_type_in_all_shards(client, name, tmp_path, points):
    index = bigLSH.dask.build(points[:4, :2], name, client=client)
    (file := tmp_path / "new.csv").write_text("x,y,code,n\n0.5,9,7,1\n1.5,9,x7,2.5\n2.5,nan,,\n")
    added = index.add(file, fields=["code", "n"], skip_bad_rows=True)
    assert index.read(added).to_pydict() == {"id": [4, 5], "code": ["7", "x7"], "n": [1, 2.5]}
    info, wanted = index.info(), {"code": "string", "n": "float64"}
    assert [shard["fields"] for shard in info["shards"]] == [wanted] * 2
    assert info["skipped_rows"] == 1


def test_bad_input_changes_no_shard(client, name, folders, points):
    index = bigLSH.dask.build(points, name, client=client, fields={"n": range(90)})
    before, new = contents(index), points[:4] + 9
    last_is_bad = np.vstack([new[:3], np.full((1, 4), 0.1)])
    for call, message in [
        (lambda: index.add(new, [90, 91, 92, 89]), "row 3 has the id 89, which the index holds"),
        (
            lambda: index.add(iter([(new, range(90, 94)), (new, range(93, 97))])),
            "repeats the id 93",
        ),
        (lambda: index.add(new, list("abcd")), "this index has integer ids"),
        (lambda: index.add(new[:, :3]), "has 3 dimensions, but the index has 4"),
        (lambda: index.add(last_is_bad), "row 3: .*lossy=True"),
        (lambda: index.add(new, fields={"n": [1, 2, 3, 4.5]}), "row 3: 'n' is 4.5"),
        (lambda: index.add(new, fields={"N": range(4)}), "could not tell the fields"),
        (lambda: index.upsert(new), "needs the id"),
        (lambda: index.delete(where="m = 1"), "^there is no field 'm'"),
        (lambda: index.delete(where={}), "nothing says what to delete"),
    ]:
        with pytest.raises(InvalidInput, match=message):
            call()
    assert contents(index) == before and index.add(new[:1]).tolist() == [90]
    assert not [path for folder in folders() for path in folder.glob("change/*")]


def test_writers_take_turns(client, name, points):
    first = bigLSH.dask.build(points[:2], name, client=client)
    second = bigLSH.dask.open(name, client=client, lock_timeout=0)

    def meanwhile(_):
        with pytest.raises(Locked):
            second.delete(0)

    assert first.add(points[2:3], on_ids=meanwhile) == 1
    with ThreadPoolExecutor(3) as pool:
        added = list(pool.map(first.add, [points[3:5]] * 3))
    assert sorted(np.concatenate(added)) == list(range(3, 9)) and len(contents(second)) == 9
    locks = [own for own in gc.get_objects() if type(own) is Semaphore]
    assert not any(lock.refresh_callback.is_running() for lock in locks)


def test_a_subset_that_workers_have_let_go_is_sent_again(client, name, points):
    index = bigLSH.dask.build(points, name, client=client)
    chosen, *_ = [index.select(only=[n, 89 - n]) for n in range(held._MOST_SUBSETS + 1)]
    assert sorted(index.search(points[5], only=chosen).ids) == [0, 89]
    assert len(index.select(exclude=chosen)) == 88


def fail_once(how, number):
    """On a worker: the next commit of that shard fails, or ends the worker before or after it."""
    from bigLSH.store.draft import Draft

    def commit(draft):
        if f"shard-{number:04}" not in draft.folder.name:
            return usual(draft)
        Draft.commit = usual
        if how == "disk full":
            raise OSError(errno.ENOSPC, "No space left on device")
        if how == "killed after":
            usual(draft)
        os.kill(os.getpid(), signal.SIGKILL)

    usual, Draft.commit = Draft.commit, commit


def test_a_change_that_fails_part_way_says_so_and_its_repeat_finishes_it(
    start_cluster, tmp_path, points
):
    bigLSH.build(points[:30], tmp_path / "one")
    one = bigLSH.open(tmp_path / "one", "r+")
    with start_cluster([tmp_path / "a", tmp_path / "b"]) as client:
        index = bigLSH.dask.build(points[:30], "index", client=client, shards=3)
        for how, number, change in [
            ("killed after", 1, lambda i, **more: i.add(points[30:50], **more)),
            ("disk full", 2, lambda i, **more: i.add(points[50:60], range(100, 110), **more)),
            ("killed before", 0, lambda i, **more: i.upsert(points[60:], range(5, 65, 2), **more)),
            ("disk full", 1, lambda i, **_: i.delete(range(0, 50, 3))),
        ]:
            client.run(fail_once, how, number, workers=[index.info()["shards"][number]["worker"]])
            before, expected = contents(one), change(one)
            said = f"partly .*shards? .*{number}.*repeat"
            with pytest.raises(StorageError if how == "disk full" else Unreachable, match=said):
                change(index)
            back = bigLSH.dask.building._survey_when_back(client, "index", 2)
            assert len(back) == 2
            between, after = contents(index), contents(one)
            assert between != before and (between != after or how == "killed after")
            assert all(row in (before.get(n), after.get(n)) for n, row in between.items())
            assert before.keys() & after.keys() <= between.keys()
            # Another client adds a row meanwhile, and then repeats the call.
            other = bigLSH.dask.open("index", client=client)
            on_both((other, one), methodcaller("add", points[:1] + 50, [-len(between)]))
            repeated = change(other, memory="48MB")
            assert contents(index) == contents(one)
            assert isinstance(expected, int) or repeated.tolist() == expected.tolist()
        assert index.add(points[30:50]).tolist() == one.add(points[30:50]).tolist()


@pytest.mark.parametrize("metric", ["euclidean", "hamming", "jaccard"])
def test_a_repeated_add_does_not_replace_what_another_has_added(client, name, points, metric):
    rows = points if metric == "euclidean" else np.random.default_rng(0).random((40, 70)) < 0.5
    index = bigLSH.dask.build(rows[:30], name, client=client, shards=2, metric=metric)
    client.run(fail_once, "disk full", 1, workers=[index.info()["shards"][1]["worker"]])
    with pytest.raises(StorageError, match="partly"):
        index.add(rows[30:32], [100, 101])
    [free] = {100, 101} - set(index.select().ids().tolist())
    index.add(rows[35:36], [free])
    with pytest.raises(InvalidInput, match=f"id {free}, which the index holds for another point"):
        index.add(rows[30:32], [100, 101])
    assert index.search(rows[35], 1, recall=1).ids == [free]
    index.delete([free])
    index.add(rows[30:32], [100, 101])
    assert index.search(rows[30:32], 1, recall=1).ids.tolist() == [[100], [101]]

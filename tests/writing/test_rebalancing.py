"""Buckets that are split and merged where the rows have changed."""

import shutil
from math import inf
from unittest.mock import Mock, patch

import numpy as np
import pytest
from reference import distances, floor_for
from store.faulty_disk import slices_of, small_buckets, small_slices, unsynced
from store.specimens import flip, leftovers, manifest_of, stored_bytes, upkeep_of

import bigLSH
from bigLSH.errors import NotEnoughMemory
from bigLSH.families.learned import spot_check
from bigLSH.families.learned.family import Learned
from bigLSH.families.learned.model import bits_of
from bigLSH.memory import Budget
from bigLSH.progress import Progress
from bigLSH.searching import buckets
from bigLSH.searching.reader import Reader
from bigLSH.writing import changes, tables
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import schedule
from bigLSH.writing.upkeep.tasks import Allowance

JOB = Job(Budget(10**9), 1, Progress())
ROWS, HOT = 12_000, 1200
# The metric, the dimensions that the rows span and that they have, and how wide a hot spot is.
SHAPES = {
    "sketches": ("euclidean", 24, 80, 0.5),
    "rotated centres": ("euclidean", 2, 2, 0.1),
    "cosine": ("cosine", 8, 8, 0.35),
    "dot": ("dot", 8, 8, 0.2),
}


def drawn(shape, count, seed, is_hot=False):
    """Rows in 60 clusters, or in one narrower spot beside the first."""
    _, spanned, dim, width = SHAPES[shape]
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, sheet = 2 * fixed.normal(size=(60, spanned)), fixed.normal(size=(spanned, dim))
    middles = 1.2 * centres[:1] if is_hot else rng.choice(centres, count)
    return (middles + (width if is_hot else 1) * rng.normal(size=(count, spanned))) @ sheet


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return tmp_path_factory.mktemp("originals")


@pytest.fixture
def built(originals, tmp_path):
    def build(shape="cosine"):
        if not (originals / shape).exists():
            options = {"metric": SHAPES[shape][0], "threads": 1, "chunk_rows": 2 * ROWS}
            bigLSH.build(drawn(shape, ROWS, 1), originals / shape, **options)
        return bigLSH.open(shutil.copytree(originals / shape, tmp_path / "index"), "r+", threads=1)

    with unsynced(), small_slices(), small_buckets():
        yield build


def without_upkeep():
    return patch.object(schedule, "after_change", lambda own, job, _: tables.file_rows(own, job))


def one_slice(index, steps=10**6, items=10**6):
    with slices_of(steps, items), changes.changing(index.path, JOB) as draft:
        schedule.after_change(draft, JOB, 20)
        draft.commit()


def turns_until(is_reached):
    for turn in range(1, 100):
        if is_reached():
            return
        yield turn
    raise AssertionError("what was waited for never came")


def crowd(index, shape="cosine"):
    with without_upkeep():
        index.add(drawn(shape, HOT, 2, is_hot=True))


def sizes_of(index):
    """Of its buckets, once every live row is found filed just as a fresh hash would file it."""
    view = Reader(index.path).view()
    rows = np.flatnonzero(view.deleted.lacks(np.arange(view.manifest.rows)))
    keys = view.family.hash(view.take(rows)).keys.astype(np.int64)
    stored = np.concatenate(list(buckets.postings(view, view.deleted)))
    assert np.array_equal(np.sort(stored), np.sort((keys << 32 | rows)[keys >= 0]))
    is_real = np.isfinite(view.family.arrays["bucket_squares"])
    return np.bincount(keys[0], minlength=len(is_real))[is_real]


def was_local(index):
    manifest = manifest_of(index.path)
    return manifest["planned_rows"] == ROWS and "rebalanced_changes" in manifest


@pytest.mark.parametrize("shape", SHAPES)
def test_overfull_buckets_are_split_and_only_rows_nearby_are_hashed(built, shape):
    index, hashed, real_hash = built(shape), [], Learned.hash
    crowd(index, shape)
    before = sizes_of(index)
    with patch.object(Learned, "hash", lambda f, own: hashed.append(len(own)) or real_hash(f, own)):
        one_slice(index)
    after = sizes_of(index)
    assert was_local(index)
    assert after.max() < before.max() / 2 and len(after) > len(before) + 50
    assert HOT <= sum(hashed) < 0.7 * len(index)
    assert index.verify()["rows"] == ROWS + HOT and not leftovers(index.path)
    arrays = Reader(index.path).view().family.arrays
    assert shape != "rotated centres" or (
        len(arrays["code_offsets"]) and bits_of(arrays, "bucket") > 4
    )

    points = np.vstack([drawn(shape, ROWS, 1), drawn(shape, HOT, 2, is_hot=True)])
    for queries in (drawn(shape, 200, 3), drawn(shape, 200, 4, is_hot=True)):
        metric = SHAPES[shape][0]
        exact = -queries @ points.T if metric == "dot" else distances(queries, points, metric)
        for recall, guarantee in ((0.8, False), (0.95, False), (0.99, True)):
            ids = index.search(queries, 10, recall=recall, guarantee=guarantee).ids
            is_among = np.take_along_axis(exact, ids, 1) <= np.sort(exact)[:, [9]]
            assert is_among.mean() >= floor_for(recall, len(queries))


def test_the_buckets_of_a_deleted_region_are_merged(built):
    index, points = built(), drawn("cosine", ROWS, 1)
    doomed = np.argsort(distances(points[:1], points, "cosine")[0])[: ROWS // 6]
    with without_upkeep():
        index.delete(doomed[np.arange(len(doomed)) % 20 > 0])
    before = sizes_of(index)
    one_slice(index)
    after = sizes_of(index)
    assert was_local(index) and (after < 2).sum() < 0.7 * (before < 2).sum()
    assert [own.ids[0] for own in index.within(points[doomed[::20]], 1e-9)] == doomed[::20].tolist()
    assert index.info()["upkeep_owed"] == ["check the stop rule"]
    one_slice(index)
    assert not index.info()["upkeep_owed"] and index.verify()["rows"] == len(index)


def assert_kept_its_centres(index):
    manifest = manifest_of(index.path)
    assert manifest["planned_rows"] == ROWS and "sized_changes" in manifest
    assert not {"is_uneven", "rebalanced_changes"} & manifest.keys()
    assert sizes_of(index).sum() == len(index) and not leftovers(index.path)


def test_a_crowd_that_has_gone_again_leaves_the_centres_alone(built):
    crowd(index := built())
    with changes.changing(index.path, JOB) as draft:
        tables.note_unevenness(draft)
        draft.commit()
    assert "split and merge buckets" in index.info()["upkeep_owed"]
    with without_upkeep():
        index.delete(range(ROWS, ROWS + HOT))
    one_slice(index)
    assert_kept_its_centres(index)


def test_rows_deleted_before_they_were_filed_empty_no_group(built):
    index, spots = built(), drawn("cosine", 3, 6).repeat(20, axis=0)
    with without_upkeep():
        index.delete(np.arange(0, ROWS, 8))
        for _ in range(25):
            index.delete(index.add(spots))
    one_slice(index)
    assert_kept_its_centres(index)


@pytest.mark.parametrize("count", [HOT // 2 + 100, 4000])
def test_a_second_crowd_that_comes_meanwhile_is_split_too(built, count):
    shape = "rotated centres"
    crowd(index := built(shape), shape)
    one_slice(index, 2)
    with slices_of(0 if count < HOT else 10**6, 10**6):
        for rows in np.array_split(-drawn(shape, count, 3, is_hot=True), 1 if count > HOT else 2):
            index.add(rows)
    for _ in turns_until(lambda: not index.info()["upkeep_owed"]):
        one_slice(index)
    assert was_local(index) and sizes_of(index).max() < 100


def test_even_changes_leave_the_centres_alone(built):
    index = built()
    with without_upkeep():
        index.add(drawn("cosine", 9000, 5))
        index.delete(np.arange(0, ROWS, 3))
    one_slice(index)
    assert_kept_its_centres(index)


def test_copies_that_cannot_be_split_are_not_tried_again(built):
    first = manifest_of((index := built()).path)["model"]["origins"]
    with without_upkeep():
        index.add(drawn("cosine", 1, 2).repeat(HOT, axis=0))
    one_slice(index), one_slice(index)
    tried = manifest_of(index.path)["model"]["origins"]
    with slices_of(10**6, 10**6):
        index.add(drawn("cosine", 1000, 3))
    assert sizes_of(index).max() >= HOT
    assert first != tried == manifest_of(index.path)["model"]["origins"]


def test_many_slices_come_to_what_one_makes(built, tmp_path):
    index, phases = built(), set()
    crowd(index)
    whole = bigLSH.open(shutil.copytree(index.path, tmp_path / "whole"), "r+")
    one_slice(whole)
    for _ in turns_until(lambda: was_local(index)):
        one_slice(index, 40 if "renewal trials" in phases else 3, 2000)
        phases |= upkeep_of(index.path)
    assert {f"renewal {own}" for own in ("training", "carrying", "writing", "trials")} <= phases
    sliced, wanted = stored_bytes(index.path), stored_bytes(whole.path)
    assert all(sliced[role] == wanted[role] for role in wanted if not role.startswith("tables"))
    assert np.array_equal(sizes_of(index), sizes_of(whole))


def test_changes_meanwhile_reach_the_new_buckets(built):
    index, rng = built(), np.random.default_rng(0)
    crowd(index)
    for turn in turns_until(lambda: was_local(index)):
        with slices_of(60 if "renewal trials" in upkeep_of(index.path) else 8, 2000):
            doomed = rng.integers(ROWS, size=9)
            index.upsert(drawn("cosine", 70, turn, True), np.arange(70) * turn, doomed)
    assert turn > 4 and sizes_of(index).sum() == len(index) == index.verify()["rows"]


@pytest.mark.parametrize("count", [1000, 4000])
def test_a_large_write_leaves_nothing_owed(built, count):
    index = built("rotated centres")
    with slices_of(10**6, 10**6):
        index.add(drawn("rotated centres", count, 2, is_hot=True))
    assert was_local(index) and not index.info()["upkeep_owed"] and not leftovers(index.path)
    assert sizes_of(index).max() < 100


def test_a_stop_rule_that_falls_short_is_measured_before_the_switch(built, monkeypatch):
    crowd(index := built())
    monkeypatch.setattr(spot_check, "_doubts", lambda *_: {"short"})
    one_slice(index)
    assert was_local(index) and not index.info()["upkeep_owed"]


def test_a_stop_rule_that_fails_only_on_later_rows_is_measured_before_the_switch(built):
    crowd(index := built())
    for _ in turns_until(lambda: "renewal trials" in upkeep_of(index.path)):
        one_slice(index, 3, 10**5)
    with without_upkeep():
        index.add(drawn("cosine", 1500, 8))

    def doubts(_, data, *others):
        return {"short"} if data.manifest.rows > ROWS + HOT else set()

    with patch.object(spot_check, "_doubts", doubts):
        one_slice(index)
    assert was_local(index) and not index.info()["upkeep_owed"]


def test_a_stopgap_is_not_left_to_a_split_that_may_prove_needless(built, monkeypatch):
    crowd(index := built())
    one_slice(index, 0)
    monkeypatch.setattr(spot_check, "_doubts", lambda *_: {"short"})
    with slices_of(0), patch.object(tables, "measured_rule", return_value={}) as measured:
        pausing = schedule.Allowance
        with patch.object(schedule, "Allowance", lambda n: (pausing if n < inf else Allowance)(n)):
            index.delete(range(ROWS, ROWS + HOT))
    assert measured.call_count == 1 and "split and merge buckets" in index.info()["upkeep_owed"]


def test_a_large_write_trains_all_centres_if_some_will_not_do(built):
    (index := built()).add(np.repeat(drawn("cosine", 50, 3), 100, axis=0))
    assert manifest_of(index.path)["planned_rows"] == len(index) == sizes_of(index).sum()
    assert not index.info()["upkeep_owed"] and not leftovers(index.path)


@pytest.mark.parametrize("work", ["split", "renewal", "renewal without the disk"])
def test_new_queries_end_a_renewal_and_join_its_trials(built, work):
    crowd(index := built())
    if work != "split":
        with without_upkeep():
            index.delete(range(5000))
    for _ in turns_until(lambda: "renewal trials" in upkeep_of(index.path)):
        one_slice(index, 3, 10**5)
    is_short, rows = work == "renewal without the disk", len(index)
    with (
        patch.object(shutil, "disk_usage", lambda _: Mock(free=10**5 if is_short else 10**12)),
        patch.object(tables, "measured_rule", wraps=tables.measured_rule) as measured,
    ):
        index.calibrate(drawn("cosine", 50, 9))
    assert measured.call_count == 1
    assert measured.call_args.args[0].manifest.columns["queries"].rows == 50
    assert index.info()["upkeep_owed"] == ["reclaim deleted rows"] * is_short
    assert index.verify()["rows"] == rows and not leftovers(index.path)


def test_new_queries_that_cannot_be_tried_amid_a_renewal_are_refused(built):
    crowd(index := built())
    one_slice(index, 1)
    with (
        patch.object(tables, "measured_rule", side_effect=NotEnoughMemory("give more memory")),
        pytest.raises(NotEnoughMemory),
    ):
        index.calibrate(drawn("cosine", 50, 9))
    assert "queries" not in manifest_of(index.path)["columns"]
    assert index.verify()["rows"] == ROWS + HOT


def test_saved_trials_hold_nothing_from_unfilled_memory(built, monkeypatch):
    stray, answering, spoiled = np.int64(0x5EC2E75EC2E7), tables.answering, []

    def with_strays(*arguments):
        def answer(queries, request, methods):
            hits = answering(*arguments)(queries, request, methods)
            is_spare = (np.arange(request.k) >= hits.stats["count"][:, None]).ravel()
            hits.rows[is_spare] = hits.distances.view(np.int64)[is_spare] = stray
            spoiled.append(is_spare.any())
            return hits

        return answer

    monkeypatch.setattr(tables, "answering", with_strays)
    crowd(index := built())
    for _ in range(20):
        one_slice(index, 60, 10**5)
        for file in index.path.glob("journal-*/**/*"):
            assert file.is_dir() or stray.tobytes() not in file.read_bytes()
    assert any(spoiled)


@pytest.mark.parametrize("cause", ["finer centres", "most rows", "a row astray"])
def test_all_centres_are_trained_where_some_will_not_do(built, monkeypatch, cause):
    index, hot = built(), drawn("cosine", HOT, 2, is_hot=True)
    if cause == "a row astray":
        monkeypatch.setattr(Learned, "is_near_change", lambda _, own: np.zeros(len(own), bool))
    added = {"finer centres": hot[0] + 1e-4 * np.vstack([hot, hot]), "a row astray": hot}
    with without_upkeep():
        index.add(added.get(cause, np.repeat(drawn("cosine", 50, 3), 100, axis=0)))
    one_slice(index)
    assert "plan the tables afresh" in index.info()["upkeep_owed"] and not leftovers(index.path)
    one_slice(index)
    assert manifest_of(index.path)["planned_rows"] == len(index) == sizes_of(index).sum()
    assert not index.info()["upkeep_owed"] and not leftovers(index.path)


def test_damaged_postings_are_not_carried_over(built):
    crowd(index := built())
    for _ in turns_until(lambda: "renewal carrying" in upkeep_of(index.path)):
        one_slice(index, 2, 2000)
    first = manifest_of(index.path)["tables"][0]
    flip(index.path / first["name"] / "data.mdb", first["size"] // 2)
    with pytest.raises(bigLSH.errors.Damaged, match=f"{first['name']}.*compact"):
        one_slice(index)
    index.compact()
    assert index.verify()["rows"] == ROWS + HOT

"""Upkeep in slices: what it comes to, how much one write does, and what may go wrong on the way."""

import errno
import itertools
import pickle
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
from store.faulty_disk import slices_of, small_slices, unsynced, watched
from store.specimens import (
    FAMILIES,
    contents,
    flip,
    leftovers,
    manifest_of,
    names,
    points_for,
    stored_bytes,
    upkeep_of,
)

import bigLSH
from bigLSH.families.learned import spot_check
from bigLSH.memory import Budget
from bigLSH.progress import Progress
from bigLSH.store.draft import Draft
from bigLSH.writing import changes, segments, tables
from bigLSH.writing.job import Job
from bigLSH.writing.upkeep import owed, renewal, schedule
from bigLSH.writing.upkeep.tasks import Allowance, Task

JOB = Job(Budget(10**9), 1, Progress())
POINTS = np.tile(points_for("e2lsh", 2000), 8)


@pytest.fixture
def built(tmp_path):
    def build(points, **options):
        bigLSH.build(points, tmp_path / "index", threads=1, **options)
        return bigLSH.open(tmp_path / "index", "r+", threads=1)

    with unsynced(), small_slices():
        yield build


def disk_used(index):
    return 512 * sum(file.stat().st_blocks for file in index.path.rglob("*"))


def churn(index, count=50):
    """Replace rows of POINTS, and give the turn after each write."""
    for turn in range(500):
        ids = (turn * count + np.arange(count)) % len(POINTS)
        assert index.upsert(POINTS[ids], ids).tolist() == ids.tolist()
        yield turn
    raise AssertionError("what was waited for never came")


def churn_until(index, is_reached):
    next(turn for turn in churn(index) if is_reached())


def assert_holds_the_points(index):
    assert contents(index.path) == dict(enumerate(map(bytes, POINTS)))
    assert index.verify()["rows"] == len(POINTS) and not leftovers(index.path)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_renewal_in_many_slices_comes_to_what_compact_makes(built, tmp_path, family):
    points, ids = points_for(family, 2400), names(0, 2400)
    index = built(points, ids=ids, fields={"n": range(2400), "id too": ids}, **FAMILIES[family])
    with patch.object(owed, "_LEAST_DELETED", 10**6):
        index.delete(ids[::2])
    index.backup(tmp_path / "copy")
    bigLSH.open(tmp_path / "copy", "r+").compact()
    phases = set()
    while index.info()["upkeep_owed"]:
        steps = 100 if "renewal trials" in phases else 1 if "renewal training" in phases else 2
        with slices_of(steps, 800), changes.changing(index.path, JOB) as draft:
            schedule.after_change(draft, JOB, 1)
            draft.commit()
        phases |= upkeep_of(index.path)
    wanted = {"copying", "sorting", "writing"} | (
        {"training", "trials"} if family == "learned" else set()
    )
    assert {f"renewal {phase}" for phase in wanted} <= phases
    sliced, whole = stored_bytes(index.path), stored_bytes(tmp_path / "copy")
    assert sliced.keys() == whole.keys() and index.verify()["rows"] == 1200
    for role in (role for role in whole if not role.startswith(("tables", "id_tables"))):
        assert sliced[role] == whole[role], role  # only LMDB's pages may fall otherwise
    found, wanted = (
        bigLSH.open(own).search(points[:50]) for own in (index.path, tmp_path / "copy")
    )
    assert np.array_equal(found.ids, wanted.ids) and not leftovers(index.path)


@pytest.mark.parametrize("count", [100, len(POINTS)])
def test_upserts_do_not_grow_the_disk_without_end(built, count):
    index = built(POINTS, **FAMILIES["e2lsh"])
    first = disk_used(index)
    for _ in itertools.islice(churn(index, count), 4 * len(POINTS) // count):
        assert disk_used(index) <= 3 * first
    assert_holds_the_points(index)


def test_no_small_add_hashes_more_than_its_share(built):
    points, hashed, sorted_run = points_for("e2lsh", 20_000), [], segments.sorted_run
    index = built(points[:8000], chunk_rows=20_000, **FAMILIES["e2lsh"])

    def counted(draft, rows, *others):
        hashed[-1] += len(rows)
        return sorted_run(draft, rows, *others)

    with patch.object(segments, "sorted_run", counted):
        for start in range(8000, 20_000, 150):
            hashed.append(0)
            index.add(points[start : start + 150])
            assert index.info()["segments"] <= 8
    assert max(hashed) <= 150 * 40 and manifest_of(index.path)["planned_rows"] >= 16_000
    assert manifest_of(index.path)["columns"]["points"]["name"] == "points-000001.zarr"
    assert index.verify()["rows"] == 20_000


@pytest.mark.parametrize(("affordable", "sizes"), [(1200, [1500, 500]), (2100, [2000])])
def test_a_successor_merges_as_it_catches_up_only_if_the_slice_pays(built, affordable, sizes):
    index = built(POINTS[:1500], **FAMILIES["e2lsh"])
    with patch.object(schedule, "after_change"):
        index.add(POINTS[1500:])
    with changes.changing(index.path, JOB) as draft:
        state = {"copied": None, "rule": "sound", "tried": 0, "lags": False}
        task = Task(owed.RENEWAL, draft.manifest.without_upkeep(), state=state)
        row_cost = tables.content_of(draft, segments.TABLES, JOB).row_cost
        assert renewal.go_on(draft, task, Allowance(affordable * row_cost), JOB)
        assert [own.stop - own.start for own in draft.manifest.tables] == sizes


@pytest.mark.parametrize("count", [50, len(POINTS)])
@pytest.mark.parametrize("is_foreseen", [True, False])
def test_a_write_that_lacks_the_disk_for_its_upkeep_commits(built, count, is_foreseen):
    index = built(POINTS, **FAMILIES["e2lsh"])
    own = manifest_of(index.path)["columns"]["points"]["name"]

    def refuse_copies(step, arguments):
        if step == "write" and "points-" in str(arguments[0]) and own not in str(arguments[0]):
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    free = SimpleNamespace(free=POINTS.nbytes)
    with (
        patch.object(shutil, "disk_usage", lambda _: free)
        if is_foreseen
        else watched(refuse_copies)
    ):
        next(_ for _ in churn(index, count) if (info := index.info())["upkeep_lacks"])
    assert "reclaim deleted rows" in info["upkeep_owed"] and "free some" in info["upkeep_lacks"]
    assert_holds_the_points(index)
    churn_until(index, lambda: index.info()["deleted_rows"] < len(POINTS) / 2)
    assert index.info()["upkeep_lacks"] is None
    assert_holds_the_points(index)


def test_an_add_takes_the_disk_that_unfinished_upkeep_holds(built):
    index = built(POINTS, **FAMILIES["e2lsh"])
    churn_until(index, lambda: "renewal sorting" in upkeep_of(index.path))
    assert index.info()["upkeep_bytes"] > POINTS.nbytes
    size = disk_used(index)
    with patch.object(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=size - disk_used(index))
    ):
        index.upsert(POINTS[:50], range(50))
    assert index.info()["upkeep_bytes"] == 0 and index.info()["upkeep_lacks"]
    assert_holds_the_points(index)


def test_a_write_that_fills_the_disk_frees_what_unfinished_upkeep_holds(built):
    index = built(POINTS, **FAMILIES["e2lsh"])
    churn_until(index, lambda: "renewal sorting" in upkeep_of(index.path))
    size = disk_used(index)

    def refuse_growth(step, _):
        if step == "write" and disk_used(index) >= size:
            raise OSError(errno.ENOSPC, "No space left on device")

    with watched(refuse_growth):
        with pytest.raises(bigLSH.Error, match="free some"):
            index.upsert(POINTS[:50], range(50))
        index.upsert(POINTS[:50], range(50))
    assert_holds_the_points(index)


def test_the_upkeep_of_another_release_is_begun_again(built):
    index = built(POINTS, **FAMILIES["e2lsh"])
    churn_until(index, lambda: "renewal sorting" in upkeep_of(index.path))
    with changes.changing(index.path, JOB) as draft:
        draft.manifest.upkeep |= {"scheme": 99, "tasks": ["of an unknown form"]}
        draft.commit()
    assert "reclaim deleted rows" in index.info()["upkeep_owed"]
    churn_until(index, lambda: index.info()["deleted_rows"] < len(POINTS) / 2)
    assert_holds_the_points(index)


@pytest.mark.parametrize("fault", ["lost", "changed"])
@pytest.mark.parametrize("role", ["points", "origins", "run_postings", "tables"])
def test_damaged_upkeep_is_begun_again(built, role, fault):
    index = built(POINTS, **FAMILIES["e2lsh"])

    def has_copies():
        return any(index.path.glob("origins-*"))

    phase = {"points": "copying", "tables": "writing"}.get(role, "sorting")
    churn_until(index, lambda: f"renewal {phase}" in upkeep_of(index.path) and has_copies())
    [task] = (own for own in manifest_of(index.path)["upkeep"]["tasks"] if own["kind"] == "renewal")
    parts = task["subject"]["columns"] | task["scratch"]["columns"]
    part = task["state"]["filing"]["segment"] if role == "tables" else parts[role]
    [file, *_] = sorted((index.path / part["name"]).glob("[cd]*"))
    if fault == "lost":
        file.unlink()
    else:
        last = part.get("size") or part["rows"] * np.empty(part["row_shape"], part["dtype"]).nbytes
        flip(file, min(last, file.stat().st_size) - 1)
    churn_until(index, lambda: index.info()["deleted_rows"] < len(POINTS) / 2)
    assert not (index.path / part["name"]).exists()
    assert_holds_the_points(index)


def test_a_backup_and_compact_leave_unfinished_upkeep_behind(built, tmp_path):
    index = built(POINTS, **FAMILIES["e2lsh"])
    churn_until(index, lambda: "renewal sorting" in upkeep_of(index.path))
    index.backup(tmp_path / "copy")
    index.compact()
    for own in (bigLSH.open(tmp_path / "copy"), index):
        assert "upkeep" not in manifest_of(own.path)
        assert_holds_the_points(own)
    assert index.info()["upkeep_owed"] == []


def test_points_that_a_write_has_reclaimed_are_not_read_as_zeros(built):
    index = built(POINTS, **FAMILIES["e2lsh"])
    points = pickle.loads(pickle.dumps(index.points))
    assert np.array_equal(points[:], POINTS)
    index.delete(range(1000))
    with pytest.raises(bigLSH.Error, match="again"):
        points[0]
    assert np.array_equal(index.points[:], POINTS[1000:])


def test_the_theorem_has_a_fresh_plan_before_the_rows_double(built):
    points = points_for("e2lsh", 1000)
    index = built(points[:400], plan="theorem", radius=0.02, c=20)
    for start in range(400, 1000, 20):
        with slices_of(0):  # however far behind upkeep is
            index.add(points[start : start + 20])
        assert len(index) < 2 * manifest_of(index.path)["planned_rows"]


def thresholds_of(index):
    return np.load(index.path / manifest_of(index.path)["model"]["thresholds"]["name"])


def test_a_stop_rule_that_falls_short_is_raised_at_once_and_then_measured(built):
    points = np.random.default_rng(1).standard_normal((9000, 24), np.float32)
    index = built(points[:8000])
    measured, added = thresholds_of(index), iter(np.split(points[8000:], 10))
    index.add(np.vstack([next(added) for _ in range(5)]))
    assert np.array_equal(thresholds_of(index), measured) and not index.info()["upkeep_owed"]
    with changes.changing(index.path, JOB) as draft:
        draft.save_model({"thresholds": measured / 8})
        draft.commit()
    seen = []
    for turn in range(200):
        index.upsert(points[100 * turn % 8000 :][:100], np.arange(100) + 100 * turn % 8000)
        seen.append(float(np.median(thresholds_of(index) / measured)))
        if seen[-1] > 0.5:
            break
    assert sorted(set(seen)) == pytest.approx([1 / 8, 1.5 / 8, 1], rel=0.3)
    assert pytest.approx(seen[-2]) == 1.5 / 8


@pytest.mark.parametrize("shift", [0, 1])
def test_only_rows_that_drift_have_the_stop_rule_measured_again(built, shift):
    points = np.random.default_rng(2).standard_normal((8600, 24), np.float32)
    points[8000:, 0] += shift
    index = built(points[:8000])
    measured = thresholds_of(index)
    index.add(points[8000:])
    assert not index.info()["upkeep_owed"]
    assert np.array_equal(thresholds_of(index), measured) == (not shift)


@pytest.mark.parametrize(("second", "is_kept"), [("short", False), ("apart", True)])
def test_a_doubt_counts_only_if_a_second_draw_shares_it(built, monkeypatch, second, is_kept):
    points = np.random.default_rng(2).standard_normal((8600, 24), np.float32)
    index, draws = built(points[:8000]), iter([{"short"}, {second}])
    measured = thresholds_of(index)
    monkeypatch.setattr(spot_check, "_doubts", lambda *_: next(draws))
    index.add(points[8000:])
    assert np.array_equal(thresholds_of(index), measured) == is_kept


@pytest.mark.parametrize("shift", [0, 2])
def test_a_successor_that_lagged_is_checked_on_the_rows_that_came_meanwhile(built, shift):
    points = np.random.default_rng(3).standard_normal((6600, 12), np.float32)
    points[6000:, 0] += shift
    index, tried, measured_rule = built(points[:6000]), [], tables.measured_rule

    def watched(view, *others):
        rule = measured_rule(view, *others)
        tried.append(view.live_rows)
        return rule

    with patch.object(owed, "_LEAST_DELETED", 10**6):
        index.delete(np.arange(0, 6000, 2))
    due, only_renewals = owed.due, lambda own: [kind for kind in due(own) if kind == owed.RENEWAL]
    with patch.object(tables, "measured_rule", watched), patch.object(owed, "due", only_renewals):
        while "renewal trials" not in upkeep_of(index.path):
            with slices_of(4, 800), changes.changing(index.path, JOB) as draft:
                schedule.after_change(draft, JOB, 1)
                draft.commit()
        with slices_of(0):
            index.add(points[6000:6300]), index.add(points[6300:])
        with slices_of(10**6, 10**6):
            index.upsert(points[1:2], [1])
    assert tried == ([3000, 3600] if shift else [3000])
    assert not index.info()["upkeep_owed"] and index.verify()["rows"] == 3600


def test_trials_keep_their_maps_from_one_write_to_the_next_unless_it_fails(built):
    points = np.random.default_rng(3).standard_normal((8200, 12), np.float32)
    index = built(points[:8000])
    kept = index._reader.tried
    with slices_of(2, 4):
        index.upsert(points[:150], np.arange(150)), index.upsert(points[:100], np.arange(100))
        first = kept["calibration"].column("points")
        index.add(points[8000:8100])
        assert kept["calibration"].column("points") is first
        with patch.object(Draft, "commit", side_effect=OSError), pytest.raises(OSError):
            index.add(points[8100:])
        assert not kept
        index.add(points[8100:])
        assert kept
    bigLSH.open(index.path, "r+").compact()
    assert len(index) == 8200 and not kept


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mappings in /proc")
@pytest.mark.parametrize("family", ["learned", "e2lsh", "minhash"])
def test_a_reader_that_follows_answers_as_a_new_one_and_holds_no_removed_file(built, family):
    points, ids = points_for(family, 6000), np.arange(6000)[::-1]
    index = built(points[:3000], ids=ids[:3000], chunk_rows=6000, **FAMILIES[family])
    reader, rng, stop = bigLSH.open(index.path), np.random.default_rng(0), 3000
    for count in (0, 1, 150, -1, 1, 150, -400, 150, -400, 1, -300, 150, -300, 150):
        if count < 0:
            index.delete(rng.choice(ids[:stop], -count))
        elif count:
            index.add(points[stop : stop + count], ids[stop : (stop := stop + count)])
        found, wanted = (
            own.search(points[stop - 40 : stop], 1) for own in (reader, bigLSH.open(index.path))
        )
        assert np.array_equal(found.ids, wanted.ids) and found.stats.probes.any()
        assert np.array_equal(found.stats.postings, wanted.stats.postings)
        len(index)  # the writer's own reader lets go too
        maps = Path("/proc/self/maps").read_text().splitlines()
        assert not [line for line in maps if str(index.path) in line and "(deleted)" in line]


@pytest.mark.parametrize("count", [500, 3000])
@pytest.mark.parametrize("shift", [0, 30])
def test_rows_get_their_own_centres_only_if_they_land_far_from_all(built, shift, count):
    points = np.random.default_rng(2).standard_normal((11_000, 8), np.float32)
    points[8000:, 0] += shift
    index = built(points[:8000])
    centres = index.info()["centres"]
    with slices_of(10**6, 10**6):
        for start in range(8000, len(points), count):
            index.add(points[start : start + count])
    assert (index.info()["centres"] > centres) == bool(shift)
    assert index.search(points[-200:], 10).stats.postings.mean() < 3000
    assert index.verify()["rows"] == len(points)

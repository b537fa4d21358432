"""Every write, stopped at each of its steps by an error, an interrupt or a power cut."""

import errno
import itertools
import random
import shutil
from contextlib import nullcontext
from unittest.mock import patch

import lmdb
import numpy as np
import pytest
from store.faulty_disk import (
    Platter,
    lay_out,
    runs_of,
    slices_of,
    small_buckets,
    small_slices,
    unsynced,
    watched,
)
from store.specimens import (
    contents,
    leftovers,
    manifest_of,
    names,
    points_for,
    released_copy,
    upkeep_of,
)

import bigLSH
from bigLSH.memory import Budget
from bigLSH.progress import Progress
from bigLSH.store import disk
from bigLSH.writing import changes, segments
from bigLSH.writing.job import Job
from bigLSH.writing.tables import file_rows, note_unevenness
from bigLSH.writing.upkeep import schedule

POINTS = np.tile(points_for("e2lsh", 900), 4)  # 256 of these fill the smallest chunk
OPTIONS = {"radius": 0.1, "n_tables": 2, "hashes_per_table": 4, "threads": 1, "chunk_rows": 256}
WRITES = ["build", "overwrite", "add", "upsert", "delete", "compact", "backup", "restore"]
TO_FORMAT_1 = ["add to format 1", "upgrade by growth", "upgrade by compact"]
WITH_FIELDS = ["update fields", "compact fields"]
# The phase that a write's upkeep goes on from, the steps that it makes, and the phase it stops in.
SLICES = {
    "slice that copies": ("renewal copying", 8, "renewal sorting"),
    "slice that switches": ("renewal writing", 99, None),
    "slice that merges": ("tables sorting", 3, "tables writing"),
    "slice that splits": ("renewal carrying", 16, "renewal trials"),
    "slice of trials": ("calibration trials", 2, "calibration trials"),
}
FATES = [
    lambda name: False,
    lambda name: True,
    lambda name: name.startswith(("manifest", "resume")),
    lambda name: not name.startswith(("manifest", "resume")),
]


def rows(start, stop, first_name=None):
    own = names(start if first_name is None else first_name, 10**3)
    return {name: point.tobytes() for name, point in zip(own, POINTS[start:stop], strict=False)}


class Case:
    """One write, with what the index holds before it and after it."""

    def __init__(self, name, home):
        self.name, self.home, self._copies = name, home, itertools.count()
        np.save(home / "points.npy", POINTS[600:])
        np.save(home / "ids.npy", np.array(names(600, 900)))
        bigLSH.build(POINTS[:300], home / "old", ids=names(0, 300), **OPTIONS)
        bigLSH.open(home / "old", "r+").delete(names(299, 300))
        self.before = None if name in ("build", "backup") else rows(0, 299)
        self.after = {
            "build": rows(600, 900),
            "overwrite": rows(600, 900),
            "add": rows(0, 299) | rows(300, 550),
            "upsert": rows(9, 299) | rows(300, 550, first_name=200),
            "delete": rows(9, 299),
            "compact": rows(0, 299),
            "backup": rows(0, 299),
            "restore": rows(600, 900),
        }[name]
        if name == "restore":
            bigLSH.build(POINTS[600:], home / "saved", ids=names(600, 900), **OPTIONS)

    def new_root(self):
        return self.home / f"root-{next(self._copies)}"

    def start(self):
        root = self.new_root()
        root.mkdir()
        if self.before:
            shutil.copytree(self.home / "old", root / "new" / "index")
        return root

    def run(self, root):
        folder = root / "new" / "index"
        if self.name in ("build", "overwrite"):
            files = {"ids": self.home / "ids.npy", "overwrite": self.name == "overwrite"}
            return bigLSH.build(self.home / "points.npy", folder, **files, **OPTIONS)
        if self.name == "backup":
            return bigLSH.open(self.home / "old").backup(folder)
        if self.name == "restore":
            return bigLSH.restore(self.home / "saved", folder)
        index = bigLSH.open(folder, "r+", threads=1)
        return {
            "add": lambda: index.add(POINTS[300:550], names(300, 550)),
            "upsert": lambda: index.upsert(POINTS[300:550], names(200, 450), names(0, 9)),
            "delete": lambda: index.delete(names(0, 9)),
            "compact": index.compact,
        }[self.name]()

    def is_done(self, folder, found):
        return found == self.after

    def check(self, root, acknowledged=False, retry=True):
        """The index is whole, and the write can be made again if it did not happen."""
        folder = root / "new" / "index"
        found = contents(folder)
        done = self.is_done(folder, found)
        assert done or (found == self.before and not acknowledged)
        if found:
            bigLSH.open(folder).verify()
        if retry and done:
            assert bigLSH.open(folder, "r+").delete("nobody") == 0
        elif retry:
            self.run(root)
            assert self.is_done(folder, contents(folder))
            bigLSH.open(folder).verify()
        assert not (retry and leftovers(folder))
        if retry:
            self.finish(root)
        shutil.rmtree(root)

    def finish(self, root):
        """Whatever must still be possible afterwards."""

    def check_tree(self, tree, acknowledged=False, retry=False):
        lay_out(tree, root := self.new_root())
        self.check(root, acknowledged, retry)


class Format1Case(Case):
    disk_fills = False  # an add then commits without its upgrade

    def __init__(self, name, home):
        self.name, self.home, self._copies = name, home, itertools.count()
        released_copy("format-1/e2lsh", home).rename(home / "old")
        count = {"add to format 1": 140, "upgrade by growth": 230, "upgrade by compact": 0}[name]
        self._points, self._ids = POINTS[:count, :8].astype(np.float16), names(0, count)
        self.before = contents(home / "old")
        self.after = self.before | dict(zip(self._ids, map(bytes, self._points), strict=True))

    def run(self, root):
        index = bigLSH.open(root / "new" / "index", "r+", threads=1)
        index.add(self._points, self._ids) if self._ids else index.compact()

    def is_done(self, folder, found):
        version = 2 if "layout" in manifest_of(folder) else 1
        if self.name == "upgrade by growth" and self.disk_fills and version == 1:
            owed = bigLSH.open(folder).info()["upkeep_owed"]
            return found == self.after and owed == ["plan the tables afresh"]
        return found == self.after and version == (2 if "upgrade" in self.name else 1)


class FieldsCase(Case):
    """The update appends to one field, and brings another whose type is settled at the end."""

    def __init__(self, name, home):
        self.name, self.home, self._copies = name, home, itertools.count()
        texts = {"text": ["a", None, "c"]}
        bigLSH.build(POINTS[:3], home / "old", fields=texts, threads=1)
        (home / "years.csv").write_text("id,year\n2,1999\n")
        points = list(map(bytes, POINTS[:3]))
        self.before = dict(enumerate(zip(points, [{"text": "a"}, {}, {"text": "c"}], strict=True)))
        self.after = self.before | {2: (points[2], {"text": "c", "year": 1999})}
        self.after = self.after if name == "update fields" else self.before

    def run(self, root):
        index = bigLSH.open(root / "new" / "index", "r+", threads=1)
        index.update(None, self.home / "years.csv") if "update" in self.name else index.compact()


class SliceCase(Case):
    """A delete goes on with upkeep that earlier ones saved, and a later one must finish it."""

    def __init__(self, name, home):
        self.name, self.home, self._copies = name, home, itertools.count()
        phase, self._steps, self._next_phase = SLICES[name]
        with patch.object(schedule, "after_change", lambda draft, job, _: file_rows(draft, job)):
            self._fall_behind(phase, home / "old")
        for self._id in range(99):
            if phase in upkeep_of(home / "old"):
                break
            self._delete(home / "old", self._id, 1 + ("writing" in phase))
        self.before = contents(home / "old")
        self.after = {own: point for own, point in self.before.items() if own != self._id}
        self.run(root := self.start())
        assert upkeep_of(root / "new" / "index") == {self._next_phase} - {None}

    def _fall_behind(self, phase, folder):
        learned = points_for("learned", 1200)[:, :3]
        if "trials" in phase or "carrying" in phase:
            bigLSH.build(learned, folder, threads=1)
        else:
            bigLSH.build(POINTS[:300], folder, **OPTIONS)
        with bigLSH.open(folder, "r+") as index, patch.object(segments, "_MERGED_TO_NEW", 0):
            if "carrying" in phase:
                index.add(learned[0] + learned[:200] / 10)
                with changes.changing(folder, Job(Budget(10**9), 1, Progress())) as draft:
                    note_unevenness(draft)  # as if the stop rule had passed its check since
                    draft.manifest.calibrated_changes = draft.manifest.changes
                    draft.commit()
            else:
                index.add(POINTS[300:430]) if "tables" in phase else index.delete(range(200, 300))

    def _delete(self, folder, own, steps):
        with slices_of(steps, 700 if "splits" in self.name else 150):
            bigLSH.open(folder, "r+", threads=1).delete([own])

    def run(self, root):
        self._delete(root / "new" / "index", self._id, self._steps)

    def finish(self, root):
        self._delete(folder := root / "new" / "index", 199, 999)
        left = {"check the stop rule"} if "splits" in self.name else set()
        assert left.issuperset(bigLSH.open(folder).info()["upkeep_owed"])
        assert bigLSH.open(folder).verify()["rows"] == len(self.after) - 1


@pytest.fixture
def case(request, tmp_path):
    kinds = dict.fromkeys(TO_FORMAT_1, Format1Case) | dict.fromkeys(WITH_FIELDS, FieldsCase)
    kinds |= dict.fromkeys(SLICES, SliceCase)
    sizes = small_buckets() if "splits" in request.param else runs_of(200)
    with unsynced(), sizes, small_slices() if request.param in SLICES else nullcontext():
        yield kinds.get(request.param, Case)(request.param, tmp_path)


@pytest.mark.parametrize("case", [*WRITES, *TO_FORMAT_1, *WITH_FIELDS, *SLICES], indirect=True)
def test_a_power_cut_at_any_step_leaves_one_commit_whole(case):
    root, trees, rng = case.start(), [], random.Random(0)

    def cut(name, arguments):
        chance = [lambda name: rng.random() < 0.5] if name == "rename" else []
        for fate in FATES + chance if name != "write" else ():
            if (tree := platter.after_cut(fate)) not in trees:
                trees.append(tree)

    with Platter(root) as platter:
        with watched(cut, platter.sync):
            case.run(root)
        at_return = [platter.after_cut(fate) for fate in FATES]
    assert len(trees) > 5
    for number, tree in enumerate(trees):
        case.check_tree(tree, retry=number % 3 == 0)
    for tree in at_return:
        case.check_tree(tree, acknowledged=True)


@pytest.mark.parametrize(
    "case", [*WRITES, "upgrade by growth", "update fields", *SLICES], indirect=True
)
def test_a_failure_at_any_step_leaves_one_commit_whole(case):
    real_write, case.disk_fills = disk.write, True
    for failing in itertools.count():
        root, steps = case.start(), itertools.count()

        def fail(name, arguments, failing=failing, steps=steps):
            # The step fails alone, is interrupted, or starts a disk that stays broken.
            step, kind = next(steps), failing % 3
            if step == failing or (step > failing and kind == 2):
                if name == "write":
                    real_write(
                        arguments[0], arguments[1][: len(arguments[1]) // 2], *arguments[2:3]
                    )
                if kind == 1:
                    raise KeyboardInterrupt
                raise lmdb.Error("I/O") if name == "_put" else OSError(errno.ENOSPC, "No space")

        with Platter(root) as platter:
            try:
                with watched(fail, platter.sync):
                    case.run(root)
                acknowledged = True
            except (bigLSH.Error, KeyboardInterrupt):
                acknowledged = False
            case.check_tree(platter.after_cut(FATES[0]), acknowledged)
        case.check(root, acknowledged)
        if next(steps) <= failing:
            break
    assert failing > 5


@pytest.mark.parametrize("case", ["add"], indirect=True)
@pytest.mark.parametrize("forgotten", ["c.1.0", "points-", "data.mdb", "sums", "manifest", "index"])
def test_the_power_cut_notices_a_forgotten_sync(case, forgotten):
    root = case.start()
    with Platter(root) as platter:
        sync = lambda path: path.name.startswith(forgotten) or platter.sync(path)  # noqa: E731
        with watched(lambda *_: None, sync):
            case.run(root)
        tree = platter.after_cut(FATES[0])
    with pytest.raises((AssertionError, bigLSH.Error)):
        case.check_tree(tree, acknowledged=True)


@pytest.mark.parametrize("case", ["delete"], indirect=True)
def test_a_retry_that_finds_its_work_done_makes_that_durable(case):
    root, renamed = case.start(), []

    def die_after_commit(name, arguments):
        if renamed:
            raise OSError(errno.EIO, "gone")
        if name == "rename" and arguments[1].name == "manifest.json":
            renamed.append(True)

    with Platter(root) as platter:
        with watched(die_after_commit, platter.sync), pytest.raises(bigLSH.Error, match="was made"):
            case.run(root)
        with watched(lambda *_: None, platter.sync):
            assert case.run(root) == 0
        case.check_tree(platter.after_cut(FATES[0]), acknowledged=True)

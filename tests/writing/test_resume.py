"""A build from files that is killed goes on where it stopped."""

import itertools
import os
import signal
from unittest.mock import patch

import numpy as np
import pytest
from store.faulty_disk import runs_of, unsynced, watched
from store.specimens import (
    FAMILIES,
    contents,
    exit_code,
    leftovers,
    names,
    points_for,
    start_child,
    stored_bytes,
)

import bigLSH
from bigLSH.memory import Budget
from bigLSH.store import disk

ROWS = 1200


@pytest.fixture(autouse=True)
def _many_stages():
    small = patch.object(disk, "SYNC_BYTES", 1), patch.object(Budget, "block_bytes", 30_000)
    with unsynced(), runs_of(700), small[0], small[1]:
        yield


def builder(home, family):
    points = points_for(family, ROWS)
    options = FAMILIES[family] | {"threads": 1, "progress": True, "skip_bad_rows": True}
    if family == "minhash":
        source = home / "sets.jsonl"
        rows = zip(names(0, ROWS), points, strict=True)
        lines = (f'{{"id": "{own}", "set": {sorted(members)}}}\n' for own, members in rows)
        source.write_text("".join(lines), "utf-8")
    else:
        points[[5, 1000]] = np.nan
        np.save(source := home / "points.npy", points)
    return source, lambda folder, **more: bigLSH.build(source, folder, **options | more)


def killed(build, folder, checkpoints, steps=0):
    """Whether the build lasted until `steps` disk steps after so many checkpoints."""
    left = {"checkpoints": checkpoints, "steps": steps}

    def count(step, arguments):
        if not left["checkpoints"]:
            if not left["steps"]:
                os.kill(os.getpid(), signal.SIGKILL)
            left["steps"] -= 1
        elif step == "rename" and arguments[1].name == "resume.json":
            left["checkpoints"] -= 1

    def run():
        with watched(count):
            build(folder)

    code = exit_code(start_child(run))
    assert code in (0, -signal.SIGKILL)
    return code != 0


@pytest.mark.parametrize("family", ["learned", "e2lsh", "minhash"])
def test_a_build_killed_at_any_stage_resumes_to_the_same_bytes(tmp_path, family, capsys):
    _, build = builder(tmp_path, family)
    build(tmp_path / "whole")
    expected, loaded = stored_bytes(tmp_path / "whole"), []
    for stage in itertools.count(1):
        folder = tmp_path / str(stage)
        if not killed(build, folder, stage, steps=2):
            break
        assert contents(folder) is None
        capsys.readouterr()
        build(folder).verify()
        loaded.append(capsys.readouterr().err.split("interrupted build, with ")[1].split()[0])
        assert stored_bytes(folder) == expected
        assert not leftovers(folder)
    assert len(set(loaded)) >= 3 and len(loaded) >= 7


@pytest.mark.parametrize("change", ["files", "options"])
def test_changed_files_or_options_are_not_resumed(tmp_path, change):
    (source, build), folder = builder(tmp_path, "e2lsh"), tmp_path / "index"
    assert killed(build, folder, 2)
    more = {"seed": 1} if change == "options" else {}
    if change == "files":
        np.save(source, np.load(source) + 1)
    for _ in range(2):
        with pytest.raises(bigLSH.Error, match=r"cannot resume.*overwrite=True"):
            build(folder, **more)
    assert np.array_equal(build(folder, overwrite=True, **more).get(0), np.load(source)[0])
    assert not leftovers(folder)


@pytest.mark.parametrize("harmed", ["points-*/c.0.0", "sort-*/0", "directions-*"])
def test_damaged_work_is_done_again(tmp_path, harmed):
    (_, build), folder = builder(tmp_path, "e2lsh"), tmp_path / "index"
    build(tmp_path / "whole")
    while not any(folder.glob("directions-*")):  # each run gets a little further
        assert killed(build, folder, 1)
    assert killed(build, folder, 1)
    (path,) = folder.glob(harmed)
    path.write_bytes(bytes(path.stat().st_size))
    build(folder)
    assert stored_bytes(folder) == stored_bytes(tmp_path / "whole")


def test_a_commit_to_the_old_index_drops_an_interrupted_rebuild(tmp_path):
    (_, build), folder = builder(tmp_path, "e2lsh"), tmp_path / "index"
    bigLSH.build(np.eye(3), folder)
    assert killed(lambda folder: build(folder, overwrite=True), folder, 2)
    assert "resume.json" in leftovers(folder)
    assert bigLSH.open(folder, "r+").delete(0) == 1
    assert len(contents(folder)) == 2
    assert not leftovers(folder)

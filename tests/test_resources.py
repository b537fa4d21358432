"""Limits that the system sets."""

import errno
import fcntl
import math
import mmap
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bigLSH
from bigLSH import cgroups, resources
from bigLSH.errors import NotEnoughMemory
from bigLSH.store import disk

UNIFIED = "30 25 0:26 {root} {top}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
SEPARATE = """\
31 25 0:27 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 {root} {top}/cpu,cpuacct rw shared:5 master:1 - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 {root} {top}/memory rw - cgroup cgroup rw,memory"""
IN_SEPARATE = "5:cpuset:/\n4:memory:/pod/job\n3:cpu,cpuacct:/pod/job\n0::/"


@pytest.fixture
def confine(tmp_path, monkeypatch):
    def confine(membership, mounts, files, root="/"):
        mounts = "25 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts.format(root=root, top=tmp_path)
        for name, text in (files | {"cgroup": membership, "mountinfo": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)

    return confine


def test_version_2_takes_the_tightest_limit_from_the_own_group_upwards(confine):
    files = {
        "unified/pod/cpu.max": "150000 100000",
        "unified/pod/memory.max": 900,
        "unified/pod/job/cpu.max": "max 100000",
        "unified/pod/job/memory.max": "max",
        "unified/pod/job/memory.high": 700,
        "unified/pod/other/memory.max": 5,
    }
    confine("0::/pod/job", UNIFIED, files)
    assert (cgroups.cores(), cgroups.memory()) == (1.5, 700)


@pytest.mark.parametrize(("root", "own"), [("/", "pod/job"), ("/pod", "job"), ("/pod/job", ".")])
def test_version_1_whichever_part_of_the_tree_is_mounted(confine, root, own):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": 2**63 - 4096,
    } | {
        os.path.normpath(f"cpu,cpuacct/{own}/cpu.cfs_quota_us"): 25000,
        os.path.normpath(f"cpu,cpuacct/{own}/cpu.cfs_period_us"): 50000,
        os.path.normpath(f"memory/{own}/memory.limit_in_bytes"): 800,
    }
    confine(IN_SEPARATE, f"{UNIFIED}\n{SEPARATE}", files, root)
    assert (cgroups.cores(), cgroups.memory()) == (0.5, 800)


def test_a_system_without_groups_sets_no_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "_PROCESS", tmp_path)
    assert cgroups.cores() == cgroups.memory() == math.inf
    assert resources.memory_cap(None) == 10**9


def test_jobs_keep_within_the_limits(confine, tmp_path):
    confine("0::/", UNIFIED, {"unified/cpu.max": "1000 100000", "unified/memory.max": 40 * 10**6})
    assert (resources.thread_count(None), resources.thread_count(3)) == (1, 3)
    caps = [resources.memory_cap(asked) for asked in (None, "2GB", "10MB")]
    assert caps == [30 * 10**6, 30 * 10**6, 10**7]
    with pytest.raises(NotEnoughMemory, match="container"):
        bigLSH.build(np.eye(4), tmp_path / "index")


def test_the_limit_on_maps_is_named(tmp_path):
    limit = Path("/proc/sys/vm/max_map_count")
    if not limit.exists() or int(limit.read_text()) > 2**20:
        pytest.skip("this system's limit is out of reach")
    (tmp_path / "page").write_bytes(bytes(mmap.PAGESIZE))
    program = f"""
import bigLSH, pathlib
from bigLSH.store.mapping import map_files
try:
    map_files([pathlib.Path("{tmp_path}/page")] * {int(limit.read_text())}, {mmap.PAGESIZE})
except bigLSH.Error as error:
    refusal = error.with_traceback(None)
print(refusal)
"""
    assert b"vm.max_map_count" in subprocess.check_output(
        [sys.executable, "-c", program], timeout=120
    )


@pytest.fixture
def full_sync_failing(monkeypatch):
    def fail_with(code):
        def refuse(descriptor, command):
            raise OSError(code, os.strerror(code))

        synced = []
        monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        monkeypatch.setattr(fcntl, "fcntl", refuse)
        monkeypatch.setattr(os, "fsync", lambda file: synced.append(os.fstat(file).st_ino))
        return synced

    return fail_with


@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.EINVAL, errno.ENOTTY])
def test_a_disk_without_full_sync_gets_a_plain_one(tmp_path, full_sync_failing, code):
    synced = full_sync_failing(code)
    disk.sync(tmp_path)
    assert synced == [tmp_path.stat().st_ino]


def test_a_full_sync_that_lost_data_is_an_error(tmp_path, full_sync_failing):
    full_sync_failing(errno.EIO)
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        disk.sync(tmp_path)

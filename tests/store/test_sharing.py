"""One writer and many readers, in threads and processes, for a long time."""

import gc
import mmap
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from store.faulty_disk import unsynced
from store.specimens import (
    FAMILIES,
    contents,
    exit_code,
    leftovers,
    names,
    parts_of,
    passes_on_a_read_only_copy,
    points_for,
    start_child,
)

import bigLSH
from bigLSH.errors import Locked, ReadOnly, StorageError
from bigLSH.store import columns
from bigLSH.store.manifest import Column
from bigLSH.writing import segments

POINTS = points_for("e2lsh", 6000)
OPTIONS = FAMILIES["e2lsh"]


@pytest.fixture
def index(tmp_path):
    with unsynced():
        bigLSH.build(POINTS[:5000], tmp_path / "index", **OPTIONS)
        opened = bigLSH.open(tmp_path / "index", "r+")
        assert opened.within(POINTS[3], 0).promise == "proved"
        assert finds_itself(opened)
        yield opened


def finds_itself(index):
    return index.search(POINTS[:64], 1, threads=2).ids.ravel().tolist() == list(range(64))


@contextmanager
def paused_add(index):
    """An add of two rows that holds the lock, halfway through its source."""
    paused, go_on = threading.Event(), threading.Event()

    def blocks():
        yield POINTS[5000:5001]
        yield POINTS[5001:5002]
        paused.set()
        assert go_on.wait(300)

    with ThreadPoolExecutor(1) as pool:
        added = pool.submit(index.add, blocks())
        try:
            assert paused.wait(60)
            yield go_on
        finally:
            go_on.set()
        added.result(300)


def test_a_writer_blocks_a_second_writer_and_no_reader(index):
    impatient = bigLSH.open(index.path, "r+", lock_timeout=0.02)
    with ThreadPoolExecutor(1) as pool, paused_add(index) as go_on:
        assert finds_itself(index) and len(bigLSH.open(index.path)) == 5000
        index.backup(index.path.with_name("copy"))
        for write in (
            impatient.compact,
            lambda: bigLSH.build(POINTS, index.path, overwrite=True, lock_timeout=0),
        ):
            with pytest.raises(Locked, match=r"another writer.*lock_timeout"):
                write()
        patient = pool.submit(bigLSH.open(index.path, "r+").delete, [5001])
        go_on.set()
        assert patient.result(300) == 1
    assert bigLSH.open(index.path.with_name("copy")).verify()["rows"] == 5000


def test_a_child_forked_during_a_write_neither_holds_nor_frees_the_lock(index):
    def child():
        assert finds_itself(index)
        with pytest.raises(Locked):
            bigLSH.open(index.path, "r+", lock_timeout=0).compact()

    with paused_add(index):
        assert exit_code(start_child(child)) == 0
        sleeper = start_child(signal.pause)
    try:
        assert bigLSH.open(index.path, "r+", lock_timeout=0).delete(5001) == 1
    finally:
        os.kill(sleeper, signal.SIGKILL)
        exit_code(sleeper)


def test_a_forked_child_writes_and_its_parent_sees_it(index):
    assert exit_code(start_child(lambda: index.add(POINTS[5000:]))) == 0
    assert index.search(POINTS[5500], 1).ids == [5500]


def test_an_index_goes_to_a_spawned_process_as_a_small_handle(index):
    assert len(pickle.dumps(index)) < 300 + len(str(index.path))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(index.search, (POINTS[7], 1)).ids == [7]


def test_each_query_and_backup_sees_one_commit_beside_a_writer(index):
    """Each commit puts 150 rows, and no others, at one distance from a far query."""
    far, group, done = np.full(16, 100, np.float32), np.arange(-150, 0), threading.Event()

    def placed(step):
        return np.tile(far + np.eye(16, dtype=np.float32)[0] * step, (150, 1))

    def read():
        last = 0
        while not done.is_set():
            hits = index.within(far, 50, recall=1)
            assert sorted(hits.ids) == group.tolist()
            assert last <= hits.distances[0] == hits.distances[-1]
            last = hits.distances[0]
            assert finds_itself(index)

    def copy():
        while not done.is_set():
            index.verify()
            index.backup(target := index.path.with_name("copy"))
            assert len(np.unique(bigLSH.open(target).get(group), axis=0)) == 1
            assert bigLSH.open(target).verify()["rows"] == 5150
            shutil.rmtree(target)

    index.add(placed(0), group)
    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(work) for work in (read, read, copy)]
        try:
            for step in range(1, 9):
                if step % 4 == 0:
                    points, ids = [POINTS[:5000], placed(step)], [*range(5000), *group]
                    bigLSH.build(iter(points), index.path, ids=ids, overwrite=True, **OPTIONS)
                else:
                    index.upsert(placed(step), group)
                if step % 4 == 2:
                    index.compact()
                assert index.search(far, 1, recall=1).distances == [step]
        finally:
            done.set()
        for reader in readers:
            reader.result(300)


def test_items_stay_with_their_commit_after_its_files_are_gone(index):
    blocks = index.items()
    bigLSH.build(POINTS[:3, :2], index.path, overwrite=True, metric="manhattan")
    assert np.array_equal(np.concatenate([points for _, points in blocks]), POINTS[:5000])
    assert index.get(1).tolist() == POINTS[1, :2].tolist()


def test_a_folder_deleted_and_built_again_is_followed(index):
    shutil.rmtree(index.path)
    assert finds_itself(index)
    bigLSH.build(POINTS[1000:], index.path, **OPTIONS)
    assert index.within(POINTS[1003], 0).ids == [3]


def test_a_reader_holds_no_lock_and_writes_nothing(index):
    def read_and_stop():
        reader = bigLSH.open(index.path)
        assert finds_itself(reader)
        os.kill(os.getpid(), signal.SIGSTOP)

    def written():
        return {path: path.stat().st_mtime_ns for path in (index.path, *index.path.rglob("*"))}

    before, reader = written(), start_child(read_and_stop)
    assert os.WIFSTOPPED(os.waitpid(reader, os.WUNTRACED)[1])
    try:
        assert written() == before
        bigLSH.open(index.path, "r+", lock_timeout=0).compact()
        assert finds_itself(index) and not leftovers(index.path)
    finally:
        os.kill(reader, signal.SIGKILL)
        exit_code(reader)


def test_a_moved_and_read_only_folder_opens(index):
    moved = index.path.rename(index.path.with_name("möved"))
    assert finds_itself(index)
    index = bigLSH.open(moved, "r+")
    index.delete(4999)

    def only_read(copy):
        opened = bigLSH.open(copy, "r+")
        assert finds_itself(opened) and opened.verify()["rows"] == 4999
        with pytest.raises(ReadOnly, match="permissions"):
            opened.delete(1)

    assert passes_on_a_read_only_copy(moved, only_read)


def test_a_write_that_the_system_cuts_short_leaves_the_last_commit(tmp_path):
    points = points_for("bitsampling", 9000)
    bigLSH.build(points[:5000], tmp_path, chunk_rows=1, **FAMILIES["bitsampling"])
    index = bigLSH.open(tmp_path, "r+")

    def with_small_files():
        held = contents(index.path)
        for limit in (0, 1000, 130_000):  # the last lets all through but LMDB's own writes
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
            with pytest.raises(StorageError, match="tables-" if limit > 1000 else "free some"):
                index.add(points[5000:])
            assert contents(index.path) == held and not leftovers(index.path)

    assert exit_code(start_child(with_small_files)) == 0
    assert len(index.add(points[5000:])) == 4000


@pytest.mark.skipif(sys.platform != "linux", reason="counts the mappings in /proc")
def test_memory_descriptors_and_mappings_stay_flat(index):
    def work(rounds):
        for _ in range(rounds):
            index.upsert(POINTS[100:240], range(100, 240))
            for query in POINTS[:40]:
                index.search(query, 3, exclude=[1])
            with bigLSH.open(index.path) as other:
                assert finds_itself(other)
        index.compact()
        # On one thread: two keep a second workspace, but only if they happen to overlap.
        assert index.search(POINTS[0], 1).ids == [0]
        maps = [line for line in Path("/proc/self/maps").read_text().splitlines() if home in line]
        assert not any("(deleted)" in line for line in maps)
        return len(maps), psutil.Process().num_fds(), threading.active_count()

    def alone():
        gc.collect()
        gc.disable()  # a service must not depend on the cycle collector to free its disk
        before, held = work(2), []
        tracemalloc.start()
        for _ in range(12):
            assert work(1) == before
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
        # A leak shows in every round. Small caches fill in the first few, and in some one round
        # Python may resize its table of interned names, which takes megabytes.
        assert np.median(np.diff(held[4:])) < 12_000

    home = str(index.path)
    # In a child, away from the threads of other tests' clusters, which open files too.
    assert exit_code(start_child(alone)) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="counts the mappings in /proc")
@pytest.mark.parametrize("family", ["learned", "e2lsh", "minhash"])
def test_five_thousand_small_indexes_fit_the_usual_limits_of_a_process(tmp_path, family):
    points, ids, copies = points_for(family, 3500), names(0, 3500), 40
    with unsynced(), patch.dict(segments._MERGE_RATIOS, tables=0, id_table=0):
        bigLSH.build(points[:2000], tmp_path / "index", ids=ids[:2000], **FAMILIES[family])
        index = bigLSH.open(tmp_path / "index", "r+")
        for start, stop in pairwise([2000, 2900, 3300, 3480, 3497, 3500]):
            index.add(points[start:stop], ids[start:stop])
        index.delete(ids[:50])
    assert {"tables 3", "id_tables 5"} < parts_of(index.path).keys()

    def opened():
        index = bigLSH.open(tmp_path / "index")
        found = index.within(points[99], 0, exclude=ids[-1:])
        assert found.ids.tolist() == ids[99:100] and found.promise != "exact"
        return index

    def held():
        return len(Path("/proc/self/maps").read_text().splitlines()), psutil.Process().num_fds()

    def alone():
        before, indexes = held(), [opened() for _ in range(copies)]
        maps, descriptors = np.subtract(held(), before) / len(indexes)
        assert 0 < 5000 * maps <= 65_530 - 5000 and descriptors == 0  # leaving some for libraries

    opened()
    assert exit_code(start_child(alone)) == 0


def test_thousands_of_chunks_need_few_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "_PAGE", mmap.PAGESIZE)  # a row a chunk, and yet little to write
    points = np.random.default_rng(0).random((2100, mmap.PAGESIZE // 4), np.float32)
    folder = tmp_path / "index"

    def with_few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        bigLSH.build(points[:2050], folder, chunk_rows=1, radius=1, n_tables=1, hashes_per_table=8)
        index = bigLSH.open(folder, "r+")
        index.add(points[2050:])
        assert index.search(points[2099], 1, recall=1).ids == [2099]
        index.backup(tmp_path / "copy")
        assert bigLSH.open(tmp_path / "copy").verify()["rows"] == 2100

    with unsynced():
        assert exit_code(start_child(with_few_descriptors)) == 0
    assert len(list((folder / parts_of(folder)["points"]["name"]).glob("c.*"))) == 2100


@pytest.mark.parametrize("row_bytes", [1, 13, 512, 3140, 80_000])
@pytest.mark.parametrize("asked", [None, 1])
def test_chunks_stay_few_enough_to_map_at_any_size(row_bytes, asked):
    column = Column("", "uint8", [row_bytes], columns.chunk_rows_for(row_bytes, 0, asked))
    for rows in np.geomspace(1, 2**32, 400).astype(int).tolist():
        column = replace(column, rows=rows)
        if columns.is_outgrown(column, asked):
            column = replace(column, chunk_rows=columns.chunk_rows_for(row_bytes, 4 * rows, asked))
        assert column.chunks <= 17_000 and column.chunk_bytes % 65536 == 0


def test_a_query_out_of_time_gives_the_best_so_far(tmp_path):
    points = np.random.default_rng(0).random((12_000, 256), np.float32)
    with unsynced():
        index = bigLSH.build(points, tmp_path / "index", family="e2lsh", n_tables=2)
    for recall in (0.99, 1):
        hits = index.search(points[0] + 0.3, 5, recall=recall, timeout=0)
        assert (hits.promise, hits.recall, len(set(hits.ids))) == ("gave_up", 0, 5)
        true = np.linalg.norm(points[hits.ids] - (points[0] + 0.3), axis=1)
        assert hits.distances == pytest.approx(true, rel=1e-5)
        assert index.within(points[0], 5.0, recall=recall, timeout=0).promise == "gave_up"
        assert index.search(points[0], 5, recall=recall, timeout=1e6).promise != "gave_up"


def test_writes_install_no_signal_handlers(index):
    before = [signal.getsignal(number) for number in signal.valid_signals()]
    with paused_add(index):
        assert [signal.getsignal(number) for number in signal.valid_signals()] == before
    assert signal.getsignal(signal.SIGINT) in (signal.default_int_handler, signal.SIG_IGN)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_short_torture_run(tmp_path):
    tool = Path(__file__).parents[2] / "tools" / "torture.py"
    command = [sys.executable, tool, tmp_path, "--kills", "8", "--rows", "3000", "--family=e2lsh"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.startswith("8 kills")

import os
import signal
import time
from contextlib import suppress

import dask.array as da
import psutil
import pytest
from distributed import get_client, get_worker

import bigLSH
from bigLSH.dask import Unreachable, building, cluster


def test_a_killed_worker_costs_one_shard_and_a_restarted_cluster_finds_them_all(
    start_cluster, tmp_path, points
):
    homes, log = [tmp_path / "a", tmp_path / "b"], tmp_path / "log"

    def read(block, block_id):
        with log.open("a") as file:
            file.write(str(block_id[0]))
        if block_id[0] == 2 and log.read_text().count("2") == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    source = da.from_array(points, chunks=(30, 4)).map_blocks(read, meta=points[:0])
    with start_cluster(homes) as client:
        index = bigLSH.dask.build(source, "index", client=client, shards=3)
        assert sorted(log.read_text()) == list("0122")
        assert index.search(points, 1).ids.ravel().tolist() == list(range(90))

    with start_cluster(homes[::-1]) as client:
        index = bigLSH.dask.open("index", client=client)
        assert index.search(points, 1).ids.ravel().tolist() == list(range(90))
        holder = index.info()["shards"][1]["worker"]
        process = psutil.Process(client.run(os.getpid, workers=[holder])[holder])
        client.retire_workers([holder], close_workers=True)
        with suppress(psutil.NoSuchProcess):  # it answers until it has closed
            while process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.05)
        for ask in (lambda: index.search(points[0]), lambda: index.near(points[0], 1)):
            with pytest.raises(Unreachable, match=r"no worker holds shards? 1\b"):
                ask()
    with pytest.raises(Unreachable, match="closed"):
        index.search(points[0])


def test_the_shard_of_a_worker_that_never_returns_is_built_by_another(
    start_cluster, tmp_path, points, monkeypatch
):
    monkeypatch.setattr(building, "_RETURN_SECONDS", 2)
    homes = [tmp_path / "a", tmp_path / "b"]

    def read(block):
        if os.environ["BIGLSH_DATA"] == str(homes[1]):
            get_client().retire_workers([get_worker().address], close_workers=True)
            time.sleep(600)
        return block

    source = da.from_array(points, chunks=(45, 4)).map_blocks(read, meta=points[:0])
    with start_cluster(homes) as client:
        index = bigLSH.dask.build(source, "index", client=client)
        assert index.search(points, 1).ids.ravel().tolist() == list(range(90))
        assert len(list(homes[0].glob("index/*/build.json"))) == 2


def test_a_frozen_worker_does_not_outlast_a_timeout(client, name, points, monkeypatch):
    monkeypatch.setattr(cluster, "_SILENCE_SECONDS", 2)
    index = bigLSH.dask.build(points, name, client=client)
    index.search(points[0])
    process = client.run(os.getpid)[index.info()["shards"][1]["worker"]]
    os.kill(process, signal.SIGSTOP)
    try:
        with pytest.raises(Unreachable, match="did not answer for shard 1 "):
            index.search(points[0], timeout=0.1)
    finally:
        os.kill(process, signal.SIGCONT)
    assert index.search(points[89], 1).ids.tolist() == [89]


def test_a_worker_uses_as_many_threads_as_it_has(client, name, points):
    def watch():
        from bigLSH import options
        from bigLSH.searching import engine

        seen, job_from, answer = [], options.job_from, engine.answer
        options.job_from = lambda given: seen.append(job_from(given).cores) or job_from(given)
        engine.answer = lambda *given: seen.append(given[2].request.threads) or answer(*given)
        options.watched = seen, job_from, answer

    def report():
        from bigLSH import options
        from bigLSH.searching import engine

        seen, options.job_from, engine.answer = vars(options).pop("watched")
        return seen

    client.run(watch)
    try:
        index = bigLSH.dask.build(points, name, client=client)
        index.search(points)
        index.search(points, threads=3)
    finally:
        seen = client.run(report)
    assert [list(threads) for threads in seen.values()] == [[1, 1, 3]] * 2


@pytest.mark.skipif(not psutil.LINUX, reason="lists a process's mappings")
def test_a_worker_near_its_memory_limit_unmaps_its_shards(client, name, points):
    def mapped():
        processes = map(psutil.Process, client.run(os.getpid).values())
        return any(name in area.path for process in processes for area in process.memory_maps())

    def set_share(share):
        bigLSH.dask.serving._MAPPED_SHARE = share

    index = bigLSH.dask.build(points, name, client=client)
    usual = bigLSH.dask.serving._MAPPED_SHARE
    try:
        for share in (1, 0):
            client.run(set_share, share)
            assert index.search(points[89], 1).ids.tolist() == [89]
            assert mapped() == bool(share)
    finally:
        client.run(set_share, usual)

import time

import bigLSH


def test_an_adaptive_cluster_retires_only_the_workers_without_shards(
    start_cluster, tmp_path, points
):
    with start_cluster([tmp_path / str(number) for number in range(3)]) as client:
        index = bigLSH.dask.build(points, "points.lsh", client=client, shards=2)
        holders = {shard["worker"] for shard in index.info()["shards"]}
        client.cluster.adapt(minimum=0, maximum=3, interval="50ms", wait_count=1)
        while len(client.nthreads()) == 3:
            time.sleep(0.05)
        assert not client.sync(client.scheduler.workers_to_close, target=0)
        assert set(client.nthreads()) == holders
        assert index.search(points, 1).ids.ravel().tolist() == list(range(len(points)))

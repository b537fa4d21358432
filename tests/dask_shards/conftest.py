from contextlib import contextmanager

import numpy as np
import pytest
from distributed import Client, LocalCluster


@contextmanager
def running(folders):
    """One-thread worker processes on loopback, each with a data folder of its own."""
    with LocalCluster(
        n_workers=0, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        for number, folder in enumerate(folders):
            options = cluster.new_spec["options"] | {"env": {"BIGLSH_DATA": str(folder)}}
            cluster.worker_spec[number] = {"cls": cluster.new_spec["cls"], "options": options}
        cluster.scale(len(folders))
        with Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(len(folders))
            yield client


@pytest.fixture(scope="session")
def start_cluster():
    return running


@pytest.fixture(scope="package")
def homes(tmp_path_factory):
    return [tmp_path_factory.mktemp("worker") for _ in range(2)]


@pytest.fixture(scope="package")
def client(homes):
    with running(homes) as client:
        yield client


@pytest.fixture
def name(tmp_path):
    """A relative path that no other test uses."""
    return f"{tmp_path.name}.lsh"


@pytest.fixture
def folders(homes, name):
    """The shard folders on all the workers, in shard order."""
    return lambda: sorted(
        (path for home in homes for path in home.glob(f"{name}/*")), key=lambda path: path.name
    )


@pytest.fixture
def points():
    """Distinct rows on a small grid, so that distances often tie."""
    cells = np.random.default_rng(0).permutation(4**4)[:90]
    return np.column_stack(np.unravel_index(cells, (4,) * 4)).astype(np.float32)

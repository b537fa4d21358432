"""`memory` caps what a build adds to the anonymous memory of its process."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, wait

import numpy as np
import psutil
import pytest
from reference import folded

import bigLSH

CAP = 64 * 10**6
ROWS, DIM = 600_000, 64  # 154 MB
PROVED = {"radius": 1, "n_tables": 24}  # and 115 MB of postings

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("memory") / "points.npy"
    np.save(path, folded(ROWS, DIM))
    return path


def growth_in_build(source, folder, **options):
    """Watched from outside, in a fresh process that has loaded its kernels and libraries."""

    def anonymous():
        memory = builder.memory_info()
        return memory.rss - memory.shared

    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        warm_up = pool.submit(bigLSH.build, folded(3000, DIM), folder / "small", **options)
        assert len(warm_up.result()) == 3000
        builder = psutil.Process(pool.submit(os.getpid).result())
        before = peak = anonymous()
        built = pool.submit(bigLSH.build, source, folder / "index", **options)
        while not wait([built], timeout=0.002).done:
            peak = max(peak, anonymous())
        assert len(built.result()) == ROWS
    return peak - before


@pytest.mark.parametrize("options", [{}, PROVED], ids=["learned", "e2lsh"])
def test_a_build_larger_than_its_memory_stays_within_it(source, tmp_path, options):
    assert growth_in_build(source, tmp_path, memory=CAP, threads=2, **options) < CAP


def test_the_same_build_takes_more_when_it_may(source, tmp_path):
    assert growth_in_build(source, tmp_path, memory="2GB", threads=2, **PROVED) > CAP

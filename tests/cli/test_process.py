"""The command as a process of its own: pipes, signals and the first run."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

import bigLSH


@contextmanager
def started(*words, program=("-m", "bigLSH"), **environment):
    with subprocess.Popen(
        [sys.executable, *program, *map(str, words)],
        stdin=PIPE,
        stdout=PIPE,
        stderr=PIPE,
        env=os.environ | environment,
        # A shell starts background jobs with SIGINT ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def test_head_ends_the_command_quietly(small):
    with started("search", small.index, small.points_file, "-k", 300, "-q") as process:
        assert process.stdout.readline().startswith(b'{"query": 0,')
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_build_outlives_the_reader_of_its_progress(small):
    with started("build", small.points_file, "i") as process:
        process.stderr.close()
        assert process.wait() == 0
    assert len(bigLSH.open("i")) == 300


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_files(number):
    with started("dedup", "-", "-r", 0.2, "-o", "groups.csv", "-q") as process:
        while not list(Path().glob("*/pipe-*")):
            assert process.poll() is None
            time.sleep(0.02)
        process.send_signal(number)
        assert (process.stderr.read(), process.wait()) == (b"biglsh: stopped\n", -number)
    assert os.listdir() == []


def test_the_first_run_says_that_it_compiles_and_can_be_stopped(large):
    words = "search", large.index, large.queries_file, "-o", "out.csv"
    with started(*words, NUMBA_CACHE_DIR="cache") as process:
        assert b"compiling" in process.stderr.readline()
        process.terminate()
        assert set(process.stderr.read().splitlines()) == {b"biglsh: stopped"}
        assert process.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM)
    assert os.listdir() == ["cache"]


SWALLOWS_INTERRUPTS = """
import time, bigLSH, bigLSH.cli
def stuck(*_, **__):
    while True:
        try:
            print(flush=True)
            time.sleep(600)
        except KeyboardInterrupt:
            pass
bigLSH.Index.search = stuck
bigLSH.cli.main()
"""


def test_a_swallowed_interrupt_still_stops_the_command(small):
    words = "search", small.index, small.queries_file, "-o", "out.csv"
    with started(*words, program=("-c", SWALLOWS_INTERRUPTS)) as process:
        process.stdout.readline()
        process.terminate()
        assert process.wait(120) == 128 + signal.SIGTERM
    assert os.listdir() == []


TERMINATED_AFTER_LOADING = """
import signal, bigLSH.cli, bigLSH.writing.tables as tables
tables.update = lambda *_: signal.raise_signal(signal.SIGTERM)
bigLSH.cli.main()
"""


def test_a_terminated_build_resumes(biglsh, refusal, small):
    words = "build", small.points_file, "i"
    with started(*words, program=("-c", TERMINATED_AFTER_LOADING)) as process:
        assert process.wait() == -signal.SIGTERM
    assert "not finished" in refusal("info", "i")
    assert "resuming" in biglsh(*words).err
    assert np.array_equal(bigLSH.open("i").get(range(300)), small.points)


def test_one_query_imports_no_more_than_it_needs(small):
    program = "-X", "importtime", "-m", "bigLSH"
    with started("search", small.index, small.queries_file, "-q", program=program) as process:
        out, imported = process.communicate()
    assert out.count(b"\n") == 40 and b"numba" in imported
    for heavy in (b" zarr\n", b" tqdm\n", b" pyarrow\n", b" scipy.linalg\n", b" distributed\n"):
        assert heavy not in imported

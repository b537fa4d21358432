"""A fork in the midst of another thread's first query."""

import os
import subprocess
import sys

import numpy as np
import pytest

import bigLSH

PROGRAM = """
import os, signal, sys, threading, time
import bigLSH

reached = threading.Event()

def linger(event, arguments):
    if event == sys.argv[2] and sys.argv[3] in str(arguments[0]) and not reached.is_set():
        reached.set()
        time.sleep(1)

def query():
    assert bigLSH.open(sys.argv[1]).search([0, 1, 0], 1).ids == [1]

sys.addaudithook(linger)
threading.Thread(target=query).start()
assert reached.wait(120)
if not os.fork():
    signal.alarm(120)
    query()
    import numba
    thread = threading.Thread(target=numba.njit(lambda: 1))  # the locks are free for any thread
    thread.start()
    thread.join()
    os._exit(0)
query()
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.parametrize(
    ("event", "name", "cached"),
    [
        ("exec", "bigLSH/index.py", True),
        ("exec", "bigLSH/kernels/simd/compiler.py", True),
        ("open", "/kernels-", True),
        ("exec", "numba/np/linalg.py", False),
    ],
    ids=["importing", "importing the compiler", "loading", "compiling"],
)
def test_both_processes_go_on(tmp_path, event, name, cached):
    bigLSH.build(np.eye(3), tmp_path / "index").search([0, 1, 0], 1)
    environment = os.environ | ({} if cached else {"NUMBA_CACHE_DIR": str(tmp_path / "cache")})
    quiet = "-Wignore::DeprecationWarning"  # newer Pythons warn of any fork beside a thread
    command = [sys.executable, quiet, "-c", PROGRAM, tmp_path / "index", event, name]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


IN_SQL = """
import os, sys, threading, time
import bigLSH, duckdb

reached, inside, connect = threading.Event(), [], duckdb.connect

def linger(**keywords):
    inside.append(True)
    reached.set()
    time.sleep(0.5)
    inside.clear()
    return connect(**keywords)

def query():
    assert bigLSH.open(sys.argv[1]).search([0, 1, 0], 1, where="n % 2 = 1").ids == [1]

duckdb.connect = linger
threading.Thread(target=query).start()
assert reached.wait(120)
if not os.fork():
    was_inside = bool(inside)
    query()
    os._exit(was_inside)
sys.exit(os.wait()[1] != 0)
"""


def test_a_fork_waits_while_the_database_of_sql_conditions_is_opened(tmp_path):
    bigLSH.build(np.eye(3), tmp_path / "index", fields={"n": range(3)})
    command = [sys.executable, "-Wignore::DeprecationWarning", "-c", IN_SQL, tmp_path / "index"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")

"""The cache of compiled kernels, as fresh processes see it."""

import os
import pty
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from store.specimens import passes_on_a_read_only_copy

import bigLSH
from bigLSH.kernels.simd import cache
from bigLSH.kernels.simd.compiler import kernel

PACKAGE = Path(bigLSH.__file__).parent
PROGRAM = """
import sys, numpy
from bigLSH.kernels.simd.compiler import kernel

@kernel
def total(values):
    return values[0] + max(values[1], 2)

assert total(numpy.array([3, 4])) == 7
print("compiled" if total.stats.cache_misses else "loaded", "numba.np.linalg" in sys.modules)
"""


@pytest.fixture
def start(tmp_path):
    def start(**options):
        environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
        options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE} | options
        return subprocess.Popen([sys.executable, "program.py"], text=True, **options)

    (tmp_path / "program.py").write_text(PROGRAM)
    return start


def said(process):
    out = process.communicate()[0]
    assert process.returncode == 0
    return out.split()


def increment(value):
    return value + 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_FOLDER", tmp_path / "cache")
    return tmp_path / "cache"


def is_compiled_afresh(value=1):
    compiled = kernel(increment)
    assert compiled(value) == value + 1
    return bool(compiled.stats.cache_misses)


def entries(folder):
    return [path for path in folder.iterdir() if path.suffix != ".lock"]


def test_any_damage_is_a_miss_and_is_mended(folder):
    assert is_compiled_afresh(0.5)
    [other] = entries(folder)
    assert is_compiled_afresh() and not is_compiled_afresh()
    [entry] = set(entries(folder)) - {other}
    whole, rng = entry.read_bytes(), np.random.default_rng(0)
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]
        for at in (0, *rng.integers(len(whole), size=8))
    ]
    for damaged in (b"", whole[:-1], bytes(len(whole)), other.read_bytes(), *flipped):
        entry.write_bytes(damaged)
        assert is_compiled_afresh() and not is_compiled_afresh()


@pytest.mark.parametrize("obstacle", ["a file for the folder", "a folder for the entry"])
def test_a_failed_save_does_not_fail_the_call(folder, obstacle):
    if obstacle == "a file for the folder":
        folder.touch()
    else:
        is_compiled_afresh()
        [entry] = entries(folder)
        entry.unlink()
        entry.mkdir()
    assert is_compiled_afresh() and is_compiled_afresh()
    assert folder.is_file() or entries(folder) == [entry]


def test_a_cache_that_cannot_be_written_is_read(folder, monkeypatch):
    def read(copy):
        monkeypatch.setattr(cache, "_FOLDER", copy)
        assert not is_compiled_afresh() and is_compiled_afresh(0.5)

    is_compiled_afresh()
    assert passes_on_a_read_only_copy(folder, read)


@pytest.mark.parametrize("setting", ["numba.__version__", "numba.config.LOOP_VECTORIZE"])
def test_an_entry_from_another_compiler_is_a_miss(folder, monkeypatch, setting):
    is_compiled_afresh()
    monkeypatch.setattr(setting, False)
    assert is_compiled_afresh()


def test_a_stopped_process_does_not_hold_up_the_others_for_ever(folder, monkeypatch):
    is_compiled_afresh()
    [entry] = entries(folder)
    entry.unlink()
    monkeypatch.setattr(cache, "_PATIENCE_SECONDS", 0.1)
    with cache._turn_to_compile(entry):
        assert is_compiled_afresh()


def test_of_processes_that_start_at_once_one_compiles_and_the_rest_load_little(start):
    outcomes = sorted(map(said, [start() for _ in range(3)]))
    assert outcomes == [["compiled", "True"], ["loaded", "False"], ["loaded", "False"]]


def test_a_change_to_any_kernel_source_is_a_miss_and_a_move_is_not(start, tmp_path):
    said(start())
    copy = shutil.copytree(PACKAGE, tmp_path / "bigLSH")  # beside the program, so it comes first
    assert said(start())[0] == "loaded"
    for name in ("kernels/deeper/new.py", "codecs/new.py"):
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).touch()
        assert said(start())[0] == "compiled"


def test_all_kernel_code_lies_where_the_cache_looks():
    declares = re.compile(r"^\s*(@(kernel|step|inline)\b|from numba)", re.M)
    found = [path for path in PACKAGE.rglob("*.py") if declares.search(path.read_text())]
    assert found
    assert {path.relative_to(PACKAGE).parts[0] for path in found} <= set(cache.KERNEL_PACKAGES)


def test_compiling_is_told_on_a_terminal_only(start, tmp_path):
    def on_a_terminal():
        reader, writer = pty.openpty()
        with open(reader, "rb", 0) as screen, open(writer, "wb", 0) as terminal:
            said(start(stderr=terminal))
            terminal.write(b"end\n")
            return b"".join(iter(screen.readline, b"end\r\n"))

    assert on_a_terminal().count(b"compiling") == 1
    assert on_a_terminal() == b""
    shutil.rmtree(tmp_path / "cache")
    assert start(stderr=subprocess.PIPE).communicate() == ("compiled True\n", "")

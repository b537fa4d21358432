"""Each case runs in a fresh process, where a kernel that was left out has yet to be loaded."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import bigLSH
from bigLSH import warming
from bigLSH.kernels.simd import compiler
from bigLSH.searching.reader import Reader
from bigLSH.settings import Settings

FORMAT_1 = Path(__file__).parent / "released" / "format-1"
CASES = {
    "learned": ("r+", 3000, {}),
    "reader": ("r", 3000, {"metric": "cosine"}),
    "empty": ("r+", 0, {"metric": "dot"}),
    "small": ("r+", 5, {"guarantee": True}),
    "reduced": ("r+", 500, {"reduce": 1, "radius": 1}),
    "theorem": ("r+", 0, {"plan": "theorem", "radius": 1}),
    "crosspolytope": ("r+", 500, {"metric": "cosine", "family": "crosspolytope"}),
    "manhattan": ("r", 500, {"metric": "manhattan"}),
    "hamming": ("r+", 500, {"metric": "hamming", "packed": True}),
    "jaccard": ("r+", 0, {"metric": "jaccard", "shingle": 3}),
}


def made(metric, rows, dim=200):
    rng = np.random.default_rng(rows)
    if metric == "jaccard":
        return [rng.bytes(9).hex() for _ in range(rows)]
    if metric == "hamming":
        return rng.integers(256, size=(rows, dim // 8), dtype=np.uint8)
    return rng.normal(size=(rows, dim)).astype(np.float16)


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in (folder, *folder.rglob("*"))}


def read(index, queries):
    ids = next(index.items(), [np.zeros(0, int)])[0][:5]
    r = -1e4 if index.info()["metric"] == "dot" else 0.01
    filters = {"only": ids}, {"exclude": ids}, {"timeout": 10}
    for q in (queries[0], queries):
        for terms in ({}, {"guarantee": True}, {"recall": 1}, {"recall": 0.999}, *filters):
            index.search(q, **terms), index.within(q, r, **terms), index.near(q, r, **terms)
    list(index.pairs(r)), list(index.pairs(r, guarantee=True))
    list(index.neighbours(3)), list(index.neighbours(3, recall=1)), list(index.join(queries, r))
    if r > 0:
        list(index.groups(r))
    index.get(ids), index.info(), index.verify()


def change(index, rows):
    def added(count, first):
        ids = np.arange(first, first + count)
        index.add(rows[:count], ids.astype(str) if info["ids"] == "string" else ids, lossy=True)

    info = index.info()
    for step, count in enumerate((1, 140, 140, len(rows)), 1):
        added(count, step * 10**7)
    index.upsert(rows[:1], next(index.items())[0][:1], lossy=True)
    index.delete(next(index.items())[0][:100])
    if info["family"] == "learned" and index.info()["format_version"] > 1:
        index.calibrate(rows[:50])
    index.compact()


def use_after_warmup(folder, mode):
    index, before, late = bigLSH.open(folder, mode), files_of(folder), []
    index.warmup()
    assert files_of(folder) == before

    def compile_noting(kernel, signature):
        known = len(kernel.overloads)
        compiled = compile_kernel(kernel, signature)
        late.extend([f"{kernel.__name__}{signature}"] * (len(kernel.overloads) - known))
        return compiled

    compile_kernel, compiler._Kernel.compile = compiler._Kernel.compile, compile_noting
    info = index.info()
    rows = made(info["metric"], 1200, info["dim"] or 200)
    read(index, rows[:40])
    if mode == "r+":
        change(index, rows)
        read(index, rows[:40])
    assert not late, late


def assert_nothing_is_left(folder, mode):
    (temporary := folder.with_name("temporary")).mkdir()
    command = [sys.executable, "-W", "error", __file__, folder, mode]
    environment = os.environ | {"TMPDIR": str(temporary)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    assert not any(temporary.iterdir())


@pytest.mark.parametrize("case", CASES)
def test_nothing_is_compiled_or_loaded_after_warmup(tmp_path, case):
    mode, rows, options = CASES[case]
    bigLSH.build(made(options.get("metric"), rows), tmp_path / "i", **options)
    assert_nothing_is_left(tmp_path / "i", mode)


@pytest.mark.parametrize("family", ["learned", "e2lsh"])
def test_format_1_is_warmed_for_both_formats(tmp_path, family):
    assert_nothing_is_left(shutil.copytree(FORMAT_1 / family, tmp_path / "i"), "r+")


def test_format_1_with_a_guarantee_is_warmed_for_the_family_that_it_has(tmp_path):
    view = Reader(shutil.copytree(FORMAT_1 / "e2lsh", tmp_path / "i")).view()
    view.settings = Settings(view.settings.metric, guarantee=True)
    assert {own.name for own in warming.families_of(view, False)} == {"e2lsh"}
    assert {own.name for own in warming.families_of(view, True)} == {"e2lsh", "learned"}


if __name__ == "__main__":
    use_after_warmup(Path(sys.argv[1]), sys.argv[2])

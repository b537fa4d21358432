import json
from dataclasses import dataclass

import numpy as np
import pytest

import bigLSH
from bigLSH.cli import main


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def attempt(capsys):
    def attempt(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return attempt


@pytest.fixture
def biglsh(attempt):
    def succeed(*words):
        outcome = attempt(*words)
        assert outcome.status == 0, outcome.err
        return outcome

    return succeed


@pytest.fixture
def refusal(attempt):
    """The one line that a failing command prints."""

    def fail(*words):
        outcome = attempt(*words, "--quiet")
        assert outcome.status != 0
        assert outcome.out == ""
        assert outcome.err.startswith("biglsh: ")
        assert outcome.err.count("\n") == 1
        assert "unexpected" not in outcome.err
        return outcome.err

    return fail


@dataclass
class Data:
    index: str
    points_file: str
    queries_file: str
    points: np.ndarray
    queries: np.ndarray

    @property
    def distances(self):
        return np.linalg.norm(self.queries[:, None].astype(float) - self.points, axis=2)


def _data(folder, rows):
    rng = np.random.default_rng(rows)
    made = (rng.normal(size=(rows + 40, 5)) @ rng.normal(size=(5, 16))).astype(np.float32)
    names = [str(folder / name) for name in ("index.lsh", "points.npy", "queries.npy")]
    data = Data(*names, made[:rows], made[rows:])
    np.save(data.points_file, data.points)
    np.save(data.queries_file, data.queries)
    bigLSH.build(data.points, data.index)
    return data


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """Few enough rows to be scanned, so every answer is exact. Not to be changed."""
    return _data(tmp_path_factory.mktemp("small"), 300)


@pytest.fixture(scope="session")
def large(tmp_path_factory):
    """Enough rows to be hashed. Not to be changed."""
    return _data(tmp_path_factory.mktemp("large"), 30_000)

import io
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from bigLSH.inputs import Reading, open_source
from bigLSH.sets import Sets


def _load(source, ids=None, max_bytes=1 << 20, start=0, **options):
    """Everything that a source yields, after checking what every block promises."""
    opened = open_source(source, Reading(**options), ids)
    blocks = list(opened.blocks(max_bytes, start))
    rows = []
    for block in blocks:
        points = block.points
        assert len(points) == len(block.positions) > 0
        if isinstance(points, Sets):
            assert points.offsets[0] == 0 and points.values.dtype == np.int64
            rows += [run.tolist() for run in np.split(points.values, points.offsets[1:-1])]
        else:
            assert points.flags.c_contiguous and points.dtype == opened.dtype
            assert points.nbytes <= max_bytes or len(points) == 1
            rows += points.tolist()
    labelled = [block.ids for block in blocks if block.ids is not None]
    return SimpleNamespace(
        source=opened,
        blocks=blocks,
        rows=rows,
        ids=np.concatenate(labelled).tolist() if labelled else None,
        positions=[int(position) for block in blocks for position in block.positions],
    )


@pytest.fixture(scope="session")
def load():
    return _load


@pytest.fixture
def write(tmp_path):
    def written(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return written


@pytest.fixture
def pipe(monkeypatch):
    def piped(content):
        data = content.encode() if isinstance(content, str) else content
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return "-"

    return piped


@pytest.fixture
def points():
    return np.random.default_rng(0).normal(size=(100, 8)).astype(np.float32)

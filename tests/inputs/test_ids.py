import numpy as np
import pandas as pd
import pytest

from bigLSH import Error
from bigLSH.inputs import MAX_ID_BYTES, as_ids


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (7, [7]),
        (np.uint8(7), [7]),
        ("007", ["007"]),
        ({3}, [3]),
        (range(5, -4, -4), [5, 1, -3]),
        (range(2**63 - 2, 2**63), [2**63 - 2, 2**63 - 1]),
        ([np.uint64(2**63 - 1), -1], [2**63 - 1, -1]),
        (np.array(["NA", "é"]), ["NA", "é"]),
        (pd.Series(["a", "b\0"]), ["a", "b\0"]),
        ([], []),
        (np.array([]), []),
    ],
)
def test_exact(given, expected):
    ids = as_ids(given)
    assert ids.tolist() == expected
    assert ids.dtype == (object if expected and isinstance(expected[0], str) else np.int64)


@pytest.mark.parametrize(
    "given",
    [
        *(1.0, True, None, b"a", "", "\ud800", [1, True], [1, "a"], [[1]], [2**63]),
        *(np.ones(2), np.ones(2, bool), np.ones((2, 2), int), np.array([2**63], np.uint64)),
        *(range(2**63 - 1, 2**63 + 1), range(10**30), ["é" * MAX_ID_BYTES]),
        np.array([1], "M8[ns]"),
        np.array([1], "m8[ns]"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_refused(given):
    with pytest.raises(Error, match="id"):
        as_ids(given)


@pytest.mark.parametrize("count", [99, 101])
@pytest.mark.parametrize("source", [np.asarray, iter])
def test_the_count_must_match(load, points, source, count):
    with pytest.raises(Error, match=f"{count} ids for .*100 rows"):
        load(source(points), range(count))


def test_files_of_ids(load, write, tmp_path):
    points, names = np.ones((40_000, 1)), [f"n,{n}" for n in range(40_000)]
    np.save(tmp_path / "ids.npy", names)
    table = write("ids.csv", "id\n" + "".join(f'"{name}"\n' for name in names))
    for path in (tmp_path / "ids.npy", table, write("ids.txt", "\r\n".join(names))):
        assert load(points, str(path), start=17_000).ids == names[17_000:]

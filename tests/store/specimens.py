"""Points for every family, and what an index holds in a form that can be compared."""

import json
import os
import shutil
import signal
import sys
import tarfile
import tempfile
import traceback
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import bigLSH

RELEASED = Path(__file__).parents[1] / "released"
NOBODY = 65534
FAMILIES = {
    "learned": {},
    "e2lsh": {"radius": 0.02, "n_tables": 3},
    "cauchy": {"metric": "manhattan", "radius": 0.05, "n_tables": 3},
    "crosspolytope": {"metric": "cosine", "family": "crosspolytope", "radius": 0.01, "n_tables": 3},
    "bitsampling": {"metric": "hamming", "radius": 1, "n_tables": 3},
    "minhash": {"metric": "jaccard", "radius": 0.1, "n_tables": 3},
}


def points_for(family, rows, seed=0):
    rng = np.random.default_rng(seed)
    if family == "minhash":
        return [set(row) for row in rng.integers(0, 10**9, (rows, 5)).tolist()]
    if family == "bitsampling":
        return rng.integers(0, 2, (rows, 256), np.uint8)
    plane = np.random.default_rng(0).standard_normal((3, 16))
    return (rng.standard_normal((rows, 3)) @ plane).astype(np.float32)


def names(start, stop):
    return [f"röw-{number}" for number in range(start, stop)]


def contents(folder):
    """The bytes of each live row by id, with any fields; None if the folder holds no commit."""
    try:
        index = bigLSH.open(folder)
    except FileNotFoundError:
        return None
    rows = [
        pair for ids, points in index.items() for pair in zip(ids.tolist(), points, strict=True)
    ]
    assert len(rows) == len(dict(rows)) == len(index)
    found = {own: point.tobytes() for own, point in rows}
    for row in index.read(list(found)).to_pylist() if "fields" in index.info() else ():
        own = row.pop("id")
        found[own] = found[own], {name: value for name, value in row.items() if value is not None}
    return found


def manifest_of(folder):
    return json.loads((folder / "manifest.json").read_bytes())["body"]["index"]


def upkeep_of(folder):
    """The phase of each task that is under way."""

    def phase(task):
        if filing := task["state"].get("filing"):
            sorting = "carrying" if "carrying" in task["state"] else "sorting"
            return "writing" if filing["segment"] else sorting
        if "journal" in task["scratch"]["columns"]:
            is_trained = task["subject"]["plan"] and not task["subject"]["is_uneven"]
            return "trials" if is_trained or task["kind"] != "renewal" else "training"
        return "copying"

    tasks = manifest_of(folder).get("upkeep", {}).get("tasks", ())
    return {f"{task['kind']} {phase(task)}" for task in tasks}


def parts_of(folder):
    found = manifest_of(folder)
    listed = {
        f"{role} {place}": segment
        for role in ("tables", "id_tables")
        for place, segment in enumerate(found[role])
    }
    return found["columns"] | listed | {f"model {r}": blob for r, blob in found["model"].items()}


def stored_bytes(folder):
    """All that a commit stores, whatever the names of its files and the size of its chunks."""
    stored = {key: manifest_of(folder)[key] for key in ("plan", "next_id", "skipped_rows")}
    for role, part in parts_of(folder).items():
        path = folder / part["name"]
        if "chunk_rows" in part:
            chunks = sorted(path.glob("c.*"), key=lambda chunk: int(chunk.name.split(".")[1]))
            size = part["rows"] * np.empty(part["row_shape"], part["dtype"]).nbytes
            stored[role] = b"".join(chunk.read_bytes() for chunk in chunks)[:size]
        else:
            stored[role] = (path / "data.mdb" if path.is_dir() else path).read_bytes()
        if (path / "sums").exists():
            stored[f"{role} sums"] = (path / "sums").read_bytes()[: len(stored[role]) // 4096 * 4]
    return stored


def files_of(folder, every_kind=False):
    """(role, file, how many of its bytes are in use). Queries need all but the further kinds."""
    yield "manifest", folder / "manifest.json", (folder / "manifest.json").stat().st_size
    for role, part in parts_of(folder).items():
        path = folder / part["name"]
        if "chunk_rows" in part:
            row_bytes = np.empty(part["row_shape"], part["dtype"]).nbytes
            chunks = sorted(path.glob("c.*"), key=lambda chunk: int(chunk.name.split(".")[1]))
            for number in sorted({0, len(chunks) - 1}):
                used = min(part["chunk_rows"], part["rows"] - number * part["chunk_rows"])
                yield role, chunks[number], used * row_bytes
        else:
            yield role, path / "data.mdb" if path.is_dir() else path, part["size"]
        for name in ("sums", "zarr.json") if every_kind else ("sums",):
            if (path / name).exists():
                yield f"{role} {name}", path / name, (path / name).stat().st_size
    if every_kind:
        yield "marker", folder / "biglsh.marker", (folder / "biglsh.marker").stat().st_size


def flip(path, offset, mask=0x40):
    with path.open("r+b") as file:
        file.seek(offset)
        changed = file.read(1)[0] ^ mask
        file.seek(offset)
        file.write(bytes([changed]))


@contextmanager
def flipped(path, offset, mask):
    flip(path, offset, mask)
    yield
    flip(path, offset, mask)


def released_copy(case, home):
    """Of an index that a release has written, such as "format-1/e2lsh"."""
    stored = RELEASED / case
    if stored.is_dir():
        return shutil.copytree(stored, home / stored.name)
    with tarfile.open(stored.with_name("routed.tar.xz")) as archive:
        archive.extractall(home, filter="data")
    return home / stored.name


def leftovers(folder):
    used = {part["name"] for part in parts_of(folder).values()} | {"manifest.json", "biglsh.marker"}
    used |= set(manifest_of(folder).get("upkeep", {}).get("files", ()))
    return {path.name for path in folder.iterdir()} - used


def start_child(work):
    """Run `work` in a forked child, which exits with 1 if it raises."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child:
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
        os._exit(1)


def exit_code(child):
    """Minus the signal's number if one ended it."""
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except BaseException:  # the test has run out of time
        os.kill(child, signal.SIGKILL)
        raise


def passes_on_a_read_only_copy(folder, check):
    """Calls `check(copy)` in a child process, as a user who cannot write there."""

    def as_that_user():
        if os.getuid() == 0:
            os.setuid(NOBODY)
        check(copy)

    # Outside pytest's own folders, which only their owner may enter.
    with tempfile.TemporaryDirectory() as home:
        copy = shutil.copytree(folder, Path(home, "index"))
        for path in (*copy.rglob("*"), copy, Path(home)):
            path.chmod(0o555)
        return exit_code(start_child(as_that_user)) == 0

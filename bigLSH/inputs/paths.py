"""Which files a path, folder or glob stands for, and whether they have changed."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bigLSH.errors import InvalidInput, NotFound
from bigLSH.inputs.files import STDIN, explained
from bigLSH.inputs.formats import format_named, format_of, is_zarr


def expand(names: Sequence[str], form: str | None, ids_file: Path | None) -> list[Path]:
    """Named files keep their order; folders and globs are sorted so that 2 comes before 10."""
    paths = []
    for name in names:
        with explained(name):
            paths += _expand(name, form, ids_file)
    return paths


def _expand(name: str, form: str | None, ids_file: Path | None) -> list[Path]:
    path = Path(os.path.expanduser(name))
    if name == STDIN:
        return [path]
    if name and os.path.exists(path):
        return _shards(path, form, ids_file)
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)] if name else []
    if not matches:
        hint = "; download it first" if "://" in name else ""
        raise NotFound(f"no file matches {name[:200]!r}{hint}")
    found = [shard for match in _without(matches, ids_file) for shard in _shards(match, form, None)]
    return _natural(list(dict.fromkeys(found)))


def _shards(path: Path, form: str | None, ids_file: Path | None) -> list[Path]:
    if not path.is_dir() or is_zarr(path):
        return [path]
    entries = _without(list(_entries(path)), ids_file)
    by_format: dict[str | None, list[Path]] = {}
    for entry in entries:
        by_format.setdefault("zarr" if entry.is_dir() else format_of(entry.name), []).append(entry)
    unknown = by_format.pop(None, [])
    if form:
        found = by_format.get(format_named(form)) or unknown or entries
    else:
        if len(by_format) > 1:
            by_format.pop("json", None)  # metadata beside the shards
        if len(by_format) > 1:
            raise InvalidInput(
                f"{path} holds several formats ({', '.join(sorted(map(str, by_format)))}); "
                "choose one with --format or a glob"
            )
        found = next(iter(by_format.values()), [])
    if not found:
        raise NotFound(f"{path} holds no file of a known format; give --format, or a glob")
    return _natural(found)


def _entries(folder: Path) -> Iterator[Path]:
    for entry in folder.iterdir():
        if entry.name.lower().startswith((".", "_", "~$", "readme", "license")):
            continue
        if not entry.is_dir() or is_zarr(entry):
            yield entry
        elif "=" in entry.name:  # a partition, as Spark and Hive write them
            yield from _entries(entry)


def _without(paths: list[Path], unwanted: Path | None) -> list[Path]:
    if unwanted is None or not os.path.exists(unwanted):
        return paths
    return [path for path in paths if not path.samefile(unwanted)]


def _natural(paths: list[Path]) -> list[Path]:
    from natsort import natsorted

    return natsorted(sorted(paths), key=str)


def fingerprint(paths: Sequence[Path]) -> str | None:
    """A digest of names, sizes and times, or None if any path is a pipe."""
    import hashlib

    digest = hashlib.sha256()
    for path in paths:
        if str(path) == STDIN or not (path.is_file() or path.is_dir()):
            return None
        with explained(str(path)):
            for file in _files_under(path.resolve()):
                status = os.stat(file)
                digest.update(os.fsencode(f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0"))
    return digest.hexdigest()


def _files_under(path: Path) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        yield from (os.path.join(folder, name) for name in sorted(names))

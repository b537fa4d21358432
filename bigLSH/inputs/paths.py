"""Which files a path, folder or glob stands for, and whether they have changed."""

import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bigLSH.errors import NotFound
from bigLSH.inputs import folders
from bigLSH.inputs.failures import explained
from bigLSH.inputs.formats import is_zarr
from bigLSH.inputs.locations import STDIN, Location, Remote, location


def expand(
    names: Sequence[str | os.PathLike],
    form: str | None,
    ids_file: str | os.PathLike | None,
    passed_over: list[str] | None = None,
) -> list[Location]:
    """Named files keep their order; folders and globs are sorted so that 2 comes before 10.

    Files that are left out, and are not known to hold no data, are added to `passed_over`.
    """
    listing = folders.Listing(form, ids_file, [] if passed_over is None else passed_over)
    paths = []
    for name in names:
        if not os.fspath(name):
            raise NotFound("no file matches ''")
        with explained(str(path := location(name))):
            paths += _expand(path, listing)
    return paths


def _expand(path: Location, listing: folders.Listing) -> list[Location]:
    def shards(found: Location) -> list[Location]:
        return listing.shards(found) if found.is_dir() and not is_zarr(found) else [found]

    matches: Sequence[Location] = []
    if isinstance(path, Remote):
        if path.exists():
            return shards(path)
        matches = path.matches() if glob.has_magic(str(path)) else []
    elif str(path) == STDIN:
        return [path]
    elif os.path.exists(path):
        return shards(path)
    else:
        matches = list(map(Path, glob.glob(str(path), recursive=True)))
    found = {str(file): file for match in listing.matched(matches) for file in shards(match)}
    if not found:
        raise NotFound(f"no file matches {str(path)[:200]!r}")
    return folders.in_natural_order(list(found.values()))


def fingerprint(paths: Sequence[Location]) -> str | None:
    """A digest of names, sizes and times, or None if any path is a pipe."""
    import hashlib

    digest = hashlib.sha256()
    for path in paths:
        if str(path) == STDIN or not (path.is_file() or path.is_dir()):
            return None
        with explained(str(path)):
            for version in path.versions() if isinstance(path, Remote) else _versions(path):
                digest.update(os.fsencode(version))
    return digest.hexdigest()


def _versions(path: Path) -> Iterator[str]:
    for file in _files_under(path.resolve()):
        status = os.stat(file)
        yield f"{file}\0{status.st_size}\0{status.st_mtime_ns}\0"


def _files_under(path: Path) -> Iterator[str]:
    if path.is_file():
        yield str(path)
    for folder, subfolders, names in os.walk(path):
        subfolders.sort()
        yield from (os.path.join(folder, name) for name in sorted(names))

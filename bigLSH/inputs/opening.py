"""From whatever the caller passed to a `Source`."""

import os
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.inputs.formats import open_file
from bigLSH.inputs.given_ids import open_ids
from bigLSH.inputs.objects import object_part
from bigLSH.inputs.paths import expand, fingerprint
from bigLSH.inputs.reading import NO_IDS, Reading, flag
from bigLSH.inputs.source import Source, count_rows


def open_source(source: Any, reading: Reading, ids: Any = None) -> Source:
    """Read headers, and check all that can be checked before any row is loaded."""
    if ids is not None and reading.id_column not in (None, NO_IDS):
        raise InvalidInput(f"give either ids or {flag('id_column')}, not both")
    names = named_paths(source, reading)
    ids_file = Path(ids) if isinstance(ids, str | os.PathLike) else None
    paths = expand(names, reading.format, ids_file) if names else []
    if names:
        parts = [open_file(path, reading) for path in paths]
    else:
        parts = [object_part(source, reading, "queries" if reading.role == "queries" else "input")]
    given = None if ids is None else open_ids(ids, reading, count_rows(parts))
    stamp = None
    if paths and given is None:
        stamp = fingerprint(paths)
    elif paths and given and given.path:
        stamp = fingerprint([*paths, given.path])
    return Source(parts, reading, given, list(map(str, paths)), stamp)


def named_paths(source: Any, reading: Reading) -> list[str]:
    """The paths that `source` gives, or nothing if it is data."""
    if isinstance(source, str | os.PathLike):
        return [os.fspath(source)]
    if not isinstance(source, list | tuple) or not source:
        return []
    if not all(isinstance(item, str | os.PathLike) for item in source):
        return []
    if reading.kind == "sets" and all(isinstance(item, str) for item in source):
        are_files = all(map(os.path.isfile, source))
        if reading.shingle is None:
            return list(source) if are_files or any(map(_has_suffix, source)) else []
        # A text must never be opened as a file, nor a file's name be indexed as its text.
        if are_files and reading.role == "points":
            raise InvalidInput(
                f"{source[0]!r} could be a text or a file; give pathlib.Path objects for files, "
                "or iter(texts) for texts"
            )
        return []
    return list(map(os.fspath, source))


def _has_suffix(name: str) -> bool:
    return os.path.splitext(name)[1][1:].isalnum()

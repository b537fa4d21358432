"""Verifying and copying one commit, beside any writer."""

from pathlib import Path

import numpy as np

from bigLSH.store import disk, integrity
from bigLSH.store.claim import claimed
from bigLSH.store.manifest import Manifest
from bigLSH.store.snapshot import Commit, load_latest

Pinned = list[tuple[integrity.Part, np.ndarray]]


def _pin(folder: Path) -> tuple[Manifest, Pinned]:
    def pin(commit: Commit) -> tuple[Manifest, Pinned]:
        pinned = [(part, integrity.pin(folder, part)) for part in commit.manifest.parts()]
        for column in commit.manifest.columns.values():
            integrity.check_description(folder, column)
        return commit.manifest, pinned

    return load_latest(folder, pin)


def verify(folder: Path) -> dict[str, int]:
    manifest, pinned = _pin(folder)
    for part, data in pinned:
        integrity.check(folder, part, data)
    return {"rows": manifest.live_rows, "bytes_checked": sum(len(data) for _, data in pinned)}


def backup(folder: Path, target: Path) -> None:
    manifest, pinned = _pin(folder)
    with claimed(target, "back up to a new path", lock_timeout=0) as draft:
        size = sum(len(data) for _, data in pinned)
        disk.require_space({target: size}, "free some, or choose another disk")
        for part, data in pinned:
            disk.remove(target / part.name)  # an interrupted build may have used the name
            integrity.copy(folder, part, data, target)
        disk.sync(target)
        draft.manifest = manifest
        draft.commit()

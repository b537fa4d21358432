"""Copying one commit, beside any writer."""

from pathlib import Path

from bigLSH.store import disk, integrity
from bigLSH.store.claim import claimed
from bigLSH.store.snapshot import load_latest


def backup(folder: Path, target: Path) -> None:
    manifest, pinned = load_latest(
        folder, lambda commit: integrity.pin_all(folder, commit.manifest)
    )
    with claimed(target, "back up to a new path", lock_timeout=0) as draft:
        size = sum(len(data) for _, data, _ in pinned)
        disk.require_space({target: size}, "free some, or choose another disk")
        for part, data, _ in pinned:
            disk.remove(target / part.name)  # an interrupted build may have used the name
            integrity.copy(folder, part, data, manifest.block_bytes, target)
        disk.sync(target)
        draft.manifest = manifest
        draft.commit()

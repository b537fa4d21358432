"""Copying one commit beside any writer: to a backup, or from one in place of an index."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.store import disk, integrity
from bigLSH.store.claim import claimed
from bigLSH.store.snapshot import load_latest


def backup(folder: Path, target: Path) -> None:
    _copy(folder, target, "back up to a new path", lock_timeout=0)


def restore(folder: Path, target: Path, lock_timeout: float) -> None:
    if folder.resolve() == target.resolve():
        raise InvalidInput(f"{folder} is given twice; give the backup, and then the index")
    _copy(folder, target, None, lock_timeout)


def _copy(folder: Path, target: Path, refusal: str | None, lock_timeout: float) -> None:
    """Under new names, so that no file is written which a reader of `target` has mapped."""
    manifest, pinned = load_latest(
        folder, lambda commit: integrity.pin_all(folder, commit.manifest)
    )
    with claimed(target, refusal, lock_timeout) as draft:
        size = sum(len(data) for _, data, _ in pinned)
        disk.require_space({target: size}, "free some, or choose another disk")
        copies: dict[str, Any] = {}
        for part, data, _ in pinned:
            role, _, rest = part.name.partition("-")
            name = draft.new_name(role, rest.partition(".")[2])
            integrity.copy(folder, part, data, manifest.block_bytes, target / name)
            copies[part.name] = replace(part, name=name)
        draft.manifest = replace(
            manifest,
            columns={role: copies[own.name] for role, own in manifest.columns.items()},
            model={role: copies[own.name] for role, own in manifest.model.items()},
            tables=[copies[own.name] for own in manifest.tables],
            id_tables=[copies[own.name] for own in manifest.id_tables],
        )
        draft.commit()

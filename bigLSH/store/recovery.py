"""What a writer finds in a folder, and clears away. All of it needs the writer's lock."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from bigLSH.errors import Damaged
from bigLSH.store import columns, disk
from bigLSH.store.manifest import (
    CHECKPOINT,
    MANIFEST,
    MARKER,
    NUMBERED_NAME,
    Manifest,
    decode,
    has_committed,
)

_TRANSIENT = (CHECKPOINT, f"{CHECKPOINT}.tmp", f"{MANIFEST}.tmp")
_MARK = b"This folder is a bigLSH index.\n"


def _read(path: Path) -> tuple[Manifest, dict[str, Any]] | None:
    with suppress(FileNotFoundError, Damaged):
        return decode(path.read_bytes(), path)
    return None


def read_checkpoint(folder: Path) -> tuple[Manifest, dict[str, Any]] | None:
    return _read(folder / CHECKPOINT)


def last_serial(folder: Path) -> int:
    """No name that a reader may have seen, or that is still in the folder, is used again."""
    names = (NUMBERED_NAME.fullmatch(path.name) for path in folder.iterdir())
    serials = [int("".join(name.groups(""))) for name in names if name]
    states = (_read(folder / name) for name in (MANIFEST, CHECKPOINT))
    return max([0, *serials, *(state[0].serial for state in states if state)])


def tidy(folder: Path) -> None:
    """Remove what neither the last commit nor a checkpoint uses."""
    committed = _read(folder / MANIFEST)
    if not committed and ((folder / MANIFEST).exists() or has_committed(folder)):
        return  # with the manifest lost, nothing is known to be unused
    manifest = committed[0] if committed else Manifest({})
    kept = manifest.files()
    checkpoint = read_checkpoint(folder)
    if checkpoint and checkpoint[0].serial > manifest.serial:
        kept.update(part.name for part in checkpoint[0].parts())
        kept.update([CHECKPOINT, checkpoint[1]["progress"].get("scratch", "")])
    names = {path.name for path in folder.iterdir()} - kept
    unused = sorted(name for name in names if name in _TRANSIENT or NUMBERED_NAME.fullmatch(name))
    unmarked = committed and not has_committed(folder)
    if unused or unmarked:
        disk.sync(folder)  # an older manifest must not come back after its files are gone
    for name in unused:
        disk.remove(folder / name)
    for column in manifest.columns.values():
        if (folder / column.name).is_dir():
            columns.drop_uncommitted(folder, column)
            columns.publish(folder, column)
    if unmarked:
        disk.write(folder / MARKER, _MARK)
        disk.sync(folder / MARKER)

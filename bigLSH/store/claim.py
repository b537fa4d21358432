"""Taking a folder for a whole new index, and never one that holds anything else."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bigLSH.errors import AlreadyExists
from bigLSH.store import disk
from bigLSH.store.draft import Draft, writing
from bigLSH.store.manifest import MANIFEST, MARKER, has_committed
from bigLSH.store.recovery import tidy

_MAGIC = b'{"format": "bigLSH"'


@contextmanager
def claimed(folder: Path, refusal: str | None, lock_timeout: float) -> Iterator[Draft]:
    """A draft in a folder that is new, empty or ours. A failure that saves nothing leaves none.

    An index that is already there is replaced, unless `refusal` says what to do instead.
    """
    with disk.explained(folder):
        _refuse_if_taken(folder, refusal)
        created = not folder.exists()
        disk.make_folder(folder)
    with writing(folder, lock_timeout) as draft:
        _refuse_if_taken(folder, refusal)  # another build may have finished during the wait
        try:
            disk.write(folder / MARKER, b"")
            disk.sync(folder)
            # A killed build may have made the folders above, and not synced their names.
            for parent in folder.resolve().parents:
                if parent.stat().st_dev == folder.stat().st_dev:
                    with suppress(PermissionError):
                        disk.sync(parent)
            yield draft
        except BaseException:
            with suppress(OSError):
                tidy(folder)
                if {path.name for path in folder.iterdir()} <= {MARKER}:
                    disk.remove(folder if created else folder / MARKER)
            raise


def _refuse_if_taken(folder: Path, refusal: str | None) -> None:
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    if not ((folder / MARKER).exists() or _is_our_manifest(folder / MANIFEST)):
        raise AlreadyExists(f"{folder} exists and is not a bigLSH index; choose another path")
    if refusal and ((folder / MANIFEST).exists() or has_committed(folder)):
        raise AlreadyExists(f"{folder} is already an index; {refusal}")


def _is_our_manifest(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC

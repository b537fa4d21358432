"""Rows in transit: blocks kept for later, and a source that gives them to an index."""

import pickle
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

from bigLSH.inputs import Block, Reading, Source
from bigLSH.inputs.blocks import resized
from bigLSH.store import disk

_IN_MEMORY_BYTES = 4 << 20


class Spool:
    """Objects in a file without a name, of which no crash leaves anything."""

    def __init__(self, folder: Path | None) -> None:
        self._folder, self._lock = folder or Path(tempfile.gettempdir()), Lock()
        with disk.explained(self._folder):
            disk.make_folder(self._folder)
        place = str(self._folder)
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=place)  # noqa: SIM115
        self.size = 0

    def write(self, item: Any) -> None:
        with self._lock, disk.explained(self._folder):
            self._file.seek(self.size)
            pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
            self.size = self._file.tell()

    def read(self, offset: int, least_bytes: int = 1) -> tuple[list[Any], int]:
        """Some of the items from `offset` on, and the offset of the next."""
        items = []
        with self._lock, disk.explained(self._folder):
            self._file.seek(offset)
            while self._file.tell() < min(self.size, offset + least_bytes):
                items.append(pickle.load(self._file))
            return items, self._file.tell()

    def __iter__(self) -> Iterator[Any]:
        offset = 0
        while offset < self.size:
            [item], offset = self.read(offset)
            yield item

    def close(self) -> None:
        self._file.close()


def portable(block: Block) -> Block:
    """Without the closure that knows its files."""
    return replace(block, locate="row {} of a block".format)


class Checked(Source):
    """Blocks that were read and checked elsewhere."""

    def __init__(
        self,
        blocks: Iterable[Block],
        rows: int,
        dim: int | None,
        coordinates: Iterable[str] = (),
        skipped: int = 0,
    ) -> None:
        super().__init__([], Reading())
        self.rows, self.dim, self.consumed = rows, dim, rows + skipped
        self._blocks, self._coordinates = blocks, list(coordinates)

    @property
    def coordinates(self) -> list[str]:
        return self._coordinates

    def blocks(self, max_bytes: int, start: int = 0) -> Iterator[Block]:
        return resized(self._blocks, max_bytes)

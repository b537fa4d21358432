"""A shard's part of a join's results, as a Parquet file on its worker."""

from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from bigLSH import atomic
from bigLSH.errors import AlreadyExists
from bigLSH.extras import arrow, require
from bigLSH.store import disk

Columns = tuple[np.ndarray, ...]
_GROUP_VALUES = 1 << 18


class Part:
    """It has a hidden name until it is published."""

    def __init__(self, folder: Path, number: int, empty: dict[str, np.ndarray]) -> None:
        parquet = require("pyarrow.parquet", "arrow", "output=")
        self.path = folder / f"part-{number:04}.parquet"
        self._temporary = atomic.temporary_in(folder)
        self.rows, self._names, self._lock = 0, list(empty), Lock()
        self._waiting: list[Any] = []
        self._values, self._is_published = 0, False
        with disk.explained(folder):
            if folder.exists() and (folder.is_file() or any(folder.glob("[!.]*"))):
                raise AlreadyExists(f"{folder} is not an empty folder; choose another output")
            disk.make_folder(folder)
            schema = self._batch(tuple(empty.values())).schema
            self._writer = parquet.ParquetWriter(self._temporary, schema)

    def _batch(self, columns: Columns) -> Any:
        return arrow().record_batch(list(map(_as_arrow, columns)), self._names)

    def write(self, columns: Columns) -> None:
        with self._lock, disk.explained(self.path):
            self._waiting.append(self._batch(columns))
            self.rows, self._values = self.rows + len(columns[0]), self._values + columns[-1].size
            if self._values >= _GROUP_VALUES:
                self._flush()

    def _flush(self) -> None:
        if self._waiting:
            self._writer.write_table(arrow().Table.from_batches(self._waiting))
        self._waiting, self._values = [], 0

    def publish(self) -> None:
        with self._lock, disk.explained(self.path):
            if not self._is_published:
                with atomic.replacing(self.path, self._temporary):
                    self._flush()
                    self._writer.close()
                self._is_published = True
                disk.sync(self.path.parent)

    def close(self) -> None:
        """Remove it, as the join has failed."""
        with self._lock:
            with suppress(OSError):
                self._writer.close()
            with suppress(OSError):
                disk.remove(self.path if self._is_published else self._temporary)


def _as_arrow(column: np.ndarray) -> Any:
    pa = arrow()
    values = pa.array(column.ravel(), "string" if column.dtype == object else None)
    if column.ndim == 1:
        return values
    return pa.ListArray.from_arrays(np.arange(len(column) + 1) * column.shape[1], values)

"""A column as the zarr library reads it. Importing zarr is slow, so this is imported on use."""

from pathlib import Path
from typing import Any

import zarr
from zarr.storage import LocalStore, StorePath

from bigLSH.errors import NotFound


class _Strict(LocalStore):
    """zarr would read a missing chunk as zeros."""

    async def get(self, key: str, *given: Any, **named: Any) -> Any:
        if (found := await super().get(key, *given, **named)) is None:
            raise NotFound(f"a write has replaced {self.root}; take index.points again")
        return found


def read_only_array(path: Path, metadata: Any) -> Any:
    return zarr.Array(zarr.AsyncArray(metadata, StorePath(_Strict(path, read_only=True))))

"""An index in shards, on the disks of a dask.distributed cluster's workers."""

from bigLSH.errors import MissingExtra

try:
    import dask.array  # noqa: F401
    import distributed  # noqa: F401
except ImportError as error:
    raise MissingExtra(
        "a sharded index needs Dask; run: pip install 'dask[array,distributed]'"
    ) from error

from bigLSH.dask.cluster import Unreachable
from bigLSH.dask.index import ShardedIndex, build, open

__all__ = ["ShardedIndex", "Unreachable", "build", "open"]

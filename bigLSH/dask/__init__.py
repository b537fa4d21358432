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
from bigLSH.dask.index import ShardedIndex, accept, build, open
from bigLSH.dask.subset import ShardedSubset

__all__ = ["ShardedIndex", "ShardedSubset", "Unreachable", "accept", "build", "open"]

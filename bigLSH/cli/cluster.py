"""Opening an index on this machine, or through a Dask scheduler."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import bigLSH
from bigLSH.cli import flags
from bigLSH.errors import InvalidInput, MissingExtra

_CONNECT_SECONDS = 10


@contextmanager
def opened(args: Namespace, mode: Any = "r", **keywords: Any) -> Iterator[Any]:
    keywords = flags.given(args, flags.JOB) | keywords
    if args.scheduler is None:
        with bigLSH.open(args.index, mode, **keywords) as index:
            yield index
    else:
        with connected(args.scheduler) as client:
            yield bigLSH.dask.open(args.index, mode, client=client, **keywords)


def connected(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise MissingExtra(
            "--scheduler needs Dask; run: pip install 'dask[array,distributed]'"
        ) from None
    if not address:
        raise InvalidInput("--scheduler is empty; give an address like tcp://127.0.0.1:8786")
    try:
        return Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInput(
            f"no Dask scheduler answers at {address} ({error}); check the address, or start one "
            "with `dask scheduler`"
        ) from error

"""Calling chosen workers in one round trip, without waiting for any that has gone.

The calls go beside Dask's task queue: they are not held up by a build, and a task pinned to a
worker that has died would wait for ever.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from distributed import Client, Worker
from distributed.core import clean_exception
from distributed.protocol.pickle import dumps
from distributed.utils import sync

from bigLSH.errors import Error

_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 5.0
_MOST_NAMED = 8


class Unreachable(Error, ConnectionError):
    """A shard is on no worker that answers."""


@dataclass
class _Reply:
    """Dask pickles this whole, where it would take a list or a dict apart."""

    value: Any = None
    error: Error | None = None


def workers_of(client: Client) -> list[str]:
    with connected(client):
        return sorted(client.nthreads())


def call(
    client: Client,
    function: Callable[..., Any],
    shares: dict[str, Any],
    *common: Any,
    deadline: float = math.inf,
) -> dict[str, Any]:
    """`function(worker, its share, *common)` from each worker in `shares` that answers.

    Past the deadline, a worker is awaited only while it shows signs of life.
    """
    if not shares:
        return {}
    with connected(client):
        replies = client.sync(_watch, client, function, shares, common, deadline)
    return _values(replies)


def call_peers(
    worker: Worker, function: Callable[..., Any], shares: dict[str, Any], *common: Any
) -> dict[str, Any]:
    """As `call`, from a task on a worker and straight to the others. All must answer."""

    def lost(addresses: Iterable[str]) -> Unreachable:
        return Unreachable(f"{worker.address} cannot reach {min(addresses)}; check that worker")

    async def ask(address: str) -> Any:
        if address == worker.address:
            return await _serve(function, shares, common, worker)
        given = function, {address: shares[address]}, common
        reply = await worker.rpc(address).run(function=dumps(_serve), args=dumps(given))
        return reply["result"] if reply["status"] == "OK" else clean_exception(**reply)[1]

    async def ask_all() -> dict[str, Any]:
        replies = asyncio.gather(*map(ask, shares), return_exceptions=True)
        while not (await asyncio.wait([replies], timeout=_POLL_SECONDS))[0]:
            # Dask would go on dialling a dead worker, and this task would hold up the next.
            if gone := shares.keys() - await worker.scheduler.ncores():
                replies.cancel()
                raise lost(gone)
        return dict(zip(shares, replies.result(), strict=True))

    values = _values(sync(worker.loop, ask_all))
    if silent := shares.keys() - values.keys():
        raise lost(silent)
    return values


def _values(replies: dict[str, Any]) -> dict[str, Any]:
    for reply in replies.values():
        if isinstance(reply, _Reply) and reply.error:
            raise reply.error
        if isinstance(reply, Exception) and not isinstance(reply, OSError):
            raise reply
    return {worker: reply.value for worker, reply in replies.items() if isinstance(reply, _Reply)}


def call_all(client: Client, function: Callable[..., Any], *common: Any) -> dict[str, Any]:
    """`function(worker, *common)` from every worker that answers."""
    return call(client, _without_share, dict.fromkeys(workers_of(client), function), *common)


def located(error: Error, worker: Worker) -> Error:
    """A fault of a disk says which machine has it."""
    if isinstance(error, OSError):
        return type(error)(f"on worker {worker.address}: {error}")
    return error


def spread(candidates: dict[Any, Collection[str]]) -> dict[str, list[Any]]:
    """Share out jobs evenly, each to one of its candidate workers."""
    shares: dict[str, list[Any]] = {}
    for job in sorted(candidates, key=lambda job: len(candidates[job])):
        worker = min(candidates[job], key=lambda worker: (len(shares.get(worker, ())), worker))
        shares.setdefault(worker, []).append(job)
    return shares


def named(numbers: Iterable[int]) -> str:
    listed = sorted(numbers)
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return f"shard{'s' if listed[1:] else ''} {', '.join(map(str, listed[:_MOST_NAMED]))}{more}"


@contextmanager
def connected(client: Client) -> Iterator[None]:
    lost = "the Dask client is closed, or has lost its scheduler; connect again"
    if client.status != "running":
        raise Unreachable(lost)
    try:
        yield
    except OSError as error:
        raise Unreachable(lost) from error


async def _watch(
    client: Client,
    function: Callable[..., Any],
    shares: dict[str, Any],
    common: tuple[Any, ...],
    deadline: float,
) -> dict[str, Any]:
    def start(workers: list[str]) -> asyncio.Future[dict[str, Any]]:
        replies = client.run(_serve, function, shares, common, workers=workers, on_error="return")
        return asyncio.ensure_future(replies)

    workers = list(shares)
    replies = start(workers)
    while not (await asyncio.wait([replies], timeout=_POLL_SECONDS))[0]:
        known = await client.nthreads()
        alive = [worker for worker in workers if worker in known]
        if time.monotonic() > deadline:
            signs = await asyncio.gather(*(_responds(client, worker) for worker in alive))
            alive = [worker for worker, sign in zip(alive, signs, strict=True) if sign]
        if alive != workers and not replies.done():
            # One silent worker holds back all the replies, so the others are asked again.
            replies.cancel()
            workers, replies = alive, start(alive)
    return replies.result()


async def _responds(client: Client, worker: str) -> bool:
    try:
        await asyncio.wait_for(client.run(bool, workers=[worker]), _SILENCE_SECONDS)
    except OSError:  # includes TimeoutError
        return False
    return True


async def _serve(
    function: Callable[..., Any],
    shares: dict[str, Any],
    common: tuple[Any, ...],
    dask_worker: Worker,
) -> _Reply:
    try:
        share = shares[dask_worker.address]
        return _Reply(await asyncio.to_thread(function, dask_worker, share, *common))
    except Error as error:
        return _Reply(error=located(error, dask_worker))


def _without_share(worker: Worker, function: Callable[..., Any], *common: Any) -> Any:
    return function(worker, *common)

"""Long work as Dask tasks, each on a chosen worker, without waiting for any that has gone."""

import asyncio
import secrets
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, Future, KilledWorker, get_worker

from bigLSH.dask.cluster import Unreachable, located, workers_of
from bigLSH.errors import Error

LOST = object()
_POLL_SECONDS = 0.05
_RESULT_SECONDS = 20


def run(
    client: Client,
    function: Callable[..., Any],
    queues: dict[str, list[Any]],
    needed: Collection[str] = (),
) -> Iterator[tuple[Any, Any]]:
    """Give each worker its orders one at a time, and yield each with `function(worker, order)`.

    That is LOST if the worker died, which then gets no more. None of the `needed` may die.
    """
    running: dict[str, tuple[Any, Future]] = {}
    try:
        while running or any(queues.values()):
            for worker, queue in queues.items():
                if queue and worker not in running:
                    order, key = queue.pop(0), f"bigLSH-{secrets.token_hex(8)}"
                    task = client.submit(_carry_out, function, order, key=key, workers=worker)
                    running[worker] = order, task
            time.sleep(_POLL_SECONDS)
            alive = workers_of(client)
            if gone := set(needed) - set(alive):
                raise stopped(min(gone))
            for worker, (order, future) in list(running.items()):
                if worker in alive and not future.done():
                    continue
                outcome = _outcome(future) if worker in alive else LOST
                future.cancel()
                del running[worker]
                if outcome is LOST:
                    if worker in needed:
                        raise stopped(worker)
                    queues[worker].clear()
                yield order, outcome
    finally:
        for _, future in running.values():
            future.cancel()


def stopped(worker: str) -> Unreachable:
    return Unreachable(f"{worker} stopped before its work was done; start it, and run this again")


def _carry_out(function: Callable[..., Any], order: Any) -> Any:
    try:
        return function(get_worker(), order)
    except Error as error:  # raised, it would be logged as a crash
        return located(error, get_worker())


def _outcome(future: Future) -> Any:
    """A worker may also die between finishing and handing over its result."""
    try:
        outcome = future.client.sync(asyncio.wait_for, future, _RESULT_SECONDS)
    except (KilledWorker, CancelledError, TimeoutError):
        return LOST
    if isinstance(outcome, Error):
        raise outcome
    return outcome

"""Keeping an adaptive cluster from retiring the workers that hold shards, which look idle to it."""

from collections.abc import Iterable
from typing import Any

from distributed import Client, SchedulerPlugin

from bigLSH.dask.cluster import connected

_NAME = "bigLSH"


def keep(client: Client, purpose: str, worker_names: Iterable[Any]) -> None:
    """In place of those kept for this purpose so far. A name outlasts a worker's restart."""

    # Defined here, it travels by value, and the scheduler need not have bigLSH.
    class KeepWorkers(SchedulerPlugin):
        idempotent = True

        def valid_workers_downscaling(self, scheduler: Any, workers: list[Any]) -> list[Any]:
            kept = {name for own in scheduler.get_metadata([_NAME], {}).values() for name in own}
            return [worker for worker in workers if worker.name not in kept]

    with connected(client):
        client.set_metadata([_NAME, purpose], list(worker_names))
        client.register_plugin(KeepWorkers(), name=_NAME)

"""The client's knowledge of the shards, which it renews when an answer shows that to be needed."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from distributed import Client, Semaphore

from bigLSH import options
from bigLSH.dask import serving
from bigLSH.dask.cluster import Unreachable, call, connected, named
from bigLSH.dask.fields import common_fields
from bigLSH.dask.held import Filter, Outdated
from bigLSH.dask.layout import Layout, Placed, locate
from bigLSH.errors import InvalidInput
from bigLSH.inputs import Reading
from bigLSH.store.lock import still_locked
from bigLSH.store.manifest import Manifest

Outcome = TypeVar("Outcome")
Shares = dict[str, list[Placed]]


@dataclass
class Found:
    layout: Layout
    infos: list[dict[str, Any]]  # by shard

    def __post_init__(self) -> None:
        self.largest = max(self.infos, key=lambda info: info["rows"])
        self.reading = options.query_reading(self.largest)
        self.dim = self.largest["dim"] or max(info["dim"] or 0 for info in self.infos) or None
        self.fields = common_fields({own["path"]: own.get("fields", {}) for own in self.infos})
        self.has_text_ids = any(info["ids"] == "string" for info in self.infos)
        all_fields = tuple(self.fields.items())
        for worker, share in self.layout.shares.items():
            for placed in share:
                info = self.infos[placed.shard.number]
                info["worker"] = worker
                placed.fields, placed.all_fields = info.get("fields", {}), all_fields

    @property
    def shape(self) -> Manifest:
        """Enough of a manifest to check the width of points."""
        return Manifest({"packed": self.largest["packed"]}, dim=self.dim)

    @property
    def no_ids(self) -> np.ndarray:
        return np.zeros(0, object if self.has_text_ids else np.int64)

    def reading_for(self, keywords: dict[str, Any]) -> Reading:
        """How the index reads a source."""
        given = {name: keywords[name] for name in keywords.keys() & options.READING}
        longest = options.longest_text(keywords)
        return replace(self.reading, role="points", longest_text=longest, **given)

    def is_like(self, other: "Found") -> bool:
        """Whether it takes the same questions."""
        own, others = ((one.layout.build, one.dim, one.fields) for one in (self, other))
        return own == others


class Finder:
    def __init__(self, client: Client, path: str) -> None:
        self.client, self.path, self.is_closed = client, path, False
        self.layout = locate(client, path)
        self.found: Found  # once the shards are described

    def find(self) -> Found:
        return self.described(locate(self.client, self.path))

    def described(self, layout: Layout) -> Found:
        found = Found(layout, self.each(layout.shares, serving.describe))
        self.layout, self.found = layout, found
        return found

    def is_same(self, other: "Finder") -> bool:
        return (self.client, self.path) == (other.client, other.path)

    def ask(
        self, shares: Shares, function: Callable[..., Any], *common: Any, deadline: float = math.inf
    ) -> list[Any]:
        """`function(worker, share, path, *common)` gives a reply by shard. All must have one."""
        if self.is_closed:
            raise InvalidInput(f"{self.path} was closed; open it again")
        replies = call(self.client, function, shares, self.path, *common, deadline=deadline)
        found = {number: own for reply in replies.values() for number, own in reply.items()}
        for worker, share in shares.items():
            if lost := {placed.shard.number for placed in share} - found.keys():
                raise Unreachable(
                    f"{worker} did not answer for {named(lost)} of {self.path}; check that worker"
                )
        return [found[number] for number in sorted(found)]

    def each(self, shares: Shares, function: Callable[..., Any], *common: Any) -> list[Any]:
        """`function(shard, *common)`, in the order of the shards."""
        return self.ask(shares, serving.each, function, *common)

    def retried(
        self,
        attempt: Callable[[Found, Filter], Outcome],
        chosen: Filter | None = None,
        deadline: float = math.inf,
    ) -> Outcome:
        """Once more if the shards have moved or changed."""
        found, chosen = self.found, chosen or Filter()
        try:
            return attempt(found, chosen.brief())
        except Outdated:
            self.find()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            self.find()
        except InvalidInput:
            if self.find().is_like(found):
                raise
        return attempt(self.found, chosen)

    @contextmanager
    def locked(self, timeout: float) -> Iterator[Layout]:
        """Keep out all other writers. The scheduler frees the lock of a client that has died."""
        layout = self.layout
        while True:
            with self._lease(layout.build.identity, timeout):
                build, layout = layout.build, locate(self.client, self.path)
                if layout.build == build:
                    yield layout
                    return

    @contextmanager
    def _lease(self, build: str, timeout: float) -> Iterator[None]:
        client, is_ours = self.client, False
        lock = Semaphore(1, f"bigLSH-{build}", scheduler_rpc=client.scheduler, loop=client.loop)
        try:
            with connected(client):
                is_ours = lock.acquire(None if timeout == math.inf else max(timeout, 0.01))
            if not is_ours:
                raise still_locked(self.path, timeout)
            yield
        finally:
            with suppress(OSError), connected(client):
                # Its timer would keep it alive, and go on firing, for as long as the client.
                lock.loop.add_callback(lock.refresh_callback.stop)
                if is_ours:
                    lock.release()

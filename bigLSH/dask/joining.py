"""`pairs`, `join` and `neighbours`: who meets whom. The workers do the rest among themselves."""

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np

from bigLSH import options
from bigLSH.dask import files, join_work, tasks
from bigLSH.dask.cluster import call, call_all, spread
from bigLSH.dask.finding import Finder, Found
from bigLSH.dask.held import Filter
from bigLSH.dask.join_work import Job, Order
from bigLSH.dask.parts import Columns
from bigLSH.dask.splitting import split
from bigLSH.inputs import Reading
from bigLSH.settings import require_alike

Files = list[dict[str, Any]]
Queues = dict[str, list[Order]]


class Joining:
    """One run. It holds a commit of each shard on the workers until it is closed."""

    def __init__(
        self,
        finder: Finder,
        terms: dict[str, Any],
        chosen: Filter,
        keywords: dict[str, Any],
        output: str | None,
    ) -> None:
        self._finder, self._chosen, self._means = finder, chosen, options.job_from(keywords)
        self._job = Job(secrets.token_hex(8), terms, keywords, {}, output)
        self._stack, self._is_published = ExitStack(), False

    def pairs(self) -> None:
        """Each shard meets itself, and the half of the others that follow it round a ring."""
        numbers = self._begin(lambda ids: {"a": ids, "b": ids, "distance": np.zeros(0)})
        ring, count = numbers + numbers, len(numbers)
        orders = {
            number: self._order(ring[place + 1 :][: (count - (2 * place >= count)) // 2])
            for place, number in enumerate(numbers)
        }
        self._run("joining", join_work.pairs, _by_holder(self._found, self._job.name, orders))

    def neighbours(self) -> None:
        numbers = self._begin(
            lambda ids: {"id": ids, "neighbours": ids[:, None], "distances": np.zeros((0, 1))}
        )
        queues = _by_holder(
            self._found, self._job.name, dict.fromkeys(numbers, self._order(numbers))
        )
        self._run("finding neighbours", join_work.neighbours, queues)

    def with_index(self, other: Finder, chosen: Filter) -> None:
        asking = Job(secrets.token_hex(8), {}, self._job.keywords, {})
        theirs, askers = self._pin(other, asking, chosen, lambda ids: {})
        numbers = self._begin(_joined(theirs.no_ids))
        if numbers and askers:
            sides = (self._finder.path, self._found), (other.path, theirs)
            require_alike(*((path, own.reading.kind, own.dim, own.reading) for path, own in sides))
        orders = dict.fromkeys(askers, self._order(numbers))
        self._run("joining", join_work.join, _by_holder(theirs, asking.name, orders))

    def with_source(self, source: Any, ids: Any, reading: Reading) -> None:
        client, self._found = self._finder.client, self._finder.found
        cuts = split(client, source, ids, None, reading, len(self._found.layout.shares), True)
        readable = call_all(client, files.readable, [f for cut in cuts for f in cut.piece.files])
        readers: dict[int, Collection[str]] = {
            place: [worker for worker, seen in readable.items() if seen >= set(cut.piece.files)]
            for place, cut in enumerate(cuts)
        }
        if not all(readers.values()):
            raise tasks.stopped("a worker that has some of the files")
        firsts = list(accumulate((cut.rows for cut in cuts), initial=0))

        def queues(numbers: list[int]) -> Queues:
            order = replace(self._order(numbers), reading=reading)
            return {
                worker: [replace(order, cut=cuts[place], first_row=firsts[place]) for place in own]
                for worker, own in spread(readers).items()
            }

        kinds = tasks.run(client, join_work.has_text_ids, queues([]), needed=list(readable))
        has_ids = ids is not None or any(cut.piece.files for cut in cuts)
        are_text = has_ids and True in {is_text for _, is_text in kinds}
        numbers = self._begin(_joined(np.zeros(0, object if are_text else np.int64)))
        self._run("joining", join_work.join, queues(numbers))

    def published(self) -> Files:
        found = self._finder.ask(self._found.layout.shares, join_work.publish, self._job.name)
        self._is_published = True
        return found

    def blocks(self) -> Iterator[Columns]:
        for number in range(len(self._found.infos)):
            shares, offset = self._found.layout.shares_of([number]), 0
            while True:
                [(blocks, offset)] = self._finder.ask(
                    shares, join_work.fetch, self._job.name, offset
                )
                if not blocks:
                    break
                yield from blocks

    def close(self) -> None:
        self._stack.close()

    def _begin(self, columns: Callable[[np.ndarray], dict[str, np.ndarray]]) -> list[int]:
        self._found, numbers = self._pin(self._finder, self._job, self._chosen, columns)
        return numbers

    def _pin(
        self, finder: Finder, job: Job, chosen: Filter, columns: Callable[[np.ndarray], Any]
    ) -> tuple[Found, list[int]]:
        """Between two changes. Also gives the shards that have a row that passes."""

        def release() -> None:
            with suppress(OSError):
                call(finder.client, join_work.end, layout.shares, job.name, self._is_published)

        with finder.locked(self._means.lock_timeout) as layout:
            found = finder.described(layout)
            job.empty = columns(found.no_ids)
            self._stack.callback(release)
            counts = finder.ask(layout.shares, join_work.begin, job, chosen)
        return found, [number for number, count in enumerate(counts) if count]

    def _order(self, numbers: list[int]) -> Order:
        shares = self._found.layout.shares_of(set(numbers)).items()
        targets = {worker: [own.shard.number for own in share] for worker, share in shares}
        return Order(self._job.name, targets, self._means.budget, self._found.shape)

    def _run(self, phase: str, function: Callable[..., int], queues: Queues) -> None:
        progress, skipped = self._means.progress, 0
        needed = {*queues, *self._found.layout.shares}
        with progress.phase(phase, sum(map(len, queues.values())), "parts") as advance:
            for _, count in tasks.run(self._finder.client, function, queues, needed):
                skipped += count
                advance(1)
        if skipped:
            progress.say(f"skipped {skipped:,} bad rows")


def _by_holder(found: Found, job: str, orders: dict[int, Order]) -> Queues:
    """Each is carried out where its shard is."""
    return {
        worker: [replace(orders[p.shard.number], shard=(job, p.shard.number)) for p in share]
        for worker, share in found.layout.shares_of(orders).items()
    }


def _joined(source_ids: np.ndarray) -> Callable[[np.ndarray], dict[str, np.ndarray]]:
    return lambda ids: {"source": source_ids, "id": ids, "distance": np.zeros(0)}

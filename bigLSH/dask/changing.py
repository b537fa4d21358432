"""Changing a sharded index: one commit on each shard, in a way that can be repeated.

A row whose id is held goes to the shard that holds it, so a second `upsert` or `delete` changes
nothing. An `add` is noted by its digest until it is over, and its repeat is run as an `upsert`.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from bigLSH.dask import applying
from bigLSH.dask.applying import Adds, Change, Upsert
from bigLSH.dask.cluster import Unreachable, call, named
from bigLSH.dask.finding import Finder, Found
from bigLSH.dask.held import Held
from bigLSH.dask.incoming import Fitting, Incoming
from bigLSH.dask.layout import Layout
from bigLSH.dask.unique_ids import refuse_repeats
from bigLSH.errors import Error, InvalidInput
from bigLSH.inputs import Block

_LEAST_RUN = 1024  # of new rows for one shard, so that a small add is one commit
_NOWHERE = -1
_KIND = ("metric", "packed", "shingle", "normalize")
_ended: set[tuple[str, str]] = set()  # builds, and adds to them that are over but still noted


class Writer:
    """The holder of an index's lock."""

    def __init__(self, finder: Finder, layout: Layout, change: Change) -> None:
        self._finder, self._change, self._layout = finder, change, layout
        replies = finder.each(layout.shares, applying.begin, change)
        self.found = Found(layout, [info for info, _, _ in replies])
        for placed in layout.placed:
            placed.fields = None  # only this change can bring new ones
        self._build, noted = layout.build.identity, (replies[0][2] or Adds()).ids
        self._adds = {own: ids for own, ids in noted.items() if (self._build, own) not in _ended}
        reserved = [limit for _, limit in noted.values()]
        self._next_id = max([next_id for _, next_id, _ in replies] + reserved)

    def upsert(
        self, rows: Incoming, delete: np.ndarray | None, lossy: bool, advance: Callable[[int], Any]
    ) -> int:
        """Without `delete` it is an add. Return the first of the automatic ids."""
        is_add, digest = delete is None, rows.digest
        is_repeat = is_add and digest in self._adds
        first_id = self._adds[digest][0] if is_repeat else self._next_id
        limit = rows.id_limit if rows.has_ids else first_id + rows.source.consumed
        if not rows.has_ids and limit > 2**63:
            raise InvalidInput("automatic ids would pass 2^63 - 1; give an id for each new row")
        fitting, staged = Fitting(self.found, rows, lossy), dict[int, list[int]]()
        sizes = [info["rows"] for info in self.found.infos]
        for block in rows.blocks(first_id):
            holders = self._holders(block, may_hold=is_repeat or not is_add)
            held = [
                (number, fitting.fitted(block, np.flatnonzero(holders == number), number))
                for number in np.unique(holders[holders != _NOWHERE]).tolist()
            ]
            if is_repeat:
                self._refuse_others(block, holders, held)
            self._stage(held + _dealt(block, holders, sizes, fitting), staged)
            advance(len(block))
        if is_add and not is_repeat:
            self._note(self._adds | {digest: [first_id, limit]})
        dim, skipped = self.found.dim or rows.source.dim, 0 if is_repeat else rows.source.skipped
        doomed = np.zeros(0, np.int64) if delete is None else delete
        self.apply(Upsert(staged, dim, rows.source.coordinates, doomed, skipped))
        if is_add:
            self._adds.pop(digest, None)
            _ended.add((self._build, digest))
            with suppress(OSError):  # the rows are in, and a failure would have them added again
                self._note(self._adds)
        return first_id

    def apply(self, prepare: Any) -> int:
        """Return the rows added or deleted."""
        finder, total = self._finder, len(self.found.infos)
        again = "repeat the same call to finish the change"
        try:
            given = self._layout.shares, finder.path, self._change, prepare
            replies = call(finder.client, applying.apply, *given)
        except Unreachable as error:
            raise Unreachable(f"{error}; some shards may have changed, so {again}") from error
        outcomes = {number: own for reply in replies.values() for number, own in reply.items()}
        errors = {n: own for n, own in outcomes.items() if isinstance(own, Error)}
        lost = set(range(total)) - outcomes.keys()
        counts = [own for own in outcomes.values() if isinstance(own, int)]
        if not (errors or lost):
            return sum(counts)
        cause = errors[min(errors)] if errors else Unreachable("a worker did not answer")
        if not (lost or counts):
            raise cause
        raise type(cause)(
            f"{finder.path} may be only partly changed, as {named(lost | errors.keys())} did not "
            f"finish ({cause}); {again}"
        )

    def _holders(self, block: Block, may_hold: bool) -> np.ndarray:
        assert block.ids is not None
        holders = np.full(len(block), _NOWHERE)
        replies = self._finder.each(self._layout.shares, Held.places_of, block.ids)
        for number, places in enumerate(replies):
            holders[places] = number
        if not may_hold and len(held := np.flatnonzero(holders != _NOWHERE)):
            raise _is_held(block, held[0], "")
        return holders

    def _refuse_others(
        self, block: Block, holders: np.ndarray, held: list[tuple[int, Block]]
    ) -> None:
        """Another call may have taken some ids of an add since that failed."""
        for number, rows in held:
            places, shares = np.flatnonzero(holders == number), self._layout.shares_of([number])
            [differs] = self._finder.each(shares, applying.differs, rows)
            if differs.any():
                raise _is_held(
                    block, places[differs][0], " for another point since this add failed"
                )

    def _stage(self, dealt: list[tuple[int, Block]], staged: dict[int, list[int]]) -> None:
        for number, block in dealt:
            sizes, shares = staged.setdefault(number, []), self._layout.shares_of([number])
            self._finder.each(shares, applying.stage, self._change, len(sizes), block)
            sizes.append(len(block))

    def _note(self, adds: dict[str, list[int]]) -> None:
        self._finder.each(self._layout.shares_of([0]), applying.note, self._change, Adds(adds))
        _ended.difference_update([own for own in _ended if own[0] == self._build])


def _is_held(block: Block, place: int, how: str) -> InvalidInput:
    assert block.ids is not None
    return InvalidInput(
        f"{block.locate(place)} has the id {block.ids.tolist()[place]!r}, which the index "
        f"holds{how}; use upsert to replace that row"
    )


def _dealt(
    block: Block, holders: np.ndarray, sizes: list[int], fitting: Fitting
) -> list[tuple[int, Block]]:
    """Each run of new rows goes to the smallest shard that can store it."""
    dealt, new = [], np.flatnonzero(holders == _NOWHERE)
    step = max(_LEAST_RUN, -(-len(new) // len(sizes)))
    for run in (new[start : start + step] for start in range(0, len(new), step)):
        refusals = []
        for number in sorted(range(len(sizes)), key=sizes.__getitem__):
            try:
                dealt.append((number, fitting.fitted(block, run, number)))
            except InvalidInput as refusal:
                refusals.append(refusal)
            else:
                sizes[number] += len(run)
                break
        else:
            raise refusals[-1]
    return dealt


@contextmanager
def writing(finder: Finder, keywords: dict[str, Any], lock_timeout: float) -> Iterator[Writer]:
    change = Change(secrets.token_hex(8), keywords, lock_timeout)
    with finder.locked(lock_timeout) as layout:
        try:
            yield Writer(finder, layout, change)
        finally:
            with suppress(OSError):
                call(finder.client, applying.end, layout.shares, finder.path, change)


def accept(finder: Finder, lock_timeout: float) -> None:
    with finder.locked(lock_timeout) as layout:
        found = Found(layout, finder.ask(layout.shares, applying.look))
        for placed in layout.placed:
            info = found.infos[placed.shard.number]
            alike = all(info.get(name) == found.largest.get(name) for name in _KIND)
            has_lost_numbers = placed.id_offset and info["ids"] == "string"
            if not alike or info["dim"] not in (None, found.dim) or has_lost_numbers:
                raise InvalidInput(
                    f"{info['path']} has another kind of points or ids than the other shards; "
                    "restore it from a backup, or build again"
                )
        rows = sum(info["rows"] for info in found.infos)
        refuse_repeats(finder.client, finder.path, layout, rows, found.has_text_ids)
        finder.ask(layout.shares, applying.accept, lock_timeout)

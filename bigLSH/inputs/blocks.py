"""Validated rows, and cutting and joining them to the size asked for."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.inputs.parts import UnusedIds
from bigLSH.sets import Points, Sets, concatenate

_BLOCK_BYTES = 1000  # the Python objects around a block, however few its rows


@dataclass
class Block:
    points: Points
    ids: np.ndarray | None  # int64, or objects that are all str
    positions: np.ndarray  # input row numbers across the whole source
    locate: Callable[[int], str]  # a place in the block -> "file.csv, row 17"
    typed: bool = True  # decimal text and Python's floats are not
    unused_ids: UnusedIds | None = None  # `first` is what input row 0 would have
    fields: Any = None  # an Arrow table
    fields_from: str | None = None  # if they came apart from the points

    def __len__(self) -> int:
        return len(self.positions)

    def automatic_ids(self, first_id: int) -> np.ndarray:
        """Refused where the rows seem to have other ids of their own."""
        if self.unused_ids and self.unused_ids.first != first_id:
            raise InvalidInput(self.unused_ids.question)
        return first_id + self.positions

    def locate_fields(self, place: int) -> str:
        if self.fields_from is None:
            return self.locate(place)
        return f"{self.fields_from}, row {self.positions[place]}"

    @property
    def field_bytes(self) -> int:
        return 0 if self.fields is None else self.fields.nbytes

    def __getitem__(self, rows: slice | np.ndarray) -> "Block":
        places: Any = range(len(self))[rows] if isinstance(rows, slice) else rows
        locate, fields = self.locate, self.fields
        if fields is not None:
            fields = fields[rows] if isinstance(rows, slice) else fields.take(rows)
        return replace(
            self,
            points=self.points[rows],
            ids=None if self.ids is None else self.ids[rows],
            positions=self.positions[rows],
            locate=lambda place: locate(int(places[place])),
            fields=fields,
        )


def resized(blocks: Iterable[Block], max_bytes: int) -> Iterator[Block]:
    """The same rows in blocks of at most `max_bytes`, or of one row that is larger."""
    waiting: list[Block] = []
    held = 0
    for whole in blocks:
        for block in _cut(whole, max_bytes):
            size = block.points.nbytes + block.positions.nbytes + block.field_bytes + _BLOCK_BYTES
            if waiting and (held + size > max_bytes or not _alike(waiting[0], block)):
                yield _drain(waiting)
                held = 0
            waiting.append(block)
            held += size
            if held > max_bytes // 2:
                yield _drain(waiting)
                held = 0
    if waiting:
        yield _drain(waiting)


def _alike(one: Block, other: Block) -> bool:
    first, second = (
        (own.typed, own.unused_ids, getattr(own.fields, "schema", ())) for own in (one, other)
    )
    return first == second


def _cut(block: Block, max_bytes: int) -> Iterator[Block]:
    points, rows = block.points, len(block)
    if points.nbytes <= max_bytes:
        yield block
        return
    if isinstance(points, Sets):
        ends = 8 * (points.offsets + np.arange(rows + 1))
    else:
        ends = np.arange(rows + 1) * (points.nbytes // rows)
    start = 0
    while start < rows:
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] + max_bytes, "right")) - 1)
        yield block[start:stop]
        start = stop


def _drain(blocks: list[Block]) -> Block:
    """Join the blocks and empty the list, so that their rows are not held twice."""
    if len(blocks) == 1:
        return blocks.pop()
    starts = [0, *accumulate(map(len, blocks))]
    locators = [block.locate for block in blocks]

    def locate(place: int) -> str:
        which = bisect_right(starts, place) - 1
        return locators[which](place - starts[which])

    ids = [block.ids for block in blocks if block.ids is not None]
    joined = replace(
        blocks[0],
        points=concatenate([block.points for block in blocks]),
        ids=np.concatenate(ids) if ids else None,
        positions=np.concatenate([block.positions for block in blocks]),
        locate=locate,
    )
    if joined.fields is not None:
        joined.fields = arrow().concat_tables([block.fields for block in blocks])
    blocks.clear()
    return joined

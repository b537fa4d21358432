"""Building a filter: count the rows, plan the signature, sign each row, and sort."""

from collections import deque
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from bigLSH.errors import InvalidInput, NotEnoughMemory
from bigLSH.inputs import MAX_DIM, MAX_ROWS, Block, Source
from bigLSH.memory import least_for_room
from bigLSH.near_filter.design import Goal
from bigLSH.near_filter.folded import Folded
from bigLSH.near_filter.hashed import CellParity, MinHashBits
from bigLSH.near_filter.signer import Signer
from bigLSH.near_filter.table import sort_distinct
from bigLSH.resources import format_size, map_ahead
from bigLSH.writing.job import Job

SIGNERS: dict[str, type[Signer]] = {
    "euclidean": CellParity,
    "cosine": CellParity,
    "manhattan": CellParity,
    "hamming": Folded,
    "jaccard": MinHashBits,
}


def build(source: Source, goal: Goal, job: Job) -> tuple[Signer, np.ndarray, int]:
    """The signer, the distinct signatures in order, and the count of rows signed."""
    block_bytes = job.budget.block_bytes // job.threads
    most_rows, blocks = _counted(source, block_bytes, job.budget.buffers // 2)
    # A bound for each row, summed over all rows, holds however they clump around a query.
    far_chance = goal.false_positives / (MAX_ROWS if most_rows is None else max(1, most_rows))
    kind, dim = SIGNERS[goal.metric], source.dim or 0
    signer = kind(goal, dim, kind.plan(goal, dim or MAX_DIM, far_chance))
    _require_room(signer, most_rows or 0, job)
    # A stream of its own: data made from the same seed must not line up with the functions.
    signer.adopt(signer.draw(np.random.default_rng([goal.seed, *b"NearFilter"])))

    def sign(block: Block) -> np.ndarray:
        for place in np.flatnonzero(signer.unfit(block.points))[:1].tolist():
            raise InvalidInput(
                f"{block.locate(place)}: float64 cannot resolve radius={goal.radius:g} at the "
                "size of this row; raise the radius, or centre the points"
            )
        parts = signer.parts(len(block), block_bytes)
        return np.concatenate([signer.sign(block.points[part]) for part in parts])

    signed, rows = bytearray(), 0
    with job.progress.phase("signing", most_rows) as advance, threadpool_limits(1):
        for signatures in map_ahead(sign, blocks, job.threads):
            rows += len(signatures)
            _require_room(signer, rows, job)
            signed += signatures.data
            advance(len(signatures))
    signatures = np.frombuffer(signed, np.uint8).reshape(rows, signer.bits // 8)
    return signer, sort_distinct(signatures), rows


def _counted(source: Source, block_bytes: int, room: int) -> tuple[int | None, Iterator[Block]]:
    """The most rows that there can be, if the source says or ends within `room`; and its blocks."""
    rest, held, rows = source.blocks(block_bytes), deque[Block](), source.rows
    for block in rest:
        held.append(block)
        room -= block.points.nbytes + 128 * len(block) * (block.ids is not None) + 8 * len(block)
        if rows is not None or room < 0:
            break
    else:
        rows = sum(map(len, held))

    def blocks() -> Iterator[Block]:
        while held:
            yield held.popleft()
        yield from rest

    return rows, blocks()


def _require_room(signer: Signer, rows: int, job: Job) -> None:
    size = 3 * signer.function_bytes + rows * (signer.bits // 8 + 1)
    if size > job.budget.room:
        needed = format_size(1.01 * least_for_room(size)).replace(" ", "")
        raise NotEnoughMemory(
            f"a filter of {rows:,} rows, at {signer.bits // 8} bytes each, needs memory={needed} "
            f"or more, and {format_size(job.budget.memory)} was given; raise memory (--memory) or c"
        )

"""What a build would cost, from a sample of its source."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

from bigLSH import costs, families
from bigLSH.dataset.appending import side_bytes
from bigLSH.dataset.sampling import Reservoir
from bigLSH.families.base import Sample
from bigLSH.inputs import Block, Source
from bigLSH.sets import Points
from bigLSH.settings import Settings
from bigLSH.writing import planning
from bigLSH.writing.job import Job

_PLACES = 16
_BLOCK_BYTES = 1 << 20


def estimate(source: Source, settings: Settings, job: Job) -> dict[str, Any]:
    started = time.monotonic()
    points, rows, seen_rows, seen_bytes, side = _sample(source, settings)
    reading_seconds = (time.monotonic() - started) * rows / max(1, seen_rows)
    family = planning.plan_family(Sample(points, rows, source.dim), settings)
    cost = planning.Cost.of(family, rows, job)
    points_bytes, side = (size * rows // max(1, seen_rows) for size in (seen_bytes, side))
    disk_bytes = points_bytes + side + cost.kept
    nanoseconds = (disk_bytes + 2 * cost.scratch) * costs.WRITTEN_BYTE
    if family:
        nanoseconds += family.build_nanoseconds(rows, points_bytes / rows) / job.threads
        nanoseconds += rows * family.tables * family.copies * costs.SORTED_POSTING
    return {
        "rows": rows,
        "dim": source.dim,
        "metric": settings.metric,
        **(family.plan if family else {"family": families.choose(settings).name, "n_tables": 0}),
        "disk_bytes": disk_bytes,
        "points_bytes": points_bytes,
        "scratch_bytes": cost.scratch,
        "memory_bytes": job.budget.expected_peak(cost.model, cost.sorted_bytes),
        "seconds": reading_seconds + nanoseconds / 1e9,
    }


def _blocks(source: Source) -> Iterator[Block]:
    """From evenly spaced places in files that tell their length, and otherwise all."""
    if not (source.rows and source.fingerprint and source.dim):
        return source.blocks(_BLOCK_BYTES)
    if source.rows * source.dim < _PLACES * _BLOCK_BYTES:
        return source.blocks(_BLOCK_BYTES)
    starts = range(0, source.rows, -(-source.rows // _PLACES))
    firsts = (itertools.islice(source.blocks(_BLOCK_BYTES, start), 1) for start in starts)
    return itertools.chain.from_iterable(firsts)


def _sample(source: Source, settings: Settings) -> tuple[Points, int, int, int, int]:
    """A reservoir in random order; all the rows; and the rows, point bytes and other bytes seen."""
    kept, rows, size, side = Reservoir(planning.random_stream(settings, 0)), 0, 0, 0
    for block in _blocks(source):
        rows, size = rows + len(block.points), size + block.points.nbytes
        side += side_bytes(block)
        kept.offer(block.positions, block.points, planning.sample_size(max(1, size // rows)))
    return kept.points, source.rows or rows, rows, size, side

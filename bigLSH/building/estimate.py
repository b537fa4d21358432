"""What a build would cost, from a sample of its source."""

import itertools
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from bigLSH import families
from bigLSH.building import planning
from bigLSH.building.job import Job
from bigLSH.building.rows import id_bytes as stored_id_bytes
from bigLSH.families.base import Sample
from bigLSH.inputs import Block, Source
from bigLSH.sets import Points, concatenate
from bigLSH.settings import Settings

_PLACES = 16
_BLOCK_BYTES = 1 << 20
_WRITTEN_BYTES_A_SECOND = 500e6
_SORTED_POSTINGS_A_SECOND = 30e6


def estimate(source: Source, settings: Settings, job: Job) -> dict[str, Any]:
    started = time.monotonic()
    points, rows, seen_rows, seen_bytes, id_bytes = _sample(source, settings)
    reading_seconds = (time.monotonic() - started) * rows / max(1, seen_rows)
    family = planning.plan_family(Sample(points, rows, source.dim), settings)
    cost = planning.Cost.of(family, rows, job)
    points_bytes, id_bytes = (size * rows // max(1, seen_rows) for size in (seen_bytes, id_bytes))
    disk_bytes = points_bytes + id_bytes + cost.kept
    seconds = reading_seconds + (disk_bytes + 2 * cost.scratch) / _WRITTEN_BYTES_A_SECOND
    if family:
        seconds += family.build_seconds(rows, points_bytes / rows) / job.threads
        seconds += rows * family.tables / _SORTED_POSTINGS_A_SECOND
    return {
        "rows": rows,
        "dim": source.dim,
        "metric": settings.metric,
        **(family.plan if family else {"family": families.choose(settings).name, "n_tables": 0}),
        "disk_bytes": disk_bytes,
        "points_bytes": points_bytes,
        "scratch_bytes": cost.scratch,
        "memory_bytes": job.expected_peak(cost.least_memory, cost.sorted_bytes),
        "seconds": seconds,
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
    """A reservoir in random order; all the rows; and the rows, bytes and id bytes seen."""
    rng = planning.random_stream(settings, 0)
    kept: Points = np.zeros((0, 1))
    draws = np.zeros(0)
    rows = size = id_bytes = 0
    for block in _blocks(source):
        rows, size = rows + len(block.points), size + block.points.nbytes
        id_bytes += stored_id_bytes(block)
        kept = concatenate([kept, block.points]) if len(draws) else block.points
        draws = np.concatenate([draws, rng.random(len(block.points))])
        order = np.argsort(draws)[: planning.sample_size(max(1, size // rows))]
        kept, draws = kept[order], draws[order]
    return kept, source.rows or rows, rows, size, id_bytes

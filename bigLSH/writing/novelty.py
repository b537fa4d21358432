"""`add(unless_within=r)`: letting through only the rows that are near no other.

Those that the index lacks wait in a draft that is never committed, where they are grouped. So a
row that is left out takes no room in the index, and its id may be any.
"""

import pickle
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

import numpy as np

from bigLSH.dataset.appending import append, conforming_points
from bigLSH.inputs import Block, Source
from bigLSH.kernels.request import ALL, ANY, Request
from bigLSH.searching import engine
from bigLSH.searching.dedup import Dedup
from bigLSH.searching.join import Join
from bigLSH.searching.view import View
from bigLSH.settings import Settings
from bigLSH.store import disk
from bigLSH.store.draft import Draft
from bigLSH.store.manifest import Manifest
from bigLSH.writing import tables
from bigLSH.writing.job import Job

_MOST_SCANNED = 1e7  # nanoseconds to compare all new rows, up to which tables would not pay


def new_rows(draft: Draft, source: Source, r: float, lossy: bool, job: Job) -> Iterator[Block]:
    """The source's blocks, less what is near a row of the draft, or an earlier row that stays."""
    parent = job.scratch or draft.folder / draft.new_name("sort", "runs")
    disk.make_folder(parent)
    with (
        tempfile.TemporaryDirectory(prefix="biglsh-", dir=parent) as folder,
        tempfile.TemporaryFile(dir=folder) as notes,
    ):
        own = Settings(**draft.manifest.settings)
        settings = Settings(own.metric, own.recall, radius=r, seed=own.seed, packed=own.packed)
        waiting = Draft(Path(folder), 0)
        waiting.manifest = Manifest(asdict(settings))
        with job.progress.phase("looking up", source.rows) as advance:
            for block, places in _unknown(draft, source, r, lossy, job):
                advance(len(block))
                if len(places):
                    block, first = block[places], waiting.manifest.rows
                    waiting.manifest.dim = draft.manifest.dim
                    append(waiting, block.points, first + np.arange(len(block)), source.rows or 0)
                    pickle.dump(replace(block, points=np.zeros(0), locate=str), notes)
        if waiting.manifest.rows:
            notes.seek(0)
            yield from _distinct(waiting, notes, source, r, job)


def _request(view: View, wanted: int, r: float, job: Job) -> Request:
    terms = view.settings.recall, view.settings.guarantee
    return Request(wanted, view.everything, *terms, limit=r, threads=job.threads)


def _unknown(
    draft: Draft, source: Source, r: float, lossy: bool, job: Job
) -> Iterator[tuple[Block, np.ndarray]]:
    """Each block, and the places in it of the rows that are near no stored one."""
    view = View(draft.snapshot())
    planned = engine.plan(view, _request(view, ANY, r, job))
    for block in source.blocks(job.budget.query_block_bytes):
        # Compared as they would be stored, so that a row that is added twice is at distance 0.
        block.points = conforming_points(draft, source, block, lossy)
        found = np.zeros(len(block))
        if view.live_rows:
            found = engine.answer(view, view.metric.as_queries(block.points), planned).stats[
                "count"
            ]
        source.withheld += int(np.count_nonzero(found))
        yield block, np.flatnonzero(found == 0)


def _distinct(
    waiting: Draft, notes: IO[bytes], source: Source, r: float, job: Job
) -> Iterator[Block]:
    view = View(waiting.snapshot())
    if view.live_rows**2 * view.row_cost / 2 > _MOST_SCANNED:
        tables.update(waiting, job)
        view = View(waiting.snapshot())
    join = Join(view, _request(view, ALL, r, job), job.budget, job.progress, waiting.folder)
    keep = join.scratch.zeros(bool, view.live_rows)
    for rows, _, kept, _ in Dedup(join).groups():
        keep[rows] = kept
    source.withheld += len(keep) - int(keep.sum())
    first, name = 0, ", ".join(source.files[:3]) or "input"
    while first < len(keep):
        block = pickle.load(notes)
        rows = np.arange(first, first := first + len(block))
        block.points = view.take(rows)
        block.locate = lambda place, positions=block.positions: f"{name}, row {positions[place]}"
        if len(places := np.flatnonzero(keep[rows])):
            yield block[places]

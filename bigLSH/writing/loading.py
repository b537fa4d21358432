"""Copying a source's rows into a draft."""

from collections.abc import Iterator

from bigLSH.dataset.appending import append, conforming_ids, conforming_points
from bigLSH.errors import Disconnected
from bigLSH.inputs import Block, Source
from bigLSH.store.draft import Draft
from bigLSH.writing.fields import FieldWriter
from bigLSH.writing.job import Job


def load(draft: Draft, source: Source, blocks: Iterator[Block], job: Job, lossy: bool) -> None:
    """Copy a source in, from where the draft's progress says that it stopped."""
    manifest, progress = draft.manifest, draft.progress
    first_id = progress.setdefault("first_id", manifest.next_id)
    first_row = progress.setdefault("first_row", manifest.rows)
    fields = FieldWriter(draft, source.rows or 0, job.budget.block_bytes, lossy)
    with job.progress.phase("loading", source.rows, done=progress.get("consumed", 0)) as advance:
        for block in _keeping_progress(draft, blocks):
            points = conforming_points(draft, source, block, lossy)
            start = manifest.rows
            append(draft, points, conforming_ids(draft, block, first_id), source.rows or 0)
            if block.fields is not None:
                fields.append(block.fields, start, block.locate_fields)
            before, progress["consumed"] = progress.get("consumed", 0), int(block.positions[-1]) + 1
            draft.checkpoint_if_due()
            advance(progress["consumed"] - before)  # with the rows that were left out
        advance(source.consumed - progress.get("consumed", 0))
    for name in () if source.consumed else source.field_names:  # later adds then keep them
        fields.declare(name, "fields")
    fields.settle()
    # Not `source.skipped`, which counts only from where a resumed build went on.
    if skipped := source.consumed - source.withheld - (manifest.rows - first_row):
        manifest.skipped_rows += skipped
        job.progress.say(f"skipped {skipped:,} bad rows")


def _keeping_progress(draft: Draft, blocks: Iterator[Block]) -> Iterator[Block]:
    """What came before a connection was lost is not fetched again."""
    try:
        yield from blocks
    except Disconnected:
        if draft.resume_key:
            draft.checkpoint()
        raise

"""The collection that an index is joined with, as blocks of ids and points."""

from collections.abc import Iterator

import numpy as np

from bigLSH.dataset.appending import check_width
from bigLSH.inputs import Source
from bigLSH.kernels.request import Selection
from bigLSH.searching.join import Join, Side
from bigLSH.searching.view import View
from bigLSH.sets import Points
from bigLSH.settings import require_alike


def of_source(join: Join, source: Source) -> Side:
    def blocks() -> Iterator[tuple[np.ndarray, Points]]:
        for block in source.blocks(join.budget.query_block_bytes):
            check_width(join.view.manifest, source, block)
            yield block.automatic_ids(0) if block.ids is None else block.ids, block.points
        if source.skipped:
            join.progress.say(f"skipped {source.skipped:,} bad rows")

    return Side(blocks(), source.rows)


def of_index(join: Join, other: View, selection: Selection) -> Side:
    if join.view.manifest.rows and other.manifest.rows:
        sides = (join.view, other)
        require_alike(
            *((v.snapshot.folder, v.metric.kind, v.manifest.dim, v.settings) for v in sides)
        )
    other.pin()
    blocks = other.live_blocks(join.budget.query_block_bytes, selection.masked)
    with_ids = ((other.ids.of(rows), points) for rows, points in blocks)
    return Side(with_ids, selection.available(other.live_rows))

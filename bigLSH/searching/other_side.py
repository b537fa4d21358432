"""The collection that an index is joined with, as blocks of ids and points."""

from collections.abc import Iterator

import numpy as np

from bigLSH.dataset.appending import check_width
from bigLSH.errors import InvalidInput
from bigLSH.inputs import Source
from bigLSH.kernels.request import Selection
from bigLSH.searching.join import Join, Side
from bigLSH.searching.view import View
from bigLSH.sets import Points

_SET_SETTINGS = ("shingle", "normalize")


def of_source(join: Join, source: Source) -> Side:
    def blocks() -> Iterator[tuple[np.ndarray, Points]]:
        for block in source.blocks(join.budget.query_block_bytes):
            check_width(join.view.manifest, source, block)
            yield block.automatic_ids(0) if block.ids is None else block.ids, block.points
        if source.skipped:
            join.progress.say(f"skipped {source.skipped:,} bad rows")

    return Side(blocks(), source.rows)


def of_index(join: Join, other: View, selection: Selection) -> Side:
    own, theirs = _points_in(join.view), _points_in(other)
    if own != theirs and join.view.manifest.rows and other.manifest.rows:
        raise InvalidInput(
            f"{other.snapshot.folder} holds {theirs}, but {join.view.snapshot.folder} holds {own}; "
            "join indexes that were built alike"
        )
    other.pin()
    blocks = other.live_blocks(join.budget.query_block_bytes, selection.masked)
    with_ids = ((other.ids.of(rows), points) for rows, points in blocks)
    return Side(with_ids, selection.available(other.live_rows))


def _points_in(view: View) -> str:
    if view.metric.kind != "sets":
        return f"{view.metric.kind} of dimension {view.manifest.dim}"
    settings = view.manifest.settings
    made = [f"{name}={settings[name]!r}" for name in _SET_SETTINGS if settings.get(name)]
    return f"sets with {' and '.join(made) or 'no shingle'}"

"""What `dedup` decided of each row of its source, in the source's order."""

import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from bigLSH.cli.against import Against, Held
from bigLSH.cli.records import Records
from bigLSH.inputs import Block, Source

_COLUMNS = {"id": np.int64, "group": np.int64, "keep": bool, "distance": float}


def no_records(has_against: bool) -> Records:
    types = _COLUMNS | ({"against": bool} if has_against else {})
    return {name: np.zeros(0, dtype) for name, dtype in types.items()}


class Verdicts:
    """Stands between the source and the temporary index, and notes in a file what it lets by."""

    def __init__(
        self, source: Source, against: Against | None, with_ids: bool, notes: IO[bytes]
    ) -> None:
        """Unless the rows are named `with_ids`, a record may be repeated, id and all."""
        self._source, self._against, self._with_ids, self._notes = source, against, with_ids, notes
        self._blocks = 0
        source.sieve = self._admitted

    def _admitted(self, block: Block) -> Block:
        if not self._with_ids:
            block = replace(block, ids=None, unused_ids=None)
        held = ids = None
        if self._against:
            held = self._against.held(self._source, block)
            ids = (block.automatic_ids(0) if block.ids is None else block.ids)[held.mask]
        pickle.dump((block.positions, ids, held), self._notes)
        self._blocks += 1
        return block if held is None else block[np.flatnonzero(~held.mask)]

    def of(self, groups: Iterator[Any]) -> Iterator[tuple[np.ndarray, Records]]:
        """Input row numbers and their records, given the temporary index's groups."""
        self._notes.seek(0)
        waiting: Any = list(no_records(False).values())
        for _ in range(self._blocks):
            positions, ids, held = pickle.load(self._notes)
            count = len(positions) - (0 if ids is None else len(ids))
            while len(waiting[0]) < count:
                waiting = list(map(np.concatenate, zip(waiting, next(groups), strict=True)))
            records = {name: own[:count] for name, own in zip(_COLUMNS, waiting, strict=True)}
            waiting = [own[count:] for own in waiting]
            yield positions, records if held is None else self._merged(records, ids, held)
        next(groups, None)  # which ends its progress

    def _merged(self, records: Records, ids: np.ndarray, held: Held) -> Records:
        assert self._against is not None
        others = {"id": ids, "group": held.ids, "keep": False, "distance": held.distances}
        are_text = {"id": ids.dtype == object}
        are_text["group"] = are_text["id"] or self._against.info["ids"] == "string"
        merged = {}
        for name, dtype in _COLUMNS.items():
            column = np.empty(len(held.mask), object if are_text.get(name) else dtype)
            column[~held.mask], column[held.mask] = records[name], others[name]
            merged[name] = (
                np.array(list(map(str, column)), object) if are_text.get(name) else column
            )
        return merged | {"against": held.mask}

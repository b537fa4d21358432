"""Which rows meet a criterion, as bits. Rows never change, so a later commit only adds bits."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.ids import as_text, integers_among
from bigLSH.extras import arrow
from bigLSH.fields import casting, types
from bigLSH.fields.conditions import Condition
from bigLSH.fields.names import ID
from bigLSH.kernels.bitmap import RowBitmap
from bigLSH.kernels.request import NEVER, NO_ROWS
from bigLSH.lazy import lazy
from bigLSH.resources import now

_TIMED_BYTES, _TIMED_IDS = 512 << 10, 2048  # between looks at the clock
_ID_ROWS = 1 << 13


class Marks(NamedTuple):
    """Whether each of the first `rows` rows meets it. The bits of deleted rows mean nothing."""

    rows: int
    bits: np.ndarray  # as many as the commit has rows


class Criterion:
    """Threads share it without a lock: what is known is replaced whole."""

    def __init__(self) -> None:
        self._known: tuple[object, int, Marks] = None, 0, Marks(0, np.zeros(0, np.uint8))

    def marks(self, data: Dataset, deadline: int, block_bytes: int) -> Marks:
        """Of all the rows, unless time runs out. The next call then goes on from there."""
        (earlier, changes, known), total = self._known, data.manifest.rows
        kin = data.lineage, data.manifest.fields  # a new field can change what a name means
        # Another thread may have asked about a later commit than this one.
        done = known.rows if earlier == kin and changes <= data.manifest.changes else 0
        if done == total and done:
            return known
        bits = RowBitmap.empty(total).bits
        bits[: done // 8], done = known.bits[: done // 8], done // 8 * 8
        size = block_bytes if deadline == NEVER else min(block_bytes, _TIMED_BYTES)
        for start, flags in self._blocks(data, range(done, total), deadline, size):
            if start % 8:
                flags, start = np.r_[np.zeros(start % 8, bool), flags], start // 8 * 8
            packed, done = np.packbits(flags, bitorder="little"), start + len(flags)
            bits[start // 8 : start // 8 + len(packed)] |= packed
            if now() > deadline:
                break
        self._known = kin, data.manifest.changes, (marks := Marks(done, bits))
        return marks

    def _blocks(
        self, data: Dataset, rows: range, deadline: int, size: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        """(first row, a flag for each row) in turn."""
        raise NotImplementedError


class Where(Criterion):
    def __init__(self, condition: Condition) -> None:
        super().__init__()
        self._condition = condition

    def _blocks(
        self, data: Dataset, rows: range, deadline: int, size: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        stored, id_type = data.fields.types, types.STRING if data.ids.are_text else types.INTEGER
        known = dict(stored)
        for name, other in self._condition.elsewhere:
            known[name] = types.common(other, stored.get(name, other)) or stored[name]
        reads_ids = not any(name.lower() == ID for name in known)
        known |= {ID: id_type} if reads_ids else {}
        test = self._condition.bind(known)
        if reads_ids and ID in test.names:
            size //= 16 + data.schema.id_text_bytes // 4  # they become Python's objects

        def column(name: str, run: range) -> Any:
            if name in stored:
                return casting.converted(data.fields.array(name, run), known[name])
            type_ = types.arrow_type(known[name])
            if reads_ids and name == ID:
                ids, first = data.ids.of(np.arange(run.start, run.stop)), self._condition.first_id
                return arrow().array(ids + first if first else ids, type_)
            return arrow().nulls(len(run), type_)

        runs = data.fields.runs(stored.keys() & test.names, rows, size)
        for run in runs if rows else [rows]:  # a wrong condition is refused with no rows too
            yield run.start, test.passes({name: column(name, run) for name in test.names}, len(run))


class Among(Criterion):
    def __init__(self, ids: np.ndarray) -> None:
        super().__init__()
        self._ids = ids

    @lazy
    def _texts(self) -> set[str]:
        return set(as_text(self._ids).tolist())

    @lazy
    def _integers(self) -> np.ndarray:
        return np.sort(integers_among(self._ids)[1])

    def _blocks(
        self, data: Dataset, rows: range, deadline: int, size: int
    ) -> Iterator[tuple[int, np.ndarray]]:
        # Looking an id up costs about as much as reading those of eight rows.
        if len(rows) > 8 * len(self._ids) and (len(self._ids) <= _TIMED_IDS or now() < deadline):
            found, is_whole = rows_with(data, self._ids, deadline)
            for start in rows[::size] if is_whole else ():
                flags = np.zeros(min(size, rows.stop - start), bool)
                low, high = found.searchsorted([start, start + len(flags)])
                flags[found[low:high] - start] = True
                yield start, flags
            if is_whole:
                return
        for start in rows[::_ID_ROWS]:
            yield start, self._has(data.ids.of(np.arange(start, min(rows.stop, start + _ID_ROWS))))

    def _has(self, ids: np.ndarray) -> np.ndarray:
        if ids.dtype == object:
            return np.fromiter(map(self._texts.__contains__, ids), bool, len(ids))
        return self._integers.searchsorted(ids, "right") > self._integers.searchsorted(ids)


class AllOf(Criterion):
    def __init__(self, kept: Sequence[Criterion], dropped: Sequence[Criterion] = ()) -> None:
        super().__init__()
        self._parts = [*((own, True) for own in kept), *((own, False) for own in dropped)]

    def marks(self, data: Dataset, deadline: int, block_bytes: int) -> Marks:
        rows, bits = data.manifest.rows, ~RowBitmap.empty(data.manifest.rows).bits
        for part, is_kept in self._parts:
            own = part.marks(data, deadline, block_bytes)
            bits &= own.bits if is_kept else ~own.bits
            rows = min(rows, own.rows)
        return Marks(rows, bits)


def find_in_time(
    data: Dataset, ids: np.ndarray, deadline: int
) -> tuple[np.ndarray, np.ndarray, bool]:
    """As `Ids.find`, and whether there was time to look all up."""
    found, step = [(NO_ROWS, NO_ROWS)], max(1, len(ids)) if deadline == NEVER else _TIMED_IDS
    starts = range(0, len(ids), step)
    for start in starts:
        if start and now() > deadline:
            break
        places, rows = data.ids.find(ids[start : start + step])
        found.append((start + places, rows))
    places, rows = map(np.concatenate, zip(*found, strict=True))
    return places, rows, len(found) > len(starts)


def rows_with(data: Dataset, ids: np.ndarray, deadline: int) -> tuple[np.ndarray, bool]:
    """The live rows with these ids, ascending, and whether there was time to look all up."""
    _, rows, is_whole = find_in_time(data, ids, deadline)
    return np.unique(rows), is_whole

"""The stored fields of one commit, read through their checksums as Arrow arrays."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from bigLSH.dataset.attribute import Attribute
from bigLSH.extras import arrow
from bigLSH.fields import types
from bigLSH.kernels.request import NO_ROWS
from bigLSH.sets import places_of, starts_of
from bigLSH.store.manifest import Field
from bigLSH.store.snapshot import Snapshot

Rows = np.ndarray | range

_ROW_BYTES = 9  # a number or an offset, and a mark for nulls


class Fields:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._opened = snapshot, dict[str, _Stored]()
        self.types = {name: own.type for name, own in snapshot.manifest.fields.items()}

    def pin(self) -> None:
        for name in self.types:
            self._stored(name)

    def _stored(self, name: str) -> "_Stored":
        if name not in self._opened:
            self._opened[name] = _Stored(self._snapshot, self._snapshot.manifest.fields[name])
        return self._opened[name]

    def array(self, name: str, rows: Rows) -> Any:
        """For a range it lies in the mapped files, which it keeps on the disk while it lives."""
        stored = self._stored(name)
        return stored.run(rows) if isinstance(rows, range) else stored.take(rows)

    def table(self, names: Sequence[str], rows: Rows) -> Any:
        return arrow().table({name: self.array(name, rows) for name in names})

    def size(self, names: Collection[str], rows: range) -> int:
        """About the bytes of these rows."""
        texts = sum(self._stored(name).text_bytes(rows) for name in names)
        return texts + _ROW_BYTES * len(rows) * max(1, len(names))

    def runs(self, names: Collection[str], rows: range, size: int) -> Iterator[range]:
        """Split rows into ranges of at most `size` bytes, or of one row."""
        while rows:
            run = rows[: max(1, size // _ROW_BYTES // max(1, len(names)))]
            while len(run) > 1 and self.size(names, run) > size:
                run = run[: len(run) // 2]
            yield run
            rows = rows[len(run) :]


class _Stored:
    def __init__(self, snapshot: Snapshot, field: Field) -> None:
        columns, (values, offsets, lists, nulls) = snapshot.manifest.columns, field.roles
        self._type, self._first = field.type, field.first_row
        self._count = field.stored_rows(columns)
        self._marked = columns[nulls].rows if nulls in columns else 0
        self._values = Attribute(snapshot, (values, offsets), NO_ROWS)
        self._lists = Attribute(snapshot, (lists, ""), NO_ROWS) if lists in columns else None
        self._nulls = Attribute(snapshot, (nulls, ""), NO_ROWS) if self._marked else None

    def _own(self, rows: range) -> range:
        """The places in its columns of those rows that it has."""
        start, stop = (min(max(r - self._first, 0), self._count) for r in (rows.start, rows.stop))
        return range(start, stop)

    def text_bytes(self, rows: range) -> int:
        own, offsets = self._own(rows), self._values.rows.offsets
        if not len(offsets):
            return 0
        start, stop = own.start, own.stop
        if self._lists:
            start, stop = self._lists.take(np.array([start, stop])).tolist()
        # Unchecked offsets can only misjudge the size.
        return int(offsets[stop]) - int(offsets[start]) + 8 * (stop - start)

    def take(self, rows: np.ndarray) -> Any:
        pa, places = arrow(), rows - self._first
        inside = (places >= 0) & (places < self._count)
        if not len(places := places[inside]):
            return pa.nulls(len(rows), types.arrow_type(self._type))
        nulls, lists, items = None, None, places
        if self._nulls:
            nulls = self._nulls.take(places.clip(max=self._marked - 1)) * (places < self._marked)
        if self._lists:
            starts, ends = self._lists.take(np.r_[places, places + 1]).reshape(2, -1)
            lists, items = starts_of(ends - starts), places_of(starts, ends - starts)
        found = self._values.take(items)
        values = (found,) if isinstance(found, np.ndarray) else (found.offsets, found.values)
        array = self._as_arrow(len(places), nulls, values, lists)
        if len(places) == len(rows):
            return array
        return array.take(pa.array(inside.cumsum() - 1, mask=~inside))

    def run(self, rows: range) -> Any:
        pa, own, type_ = arrow(), self._own(rows), types.arrow_type(self._type)
        if not own:
            return pa.nulls(len(rows), type_)
        nulls, lists, items = None, None, own
        if self._nulls and own.start < self._marked:
            marked = self._nulls.run(own[: self._marked - own.start])
            nulls = np.pad(marked, (0, len(own) - len(marked)))
        if self._lists:
            lists = self._lists.run(range(own.start, own.stop + 1))
            lists, items = lists - lists[0], range(lists[0], lists[-1])
        is_text = len(self._values.rows.offsets) > 0
        values = self._values.span(items)[::-1] if is_text else (self._values.run(items),)
        array = self._as_arrow(len(own), nulls, values, lists)
        if len(own) == len(rows):
            return array
        before = own.start + self._first - rows.start
        after = len(rows) - len(own) - before
        return pa.concat_arrays([pa.nulls(before, type_), array, pa.nulls(after, type_)])

    def _as_arrow(
        self, count: int, nulls: Any, values: tuple[np.ndarray, ...], lists: np.ndarray | None
    ) -> Any:
        pa, type_ = arrow(), types.arrow_type(self._type)
        if self._type == types.BOOL:
            values = (np.packbits(values[0], bitorder="little"),)
        valid, buffers = _validity(nulls), list(map(pa.py_buffer, values))
        if lists is None:
            return pa.Array.from_buffers(type_, count, [valid, *buffers])
        items = pa.Array.from_buffers(type_.value_type, int(lists[-1]), [None, *buffers])
        return pa.Array.from_buffers(type_, count, [valid, pa.py_buffer(lists)], children=[items])


def _validity(nulls: np.ndarray | None) -> Any:
    return None if nulls is None else arrow().py_buffer(np.packbits(nulls == 0, bitorder="little"))

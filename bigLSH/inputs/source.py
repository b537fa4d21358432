"""A source: parts in order, checked row by row and numbered as one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.fields.names import ALL_FIELDS
from bigLSH.inputs import numbers, report
from bigLSH.inputs.bits import Packer
from bigLSH.inputs.blocks import Block, resized
from bigLSH.inputs.columns import order_by_name
from bigLSH.inputs.field_tables import FieldCursor, tables_of
from bigLSH.inputs.given_fields import GivenFields
from bigLSH.inputs.given_ids import GivenIds, IdCursor
from bigLSH.inputs.ids import canonical_integers, checked_ids, is_canonical_integer, mixed_ids
from bigLSH.inputs.limits import check_size
from bigLSH.inputs.members import as_sets
from bigLSH.inputs.parts import Chunk, Faults, Part, shown
from bigLSH.inputs.reading import NO_IDS, Reading, flag
from bigLSH.sets import Points, Sets


class Source:
    """Rows to be read in blocks. What is known of them before reading is not None."""

    def __init__(
        self,
        parts: Sequence[Part],
        reading: Reading,
        ids: GivenIds | None = None,
        files: Sequence[str] = (),
        fingerprint: str | None = None,
        passed_over: Sequence[str] = (),
        fields: GivenFields | None = None,
    ) -> None:
        self.files, self.fingerprint = list(files), fingerprint
        self.parts, self.skipped, self.consumed = parts, 0, 0
        # A sieve gives the rows of each block that are wanted. The others are `withheld`, not bad.
        self.sieve: Callable[[Block], Block] = lambda block: block
        self.withheld = 0
        self.rows = count_rows(parts)
        self.dim: int | None = None
        self.dtype = np.dtype(np.uint8) if reading.kind == "bits" else None
        self.width: int | None = None  # values in an input row, before bits are packed
        self._reading, self._given = reading, ids
        self._packer = Packer(reading.kind == "bits" and reading.packed, reading.index_bits)
        self._passed_over, self._reported = passed_over, not files
        self._parts = [part for part in parts if part.rows != 0]
        self._width_origin = ""
        self._id_dtype: str | None = None
        check_size(parts[0].name if len(parts) == 1 else "the input", self.rows, None)
        if ids and self.rows not in (None, ids.count):
            raise ids.mismatch(str(self.rows))
        self._fields = fields
        if fields and None not in (fields.count, self.rows) and fields.count != self.rows:
            raise fields.mismatch(str(fields.count), f"{self.rows} points")
        if reading.kind != "sets":
            self._agree(self._parts or parts[:1])

    @property
    def coordinates(self) -> list[str]:
        """The names of the columns, if each holds one coordinate. An iterator's come as it runs."""
        return next((part.columns for part in self._parts if len(part.columns) > 1), [])

    @property
    def field_names(self) -> list[str]:
        """Of those that were asked for by name."""
        names = self._fields.names if self._fields else self._reading.fields
        return [name for name in names if name != ALL_FIELDS]

    @property
    def reading(self) -> Reading:
        return self._reading

    def report(self) -> None:
        """Log what was taken from the files, once. The first rows may tell the dimension."""
        if not self._reported:
            self._reported = True
            ids = self._given.name if self._given else None
            report.log(self.files, self._parts, self._reading, ids, self.dim, self._passed_over)

    def blocks(self, max_bytes: int, start: int = 0) -> Iterator[Block]:
        """The usable rows from input row `start` on.

        `consumed` and `skipped` describe the input up to the end of the block last yielded.
        """
        self.consumed, self.skipped, self.withheld, kept = start, 0, 0, 0
        total = [0]
        checked = self._checked(max(1, max_bytes), start, total)
        if self._fields:
            checked = self._fields.attached(checked, max_bytes, lambda: total[0])
        for block in resized(checked, max_bytes):
            self.report()
            kept += len(block)
            self.consumed = int(block.positions[-1]) + 1
            self.skipped = self.consumed - start - kept
            wanted = self.sieve(block)
            self.withheld += len(block) - len(wanted)
            if len(wanted):
                yield wanted
        self.report()
        self.consumed = max(start, total[0])
        self.skipped = self.consumed - start - kept

    def _agree(self, parts: Sequence[Part]) -> None:
        first = None
        for part in parts:
            first = first or (part if part.columns else None)
            order = order_by_name(part.columns, first.columns if first else ())
            if first and order != sorted(order):
                raise InvalidInput(
                    f"{part.name} has the columns of {first.name} in another order; "
                    "fix the order with --column a,b,c"
                )
            if part.width is not None:
                check_size(part.name, part.rows, part.width)
                if (
                    self._reading.packed
                    and not self._reading.index_bits
                    and part.dtype in (np.uint8, np.int8)
                ):
                    self._packer.settle(np.zeros((0, part.width), part.dtype))
                if self._packer.unit:
                    self._expect_width(part.width, part.name)
        dtypes = {numbers.stored_dtype(p.dtype, p.name) for p in parts if p.dtype is not None}
        if self._reading.kind == "vectors" and self._reading.dtype:
            self.dtype = np.dtype(self._reading.dtype)
        elif self._reading.kind == "vectors" and dtypes:
            self.dtype = numbers.stored_dtype(np.result_type(*dtypes), "")

    def _expect_width(self, width: int, name: str) -> None:
        if self.width is None and width:
            self.width, self._width_origin = width, name
            self.dim = width * (self._packer.unit or 1)
            check_size(name, None, self.dim)
        elif self.width not in (None, width):
            raise InvalidInput(
                f"{name} has dimension {width}, but {self._width_origin} has {self.width}; "
                "all points need the same dimension"
            )

    def _checked(self, max_bytes: int, start: int, total: list[int]) -> Iterator[Block]:
        """Blocks as the parts yield them. The count of all input rows is left in `total`."""
        cursor = IdCursor(self._given) if self._given else None
        text_id_type = self._text_id_type()
        for part in self._parts:
            base = total[0]
            if part.rows is not None and base + part.rows <= start:
                total[0] += part.rows
                continue
            id_type = text_id_type if part.id_texts or self._given else self._reading.id_type
            for chunk in part.chunks(max_bytes, max(0, start - base)):
                first = base + chunk.first
                total[0] = first + len(chunk.values)
                check_size(part.name, total[0], None)
                if total[0] <= start:
                    continue
                if cursor:
                    chunk.ids = cursor.take(first, total[0])
                elif self._reading.id_column == NO_IDS:
                    chunk.ids = None
                block = self._block(part.name, chunk, first, id_type, max(0, start - first))
                if block is None:
                    continue
                if chunk.fields:
                    tables = tables_of(
                        chunk.fields, len(chunk.values), max_bytes, _locator(part.name, chunk)
                    )
                    yield from FieldCursor(tables, first).attach(block)
                elif chunk.fields is None and self._reading.fields:
                    raise InvalidInput(
                        f"{part.name} has no named columns to keep; give {flag('fields')} a table, "
                        "or a file that exists, with a row for each point"
                    )
                else:
                    yield block
        if self._given and self._given.count != total[0]:
            raise self._given.mismatch(total[0])

    def _text_id_type(self) -> str | None:
        """Untyped ids are integers only if all are, which takes a pass of its own."""
        if self._reading.id_type:
            return self._reading.id_type
        if self._given:
            return self._given.id_type
        batches = (texts for part in self._parts if part.id_texts for texts in part.id_texts())
        with suppress(InvalidInput):  # the real pass reports it, in row order
            if any(canonical_integers(list(filter(None, texts))) is None for texts in batches):
                return "str"
        return "int"

    def _block(
        self, name: str, chunk: Chunk, first: int, id_type: str | None, done: int
    ) -> Block | None:
        """The chunk's usable rows after the first `done`, if there are any."""
        faults, locate = chunk.faults, _locator(name, chunk)
        points, typed = self._points(name, chunk, locate)
        if id_type == "int" and isinstance(chunk.ids, list) and set(map(type, chunk.ids)) == {str}:
            integers = canonical_integers(chunk.ids)
            chunk.ids = chunk.ids if integers is None else integers
        if chunk.ids is not None and id_type == "int" and not self._reading.id_type:
            _refuse_late_strings(chunk, locate)
        try:
            ids = None if chunk.ids is None else checked_ids(chunk.ids, id_type, faults)
        except WrongType as error:
            raise WrongType(f"{name}: {error}") from None
        block = Block(points, ids, np.arange(first, first + len(points), dtype=np.int64), locate)
        block.typed = typed
        if (unused := chunk.unused_ids) and unused.first is not None:
            unused = unused._replace(first=unused.first - first)
        block.unused_ids = unused
        bad = [place for place in faults if place >= done]
        if bad and not self._reading.skip_bad_rows:
            skip = ", or give --skip-bad-rows (skip_bad_rows=True)"
            remedy = "correct it" + (skip if self._reading.role == "points" else "")
            raise InvalidInput(f"{locate(min(bad))}: {faults[min(bad)]}; {remedy}")
        if bad or done:
            block = block[np.setdiff1d(np.arange(done, len(block)), bad)]
        if not len(block):
            return None
        self._expect_ids(block)
        return block

    def _expect_ids(self, block: Block) -> None:
        found = "none" if block.ids is None else block.ids.dtype.name
        self._id_dtype = self._id_dtype or found
        if found == self._id_dtype:
            return
        if "none" in (found, self._id_dtype):
            raise InvalidInput(
                f"{block.locate(0)}: some rows have ids and some have none; "
                "give ids for all, or --id-column none"
            )
        raise WrongType(mixed_ids(f"the kind changes at {block.locate(0)}"))

    def _points(self, name: str, chunk: Chunk, locate: Callable[[int], str]) -> tuple[Points, bool]:
        """The points, and whether their numbers had a declared type."""
        values, faults, reading = chunk.values, chunk.faults, self._reading
        if reading.kind == "sets":
            return as_sets(values, reading, faults, name, locate), True
        if isinstance(values, Sets):
            raise WrongType(f"{name} holds sets, which need metric='jaccard'")
        typed = chunk.typed is not False
        if isinstance(values, list):
            has_arrays = any(hasattr(row, "dtype") for row in values)
            stack = self._packer.stack if reading.kind == "bits" else numbers.stack_rows
            check_size(name, None, self.width or numbers.usual_width(values))
            values = stack(values, self.width, faults)
            if chunk.typed is None:  # Python's integers are exact
                typed = has_arrays or values.dtype.kind != "f"
        if not values.shape[1] and faults:
            return values, typed
        natural = numbers.stored_dtype(values.dtype, name)
        self._packer.settle(values)
        self._expect_width(values.shape[1], locate(0))
        if reading.kind == "bits":
            return self._packer.pack(values, faults), typed
        numbers.check_finite(values, faults)
        if self.dtype is None:
            self.dtype = natural
        rounding = reading.dtype is not None and self.dtype.kind == "f"
        points, unfit = numbers.convert(values, self.dtype, rounding)
        self._note_unfit(unfit, faults, natural, locate)
        return points, typed

    def _note_unfit(
        self, unfit: Faults, faults: Faults, natural: np.dtype, locate: Callable[[int], str]
    ) -> None:
        for place in sorted(unfit.keys() - faults.keys()):
            if self._reading.dtype:
                faults[place] = f"{unfit[place]} (see --dtype)"
            elif natural == self.dtype:
                faults[place] = f"{unfit[place]} (--dtype {natural} rounds it)"
            else:  # the row is sound, so it must not be skipped as bad
                raise InvalidInput(
                    f"{locate(place)}: {unfit[place]}, and the first block set that type; "
                    f"yield one type throughout, or give dtype='{natural}'"
                )


def count_rows(parts: Sequence[Part]) -> int | None:
    counts = [part.rows for part in parts if part.rows is not None]
    return sum(counts) if len(counts) == len(parts) else None


def _refuse_late_strings(chunk: Chunk, locate: Callable[[int], str]) -> None:
    """Only a pipe's first ids are seen in advance. Such a row is sound, so it is never skipped."""
    if chunk.ids is None or getattr(chunk.ids, "dtype", None) == np.int64:
        return
    for place, text in enumerate(chunk.ids):
        if text and not is_canonical_integer(text):
            raise InvalidInput(
                f"{locate(place)}: the id {shown(text)} follows ids that were read as integers; "
                "give --id-type str"
            )


def _locator(name: str, chunk: Chunk) -> Callable[[int], str]:
    first, lines = chunk.first, chunk.lines  # the closure must not keep the rows alive
    if lines is None:
        return lambda place: f"{name}, row {first + place}"
    return lambda place: f"{name}, row {first + place} (line {lines[place]})"

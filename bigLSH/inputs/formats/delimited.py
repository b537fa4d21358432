"""CSV, TSV and columns separated by spaces."""

import csv
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.fields.cells import Untyped
from bigLSH.inputs.bits import exact_number
from bigLSH.inputs.cells import are_mostly_numbers, is_number, parse_numbers, preview
from bigLSH.inputs.choice import Choice
from bigLSH.inputs.columns import Column, dig
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.layout import (
    Layout,
    Row,
    are_comma_numbers,
    csv_reader,
    find_delimiter,
    find_layout,
    is_spaced,
)
from bigLSH.inputs.formats.plain_rows import PlainRows
from bigLSH.inputs.meaning import choose_columns
from bigLSH.inputs.parts import Chunk, Part, Record, batched, empty_part, record_chunks
from bigLSH.inputs.reading import Reading, flag

_BATCH_CHARACTERS = 1 << 18
_PREVIEW_CHARACTERS = 1 << 15
_TOTAL = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class _Text:
    file: File
    reading: Reading
    delimiter: str
    skips_spaces: bool  # after a delimiter

    def rows(
        self,
        characters: int,
        layout: Layout | None = None,
        in_bulk: Callable[[list[str], int], Any] = lambda lines, first_line: None,
    ) -> Iterator[Any]:
        """What `in_bulk` makes of each batch of lines or, where that is None, each `Row` in it.

        Without a layout this is a preview, and titles and headers count as rows.
        """
        batches = self.file.line_batches(self.reading.encoding, characters, layout is None)
        line, first_line = 1, layout.first_line if layout else 1
        for batch in batches:
            if line == 1 and batch[0].lower().startswith("sep="):  # Excel's hint
                batch[0] = "\n"
            above = min(len(batch), max(0, first_line - line))
            line, batch = line + above, batch[above:]
            if batch and (whole := in_bulk(batch, line)) is not None:
                yield whole
                line += len(batch)
            else:
                line = yield from self._split(batch, batches, line, layout)

    def _split(
        self, batch: list[str], later: Iterator[list[str]], first_line: int, layout: Layout | None
    ) -> Any:
        """Yield the rows that are not blank, and return the next line's number."""
        taken = len(batch)

        def lines() -> Iterator[str]:
            nonlocal taken
            yield from batch
            for more in later:  # a quoted cell runs on
                taken += len(more)
                yield from more

        spaced = self.delimiter == " "
        reader = csv_reader(
            (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines())
            if spaced
            else lines(),
            self.delimiter,
            quoting=csv.QUOTE_NONE if self.reading.literal_quotes else csv.QUOTE_MINIMAL,
            skipinitialspace=spaced or self.skips_spaces,
            strict=True,
        )
        header = layout and layout.repeatable_header  # files joined with cat repeat it
        while reader.line_num < taken:
            line = first_line + reader.line_num
            try:
                cells = next(reader)
            except csv.Error as error:
                cause = str(error).replace("\t", "\\t")
                remedy = f"if quotes are ordinary text, give {flag('literal_quotes')}"
                if '\\"' in "".join(batch[line - first_line :][:1]):
                    remedy += "; \\\" is no escape in CSV, so in Spark write with escape='\"'"
                raise InvalidInput(
                    f"{self.file.name}, line {line}: a quoted cell is not closed properly "
                    f"({cause}); {remedy}"
                ) from None
            if any(map(str.strip, cells)) and cells != header:
                yield line, cells
        return first_line + taken


def delimited_part(file: File, reading: Reading) -> Part:
    file = replace(file, has_quotes=True)
    part = _table_part(file, reading)
    is_tsv = part.heading[0] == "\t" if part.heading else reading.format == "tsv"
    return replace(part, file=file, form="tsv" if is_tsv else "csv")


def _table_part(file: File, reading: Reading) -> Part:
    head = preview(line for line in file.lines(reading.encoding, preview=True) if line.strip())
    if not head:
        return empty_part(file.name)
    if reading.text_shingle and not are_mostly_numbers(head):
        # Punctuation in texts is no sign of a layout. If they are the points, the rule says so.
        layout = _laid_out(file, head, replace(reading, kind="sets"))[2]
        if layout:
            choose_columns(layout.columns, reading, file.name)
    text, sample, layout = _laid_out(file, head, reading)
    if layout is None:
        return empty_part(file.name)
    if not layout.has_header:  # the numbers that stand in for names mean nothing
        reading = replace(reading, coordinates=())
    choice = choose_columns(layout.columns, reading, file.name)
    sample = [row for row in sample if row[0] >= layout.first_line]
    plain = PlainRows(text.delimiter, len(sample[0][1]), layout, choice)
    parse = _parser(file.name, layout, choice)

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        first = 0
        rows = text.rows(max(1, min(max_bytes // 4, _BATCH_CHARACTERS)), layout, plain.chunk)
        for is_whole, run in groupby(rows, lambda item: isinstance(item, Chunk)):
            for chunk in run if is_whole else record_chunks(map(parse, run), max_bytes, has_ids):
                yield replace(chunk, first=first)
                first += len(chunk.values)

    def id_texts() -> Iterator[list[str]]:
        rows: Iterable[Any] = [row for row in sample if row[1] != layout.repeatable_header]
        if not file.one_pass:
            rows = text.rows(_BATCH_CHARACTERS, layout, plain.integer_ids)
        for is_whole, run in groupby(rows, lambda item: isinstance(item, list)):
            if not is_whole:  # else they are known to be integers
                texts = (_label(layout, choice, cells) for _, cells in run if layout.fits(cells))
                yield from batched(map(str, texts), _PREVIEW_CHARACTERS)

    has_ids, may_total = choice.label is not None, choice.spread and choice.id
    read = (lambda *place: _doubting_totals(chunks(*place))) if may_total else chunks
    part = choice.part(file.name, read)
    part.columns = part.columns if layout.has_header else []
    part.heading = text.delimiter, layout.decimal_comma, [own.name for own in layout.columns]
    part.id_texts = id_texts if choice.id else None
    return part


def _laid_out(
    file: File, head: list[str], reading: Reading
) -> tuple[_Text, list[Row], Layout | None]:
    delimiter = reading.delimiter or find_delimiter(head, reading)
    spaced = is_spaced(head[0], delimiter)
    text = _Text(file, reading, delimiter, spaced or f'{delimiter} "' in head[0])
    sample = preview(text.rows(_PREVIEW_CHARACTERS))
    layout = find_layout(sample, delimiter, reading, file.name)
    return text, sample, replace(layout, spaced=True) if layout and spaced else layout


def _doubting_totals(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """A spreadsheet's row of totals is not a point. The sums tell it from the word "total"."""
    sums, count = np.zeros(()), 0
    for chunk in chunks:
        assert isinstance(chunk.values, list | np.ndarray) and isinstance(chunk.ids, list)
        labels = "".join(filter(None, chunk.ids)).lower()
        with np.errstate(all="ignore"):
            if isinstance(chunk.values, np.ndarray) and not ("total" in labels or "sum" in labels):
                sums, count = sums + chunk.values.sum(axis=0, dtype=float), count + len(chunk.ids)
            else:
                for place, (values, label) in enumerate(zip(chunk.values, chunk.ids, strict=True)):
                    if not isinstance(values, np.ndarray):
                        continue
                    named = label.strip(" :").lower() in _TOTAL
                    if named and count > 1 and np.allclose(values, sums, rtol=1e-3):
                        chunk.faults[place] = "it is the total of the rows above"
                    sums, count = sums + values, count + 1
        yield chunk


def _label(layout: Layout, choice: Choice, cells: list[str]) -> Any:
    label = choice.label
    return label and dig(layout.id(cells[label.place]), label.path)


def _parser(name: str, layout: Layout, choice: Choice) -> Callable[[Row], Record]:
    places = [column.place for column in choice.points]
    run = slice(places[0], places[0] + len(places))
    adjacent = places == list(range(run.start, run.stop))
    pick, point_of = itemgetter(run) if adjacent else itemgetter(*places), choice.point_maker(name)
    are_numbers = choice.spread and not any(column.path for column in choice.points)

    readers = {column.name: _field_reader(layout, column) for column in choice.fields}

    def parse_with_fields(row: Row) -> Record:
        if not layout.fits(row[1]):
            return parse(row)._replace(fields={})
        return parse(row)._replace(fields={name: read(row[1]) for name, read in readers.items()})

    def parse(row: Row) -> Record:
        line, cells = row
        if not layout.fits(cells):
            fault = f"it has {len(cells)} cells where the other rows have {len(layout.columns)}"
            return Record(line, None, None, fault)
        label = _label(layout, choice, cells)
        if not are_numbers:
            return Record(line, point_of(pick(cells)), label)
        if choice.reading.packed:
            return Record(line, list(map(exact_number, layout.numbers(pick(cells)))), label)
        value, why = parse_numbers(layout.numbers(pick(cells)))
        return Record(line, value, label, why)

    return parse_with_fields if choice.fields or choice.reading.fields else parse


def _field_reader(layout: Layout, column: Column) -> Callable[[list[str]], Any]:
    """A decimal comma becomes a point only in a column of numbers: 01.02.2024 must not change."""
    has_numbers = layout.decimal_comma and are_comma_numbers(map(str, column.sample))

    def read(cells: list[str]) -> Any:
        cell = layout.id(cells[column.place])
        if column.path:
            return dig(cell, column.path)
        if layout.decimal_comma and "." in cell and is_number(cell):
            return cell  # 1.000 may be a thousand here, so it stays text
        if has_numbers and are_comma_numbers([cell]):
            cell = layout.numbers([cell])[0]
        return Untyped(cell) or None

    return read

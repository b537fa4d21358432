"""CSV, TSV and columns separated by spaces."""

import csv
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, dropwhile
from operator import itemgetter

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.columns import Choice, choose_columns
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.cells import parse_members, parse_numbers, parse_vector, preview
from bigLSH.inputs.formats.layout import Layout, Row, find_delimiter, find_layout
from bigLSH.inputs.limits import MAX_LINE
from bigLSH.inputs.numbers import usual_width
from bigLSH.inputs.parts import Part, Record, empty_part, record_chunks
from bigLSH.inputs.reading import Reading, flag


def delimited_part(file: File, reading: Reading) -> Part:
    filled = (line for line in file.lines(reading.encoding, preview=True) if line.strip())
    head = preview(filled)
    if not head:
        return empty_part(file.name)
    delimiter = reading.delimiter or find_delimiter(head, reading)
    sample = preview(_rows(file, reading, delimiter, previewing=True))
    layout = find_layout(sample, delimiter, reading, file.name)
    if layout is None:
        return empty_part(file.name)
    if not layout.has_header:  # the numbers that stand in for names mean nothing
        reading = replace(reading, coordinates=())
    choice = choose_columns(layout.columns, reading, file.name)
    parse = _parser(layout, choice, reading)

    def body(rows: Iterator[Row]) -> Iterator[Row]:
        rows = dropwhile(lambda row: row[0] < layout.first_line, rows)
        # Files joined with cat repeat their header.
        return (row for row in rows if row[1] != layout.repeatable_header)

    def records() -> Iterator[Record]:
        parsed = map(parse, body(_rows(file, reading, delimiter)))
        return _doubting_totals(parsed) if choice.spread and has_ids else parsed

    has_ids = choice.id is not None
    part = Part(file.name, lambda size, start: record_chunks(records(), size, has_ids))
    part.columns = choice.names if layout.has_header else []
    if reading.kind != "sets":
        parsed = (parse(row).value for row in body(iter(sample)))
        part.width = len(choice.points) if choice.spread else usual_width(parsed)
        part.dtype = np.dtype(np.float64)
    if (place := choice.id) is not None:
        held = sample if file.one_pass else None

        def id_texts() -> Iterator[str]:
            rows = body(iter(held) if held else _rows(file, reading, delimiter))
            return (layout.id(cells[place]) for _, cells in rows if layout.fits(cells))

        part.id_texts = id_texts
    return part


def _rows(file: File, reading: Reading, delimiter: str, previewing: bool = False) -> Iterator[Row]:
    """The cells of each row that is not blank, with the line on which it starts."""
    lines = file.lines(reading.encoding, previewing)
    first = next(lines, "")
    lines = chain(["\n" if first.lower().startswith("sep=") else first], lines)  # Excel's hint
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip(" \r\n") + "\n" for line in lines)
    if csv.field_size_limit() < MAX_LINE:  # one setting for the process, so it is only raised
        csv.field_size_limit(MAX_LINE)
    reader = csv.reader(
        lines,
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if reading.literal_quotes else csv.QUOTE_MINIMAL,
        skipinitialspace=delimiter == " " or (delimiter + ' "') in first,
        strict=True,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        cause = str(error).replace("\t", "\\t")
        raise InvalidInput(
            f"{file.name}, line {line}: a quoted cell is not closed properly ({cause}); "
            f"if quotes are ordinary text, give {flag('literal_quotes')}"
        ) from None


def _doubting_totals(records: Iterator[Record]) -> Iterator[Record]:
    """A spreadsheet's row of totals is not a point. The sums tell it from the word "total"."""
    sums, count = 0.0, 0
    for record in records:
        if record.value is not None:
            named = record.id.strip(" :").lower() in ("total", "totals", "grand total", "sum")
            if named and count > 1 and np.allclose(record.value, sums, rtol=1e-3):
                record = record._replace(fault="it is the total of the rows above")
            with np.errstate(all="ignore"):
                sums, count = sums + record.value, count + 1
        yield record


def _parser(layout: Layout, choice: Choice, reading: Reading) -> Callable[[Row], Record]:
    first, count = choice.points[0], len(choice.points)
    adjacent = choice.points == list(range(first, first + count))
    pick = itemgetter(slice(first, first + count)) if adjacent else itemgetter(*choice.points)

    def parse(row: Row) -> Record:
        line, cells = row
        if not layout.fits(cells):
            fault = f"it has {len(cells)} cells where the other rows have {len(layout.columns)}"
            return Record(line, None, None, fault)
        label = None if choice.id is None else layout.id(cells[choice.id])
        if choice.spread:
            value, why = parse_numbers(layout.numbers(pick(cells)))
        elif reading.kind != "sets":
            value, why = parse_vector(cells[first])
        elif reading.shingle is None:
            value, why = parse_members(cells[first])
        else:
            return Record(line, cells[first], label)
        return Record(line, value, label, why)

    return parse

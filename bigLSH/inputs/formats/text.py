"""Plain text: a document on each line, or GloVe and word2vec vectors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.cells import is_number, parse_numbers, preview
from bigLSH.inputs.limits import check_size
from bigLSH.inputs.members import NEEDS_SHINGLE
from bigLSH.inputs.numbers import usual_width, wrong_length
from bigLSH.inputs.parts import Chunk, Part, Record, batched, empty_part, record_chunks
from bigLSH.inputs.reading import NO_IDS, Reading


def text_part(file: File, reading: Reading) -> Part:
    """Text whose name does not tell its layout: .txt, standard input, an unknown suffix."""
    from bigLSH.inputs.formats.delimited import delimited_part
    from bigLSH.inputs.formats.jsonl import json_part

    if reading.shingle is not None and reading.column is None and reading.kind == "sets":
        return _documents_part(file, reading)
    head = [line for line in preview(file.lines(reading.encoding, preview=True)) if line.strip()]
    if not head:
        return empty_part(file.name)
    if not (reading.delimiter or reading.header) and _has_word_vectors(head):
        return word_vectors_part(file, reading)
    if head[0].lstrip().startswith(("[", "{")):
        return json_part(file, reading)
    return delimited_part(file, reading)


def _documents_part(file: File, reading: Reading) -> Part:
    if reading.id_column not in (None, NO_IDS):
        raise InvalidInput(f"{file.name} has no columns as plain text; give --format csv or jsonl")

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        first = 0
        texts = (line.rstrip("\r\n") for line in file.lines(reading.encoding))
        for batch in batched(texts, max_bytes):
            yield Chunk(first, batch, lines=range(first + 1, first + len(batch) + 1))
            first += len(batch)

    return Part(file.name, chunks)


def _fields(line: str) -> list[str]:
    """Only the ASCII space separates: a token may hold any other kind."""
    return line.rstrip(" \t\r\n").split(" ")


def _declared_shape(head: list[str]) -> tuple[int, int] | None:
    """word2vec's first line: the count of rows and their dimension."""
    first = _fields(head[0])
    if len(first) != 2 or not all(field.isascii() and field.isdigit() for field in first):
        return None
    rows, width = map(int, first)
    later = [_fields(line) for line in head[1:]]
    if width == 1:  # as wide as a row
        return (rows, width) if later and not is_number(later[0][0]) else None
    return (rows, width) if any(len(fields) > 2 for fields in later) else None


def _has_word_vectors(head: list[str]) -> bool:
    if _declared_shape(head):
        return True
    rows = [_fields(line) for line in head]
    first = rows[0]
    if len(first) < 2 or not all(map(is_number, first[1:])) or first[0] in ("id", "#"):
        return False
    if not first[0] or any(mark in first[0][1:] for mark in ",;\t"):
        return False
    return 2 * sum(not is_number(fields[0]) for fields in rows) > len(rows)


def word_vectors_part(file: File, reading: Reading) -> Part:
    if reading.kind == "sets":
        raise InvalidInput(f"{file.name}: {NEEDS_SHINGLE}")
    head = [line for line in preview(file.lines(reading.encoding, preview=True)) if line.strip()]
    if not head:
        return empty_part(file.name)
    declared = _declared_shape(head)
    rows, width = declared or (None, (usual_width(map(_fields, head)) or 1) - 1)
    check_size(file.name, rows or 1, width)
    if rows is not None and file.size is not None and 2 * rows * width > file.size:
        raise _wrong_count(file, f"{rows:,} rows of {width} values", f"{file.size:,} bytes")

    def numbered() -> Iterator[tuple[int, str]]:
        lines = enumerate(file.lines(reading.encoding), 1)
        filled = ((number, line) for number, line in lines if line.strip(" \t\r\n"))
        if declared:
            next(filled)
        return filled

    def records() -> Iterator[Record]:
        count = 0
        for count, (number, line) in enumerate(numbered(), 1):
            if rows is not None and count > rows:
                raise _wrong_count(file, f"{rows:,} rows", "more")
            yield _record(number, _fields(line), width)
        if rows not in (None, count):
            raise _wrong_count(file, f"{rows:,} rows", f"{count:,}")

    def tokens() -> Iterator[str]:
        lines = head[bool(declared) :] if file.one_pass else (line for _, line in numbered())
        return (" ".join(_fields(line)[:-width]) for line in lines)

    part = Part(file.name, lambda size, start: record_chunks(records(), size, True), rows, width)
    return replace(part, dtype=np.dtype(np.float64), id_texts=tokens)


def _record(number: int, fields: list[str], width: int) -> Record:
    token = fields[:-width]
    if not token or (len(token) > 1 and (not token[-1] or is_number(token[-1]))):
        return Record(number, None, None, wrong_length(len(fields) - 1, width))
    values, fault = parse_numbers(fields[-width:])
    return Record(number, values, " ".join(token), fault)


def _wrong_count(file: File, claimed: str, held: str) -> InvalidInput:
    return InvalidInput(
        f"{file.name}: the first line claims {claimed}, but the file has {held}; "
        "copy it again, or correct or remove that line"
    )

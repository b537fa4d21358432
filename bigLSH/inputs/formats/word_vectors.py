"""GloVe and word2vec: a token and its vector in each row, as text or as raw float32."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.cells import is_number, parse_numbers, preview
from bigLSH.inputs.files import File
from bigLSH.inputs.limits import MAX_ID_BYTES, check_size
from bigLSH.inputs.members import HoldsText
from bigLSH.inputs.numbers import usual_width, wrong_length
from bigLSH.inputs.parts import Chunk, Part, Record, Taken, batched, empty_part, record_chunks
from bigLSH.inputs.reading import Reading

_TAKEN = Taken("", "the tokens", [])
_NOT_TEXT = rb"[\0-\x08\x0e-\x1f\xc0\xc1\xf5-\xff]|[\0-\x7f][\x80-\xbf]"  # in UTF-8
_READ_BYTES = 1 << 20
_PREVIEW_TOKENS = 200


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


def has_word_vectors(head: list[str]) -> bool:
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
        raise HoldsText(file.name)
    if shape := binary_shape(file):
        return _binary_part(file, *shape, reading)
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

    def tokens() -> Iterator[list[str]]:
        lines = head[bool(declared) :] if file.one_pass else (line for _, line in numbered())
        return batched((" ".join(_fields(line)[:-width]) for line in lines), _READ_BYTES // 16)

    part = Part(file.name, lambda size, start: record_chunks(records(), size, True), rows, width)
    return replace(part, dtype=np.dtype(np.float64), id_texts=tokens, taken=_TAKEN, form="glove")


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


def binary_shape(file: File) -> tuple[int, int] | None:
    """The rows and dimension, if word2vec's first line is followed by bytes that no text has."""
    found = re.match(rb"(?s)(\d+) (\d+) ?\r?\n[^ ]* (.*)", file.head(MAX_ID_BYTES))
    if not found:
        return None
    rest = found[3][: 4 * int(found[2])]
    as_text = re.match(rb"[\d.eE+ -]+\r?(\n|$)", found[3])
    if as_text and len(as_text[0].split()) == int(found[2]):
        return None
    is_raw = file.name.lower().endswith(".bin") and not as_text
    return (int(found[1]), int(found[2])) if is_raw or re.search(_NOT_TEXT, rest) else None


def _binary_part(file: File, rows: int, width: int, reading: Reading) -> Part:
    check_size(file.name, rows, width)

    def records(previewing: bool = False) -> Iterator[Record]:
        with file.open(previewing) as stream:
            stream.readline()
            held, at = b"", 0
            for count in range(rows):
                if len(held) - at < MAX_ID_BYTES + 4 * width + 2:
                    held, at = held[at:] + stream.read(_READ_BYTES), 0
                end = held.find(b" ", at, at + MAX_ID_BYTES + 2)
                if end < 0 or end + 1 + 4 * width > len(held):
                    raise _wrong_count(file, f"{rows:,} rows", f"{count:,}")
                token = (
                    held[at:end]
                    .lstrip(b"\n")
                    .decode(reading.encoding or "utf-8", "surrogateescape")
                )
                yield Record(0, np.frombuffer(held, "<f4", width, end + 1), token)
                at = end + 1 + 4 * width
            if (held[at:] + stream.read(2)).strip():
                raise _wrong_count(file, f"{rows:,} rows", "more")

    def tokens() -> Iterator[list[str]]:
        seen = islice(records(True), _PREVIEW_TOKENS if file.one_pass else None)
        return batched((record.id for record in seen), _READ_BYTES // 16)

    def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
        return (replace(c, typed=True) for c in record_chunks(records(), max_bytes, True))

    part = Part(file.name, chunks, rows, width, np.dtype(np.float32), tokens, taken=_TAKEN)
    return replace(part, form="word2vec")

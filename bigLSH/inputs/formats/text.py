"""Text whose name does not tell its layout: .txt, standard input, an unknown suffix."""

import re
from collections.abc import Iterator

from bigLSH.errors import InvalidInput
from bigLSH.inputs.cells import are_mostly_numbers, is_number, json_value, preview
from bigLSH.inputs.files import File
from bigLSH.inputs.formats import format_of
from bigLSH.inputs.formats.delimited import delimited_part
from bigLSH.inputs.formats.jsonl import json_part
from bigLSH.inputs.formats.layout import csv_reader, names_columns
from bigLSH.inputs.formats.word_vectors import binary_shape, has_word_vectors, word_vectors_part
from bigLSH.inputs.members import HoldsText
from bigLSH.inputs.parts import Chunk, Part, batched, empty_part
from bigLSH.inputs.reading import NO_IDS, Reading

_TITLE_ROWS = 10
_NAME = re.compile(r"([\w.:#-]{1,40}( \w+){0,2})?")
# No JSON: a PostgreSQL array, or a list with another cell after it.
_LIST_CELL = re.compile(r"\s*(\{[-+.\d][^:]*\}|\[[^][]*\][\t,;|] *\S)")


def text_part(file: File, reading: Reading) -> Part:
    if reading.kind != "sets" and binary_shape(file):
        return word_vectors_part(file, reading)
    lines = preview(file.lines(reading.encoding, preview=True))
    head = [line for line in lines if line.strip()]
    may_be_lines = reading.shingle is not None or reading.text_shingle
    if lines and may_be_lines and reading.column is None:
        return _table_or_documents(file, head, reading)
    return _table_part(file, head, reading) if head else empty_part(file.name)


def _table_part(file: File, head: list[str], reading: Reading) -> Part:
    told = reading.delimiter or reading.header or reading.shingle
    if not told and has_word_vectors(head):
        return word_vectors_part(file, reading)
    if head[0].lstrip().startswith(("[", "{")) and not _LIST_CELL.match(head[0]):
        return json_part(file, reading)
    return delimited_part(file, reading)


def _table_or_documents(file: File, head: list[str], reading: Reading) -> Part:
    """A document may hold anything, so a table must show itself on nearly every line."""
    named_text = reading.format == "text" or format_of(file.name) == "text"
    if head and reading.shingle is None and reading.kind != "sets" and are_mostly_numbers(head):
        single = all(map(is_number, head))
        if not single and ("." in "".join(head) or not has_word_vectors(head)):
            return _table_part(file, head, reading)
        if not (single and named_text):
            raise InvalidInput(
                f"{file.name} can be read as text or as numbers; give --shingle 5 or --metric"
            )
    if head and reading.format != "text":
        found = _json_type(head)
        if found is dict or (found is list and reading.shingle is None):
            return json_part(file, reading)
        if found is str and not named_text:
            return json_part(file, reading)
        told = reading.delimiter or reading.header or reading.id_column not in (None, NO_IDS)
        if told or _is_delimited(head, named_text):
            try:
                return delimited_part(file, reading)
            except HoldsText:
                raise
            except InvalidInput as error:
                raise type(error)(f"{error}; or --format text for a document a line") from None
    if reading.shingle is None:
        raise HoldsText(file.name)
    return _documents_part(file, reading)


def _json_type(head: list[str]) -> type | None:
    """What most lines are in JSON. A document that spans lines counts as objects."""
    if re.match(r'\s*(\[\s*)?\{\s*"[^"]*"\s*:', "".join(head[:3])) and not json_value(head[0]):
        return dict
    types = [type(json_value(line)) for line in head]
    if len(head) == 1 and types == [list] and dict in map(type, json_value(head[0])[:1]):
        return dict
    return next((t for t in (dict, list, str) if 2 * types.count(t) > len(types)), None)


def _is_delimited(head: list[str], named_text: bool) -> bool:
    """Rows of one width, under a header with a name like `id` or `text`.

    Where no name says that this is text, tabs, a row of bare names or a column of numbers suffice.
    """
    if not named_text and head[0].strip().strip('"').lower() == "text":
        return True
    for delimiter in "\t,;|":
        rows = list(csv_reader(head, delimiter))
        top = next((n for n, row in enumerate(rows[:_TITLE_ROWS]) if names_columns(row)), None)
        first, *body = rows[top or 0 :]
        if len(body) > 2 and len(body[-1]) < len(first):
            body.pop()  # the preview may end within a quoted cell
        fitting = [row for row in body if len(row) == len(first)]
        if len(first) < 2 or (top is None and not body) or 4 * len(fitting) < 3 * len(body):
            continue
        numeric = [all(is_number(row[n]) for row in fitting) for n in range(len(first))]
        named = all(map(_NAME.fullmatch, first)) and not all(map(is_number, first))
        hinted = named or ((delimiter == "\t" or any(numeric)) and not all(numeric))
        if top is not None or (hinted and not named_text and len(fitting) == len(body)):
            return True
    return False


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

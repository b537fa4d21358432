"""Copying the kept records of some files into one, in their own format."""

import codecs
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import attrgetter
from typing import IO, Any, NamedTuple

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.extras import arrow
from bigLSH.inputs import Reading
from bigLSH.inputs.failures import explained
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.binary import npy_array
from bigLSH.inputs.numbers import stack_rows
from bigLSH.inputs.parts import Part, batched

TEXT_FORMS = ("text", "jsonl", "json", "csv", "tsv", "glove")
ARRAY_FORMS = (
    *("npy", "npz", "zarr", "hdf5", "safetensors", "fvecs", "bvecs", "ivecs"),
    *("fbin", "f16bin", "u8bin", "i8bin", "ibin", "word2vec"),
)
_ROWS_AT_ONCE, _BLOCK_BYTES, _ROW_GROUP_BYTES = 1 << 14, 1 << 20, 4_000_000
_BETWEEN_ITEMS = re.compile(r"\s*[\[,\]]\s*")


class Shard(NamedTuple):
    part: Part
    keep: np.ndarray  # for each of its rows
    lines: np.ndarray  # on which each row starts, from 1
    advance: Callable[[int], None]

    def rows(self) -> Iterator[tuple[int, bool]]:
        for start in range(0, len(self.keep), _ROWS_AT_ONCE):
            lines, keep = (own[start:][:_ROWS_AT_ONCE].tolist() for own in (self.lines, self.keep))
            yield from zip(lines, keep, strict=True)
            self.advance(len(keep))

    def pieces(self, pieces: Iterable[Any]) -> Iterator[tuple[Any, np.ndarray]]:
        """Each run of its rows, with which of them to keep."""
        start = 0
        with explained(self.part.name):
            for piece in pieces:
                yield piece, np.array(self.keep[start : (start := start + len(piece))])
                self.advance(len(piece))


Copier = Callable[[list[Shard], IO[bytes]], None]


def copier(name: str, form: str, parts: list[Part], reading: Reading) -> Copier:
    """Parts that cannot share a file are refused now, before any work."""
    encoding = reading.encoding
    if form == "npy":
        return _array_copier(name, parts, reading.kind)
    if form in ("parquet", "arrow"):
        return _table_copier(name, parts)
    if form == "json":
        for part in parts:
            if next(filter(str.strip, _file(part).lines(encoding)), "[").lstrip()[0] != "[":
                raise InvalidInput(
                    f"--kept cannot cut rows out of the JSON object in {part.name}; "
                    "save them as JSON Lines"
                )
        return partial(_copy_items, encoding)
    _require_alike(name, parts, "byte order", [_exact_codec(part, encoding) for part in parts])
    _require_alike(name, parts, "line ends", [_file(part).newline(encoding) for part in parts])
    _require_alike(name, parts, "columns", [part.heading for part in parts])
    return partial(_copy_lines, encoding)


def _require_alike(name: str, parts: list[Part], what: str, found: list[Any]) -> None:
    for part, own in zip(parts, found, strict=True):
        if own != found[0]:
            raise InvalidInput(
                f"{part.name} differs from {parts[0].name} in its {what}, so {name} cannot hold "
                "both; give --kept a folder"
            )


def _file(part: Part) -> File:
    assert part.file is not None
    return part.file


def _exact_codec(part: Part, encoding: str | None) -> str:
    """One that finds the line ends, and gives back every byte."""
    name = codecs.lookup(encoding or "utf-8").name
    if name in ("utf-16", "utf-32"):
        return name + ("-le" if _file(part).head(1) == b"\xff" else "-be")
    return "latin-1" if "\n".encode(name).endswith(b"\n") and "-be" not in name else name


def _copy_lines(encoding: str | None, shards: list[Shard], out: IO[bytes]) -> None:
    """What stands above the first file's rows, and then the kept rows' lines."""
    codec = _exact_codec(shards[0].part, encoding)
    mark = codecs.BOM_UTF8.decode(codec) if codec == "latin-1" else "\ufeff"
    count = sum(int(shard.keep.sum()) for shard in shards)
    lacking = ""  # the line end of a file that has none, should another follow
    for shard in shards:
        file, form = _file(shard.part), shard.part.form
        newline = file.newline(encoding)
        with file.open() as stream, io.TextIOWrapper(stream, codec, newline=newline) as text:
            top = next(text, "")
            if top.startswith(mark) and shard is shards[0]:
                out.write(mark.encode(codec))
            lines = chain([top.removeprefix(mark)], text)
            if form == "glove" and shard.part.rows and shard is shards[0]:  # word2vec's count
                out.write(re.sub(r"\d+", str(count), top.removeprefix(mark), count=1).encode(codec))
            runs_on = form in ("csv", "tsv")
            kept = _kept_lines(shard, lines, runs_on, runs_on and shard is shards[0])
            for batch in batched(kept, _BLOCK_BYTES, len):
                out.write("".join([lacking, *batch]).encode(codec))
                is_ended = batch[-1].endswith(newline or ("\r", "\n"))
                lacking = "" if is_ended else "\r\n" if top.endswith("\r\n") else newline or "\r"


def _kept_lines(shard: Shard, lines: Iterator[str], runs_on: bool, keeps: bool) -> Iterator[str]:
    """A row that `runs_on` has all lines up to the next. `keeps` is for those above the first."""
    done = 0
    with explained(shard.part.name):
        for number, keep in shard.rows():
            if number > done + 1:
                yield from (line for line in islice(lines, number - done - 1) if keeps)
            line, done, keeps = next(lines), number, keep and runs_on
            if keep:
                yield line
        yield from (line for line in lines if keeps)


def _copy_items(encoding: str | None, shards: list[Shard], out: IO[bytes]) -> None:
    """Of JSON lists, which are small."""
    decoder, items = json.JSONDecoder(), []
    for shard in shards:
        text, end = "".join(_file(shard.part).lines(encoding)), 0
        for _, keep in shard.rows():
            between = _BETWEEN_ITEMS.match(text, end)
            assert between is not None
            end = decoder.raw_decode(text, between.end())[1]
            items += [text[between.end() : end]] * keep
    out.write(("[" + ",\n".join(items) + "]\n").encode(encoding or "utf-8"))


def _table_copier(name: str, parts: list[Part]) -> Copier:
    from bigLSH.inputs.formats import arrow_files as files

    schemas, indexes = [], []
    for part in parts:
        with explained(part.name):
            own = files.with_index_column(files.schema_of(_file(part), part.form), part.rows)
        schemas.append(own[0])
        indexes.append(own[1])
    _require_alike(name, parts, "columns", schemas)

    def kept(shards: list[Shard]) -> Iterator[Any]:
        for shard, labels in zip(shards, indexes, strict=True):
            batches = files.all_batches(_file(shard.part), shard.part.form)
            for batch, keep in shard.pieces(files.labelled(batches, schemas[0], labels)):
                yield batch.filter(keep)

    def copy(shards: list[Shard], out: IO[bytes]) -> None:
        with files.writer_like(_file(parts[0]), parts[0].form, schemas[0], out) as writer:
            for batches in in_groups(filter(len, kept(shards))):
                writer.write_table(arrow().Table.from_batches(batches))

    in_groups = partial(batched, max_bytes=_ROW_GROUP_BYTES, weigh=attrgetter("nbytes"))
    return copy


def _slabs(part: Part) -> Iterator[Any]:
    """Rows as the file has them, which may be of a type that no index stores."""
    if part.form == "npy" and (array := npy_array(_file(part))).shape[:1] == (part.rows,):
        row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
        yield from array.slabs(max(1, _BLOCK_BYTES // max(1, row_bytes)), 0)
        return
    for chunk in part.chunks(_BLOCK_BYTES, 0):
        rows = chunk.values
        yield stack_rows(rows, part.width, {}) if isinstance(rows, list) and part.width else rows


def _array_copier(name: str, parts: list[Part], kind: str) -> Copier:
    shapes, dtypes = [], []
    for part in parts:
        with explained(part.name):
            slab = next(_slabs(part), np.zeros((0, part.width or 0)))
        is_plain = isinstance(slab, np.ndarray) and not slab.dtype.hasobject
        if not is_plain or not (kind == "vectors" or part.form in ARRAY_FORMS):
            raise InvalidInput(
                f"{name} cannot hold the rows of {part.name}, which are no plain array; give "
                "--kept a source in JSON Lines or Parquet and a name to match, or use -o alone"
            )
        shapes.append(slab.shape[1:])
        dtypes.append(slab.dtype if part.dtype is None else part.dtype)
    _require_alike(name, parts, "shape", shapes)
    dtype = dtypes[0] if len(set(dtypes)) == 1 else np.result_type(*set(dtypes))

    def copy(shards: list[Shard], out: IO[bytes]) -> None:
        shape = (sum(int(shard.keep.sum()) for shard in shards), *shapes[0])
        header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(out, header)
        for shard in shards:
            for slab, keep in shard.pieces(_slabs(shard.part)):
                out.write(slab[keep].astype(dtype, copy=False).tobytes())

    return copy

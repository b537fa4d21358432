"""The file formats: what each is called, and the reader that opens it on first use."""

import re
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.inputs.failures import explained
from bigLSH.inputs.files import COMPRESSED_SUFFIX, File
from bigLSH.inputs.locations import STDIN, Location
from bigLSH.inputs.parts import Part
from bigLSH.inputs.reading import Reading, flag

# format: the module and function that read it, then its other names and suffixes
_FORMATS = {
    "npy": ("binary.npy_part",),
    **dict.fromkeys(("fvecs", "bvecs", "ivecs"), ("binary.vecs_part",)),
    **dict.fromkeys(("fbin", "f16bin", "u8bin", "i8bin", "ibin"), ("binary.bin_part",)),
    "npz": ("containers.npz_part",),
    "zarr": ("containers.zarr_part",),
    "hdf5": ("hdf5.hdf5_part", "h5", "hdf"),
    "safetensors": ("containers.safetensors_part",),
    "parquet": ("arrow.parquet_part", "pq"),
    "arrow": ("arrow.ipc_part", "feather", "ipc", "arrows"),
    "csv": ("delimited.delimited_part",),
    "tsv": ("delimited.delimited_part", "tab"),
    "jsonl": ("jsonl.json_part", "ndjson"),
    "json": ("jsonl.json_part",),
    "glove": ("word_vectors.word_vectors_part", "word2vec", "vec"),
    "text": ("text.text_part", "txt", "lines"),
}
_NAMES = {name: form for form, (_, *others) in _FORMATS.items() for name in (form, *others)}
_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PAR1\x15": "parquet",
    b"\x89HDF\r\n": "hdf5",
    b"ARROW1\0": "arrow",
    b"\xff\xff\xff\xff": "arrow",
}
_NEED_TO_SEEK = ("npz", "hdf5", "safetensors", "parquet", "arrow")
UNSUPPORTED = (
    *(".pkl", ".pickle", ".pt", ".pth", ".bin", ".xlsx", ".xls", ".orc", ".avro", ".tfrecord"),
    *(".zip", ".tar", ".tgz", ".7z", ".lz4", ".snappy", ".br"),
)


def format_of(name: str) -> str | None:
    return _NAMES.get(Path(COMPRESSED_SUFFIX.sub("", name).lower()).suffix[1:])


def format_named(name: str) -> str:
    if (form := _NAMES.get(str(name).lower().lstrip("."))) is None:
        raise InvalidInput(f"{flag('format')} cannot be {name!r}; give {', '.join(_FORMATS)}")
    return form


def is_zarr(path: Location) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


def open_file(path: Location, reading: Reading) -> Part:
    return read_header(*file_at(path, reading.format), reading)


def file_at(
    path: Location, named: str | None, copy_pipe_to: Path | None = None
) -> tuple[File, str]:
    """The file, ready to be read as its format needs, and that format."""
    form = format_named(named) if named else format_of(path.name)
    with explained(str(path)):
        if str(path) != STDIN and path.is_dir():
            return File(str(path), lambda preview: None, path=path), "zarr"
        # A row count can begin with a compressor's magic bytes.
        counted = form is not None and form.endswith("bin")
        file = File.at(path, not counted or bool(COMPRESSED_SUFFIX.search(path.name)), copy_pipe_to)
        form = form or _recognise(file)
        return file.seekable(form) if form in _NEED_TO_SEEK else file, form


def read_header(file: File, form: str, reading: Reading) -> Part:
    module, function = _FORMATS[form][0].split(".")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    if reading.kind == "sets" or reading.text_shingle:
        file = replace(file, longest_line=min(reading.longest_text, file.longest_line))
    guessed = form == "text" and not reading.format
    with explained(file.name):
        part = reader(file, replace(reading, format=None if guessed else form))

    def guarded(read: Any) -> Any:
        def items(*arguments: int) -> Iterator[Any]:
            with explained(file.name):
                yield from read(*arguments)

        return items

    part.file, part.form = part.file or file, part.form or form
    return replace(
        part, chunks=guarded(part.chunks), id_texts=part.id_texts and guarded(part.id_texts)
    )


def _recognise(file: File) -> str:
    head = file.head(64)
    for magic, form in _MAGIC.items():
        if head.startswith(magic):
            return form
    if head.startswith(b"PK\3\4") and re.match(rb"[^\0]*?\.npy", head[30:]):
        return "npz"
    if re.match(rb"(?s)..\0\0\0\0\0\0\{", head):
        return "safetensors"
    name = COMPRESSED_SUFFIX.sub("", file.name).lower()
    if name.endswith(".bin") and re.match(rb"\d+ \d+\s", head):
        return "glove"
    if name.endswith(UNSUPPORTED):
        raise InvalidInput(
            f"{file.name}: the name tells no format that can be read; convert the file, or give "
            f"{flag('format')} one of {', '.join(_FORMATS)}"
        )
    return "text"

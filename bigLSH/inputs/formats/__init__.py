"""The file formats: what each is called, and the reader that opens it on first use."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.inputs.files import File, explained
from bigLSH.inputs.parts import Part
from bigLSH.inputs.reading import Reading, flag

# format: the module and function that read it, then its other names and suffixes
_FORMATS = {
    "npy": ("binary.npy_part",),
    **dict.fromkeys(("fvecs", "bvecs", "ivecs"), ("binary.vecs_part",)),
    **dict.fromkeys(("fbin", "f16bin", "u8bin", "i8bin", "ibin"), ("binary.bin_part",)),
    "npz": ("containers.npz_part",),
    "zarr": ("containers.zarr_part",),
    "hdf5": ("containers.hdf5_part", "h5", "hdf"),
    "safetensors": ("containers.safetensors_part",),
    "parquet": ("arrow.parquet_part", "pq"),
    "arrow": ("arrow.ipc_part", "feather", "ipc", "arrows"),
    "csv": ("delimited.delimited_part",),
    "tsv": ("delimited.delimited_part", "tab"),
    "jsonl": ("jsonl.json_part", "ndjson"),
    "json": ("jsonl.json_part",),
    "glove": ("text.word_vectors_part", "word2vec", "vec"),
    "text": ("text.text_part", "txt", "lines"),
}
_NAMES = {name: form for form, (_, *others) in _FORMATS.items() for name in (form, *others)}
_MAGIC = {
    b"\x93NUMPY": "npy",
    b"PAR1\x15": "parquet",
    b"\x89HDF\r\n": "hdf5",
    b"ARROW1\0": "arrow",
}
_NEED_PLAIN_FILE = ("npz", "hdf5", "safetensors", "parquet", "arrow")
_UNSUPPORTED = (".pkl", ".pickle", ".pt", ".pth", ".xlsx", ".xls", ".zip", ".tar", ".bin")


def format_of(name: str) -> str | None:
    return _NAMES.get(Path(name.lower().removesuffix(".gz")).suffix[1:])


def format_named(name: str) -> str:
    if (form := _NAMES.get(str(name).lower().lstrip("."))) is None:
        raise InvalidInput(f"{flag('format')} cannot be {name!r}; give {', '.join(_FORMATS)}")
    return form


def is_zarr(path: Path) -> bool:
    return any((path / marker).is_file() for marker in ("zarr.json", ".zarray", ".zgroup"))


def open_file(path: Path, reading: Reading) -> Part:
    form = format_named(reading.format) if reading.format else format_of(path.name)
    with explained(str(path)):
        if str(path) != "-" and path.is_dir():
            file, form = File(str(path), lambda preview: None, path=path), "zarr"
        else:
            # A row count can begin with gzip's magic bytes.
            counted = form is not None and form.endswith("bin") and path.suffix.lower() != ".gz"
            file = File.at(path, may_be_gzipped=not counted)
            form = form or _recognise(file)
        if form in _NEED_PLAIN_FILE and file.size is None:
            raise InvalidInput(f"{file.name}: {form} cannot be piped or gzipped; give a plain file")
        module, function = _FORMATS[form][0].split(".")
        reader = getattr(import_module(f"{__name__}.{module}"), function)
        part = reader(file, replace(reading, format=form))

    def guarded(read: Any) -> Any:
        def items(*arguments: int) -> Iterator[Any]:
            with explained(file.name):
                yield from read(*arguments)

        return items

    return replace(
        part, chunks=guarded(part.chunks), id_texts=part.id_texts and guarded(part.id_texts)
    )


def _recognise(file: File) -> str:
    head = file.head(8)
    for magic, form in _MAGIC.items():
        if head.startswith(magic):
            return form
    if file.name.lower().endswith(_UNSUPPORTED):
        raise InvalidInput(
            f"{file.name}: the name tells no format that can be read; convert the file, or give "
            f"{flag('format')} one of {', '.join(_FORMATS)}"
        )
    return "text"

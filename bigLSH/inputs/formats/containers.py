"""Files that hold named arrays: zarr, .npz and safetensors."""

import json
import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.arrays import Array, array_part, ragged, sliced
from bigLSH.inputs.columns import ID_LIKE
from bigLSH.inputs.failures import require
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.binary import npy_array, raw_array
from bigLSH.inputs.ids import doubting
from bigLSH.inputs.locations import Remote
from bigLSH.inputs.parts import Part, Taken, listed, shown
from bigLSH.inputs.reading import NO_IDS, Reading, flag

_MOST_HEADER_BYTES = 100_000_000  # as the library allows
_TENSOR_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in (("F", (2, 4, 8)), ("I", (1, 2, 4, 8)), ("U", (1, 2, 4, 8)))
    for size in sizes
}


def zarr_part(file: File, reading: Reading) -> Part:
    import zarr

    reaching = file.path.reaching if isinstance(file.path, Remote) else nullcontext

    def array(stored: Any) -> Array:
        whole = sliced(stored)

        def slabs(step: int, start: int) -> Iterator[np.ndarray]:
            with reaching():
                yield from whole.slabs(step, start)

        return replace(whole, slabs=slabs)

    with reaching():
        # A group's consolidated metadata is a copy, which nothing keeps up to date.
        root = zarr.open(os.fspath(file.path or ""), mode="r", use_consolidated=False)
        if isinstance(root, zarr.Array):
            return array_part(file.name, array(root), reading)
        arrays = dict(sorted(_zarr_arrays(root)))
    shapes = {key: stored.shape for key, stored in arrays.items()}
    return chosen_part(file, shapes, lambda key: array(arrays[key]), reading)


def _zarr_arrays(group: Any) -> Iterator[tuple[str, Any]]:
    import zarr

    for key in group:
        member = zarr.open(group.store_path / key, mode="r", use_consolidated=False)
        if hasattr(member, "shape"):
            yield key, member
        else:
            yield from ((f"{key}/{inner}", array) for inner, array in _zarr_arrays(member))


def npz_part(file: File, reading: Reading) -> Part:
    def member(key: str) -> Array:
        @contextmanager
        def opener(preview: bool) -> Iterator[Any]:
            with file.open() as stream, zipfile.ZipFile(stream).open(f"{key}.npy") as member:
                yield member

        return npy_array(File(f"{file.name}[{key}]", opener))

    def shape(key: str) -> tuple[int, ...]:
        try:
            return member(key).shape
        except InvalidInput:  # pickled metadata is an error only if it is chosen
            return ()

    with file.open() as stream, zipfile.ZipFile(stream) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if {"indptr", "indices", "format"} <= set(keys):
        raise InvalidInput(f"{file.name} is a sparse matrix; pass scipy.sparse.load_npz of it")
    return chosen_part(file, {key: shape(key) for key in keys}, member, reading)


def safetensors_part(file: File, reading: Reading) -> Part:
    """The library vets the layout. It maps the file and lacks bfloat16, so rows are read here."""
    library = require("safetensors", "safetensors", file.name)
    if file.local:
        with library.safe_open(file.local, "numpy"):
            pass
    data_start = 8 + int.from_bytes(file.head(8), "little")
    header = json.loads(file.head(min(data_start, _MOST_HEADER_BYTES))[8:])
    shapes = {key: tuple(header[key]["shape"]) for key in sorted(header.keys() - {"__metadata__"})}

    def tensor(key: str) -> Array:
        code, offset = header[key]["dtype"], data_start + header[key]["data_offsets"][0]
        if code not in _TENSOR_DTYPES:
            raise InvalidInput(f"{file.name}[{key}] holds {code} values; save it as float16")
        raw = raw_array(file, offset, shapes[key], np.dtype(_TENSOR_DTYPES[code]))
        if code != "BF16":
            return raw

        def widened(step: int, start: int) -> Iterator[np.ndarray]:
            for slab in raw.slabs(step, start):
                yield np.left_shift(slab, 16, dtype=np.uint32).view(np.float32)

        return replace(raw, dtype=np.dtype(np.float32), slabs=widened)

    return chosen_part(file, shapes, tensor, reading)


def chosen_part(
    file: File,
    shapes: Mapping[str, tuple[int, ...]],
    array: Callable[[str], Array],
    reading: Reading,
) -> Part:
    def named(key: str, option: str) -> str:
        if key.lstrip("/") not in shapes:
            raise InvalidInput(
                f"{file.name} has no array named {shown(key)}; "
                f"give {flag(option)} one of {listed(list(shapes))}"
            )
        return key.lstrip("/")

    key = named(reading.column, "column") if reading.column else _infer(file, shapes, reading)
    name, points, id_key, doubted = f"{file.name}[{key}]", array(key), None, None
    if (sizes := f"size_{key}") in shapes and len(shapes[key]) == 1:
        if reading.kind != "sets":
            raise InvalidInput(f"{name} holds sets, of the sizes in {sizes}; give --metric jaccard")
        points = ragged(name, points, array(sizes))
    if reading.id_column not in (None, NO_IDS):
        id_key = named(str(reading.id_column), "id_column")
    elif reading.id_column is None and reading.role == "points":
        id_key = next((k for k in shapes if k.lower() in ("id", "ids") and k != key), None)
        alike = (k for k in shapes if shapes[k] == points.shape[:1] and k not in (key, id_key))
        doubted = None if id_key else next(filter(ID_LIKE.fullmatch, alike), None)
    label = id_key or doubted
    part = array_part(name, points, reading, array(label) if label else None)
    passed = [other for other in shapes if other not in (key, id_key, sizes)]
    part.taken = Taken(shown(key), id_key and shown(id_key), passed)
    return doubting(part, doubted)


def _infer(file: File, shapes: Mapping[str, tuple[int, ...]], reading: Reading) -> str:
    usual = "train" if reading.role == "points" else "test"  # the ann-benchmarks layout
    if usual in shapes:
        return usual
    others = [key for key in shapes if key.lower() not in ("id", "ids")]
    found = [key for key in others if len(shapes[key]) > 1] or others
    matrices = [key for key in found if len(shapes[key]) == 2 or shapes[key][1:2] == (1,)]
    found = matrices or found
    if len(found) != 1:
        raise InvalidInput(
            f"{file.name} holds {len(found)} arrays that could be the points ({listed(found)}); "
            f"choose one with {flag('column')}"
        )
    return found[0]

"""Files that hold named arrays: zarr, HDF5, .npz and safetensors."""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput
from bigLSH.inputs.arrays import Array, array_part, chunk_rows, sliced
from bigLSH.inputs.columns import listed
from bigLSH.inputs.files import File, require
from bigLSH.inputs.formats.binary import npy_array, raw_array
from bigLSH.inputs.parts import Part, shown
from bigLSH.inputs.reading import NO_IDS, Reading, flag

_TENSOR_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind, sizes in (("F", (2, 4, 8)), ("I", (1, 2, 4, 8)), ("U", (1, 2, 4, 8)))
    for size in sizes
}


def zarr_part(file: File, reading: Reading) -> Part:
    import zarr

    root = zarr.open(file.name, mode="r")
    if isinstance(root, zarr.Array):
        return array_part(file.name, sliced(root), reading)
    arrays = {k: v for k, v in root.members(max_depth=None) if isinstance(v, zarr.Array)}
    shapes = {key: array.shape for key, array in sorted(arrays.items())}
    return _chosen_part(file, shapes, lambda key: sliced(arrays[key]), reading)


def hdf5_part(file: File, reading: Reading) -> Part:
    h5py = require("h5py", "hdf5", file.name)
    shapes: dict[str, tuple[int, ...]] = {}

    def note(key: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset):
            shapes[key] = node.shape or ()

    def dataset(key: str) -> Array:
        def slabs(step: int, start: int) -> Iterator[np.ndarray]:
            with h5py.File(file.name, "r") as root:
                data = root[key].asstr("utf-8") if is_text else root[key]
                yield from (data[at : at + step] for at in range(start, shapes[key][0], step))

        with h5py.File(file.name, "r") as root:
            is_text = h5py.check_string_dtype(root[key].dtype) is not None
            dtype = np.dtype(object) if is_text else root[key].dtype
            return Array(shapes[key], dtype, slabs, chunk_rows(root[key]))

    with h5py.File(file.name, "r") as root:
        root.visititems(note)
    return _chosen_part(file, shapes, dataset, reading)


def npz_part(file: File, reading: Reading) -> Part:
    def member(key: str) -> Array:
        def opener(preview: bool) -> Any:
            with zipfile.ZipFile(file.name) as archive:  # an open member outlives its archive
                return archive.open(f"{key}.npy")

        return npy_array(File(f"{file.name}[{key}]", opener))

    def shape(key: str) -> tuple[int, ...]:
        try:
            return member(key).shape
        except InvalidInput:  # pickled metadata is an error only if it is chosen
            return ()

    with zipfile.ZipFile(file.name) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
    if {"indptr", "indices", "format"} <= set(keys):
        raise InvalidInput(f"{file.name} is a sparse matrix; pass scipy.sparse.load_npz of it")
    return _chosen_part(file, {key: shape(key) for key in keys}, member, reading)


def safetensors_part(file: File, reading: Reading) -> Part:
    """The library vets the layout. It maps the file and lacks bfloat16, so rows are read here."""
    with require("safetensors", "safetensors", file.name).safe_open(file.name, "numpy") as tensors:
        shapes = {key: tuple(tensors.get_slice(key).get_shape()) for key in tensors.keys()}  # noqa: SIM118
    data_start = 8 + int.from_bytes(file.head(8), "little")
    header = json.loads(file.head(data_start)[8:])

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

    return _chosen_part(file, shapes, tensor, reading)


def _chosen_part(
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
    if reading.id_column == NO_IDS:
        id_key = None
    elif reading.id_column:
        id_key = named(reading.id_column, "id_column")
    else:
        found = [name for name in shapes if name.lower() in ("id", "ids") and name != key]
        id_key = found[0] if found and reading.role == "points" else None
    ids = array(id_key) if id_key else None
    return array_part(f"{file.name}[{key}]", array(key), reading, ids)


def _infer(file: File, shapes: Mapping[str, tuple[int, ...]], reading: Reading) -> str:
    usual = "train" if reading.role == "points" else "test"  # the ann-benchmarks layout
    if usual in shapes:
        return usual
    others = [key for key in shapes if key.lower() not in ("id", "ids")]
    found = [key for key in others if len(shapes[key]) == 2] or others
    if len(found) != 1:
        raise InvalidInput(
            f"{file.name} holds {len(found)} arrays that could be the points ({listed(found)}); "
            f"choose one with {flag('column')}"
        )
    return found[0]

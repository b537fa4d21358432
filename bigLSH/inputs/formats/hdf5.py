"""HDF5 files. The library skips links, and makes zeros of what a virtual dataset cannot find."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, NotFound
from bigLSH.inputs.arrays import Array, chunk_rows
from bigLSH.inputs.failures import require
from bigLSH.inputs.files import File
from bigLSH.inputs.formats.containers import chosen_part
from bigLSH.inputs.parts import Part, shown
from bigLSH.inputs.reading import Reading

_USUAL_NAMES = ("train", "test", "id", "ids")


def hdf5_part(file: File, reading: Reading) -> Part:
    h5py = require("h5py", "hdf5", file.name)
    shapes: dict[str, tuple[int, ...]] = {}
    linked: set[str] = set()

    @contextmanager
    def opened() -> Iterator[Any]:
        with file.open() as stream, h5py.File(file.local or stream, "r") as root:
            yield root

    def dataset(key: str) -> Array:
        def slabs(step: int, start: int) -> Iterator[np.ndarray]:
            with opened() as root:
                data = root[key].asstr("utf-8") if is_text else root[key]
                yield from (data[at : at + step] for at in range(start, shapes[key][0], step))

        with opened() as root:
            if root[key].is_virtual and not file.local:
                raise InvalidInput(f"{file.name}[{key}] is virtual; read it from a local folder")
            linked.update(files_behind(root[key], f"{file.name}[{key}]") if file.local else ())
            is_text = h5py.check_string_dtype(root[key].dtype) is not None
            dtype = np.dtype(object) if is_text else root[key].dtype
            return Array(shapes[key], dtype, slabs, chunk_rows(root[key]))

    asked = [name.lstrip("/") for name in (reading.column, reading.id_column) if name]
    with opened() as root:
        seen = set()
        for key, node in _datasets(root, "", bool(file.local), ()):
            if node is None and (key in asked or key in ("id", "ids") or not reading.column):
                raise NotFound(
                    f"{file.name}: the link {shown(key)} leads nowhere; put the file that it "
                    "names beside this one on a local disk, or choose an array with --column"
                )
            # Another name for one array is no second candidate.
            if node is not None and (node.id not in seen or key in (*asked, *_USUAL_NAMES)):
                shapes[key] = node.shape or ()
                seen.add(node.id)
    part = chosen_part(file, shapes, dataset, reading)
    part.linked = sorted(linked - {os.path.abspath(file.name)})
    return part


def _datasets(group: Any, prefix: str, local: bool, above: tuple) -> Iterator[tuple[str, Any]]:
    """Each dataset under each of its names; None for a link that cannot be followed."""
    import h5py

    for name in group:
        external = isinstance(group.get(name, getlink=True), h5py.ExternalLink)
        node = group.get(name) if local or not external else None
        if isinstance(node, h5py.Group):
            if node.id not in (inside := (*above, group.id)):
                yield from _datasets(node, f"{prefix}{name}/", local, inside)
        elif node is None or isinstance(node, h5py.Dataset):
            yield prefix + name, node


def files_behind(dataset: Any, name: str) -> Iterator[str]:
    """The files that hold its values, each checked to have those that are expected of it."""
    import h5py

    own = os.path.abspath(dataset.file.filename)
    yield own
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", os.path.dirname(own))
    folders = [*filter(None, prefixes.split(":")), os.path.dirname(own), "."]
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        written = own if source.file_name == "." else source.file_name
        tried = os.path.basename(written) if os.path.isabs(written) else written
        places = [written] * os.path.isabs(written) + [os.path.join(f, tried) for f in folders]
        lacking = NotFound(
            f"{name} takes rows from {source.dset_name} in {written}, which is missing or too "
            "short; restore that file"
        )
        if (path := next(filter(os.path.isfile, places), None)) is None:
            raise lacking
        with h5py.File(path, "r") as root:
            inner = root.get(source.dset_name)
            if inner is None or not _covers(inner, source):
                raise lacking
            yield from files_behind(inner, name)


def _covers(inner: Any, source: Any) -> bool:
    from h5py import h5s

    if source.src_space.get_select_type() == h5s.SEL_ALL:
        return inner.size == source.vspace.get_select_npoints()
    try:
        last = source.src_space.get_select_bounds()[1]
    except RuntimeError:  # an unlimited selection takes whatever there is
        return True
    return all(end < size or end >= 2**62 for end, size in zip(last, inner.shape, strict=False))

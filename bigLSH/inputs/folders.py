"""Which files of a folder are its shards. One that may hold rows is read, refused or named."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput, NotFound
from bigLSH.inputs.cells import json_value
from bigLSH.inputs.files import COMPRESSED_SUFFIX, File
from bigLSH.inputs.formats import UNSUPPORTED, format_named, format_of, is_zarr
from bigLSH.inputs.locations import Location, location
from bigLSH.inputs.parts import listed

_NO_DATA = re.compile(
    r"(readme|licen[cs]e)([-_.].*\.(md|rst)|-[\w.-]*|\.(md|rst|txt))?|~\$.*|\._.*|\.~.*"
    r"|.*\.(crc|md5|sha\d*(sum)?)|(md5|sha\d+)sums?(\.txt)?|thumbs\.db|desktop\.ini"
    r"|dataset_infos?\.json",
    re.IGNORECASE,
)
_HUGGING_FACE_CACHE = re.compile(r"cache-[0-9a-f]+(_\d+_of_\d+)?\.arrow")  # `map` leaves these
_MOST_METADATA_BYTES = 1 << 24
# These keep files of deleted rows, so only their own libraries know what the table holds.
_TABLES = {
    "_delta_log": ("a Delta Lake", "deltalake.DeltaTable(path).to_pyarrow_dataset()"),
    "metadata": ("an Iceberg", "pyiceberg's table.scan().to_arrow_batch_reader()"),
    ".hoodie": ("a Hudi", "the Arrow batches that its library reads"),
    "_versions": ("a Lance", "lance.dataset(path)"),
}


@dataclass
class Listing:
    form: str | None
    ids_file: str | os.PathLike | None
    passed_over: list[str]

    def shards(self, folder: Location) -> list[Location]:
        _refuse_tables(folder)
        if (declared := self._declared(folder)) is not None:
            return declared
        by_format: dict[str | None, list[Location]] = {}
        subfolders = []
        for entry in self._entries(folder):
            if entry.is_dir() and not is_zarr(entry):
                subfolders.append(entry)
            else:
                by_format.setdefault(_format(entry), []).append(entry)
        found = self._chosen(folder, by_format)
        left = [entry for entries in by_format.values() for entry in entries]
        forms = set(map(_format, found))
        for subfolder in subfolders:
            inner = (f for f in self._files_below(subfolder) if _format(f) not in (None, "json"))
            if shard := next((f for f in inner if _format(f) in forms or not found), None):
                raise InvalidInput(
                    f"{folder} has data in a subfolder ({shard}); name the folders to read, or "
                    f"give a glob like '{folder}/**/*{Path(shard.name).suffix}'"
                )
        if not found:
            raise NotFound(f"{folder} holds no file of a known format; give --format, or a glob")
        if not self.form and (stray := next((f for f in left if _is_like(f, found[0])), None)):
            raise InvalidInput(
                f"{stray} may be a shard, but its name tells no format that can be read; "
                "convert or move it, or choose the shards with --format or a glob"
            )
        self.passed_over += sorted(map(str, left + subfolders))
        return in_natural_order(found)

    def matched(self, matches: Sequence[Location]) -> list[Location]:
        """A glob's matches, less what a manifest or the ids make no shard."""
        checked: set[str] = set()
        for match in matches:
            if not match.is_dir() and str(match.parent) not in checked:
                checked.add(str(match.parent))
                _refuse_tables(match.parent)
        caches = [match for match in matches if _HUGGING_FACE_CACHE.fullmatch(match.name)]
        if len(caches) < len(matches):
            self.passed_over += map(str, caches)
            matches = [match for match in matches if not _HUGGING_FACE_CACHE.fullmatch(match.name)]
        return [match for match in matches if not self._holds_ids(match)]

    def _declared(self, folder: Location) -> list[Location] | None:
        """The shards of a saved Hugging Face dataset."""
        if splits := (_json_object(folder / "dataset_dict.json") or {}).get("splits"):
            if len(splits) == 1:
                return self.shards(folder / splits[0])
            raise InvalidInput(
                f"{folder} holds the splits {listed(splits)}; name one, as {folder / splits[0]}"
            )
        if (files := (_json_object(folder / "state.json") or {}).get("_data_files")) is None:
            return None
        shards = [folder / file["filename"] for file in files]
        for shard in shards:
            if not shard.is_file():
                raise NotFound(
                    f"{shard} is listed in state.json, but missing; copy the folder again"
                )
        names = {"state.json", *(shard.name for shard in shards)}
        self.passed_over += sorted(str(e) for e in self._entries(folder) if e.name not in names)
        return shards

    def _chosen(
        self, folder: Location, by_format: dict[str | None, list[Location]]
    ) -> list[Location]:
        """Take the shards out of `by_format`."""
        if self.form:
            form = format_named(self.form)
            forms = [form] if form in by_format else [None] if None in by_format else [*by_format]
            return [file for form in forms for file in by_format.pop(form)]
        if "json" in by_format:  # Spark and others write JSON Lines under this suffix
            files = by_format.pop("json")
            with_rows = by_format.keys() <= {None, "jsonl"}
            for file in files:
                is_shard = with_rows and (_json_object(file) is None or _is_numbered(file))
                by_format.setdefault("jsonl" if is_shard else "json", []).append(file)
        known = sorted(form for form in by_format if form not in (None, "json"))
        if len(known) > 1:
            raise InvalidInput(
                f"{folder} holds several formats ({', '.join(known)}); "
                "choose one with --format or a glob"
            )
        return by_format.pop(known[0] if known else "json", [])

    def _entries(self, folder: Location) -> Iterator[Location]:
        for entry in folder.iterdir():
            name = entry.name
            if _NO_DATA.fullmatch(name) or self._holds_ids(entry):
                continue
            if entry.is_dir() and "=" in name and not is_zarr(entry) and name[0] != ".":
                yield from self._entries(entry)  # a partition, as Spark and Hive write them
            elif name.startswith((".", "_")) or _HUGGING_FACE_CACHE.fullmatch(name):
                if format_of(name):
                    self.passed_over.append(str(entry))
            elif not (entry.is_dir() and (entry / "biglsh.marker").exists()):
                yield entry

    def _files_below(self, folder: Location) -> Iterator[Location]:
        for entry in Listing(self.form, self.ids_file, [])._entries(folder):
            if entry.is_dir() and not is_zarr(entry):
                yield from self._files_below(entry)
            else:
                yield entry

    def _holds_ids(self, entry: Location) -> bool:
        ids = self.ids_file
        if ids is not None and isinstance(entry, Path):
            return os.path.exists(ids) and entry.exists() and entry.samefile(ids)
        return ids is not None and os.fspath(ids) == os.fspath(entry)


def in_natural_order(paths: list[Location]) -> list[Location]:
    from natsort import natsorted

    return natsorted(sorted(paths, key=str), key=str)


def _format(entry: Location) -> str | None:
    return "zarr" if entry.is_dir() else format_of(entry.name)


def _is_numbered(file: Location) -> bool:
    return any(map(str.isdigit, file.name))


def _is_like(stray: Location, shard: Location) -> bool:
    """Whether a file of no known format is named as data is: `b.jsonl.lz4`, `part-2`, `b.orc`."""
    name = stray.name.lower()
    bare = COMPRESSED_SUFFIX.sub("", name)
    if format_of(name):
        return False
    inner = any(format_of(f"shard{suffix}") == _format(shard) for suffix in Path(name).suffixes)
    return inner or bare.endswith(UNSUPPORTED) or ("." not in bare and _is_numbered(stray))


def _json_object(path: Location) -> dict[str, Any] | None:
    if not path.is_file():
        return None
    found = json_value(File.at(path).head(_MOST_METADATA_BYTES))
    return found if isinstance(found, dict) else None


def _refuse_tables(folder: Location) -> None:
    """Also for a table's partitions, and its folder of data."""
    folder = location(os.path.abspath(folder)) if isinstance(folder, Path) else folder
    for marker, (kind, reader) in _TABLES.items():
        inner = folder / marker
        if not inner.is_dir():
            continue
        if marker != "metadata" or any(".metadata.json" in file.name for file in inner.iterdir()):
            raise InvalidInput(
                f"{folder} is {kind} table, whose files may hold deleted rows; "
                f"in Python pass {reader}, or export it to Parquet"
            )
    within = "=" in folder.name or folder.name == "data" or len(folder.name) == 2
    if within and str(folder.parent) != str(folder):
        _refuse_tables(folder.parent)

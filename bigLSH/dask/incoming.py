"""The rows of an add or an upsert, read once and checked whole before any shard is changed."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH.dask.fields import FieldTypes, cast
from bigLSH.dask.finding import Found
from bigLSH.dask.spool import Spool, portable
from bigLSH.dataset.appending import check_width
from bigLSH.dataset.ids import as_text, encoded, integers_among
from bigLSH.errors import InvalidInput
from bigLSH.inputs import Block, Source, as_lossless
from bigLSH.sets import Sets


class Incoming:
    def __init__(self, source: Source, spool: Spool) -> None:
        self.source, self._spool, self.rows = source, spool, 0
        self.has_ids, self.has_text_ids, self.id_limit = True, False, 0
        self._locators: list[Callable[[int], str]] = []
        self._digests: defaultdict[str, Any] = defaultdict(hashlib.sha256)
        self._id_hashes = [np.zeros(0, np.int64)]
        self.fields = FieldTypes()

    def take(self, block: Block) -> None:
        self._spool.write(portable(block))
        self._locators.append(block.locate)
        self.fields.note(block.fields)
        self.rows += len(block)
        self.has_ids, points = block.ids is not None, block.points
        streams: dict[str, Any] = {"positions": block.positions, "points": points}
        if isinstance(points, Sets):
            streams |= {"points": points.values, "sizes": np.diff(points.offsets)}
        if block.ids is not None:
            self.has_text_ids, streams["ids"] = block.ids.dtype == object, block.ids
            if self.has_text_ids:
                streams["ids"] = np.frombuffer(b"\xff".join([*encoded(block.ids), b""]), np.uint8)
            else:
                self.id_limit = max(self.id_limit, int(block.ids.max()) + 1)
            self._id_hashes.append(_hashes(block.ids))
        for name, values in streams.items():
            self._digests[name].update(np.ascontiguousarray(values))

    @property
    def digest(self) -> str:
        """The same for the same points and ids, however they were cut into blocks."""
        parts = b"".join(self._digests[name].digest() for name in sorted(self._digests))
        return hashlib.sha256(parts).hexdigest()[:32]

    def blocks(self, first_id: int = 0) -> Iterator[Block]:
        """All with ids."""
        for block, locate in zip(self._spool, self._locators, strict=True):
            ids = block.automatic_ids(first_id) if block.ids is None else block.ids
            yield replace(block, ids=ids, locate=locate)

    def id_blocks(self, first_id: int) -> Iterator[np.ndarray]:
        return (block.ids for block in self.blocks(first_id) if block.ids is not None)

    def refuse_repeats(self) -> None:
        hashes = np.concatenate(self._id_hashes)
        self._id_hashes.clear()
        hashes.sort()
        suspects, seen = hashes[1:][hashes[1:] == hashes[:-1]], dict[Any, str]()
        for block in self.blocks() if len(suspects) else ():
            assert block.ids is not None
            places = np.flatnonzero(np.isin(_hashes(block.ids), suspects))
            for place, own in zip(places.tolist(), block.ids[places].tolist(), strict=True):
                if own in seen:
                    raise InvalidInput(
                        f"{block.locate(place)} repeats the id {own!r} of {seen[own]}; "
                        "give each row an id of its own"
                    )
                seen[own] = block.locate(place)


def _hashes(ids: np.ndarray) -> np.ndarray:
    return np.fromiter(map(hash, ids), np.int64, len(ids)) if ids.dtype == object else ids


class Fitting:
    """Puts rows in the form that a shard stores, or refuses them as that shard would."""

    def __init__(self, found: Found, incoming: Incoming, lossy: bool) -> None:
        self._found, self._source, self._lossy = found, incoming.source, lossy
        self._types = incoming.fields.settled(found.fields)
        self._offsets = [placed.id_offset for placed in found.layout.placed]
        is_new = not any(info["rows"] + info["deleted_rows"] for info in found.infos)
        self.are_text = found.has_text_ids or (is_new and incoming.has_text_ids)
        if self.are_text and not incoming.has_ids:
            raise InvalidInput("this index has string ids; give an id for each new row")

    def fitted(self, block: Block, places: np.ndarray, number: int) -> Block:
        info, rows = self._found.infos[number], replace(block, fields=None)[places]
        if not isinstance(rows.points, Sets):
            check_width(self._found.shape, self._source, rows)
            if dtype := info["dtype"] or self._found.largest["dtype"]:
                rows.points = as_lossless(rows.points, dtype, rows, self._lossy)
        rows.ids = self._ids(rows, number)
        if block.fields is not None:
            if info["format_version"] == 1:
                raise InvalidInput(f"{info['path']} has format 1, without fields; compact it first")
            own = {name: kind for name, kind in info.get("fields", {}).items() if kind != "null"}
            table = block.fields.take(places)
            rows.fields = cast(table, self._types | own, self._lossy, rows.locate_fields)
        return portable(rows)

    def _ids(self, rows: Block, number: int) -> np.ndarray:
        assert rows.ids is not None
        info, offset = self._found.infos[number], self._offsets[number]
        is_unused = not (info["rows"] + info["deleted_rows"] or offset)
        if info["ids"] == "string" or (self.are_text and is_unused):
            return as_text(rows.ids)
        places, integers = integers_among(rows.ids)
        # Only an index whose other shards have strings takes 7 as "7".
        if rows.ids.dtype == object and not (self.are_text and len(places) == len(rows)):
            raise InvalidInput(
                f"{rows.locate(0)} has the string id {rows.ids[0]!r}, but this index has integer "
                "ids; give integers"
            )
        return integers - offset

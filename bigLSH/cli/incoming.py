"""Queries and ids from files, a batch at a time."""

import json
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bigLSH import checks
from bigLSH.cli import flags
from bigLSH.errors import InvalidInput
from bigLSH.evaluation import draw
from bigLSH.fields.names import chosen_names
from bigLSH.inputs import Reading, as_ids, open_source
from bigLSH.inputs.failures import explained
from bigLSH.inputs.files import File
from bigLSH.inputs.given_fields import field_names
from bigLSH.inputs.given_ids import open_ids
from bigLSH.inputs.ids import is_canonical_integer
from bigLSH.inputs.locations import Location, location
from bigLSH.inputs.paths import expand
from bigLSH.inputs.queries import check_dimension
from bigLSH.metrics import METRICS
from bigLSH.options import longest_text, query_reading
from bigLSH.sets import Points

_BLOCK_BYTES = 1 << 20
_BYTES_A_VALUE = 100  # of a stored text, which is copied several times on its way out


def as_paths(names: Sequence[str]) -> list[Location]:
    """Strings could be taken for the texts to index."""
    if not all(names):
        raise InvalidInput("a file name is empty; check the command's arguments")
    return list(map(location, names))


def files_of(args: Namespace) -> list[str]:
    """The files that a command's SOURCE stands for."""
    ids = getattr(args, "ids", None)
    found = expand(args.source, getattr(args, "format", None), ids or None)
    return list(map(str, found))


def ids_file(args: Namespace) -> Location | None:
    return None if args.ids is None else as_paths([args.ids])[0]


def require_ids(args: Namespace, or_else: str = "") -> None:
    if not args.named and args.ids is None:
        raise InvalidInput(
            f"no id was given; name some, or give a file of them as --ids FILE{or_else}"
        )


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def stored_fields(args: Namespace) -> Any:
    """--fields as `build` and `add` take it."""
    if "fields" not in args:
        return None
    return location(args.fields) if field_names(args.fields) is None else _names(args.fields)


def asked_fields(args: Namespace, info: dict[str, Any], default: Sequence[str] = ()) -> list[str]:
    names = _names(args.fields) if "fields" in args else default
    return chosen_names(names, info.get("fields", {}))


def values_a_row(info: dict[str, Any], names: list[str]) -> int:
    """How many values of a batch a row's id and these of its fields count for."""
    size = info.get("fields_bytes", 0) // max(1, info["rows"] + info["deleted_rows"])
    return 1 + len(names) + (size // _BYTES_A_VALUE if names else 0)


def filters(args: Namespace, info: dict[str, Any]) -> dict[str, Any]:
    files = flags.given(args, ["only", "exclude"])
    return flags.given(args, ["where"]) | {n: all_ids(args, info, f) for n, f in files.items()}


def id_lists(args: Namespace, info: dict[str, Any]) -> Iterator[np.ndarray]:
    """Those of --exclude-each. A line may also be an earlier answer, with its `ids`."""
    name = args.exclude_each
    with explained(name):
        for number, line in enumerate(File.at(as_paths([name])[0]).lines(None), 1):
            if not line.strip():
                continue
            try:
                listed = json.loads(line)
                listed = listed["ids"] if isinstance(listed, dict) else listed
                ids = as_ids(listed if isinstance(listed, list) else None)
            except (ValueError, TypeError, KeyError):
                raise InvalidInput(
                    f'{name}, line {number} is not a list of ids; write it like [3, 7] or ["a"]'
                ) from None
            yield _typed(ids, info, f"correct line {number} of {name}")


class Queries:
    """The query files of a command, read as the index or filter described by `info` takes them."""

    def __init__(self, args: Namespace, info: dict[str, Any]) -> None:
        kind, self._dim = METRICS[info["metric"]].kind, info.get("dim")
        given = flags.given(args, flags.QUERY_READING)
        if given.get("packed") and kind != "bits":
            raise InvalidInput(f"--packed is for Hamming rows, and this is {info['metric']}")
        self._to_unpack = kind == "bits" and not info.get("packed")
        if kind == "bits":
            given |= {"packed": given.get("packed") or not self._to_unpack, "index_bits": self._dim}
        given["longest_text"] = longest_text(vars(args))
        reading = replace(query_reading(info), **given)
        self._source = open_source(as_paths(args.queries), reading)
        self._name = args.queries[0]
        self.files, self.rows = self._source.files, self._source.rows

    def __iter__(self) -> Iterator[tuple[dict[str, np.ndarray], Points]]:
        """The columns that name some queries in the output, and those queries."""
        for block in self._source.blocks(_BLOCK_BYTES):
            if self._source.reading.kind == "bits":
                check_dimension(self._source, self._dim)
            labels = {"query": block.positions}
            if block.ids is not None:
                labels["query_id"] = block.ids
            yield labels, self._unpacked(block.points) if self._to_unpack else block.points

    def sample(self, count: int, seed: int) -> Points:
        """Drawn in one pass, so that the files may be any size."""
        rng = np.random.default_rng(checks.whole("seed", seed, 0, 2**64 - 1))
        numbered = ((labels["query"], points) for labels, points in self)
        if not len(drawn := draw(numbered, count, rng)[1]):
            raise InvalidInput(f"there is no query in {self._name}; give a file that has some")
        return drawn

    @property
    def count(self) -> int:
        """How many have been read so far."""
        return self._source.consumed

    def _unpacked(self, packed: Any) -> np.ndarray:
        bits = np.unpackbits(packed, axis=1, count=self._source.dim)
        return bits if bits[:, self._dim :].any() else bits[:, : self._dim]


def no_ids(info: dict[str, Any]) -> np.ndarray:
    return np.zeros(0, object if info["ids"] == "string" else np.int64)


def id_batches(
    args: Namespace, info: dict[str, Any], file: str | None, named: Sequence[str] = ()
) -> Iterator[np.ndarray]:
    """The ids named and then those in the file, as the kind that the index has."""
    if named:
        yield _typed(np.array(named, object), info, "give a file of ids as --ids FILE")
    if file is not None:
        reading = Reading(**flags.given(args, ["encoding"]))
        for batch in open_ids(as_paths([file])[0], reading, None).batches():
            yield _typed(as_ids(batch), info, f"{file} must hold one on each line")


def all_ids(
    args: Namespace, info: dict[str, Any], file: str | None, named: Sequence[str] = ()
) -> np.ndarray:
    return np.concatenate([no_ids(info), *id_batches(args, info, file, named)])


def _typed(ids: np.ndarray, info: dict[str, Any], remedy: str) -> np.ndarray:
    if info["ids"] == "string":
        return np.array(list(map(str, ids.tolist())), object)
    if ids.dtype != object:
        return ids
    for text in ids:
        if not is_canonical_integer(text.strip()):
            raise InvalidInput(f"this index has integer ids, and {text[:80]!r} is none; {remedy}")
    return np.array(list(map(int, ids)), np.int64)

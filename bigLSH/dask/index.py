"""The public functions and the ShardedIndex. They check arguments, ask the workers, and merge."""

import math
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from distributed import Client, default_client
from numpy.typing import ArrayLike

from bigLSH import checks, options
from bigLSH.dask import adaptive, answers, building, serving
from bigLSH.dask.cluster import Unreachable, call, named, workers_of
from bigLSH.dask.fields import common_fields, conformed
from bigLSH.dask.layout import Layout, builds_of, folders_of, locate, survey
from bigLSH.errors import InvalidInput, WrongType
from bigLSH.fields.conditions import Condition
from bigLSH.fields.names import chosen_names
from bigLSH.inputs import MAX_K, as_ids, as_queries, unpacked
from bigLSH.inputs.ids import as_id_lists
from bigLSH.options import BuildOptions, spelled_out
from bigLSH.results import PROMISES, Answers, Result
from bigLSH.sets import Points

MAX_SHARDS = 2048
_SUMMED = ("rows", "skipped_rows", "deleted_rows", "postings", "segments")


class QueryOptions(TypedDict, total=False):
    recall: float | None
    guarantee: bool | None
    where: Any
    only: ArrayLike | None
    exclude: ArrayLike | None
    exclude_each: Iterable[ArrayLike] | None
    fields: str | Iterable[str] | None
    threads: int | None
    timeout: float | None


@spelled_out
def build(
    source: Any,
    path: str | Path,
    *,
    client: Client | None = None,
    shards: int | None = None,
    ids: Any = None,
    fields: Any = None,
    overwrite: bool = False,
    **keywords: Unpack[BuildOptions],
) -> "ShardedIndex":
    """Build an index in `shards` parts, one for each worker by default, and open it.

    `source` is a Dask array, a zarr array or files that the workers can read. A relative `path`
    lies in each worker's data folder. The keywords are those of `bigLSH.build`, for each shard.
    """
    options.refuse_unknown(keywords, options.BUILD)
    client, path = _client(client), _path(path)
    if not (workers := workers_of(client)):
        raise Unreachable("the cluster has no workers; start some, or wait for them")
    if shards is None:
        shards = _interrupted_total(client, path) or len(workers)
    total = checks.whole("shards", shards, 1, MAX_SHARDS)
    building.build(client, source, path, total, ids, fields, overwrite, dict(keywords))
    index = ShardedIndex(path, client, keywords.get("threads"))
    adaptive.keep(client, f"building {path}", ())  # the open index keeps those that it needs
    return index


def open(
    path: str | Path, *, client: Client | None = None, threads: int | None = None
) -> "ShardedIndex":
    """Find the shards of `path` on the workers. Each worker uses its own threads by default."""
    return ShardedIndex(path, client, threads)


@dataclass
class _Found:
    layout: Layout
    infos: list[dict[str, Any]]  # by shard

    def __post_init__(self) -> None:
        self.reading = options.query_reading(self.infos[0])
        self.dim = max(self.infos, key=lambda info: info["rows"])["dim"]
        self.fields = common_fields({own["path"]: own.get("fields", {}) for own in self.infos})


class ShardedIndex:
    """Queried like an Index. It follows its shards to other workers, and follows rebuilds."""

    def __init__(
        self, path: str | Path, client: Client | None = None, threads: int | None = None
    ) -> None:
        self.path, self._client, self._threads = _path(path), _client(client), threads
        self._closed = False
        self._find()

    @spelled_out
    def search(
        self, q: Any, k: int = 10, *, c: float = 1.0, **terms: Unpack[QueryOptions]
    ) -> Result:
        """The k nearest rows. With `c`, each may be up to c times further than the true one."""
        k = checks.whole("k", k, 1, MAX_K)
        parts, single = self._ask("search", q, {"k": k, "c": c}, terms)
        merged = answers.nearest(parts, k)
        return merged.as_each()[0] if single else merged.as_batch()

    @spelled_out
    def within(
        self, q: Any, r: float | None = None, **terms: Unpack[QueryOptions]
    ) -> Result | list[Result]:
        """Every row within r, inclusive: a Result, or a list of them for a batch."""
        parts, single = self._ask("within", q, {"r": r}, terms)
        results = answers.everything(parts).as_each()
        return results[0] if single else results

    @spelled_out
    def near(
        self,
        q: Any,
        r: float | None = None,
        c: float | None = None,
        *,
        give_up: bool = True,
        **terms: Unpack[QueryOptions],
    ) -> Result | list[Result]:
        """One row within c * r, or none. Each shard has its own limit of 3L far candidates."""
        parts, single = self._ask("near", q, {"r": r, "c": c, "give_up": give_up}, terms)
        results = answers.any_hit(parts).as_each()
        return results[0] if single else results

    def info(self) -> dict[str, Any]:
        """Totals, the plan of the largest shard, and under `shards` what each says of itself."""
        found = self._find()
        infos, whole = found.infos, dict(max(found.infos, key=lambda info: info["rows"]))
        del whole["worker"], whole["path"]
        whole |= {"fields": found.fields, "fields_bytes": 0} if found.fields else {}
        for name in whole:
            if name in _SUMMED or name.endswith("_bytes"):
                whole[name] = sum(info.get(name, 0) for info in infos)
        return whole | {
            "promise": min((info["promise"] for info in infos), key=PROMISES.index),
            "ids": "string" if any(info["ids"] == "string" for info in infos) else "int64",
            "sources": list(dict.fromkeys(name for info in infos for name in info["sources"])),
            "build": found.layout.build.identity,
            "shards": infos,
        }

    def close(self) -> None:
        self._closed = True

    def __len__(self) -> int:
        return sum(info["rows"] for info in self._find().infos)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"bigLSH.dask.ShardedIndex({self.path!r}, shards={len(self._found.infos)})"

    def _find(self) -> _Found:
        layout = locate(self._client, self.path)
        found = _Found(layout, self._from_all(layout, serving.describe))
        self._found = found
        return found

    def _from_all(
        self, layout: Layout, function: Callable[..., Any], *common: Any, deadline: float = math.inf
    ) -> list[Any]:
        if self._closed:
            raise InvalidInput(f"{self.path} was closed; open it again")
        replies = call(self._client, function, layout.shares, self.path, *common, deadline=deadline)
        found = {number: own for reply in replies.values() for number, own in reply.items()}
        for worker, share in layout.shares.items():
            if lost := [
                placed.shard.number for placed in share if placed.shard.number not in found
            ]:
                raise Unreachable(
                    f"{worker} did not answer for {named(lost)} of {self.path}; check that worker"
                )
        return [found[number] for number in sorted(found)]

    def _ask(
        self, method: str, q: Any, keywords: dict[str, Any], given: QueryOptions
    ) -> tuple[list[Answers], bool]:
        options.refuse_unknown(given, frozenset(QueryOptions.__annotations__))
        terms: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        timeout = checks.number("timeout", terms.get("timeout", math.inf), 0, math.inf)
        deadline, found = time.monotonic() + timeout, self._found

        def checked(found: _Found) -> tuple[Points, bool, list[str]]:
            names = chosen_names(terms.get("fields", ()), found.fields)
            return *as_queries(q, found.reading, found.dim), names

        try:
            batch, single, names = checked(found)
        except InvalidInput:
            earlier, found = found, self._find()
            if earlier.layout.build == found.layout.build:
                raise
            batch, single, names = checked(found)
        question = serving.Question(
            method,
            _for_the_wire(batch, found),
            keywords | {name: terms.get(name) for name in ("recall", "guarantee")},
            {name: as_ids(terms[name]) for name in ("only", "exclude") if name in terms},
            terms.get("threads", self._threads),
            timeout,
            Condition.of(terms["where"]) if "where" in terms else None,
            fields=names,
        )
        if "exclude_each" in terms:
            question.exclude_each = as_id_lists(terms["exclude_each"], len(batch), single)
        try:
            return self._answers(found, question, deadline), single
        except Unreachable:
            if time.monotonic() > deadline:
                raise
        moved = self._find()
        if moved.reading != found.reading:
            raise InvalidInput(f"{self.path} was rebuilt for another kind of point; ask again")
        return self._answers(moved, question, deadline), single

    def _answers(self, found: _Found, question: serving.Question, deadline: float) -> list[Answers]:
        names = chosen_names(question.fields, found.fields)
        question.timeout = max(0.0, deadline - time.monotonic())
        if question.where:
            question.where = replace(question.where, elsewhere=tuple(found.fields.items()))
        parts = self._from_all(found.layout, serving.answer, question, deadline=deadline)
        for part in parts if names else ():
            part.fields = conformed(part.fields, len(part.ids), {n: found.fields[n] for n in names})
        return parts


def _for_the_wire(batch: Points, found: _Found) -> Points:
    """Checked queries in a form that a shard takes, and no wider than their values need."""
    if found.reading.kind != "vectors" or not isinstance(batch, np.ndarray):
        return unpacked(batch, found.reading, found.dim)
    with np.errstate(over="ignore"):
        narrow = batch.astype(np.float32)
    return narrow if np.array_equal(narrow, batch) else batch


def _client(client: Any) -> Client:
    try:
        client = default_client() if client is None else client
    except ValueError:
        raise InvalidInput("no Dask client is open; give client=distributed.Client(...)") from None
    if not isinstance(client, Client) or client.asynchronous:
        raise WrongType("client must be a synchronous client; give distributed.Client(address)")
    return client


def _path(path: Any) -> str:
    options.as_path("path", path)
    return os.fspath(path)


def _interrupted_total(client: Client, path: str) -> int | None:
    """A rerun cuts the source as the interrupted run did, however many workers are left."""
    holdings = survey(client, path)
    committed = {token for build in builds_of(holdings).values() for token in build.tokens}
    loose = [f.shard for _, f in folders_of(holdings) if f.shard and not f.build]
    return max((shard.total for shard in loose if shard.token not in committed), default=None)

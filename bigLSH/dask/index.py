"""The public functions and the ShardedIndex. They check arguments, ask the workers, and merge."""

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypedDict, Unpack

import numpy as np
from distributed import Client, default_client
from numpy.typing import ArrayLike

from bigLSH import checks, options
from bigLSH.dask import adaptive, answers, applying, building, changing, serving
from bigLSH.dask.cluster import Unreachable, workers_of
from bigLSH.dask.fields import conformed
from bigLSH.dask.finding import Finder, Found
from bigLSH.dask.held import Filter
from bigLSH.dask.incoming import Incoming
from bigLSH.dask.joining import Joining
from bigLSH.dask.layout import builds_of, folders_of, survey
from bigLSH.dask.splitting import file_names
from bigLSH.dask.spool import Spool
from bigLSH.dask.subset import ShardedSubset, as_filter, ids_in
from bigLSH.dataset.ids import as_text, integers_among, unknown_ids
from bigLSH.errors import InvalidInput, ReadOnly, WrongType
from bigLSH.extras import arrow
from bigLSH.fields.names import ALL_FIELDS, ID, chosen_names
from bigLSH.inputs import MAX_K, as_ids, as_queries, open_source, unpacked
from bigLSH.inputs.ids import as_id_lists
from bigLSH.options import AddOptions, BuildOptions, JobOptions, ReadingOptions, spelled_out
from bigLSH.results import PROMISES, Answers, Result, as_table
from bigLSH.sets import Points

if TYPE_CHECKING:
    import pyarrow

Rows = ArrayLike | ShardedSubset | None
MAX_SHARDS = 2048
_SUMMED = ("rows", "skipped_rows", "deleted_rows", "postings", "segments")
_NOTICES = ("compact_advice", "upkeep_owed", "upkeep_lacks")  # any shard's stands for the index


class _Terms(TypedDict, total=False):
    recall: float | None
    guarantee: bool | None
    where: Any
    only: Rows
    exclude: Rows
    threads: int | None


class QueryOptions(_Terms, total=False):
    exclude_each: Iterable[ArrayLike] | None
    fields: str | Iterable[str] | None
    timeout: float | None


class JoinOptions(_Terms, total=False):
    output: str | Path | None


class SourceOptions(JoinOptions, ReadingOptions, total=False):
    pass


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
    kept: Any = {name: own for name, own in keywords.items() if name in options.JOB}
    index = ShardedIndex(path, client=client, **kept)
    adaptive.keep(client, f"building {path}", ())  # the open index keeps those that it needs
    return index


@spelled_out
def open(
    path: str | Path,
    mode: Literal["r", "r+"] = "r+",
    *,
    client: Client | None = None,
    **keywords: Unpack[JobOptions],
) -> "ShardedIndex":
    """Find the shards of `path` on the workers; "r" refuses changes.

    `memory` and `threads` are for each worker, which uses its own threads by default.
    """
    return ShardedIndex(path, mode, client=client, **keywords)


def accept(path: str | Path, *, client: Client | None = None) -> None:
    """Take shards that were changed on their own as they now are, unless they share an id."""
    changing.accept(Finder(_client(client), _path(path)), options.DEFAULT_LOCK_TIMEOUT)


class ShardedIndex:
    """Used like an Index. It follows its shards to other workers, and follows rebuilds."""

    def __init__(
        self,
        path: str | Path,
        mode: str = "r+",
        *,
        client: Client | None = None,
        **keywords: Unpack[JobOptions],
    ) -> None:
        checks.choice("mode", mode, ("r", "r+"))
        options.refuse_unknown(keywords, options.JOB)
        self.path, self.mode, self._keywords = _path(path), mode, keywords
        self._finder = Finder(_client(client), self.path)
        self._finder.described(self._finder.layout)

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

    def select(self, where: Any = None, only: Rows = None, exclude: Rows = None) -> ShardedSubset:
        """Have each worker resolve a filter once, for `only=` or `exclude=`."""
        return ShardedSubset(self._finder, as_filter(self._finder, where, only, exclude))

    @spelled_out
    def pairs(self, r: float | None = None, **terms: Unpack[JoinOptions]) -> Any:
        """Blocks of (a, b, distance): each pair of ids within r, once.

        With `output`, the workers write Parquet files in that folder, and it returns their list.
        """
        return self._join(Joining.pairs, {"r": r}, terms)

    @spelled_out
    def neighbours(self, k: int = 10, **terms: Unpack[JoinOptions]) -> Any:
        """Blocks of (ids, neighbour ids, distances), or with `output` files, as from `pairs`."""
        return self._join(Joining.neighbours, {"k": checks.whole("k", k, 1, MAX_K)}, terms)

    @spelled_out
    def join(
        self,
        source: Any,
        r: float | None = None,
        *,
        ids: Any = None,
        **terms: Unpack[SourceOptions],
    ) -> Any:
        """Blocks of (source ids, index ids, distance), or with `output` files, as from `pairs`.

        `source` is another sharded index, its path, a subset of one, or what `build` takes.
        """
        options.refuse_unknown(terms, frozenset(SourceOptions.__annotations__))
        given, client = dict[str, Any](terms), self._finder.client
        reading = {name: given.pop(name) for name in options.READING & set(given)}
        if len(names := file_names(source)) == 1 and builds_of(survey(client, names[0])):
            source = ShardedIndex(names[0], "r", client=client)
        if not isinstance(source, ShardedIndex | ShardedSubset):
            how = self._finder.find().reading_for(self._keywords | reading)
            return self._join(lambda run: run.with_source(source, ids, how), {"r": r}, given)
        if ids is not None or reading:
            raise InvalidInput("an index has its own ids and format; leave out the reading options")
        other, chosen = source._finder, getattr(source, "_filter", Filter())
        if other.client is not client:
            raise InvalidInput(f"{other.path} has another client; open both with one")
        return self._join(lambda run: run.with_index(other, chosen), {"r": r}, given)

    def get(self, ids: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """The points with these ids, in order; one point for one id."""
        wanted = as_ids(ids)
        found, parts = self._finder.retried(
            lambda found, _: (found, self._finder.each(found.layout.shares, serving.get, wanted))
        )
        order = self._order(wanted, parts)
        held = [own for places, own in parts if len(places)]
        held = held or [parts[found.infos.index(found.largest)][1]]
        if isinstance(held[0], list):
            sets = [own for part in held for own in part]
            points: Any = [sets[place] for place in order]
        else:
            points = np.concatenate(held)[order]
        return points[0] if np.isscalar(ids) else points

    def read(self, ids: Rows, fields: str | Iterable[str] | None = None) -> "pyarrow.Table":
        """The `id` and the fields, by default all, of the rows with these ids, in order."""
        wanted, asked = ids_in(ids), _kept(ALL_FIELDS if fields is None else fields)

        def attempt(found: Found, _: Filter) -> Any:
            types = {name: found.fields[name] for name in chosen_names(asked, found.fields)}
            parts = self._finder.each(found.layout.shares, serving.read, wanted, list(types))
            order = self._order(wanted, parts)
            tables = [conformed(table, len(places), types) for places, table in parts]
            own = as_text(wanted) if found.has_text_ids else integers_among(wanted)[1]
            return as_table({ID: own}, arrow().concat_tables(tables).take(order) if types else None)

        return self._finder.retried(attempt)

    @spelled_out
    def add(
        self,
        source: Any,
        ids: Any = None,
        *,
        fields: Any = None,
        on_ids: Callable[[np.ndarray], object] | None = None,
        **keywords: Unpack[AddOptions],
    ) -> Any:
        """Add rows, in one commit on each shard that gets some, and return their ids.

        If it fails part-way, the same call finishes it. `on_ids` is as for one index.
        """
        return self._add(source, ids, fields, None, on_ids, keywords)

    @spelled_out
    def upsert(
        self,
        source: Any,
        ids: Any = None,
        delete: ArrayLike = (),
        *,
        fields: Any = None,
        on_ids: Callable[[np.ndarray], object] | None = None,
        **keywords: Unpack[AddOptions],
    ) -> Any:
        """Remove the ids in `delete`, and add rows in place of any with their ids."""
        return self._add(source, ids, fields, as_ids(delete), on_ids, keywords)

    def delete(self, ids: Rows = None, *, where: Any = None) -> int:
        """Remove rows, in one commit on each shard, and return how many existed."""
        if ids is None and (where is None or (isinstance(where, Mapping) and not where)):
            raise InvalidInput("nothing says what to delete; give ids, or a condition as where=")
        chosen = as_filter(self._finder, where, ids)
        with self._writing({}) as writer:
            return writer.apply(applying.Delete(chosen))

    @spelled_out
    def compact(self, **keywords: Unpack[JobOptions]) -> None:
        """Compact every shard. This also mends damaged tables, and upgrades format 1."""
        options.refuse_unknown(keywords, options.JOB)
        with self._writing(keywords) as writer:
            writer.apply(applying.compact)

    def info(self) -> dict[str, Any]:
        """Totals, the plan of the largest shard, and under `shards` what each says of itself."""
        found = self._finder.find()
        infos, whole = found.infos, dict(found.largest)
        del whole["worker"], whole["path"]
        whole |= {"fields": found.fields, "fields_bytes": 0} if found.fields else {}
        for name in whole:
            if name in _SUMMED or name.endswith("_bytes"):
                whole[name] = sum(info.get(name, 0) for info in infos)
            elif name in _NOTICES:
                whole[name] = next((info[name] for info in infos if info[name]), whole[name])
        return whole | {
            "format_version": min(info["format_version"] for info in infos),
            "promise": min((info["promise"] for info in infos), key=PROMISES.index),
            "ids": "string" if found.has_text_ids else "int64",
            "sources": list(dict.fromkeys(name for info in infos for name in info["sources"])),
            "build": found.layout.build.identity,
            "shards": infos,
        }

    def close(self) -> None:
        self._finder.is_closed = True

    def __len__(self) -> int:
        return sum(info["rows"] for info in self._finder.find().infos)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"bigLSH.dask.ShardedIndex({self.path!r}, shards={len(self._finder.found.infos)})"

    def _join(self, start: Callable[[Joining], None], own: dict[str, Any], terms: Any) -> Any:
        options.refuse_unknown(terms, frozenset(JoinOptions.__annotations__))
        output = None if terms.get("output") is None else _path(terms["output"], "output")
        chosen = as_filter(self._finder, *map(terms.get, ("where", "only", "exclude")))
        own |= {name: terms.get(name) for name in ("recall", "guarantee")}
        threads = {} if terms.get("threads") is None else {"threads": terms["threads"]}
        keywords, _ = self._job({"progress": None} | self._keywords | threads)

        def steps() -> Iterator[Any]:
            with closing(Joining(self._finder, own, chosen, keywords, output)) as run:
                start(run)
                yield
                yield from run.blocks() if output is None else run.published()

        # The work is done now. A generator that has begun also cleans up if it is dropped.
        next(results := steps())
        return results if output is None else list(results)

    def _order(self, ids: np.ndarray, parts: list[tuple[np.ndarray, Any]]) -> np.ndarray:
        """Where each id's row is among the shards' replies, laid end to end."""
        places, order = np.concatenate([own for own, _ in parts]), np.full(len(ids), -1)
        order[places] = np.arange(len(places))
        if missing := ids[order < 0].tolist():
            raise unknown_ids(self.path, missing)
        return order

    def _job(self, keywords: Any) -> tuple[dict[str, Any], Any]:
        """The keywords for each worker, and what they mean here."""
        given = {"progress": False, **self._keywords, **keywords}
        given = {name: given[name] for name in given.keys() & options.JOB}
        return given, options.job_from(given)

    def _writing(self, keywords: Any) -> AbstractContextManager[changing.Writer]:
        if self.mode != "r+":
            raise ReadOnly(f"{self.path} is open for reading; open it with mode='r+'")
        given, job = self._job(keywords)
        return changing.writing(self._finder, given, job.lock_timeout)

    def _add(
        self, source: Any, ids: Any, fields: Any, delete: Any, on_ids: Any, keywords: Any
    ) -> np.ndarray | int:
        options.refuse_unknown(keywords, options.ADD)
        if on_ids is not None and not callable(on_ids):
            raise WrongType(f"on_ids must be a function, not {type(on_ids).__name__}")
        given, job = self._job(keywords)
        with self._writing(keywords) as writer, closing(Spool(job.scratch)) as spool:
            reading = writer.found.reading_for(given | keywords)
            reading = replace(reading, known_fields=tuple(writer.found.fields))
            rows = Incoming(open_source(source, reading, ids, fields=fields), spool)
            with job.progress.phase("reading", rows.source.rows) as advance:
                for block in rows.source.blocks(job.budget.block_bytes):
                    if delete is not None and block.ids is None:
                        raise InvalidInput(
                            "upsert needs the id of each row; give ids (--ids or --id-column)"
                        )
                    rows.take(block)
                    advance(len(block))
            rows.refuse_repeats()
            with job.progress.phase("sending", rows.rows) as advance:
                first_id = writer.upsert(rows, delete, keywords.get("lossy", False), advance)
            are_text = writer.found.has_text_ids or rows.has_text_ids
            new_ids = map(as_text if are_text else np.asarray, rows.id_blocks(first_id))
            if on_ids is None:
                return np.concatenate([np.zeros(0, object if are_text else np.int64), *new_ids])
            for own in new_ids:
                on_ids(own)
            return rows.rows

    def _ask(
        self, method: str, q: Any, keywords: dict[str, Any], given: QueryOptions
    ) -> tuple[list[Answers], bool]:
        options.refuse_unknown(given, frozenset(QueryOptions.__annotations__))
        terms: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        timeout = checks.number("timeout", terms.get("timeout", math.inf), 0, math.inf)
        deadline, finder = time.monotonic() + timeout, self._finder
        asked = _kept(terms.get("fields", ()))
        read_by, batch, single = finder.retried(
            lambda found, _: (found, *as_queries(q, found.reading, found.dim))
        )
        question = serving.Question(
            method,
            _for_the_wire(batch, read_by),
            keywords | {name: terms.get(name) for name in ("recall", "guarantee")},
            terms.get("threads", self._keywords.get("threads")),
        )
        if "exclude_each" in terms:
            question.exclude_each = as_id_lists(terms["exclude_each"], len(batch), single)

        def attempt(found: Found, chosen: Filter) -> list[Answers]:
            if found.reading != read_by.reading:
                raise InvalidInput(f"{self.path} was rebuilt for another kind of point; ask again")
            types = {name: found.fields[name] for name in chosen_names(asked, found.fields)}
            question.fields, question.timeout = list(types), max(0.0, deadline - time.monotonic())
            shares = found.layout.shares
            parts = finder.ask(shares, serving.answer, question, chosen, deadline=deadline)
            for part in parts if types else ():
                part.fields = conformed(part.fields, len(part.ids), types)
            return parts

        chosen = as_filter(finder, *map(terms.get, ("where", "only", "exclude")))
        return finder.retried(attempt, chosen, deadline), single


def _kept(names: Any) -> Any:
    """For more than one attempt."""
    return list(names) if isinstance(names, Iterator) else names


def _for_the_wire(batch: Points, found: Found) -> Points:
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


def _path(path: Any, name: str = "path") -> str:
    options.as_path(name, path)
    return os.fspath(path)


def _interrupted_total(client: Client, path: str) -> int | None:
    """A rerun cuts the source as the interrupted run did, however many workers are left."""
    holdings = survey(client, path)
    committed = {token for build in builds_of(holdings).values() for token in build.tokens}
    loose = [f.shard for _, f in folders_of(holdings) if f.shard and not f.build]
    return max((shard.total for shard in loose if shard.token not in committed), default=None)

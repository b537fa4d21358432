"""The public functions and the Index. They check arguments, and leave the work to the flows."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from bigLSH import checks, info, options
from bigLSH.building import build as building
from bigLSH.building import changes, estimate, upkeep
from bigLSH.building.job import Job
from bigLSH.errors import InvalidInput, NotEnoughMemory, ReadOnly, UnknownId, WrongType
from bigLSH.inputs import MAX_K, Reading, as_ids, as_queries, open_source
from bigLSH.resources import format_size, memory_cap, thread_count
from bigLSH.results import Result
from bigLSH.searching import joins, queries
from bigLSH.searching.engine import NEVER, now
from bigLSH.searching.reader import Reader
from bigLSH.searching.view import View
from bigLSH.sets import Points, Sets
from bigLSH.settings import Settings
from bigLSH.store import columns
from bigLSH.store.manifest import Manifest
from bigLSH.store.snapshot import load_latest

_BUILD_OPTIONS = options.SETTINGS | options.READING | options.JOB
_ITEMS_BYTES = 8 << 20
_OnIds = Callable[[np.ndarray], object] | None


def build(
    source: Any, path: str | Path, *, ids: Any = None, overwrite: bool = False, **keywords: Any
) -> "Index":
    """Build an index in the folder `path`, and open it for reading.

    `source` is an array, a path, a list of paths or an iterable of blocks. The usual keywords are
    `metric`, `recall`, `guarantee`, `radius`, `c` and `memory`; docs/api.md lists them all.
    """
    options.refuse_unknown(keywords, _BUILD_OPTIONS)
    settings, job = options.settings_from(keywords), options.job_from(keywords)
    folder, reading = options.as_path("path", path), options.reading_from(settings, keywords)
    opened = open_source(source, reading, ids)
    building.build(opened, folder, settings, repr(reading), job, overwrite)
    return Index(folder, memory=job.memory, threads=job.cores)


def plan(source: Any, *, ids: Any = None, **keywords: Any) -> dict[str, Any]:
    """What `build` would make of these arguments, with disk, memory and time. Writes nothing."""
    options.refuse_unknown(keywords, _BUILD_OPTIONS)
    settings, job = options.settings_from(keywords), options.job_from(keywords)
    opened = open_source(source, options.reading_from(settings, keywords), ids)
    return estimate.estimate(opened, settings, job)


def open(path: str | Path, mode: Literal["r", "r+"] = "r", **keywords: Any) -> "Index":
    """Open an index; "r+" allows changes. Keywords: memory, threads, lock_timeout, progress."""
    return Index(path, mode, **keywords)


class Index:
    """An open index. Each call sees the last commit. Threads and forked children may share it."""

    def __init__(self, path: str | Path, mode: str = "r", **keywords: Any) -> None:
        checks.choice("mode", mode, ("r", "r+"))
        options.refuse_unknown(keywords, options.JOB)
        self.path, self.mode, self._keywords = options.as_path("path", path), mode, keywords
        self._memory = memory_cap(keywords.get("memory"))
        self._threads = thread_count(keywords.get("threads"))
        self._open_reader: Reader | None = Reader(self.path)
        self._query_reading: tuple[Manifest | None, Reading] = None, Reading()

    def search(
        self,
        q: Any,
        k: int = 10,
        *,
        c: float = 1.0,
        recall: float | None = None,
        only: Any = None,
        exclude: Any = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> Result:
        """The k nearest rows. With `c`, each may be up to c times further than the true one."""
        terms = self._terms(recall, only, exclude, threads, timeout)
        view, batch, single = self._prepare(q)
        k, c = checks.whole("k", k, 1, MAX_K), checks.number("c", c, 1)
        try:
            return queries.search(view, batch, single, k, c, terms)
        except MemoryError:
            size = format_size(16 * k * len(batch))
            raise NotEnoughMemory(f"the answer takes {size}; ask in smaller batches") from None

    def within(
        self,
        q: Any,
        r: float | None = None,
        *,
        recall: float | None = None,
        only: Any = None,
        exclude: Any = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Every row within r, inclusive: a Result, or a list of them for a batch."""
        terms = self._terms(recall, only, exclude, threads, timeout)
        view, batch, single = self._prepare(q)
        results = queries.within(view, batch, _radius(view, r), terms)
        return results[0] if single else results

    def near(
        self,
        q: Any,
        r: float | None = None,
        c: float | None = None,
        *,
        give_up: bool = True,
        recall: float | None = None,
        only: Any = None,
        exclude: Any = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> Any:
        """One row within c * r, or none. If a row lies within r, none is unlikely.

        Returns a Result, or a list of them for a batch.
        """
        terms = self._terms(recall, only, exclude, threads, timeout)
        view, batch, single = self._prepare(q)
        c = view.settings.c if c is None else checks.number("c", c, 1)
        results = queries.near(view, batch, _radius(view, r), c, give_up, terms)
        return results[0] if single else results

    def pairs(
        self, r: float | None = None, *, recall: float | None = None, threads: int | None = None
    ) -> Iterator[joins.Pairs]:
        """Blocks of (a, b, distance): each pair of ids within r, once, the earlier row first."""
        return joins.pairs(self._join(r, recall, threads))

    def groups(
        self, r: float | None = None, *, recall: float | None = None, threads: int | None = None
    ) -> Iterator[joins.Groups]:
        """Blocks of (ids, group, keep, distance), in row order.

        A row is dropped only if it lies within r of an earlier row that is kept, whose id is its
        group. A kept row is its own group, at distance 0.
        """
        scratch = self._keywords.get("scratch")
        folder = self.path.parent if scratch is None else options.as_path("scratch", scratch)
        return joins.Dedup(self._join(r, recall, threads), folder).groups()

    def add(
        self,
        source: Any,
        ids: Any = None,
        *,
        lossy: bool = False,
        on_ids: _OnIds = None,
        **keywords: Any,
    ) -> Any:
        """Add rows in one durable commit, and return their ids.

        With `on_ids`, pass it the ids in blocks after the commit, and return their number.
        """
        return self._add(source, ids, None, lossy, on_ids, keywords)

    def upsert(
        self,
        source: Any,
        ids: Any = None,
        delete: Any = (),
        *,
        lossy: bool = False,
        on_ids: _OnIds = None,
        **keywords: Any,
    ) -> Any:
        """Remove the ids in `delete`, and add rows in place of any with their ids: one commit."""
        return self._add(source, ids, as_ids(delete), lossy, on_ids, keywords)

    def delete(self, ids: Any) -> int:
        """Remove rows in one durable commit, and return how many existed."""
        return changes.delete(self.path, as_ids(ids), self._job({}))

    def compact(self, **keywords: Any) -> None:
        """Write the live rows afresh, with a new plan. This also mends damaged tables."""
        options.refuse_unknown(keywords, options.JOB)
        changes.compact(self.path, self._job(keywords))
        self._reader.manifest()  # lets go of the old files, which frees their space

    def get(self, ids: Any) -> Any:
        """The points with these ids, in order; one point for one id."""
        view, wanted = self._reader.view(), as_ids(ids)
        places, found = view.ids.find(wanted)
        rows = np.full(len(wanted), -1)
        rows[places] = found
        if (rows < 0).any():
            missing = wanted[rows < 0].tolist()
            others = f" (nor {len(missing) - 1:,} more of those given)" if missing[1:] else ""
            raise UnknownId(f"{self.path} has no row with the id {missing[0]!r}{others}")
        points = _as_given(view, view.take(rows))
        return points[0] if np.isscalar(ids) else points

    def items(self) -> Iterator[tuple[np.ndarray, Any]]:
        """The live (ids, points) of one commit, in blocks, in row order."""
        view = self._reader.view()
        blocks = view.live_blocks(min(_ITEMS_BYTES, self._memory // 32))
        return ((view.ids.of(rows), _as_given(view, points)) for rows, points in blocks)

    @property
    def points(self) -> Any:
        """The stored points as a read-only zarr.Array. Positions are not ids."""
        if "points" not in self._reader.manifest().columns:
            raise InvalidInput(f"{self.path} has never held a point; add some first")
        return load_latest(
            self.path, lambda commit: columns.as_zarr(self.path, commit.manifest.columns["points"])
        )

    def info(self) -> dict[str, Any]:
        return info.describe(self._reader.manifest())

    def verify(self) -> dict[str, int]:
        """Check every stored byte against its checksum. Raises on damage."""
        return upkeep.verify(self._reader.folder)

    def backup(self, path: str | Path) -> None:
        """Copy one commit to a new folder, checking it on the way. Writers may go on meanwhile."""
        upkeep.backup(self._reader.folder, options.as_path("path", path))

    def close(self) -> None:
        self._open_reader = None

    def __len__(self) -> int:
        return self._reader.manifest().live_rows

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Index, **self._keywords), (str(self._reader.folder), self.mode)

    def __repr__(self) -> str:
        return f"bigLSH.Index({str(self.path)!r}, mode={self.mode!r})"

    @property
    def _reader(self) -> Reader:
        reader = self._open_reader
        if reader is None:
            raise InvalidInput(f"{self.path} was closed; open it again")
        return reader

    def _prepare(self, q: Any) -> tuple[View, Points, bool]:
        view = self._reader.view()
        manifest, reading = self._query_reading
        if manifest is not view.manifest:
            reading, names = options.reading_from(view.settings, {}), view.manifest.coordinates
            reading = replace(reading, role="queries", coordinates=tuple(names))
            self._query_reading = view.manifest, reading
        return view, *as_queries(q, reading, view.manifest.dim)

    def _terms(
        self, recall: Any, only: Any, exclude: Any, threads: Any, timeout: Any
    ) -> queries.Terms:
        deadline = NEVER
        if timeout is not None:
            deadline = now() + int(1e9 * min(checks.number("timeout", timeout, 0, math.inf), 1e9))
        return queries.Terms(
            None if recall is None else checks.recall(recall),
            None if only is None else as_ids(only),
            None if exclude is None else as_ids(exclude),
            self._threads if threads is None else checks.whole("threads", threads, 1, 4096),
            deadline,
        )

    def _join(self, r: Any, recall: Any, threads: Any) -> joins.Join:
        terms, view = self._terms(recall, None, None, threads, None), self._reader.view()
        recall = terms.recall or view.settings.recall
        return joins.Join(view, _radius(view, r), recall, terms.threads, self._memory)

    def _job(self, keywords: dict[str, Any]) -> Job:
        if self.mode != "r+":
            raise ReadOnly(f"{self._reader.folder} is open for reading; open it with mode='r+'")
        self._reader.manifest()
        return options.job_from({"progress": False} | self._keywords | keywords)

    def _add(
        self, source: Any, ids: Any, delete: Any, lossy: bool, on_ids: _OnIds, keywords: Any
    ) -> np.ndarray | int:
        options.refuse_unknown(keywords, (options.READING | options.JOB) - {"shingle"})
        if on_ids is not None and not callable(on_ids):
            raise WrongType(f"on_ids must be a function, not {type(on_ids).__name__}")
        job, manifest = self._job(keywords), self._reader.manifest()
        settings = Settings(**manifest.settings)
        reading = options.reading_from(settings, keywords)
        opened = open_source(source, replace(reading, coordinates=tuple(manifest.coordinates)), ids)
        return changes.add(self.path, opened, settings.metric, job, lossy, delete, on_ids)


def _radius(view: View, r: Any) -> float:
    if r is not None:
        return checks.number("r", r, 0)
    if view.settings.radius is None:
        raise InvalidInput("this index was built without a radius; give r= (-r)")
    return view.settings.radius


def _as_given(view: View, points: Points) -> Any:
    """Stored points in the form that the index takes them in."""
    if isinstance(points, Sets):
        return np.split(points.values, points.offsets[1:-1]) if len(points) else []
    if view.metric.kind == "bits" and not view.settings.packed:
        return np.unpackbits(points.astype(np.uint8), axis=1, count=view.manifest.dim)
    return points

"""The public functions and the Index. They check arguments, and leave the work to the flows."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, Unpack, overload

import numpy as np
from numpy.typing import ArrayLike

from bigLSH import checks, info, options, warming
from bigLSH.errors import InvalidInput, NotEnoughMemory, ReadOnly, WrongType
from bigLSH.families.learned.trials import MOST_GIVEN
from bigLSH.fields.names import ALL_FIELDS, ID, chosen_names
from bigLSH.inputs import Reading, as_ids, as_queries, open_source, unpacked
from bigLSH.inputs.opening import named_paths
from bigLSH.kernels.request import ALL, ANY
from bigLSH.lazy import lazy
from bigLSH.memory import LEAST_MEMORY, Budget
from bigLSH.options import AddOptions, BuildOptions, JobOptions, ReadingOptions, spelled_out
from bigLSH.progress import Progress
from bigLSH.resources import DEFAULT_MEMORY, format_size, memory_cap, parse_size, thread_count
from bigLSH.results import Result, as_table
from bigLSH.searching import dedup, engine, other_side
from bigLSH.searching.asking import Asking, deadline_of, radius_of, search_terms
from bigLSH.searching.join import Pairs, across, pairs
from bigLSH.searching.narrowing import Subset
from bigLSH.searching.neighbours import Neighbours, neighbours
from bigLSH.searching.queries import plan_near, plan_search
from bigLSH.searching.reader import PinnedReader, Reader
from bigLSH.searching.view import View
from bigLSH.sets import Points, Sets
from bigLSH.settings import Settings, factor, require_duplicates
from bigLSH.store import columns
from bigLSH.store.manifest import MARKER, Manifest
from bigLSH.store.snapshot import load_latest
from bigLSH.writing import backup as backups
from bigLSH.writing import build as building
from bigLSH.writing import changes, estimate, updating, verify
from bigLSH.writing.job import Job

if TYPE_CHECKING:
    import pyarrow
    import zarr

_query_terms = attrgetter("settings", "coordinates")
_OnIds = Callable[[np.ndarray], object]
Where: TypeAlias = "str | Mapping[str, Any] | pyarrow.compute.Expression | None"
Rows: TypeAlias = ArrayLike | Subset | None
Names: TypeAlias = str | Iterable[str] | None


@spelled_out
def build(
    source: Any,
    path: str | Path,
    *,
    ids: Any = None,
    fields: Any = None,
    overwrite: bool = False,
    **keywords: Unpack[BuildOptions],
) -> "Index":
    """Build an index in the folder `path`, and open it for reading.

    `source` is an array, a path, a list of paths or an iterable of blocks. The usual keywords are
    `metric`, `recall`, `guarantee`, `radius`, `c` and `memory`; docs/api.md lists them all.
    `fields` names columns to store beside the points, or is a table with a row for each.
    """
    options.refuse_unknown(keywords, options.BUILD)
    settings, job = options.settings_from(keywords), options.job_from(keywords)
    folder, reading = options.as_path("path", path), options.reading_from(settings, keywords)
    opened = open_source(source, reading, ids, fields=fields)
    building.build(opened, folder, settings, repr(opened.reading), job, overwrite)
    kept: Any = {name: keywords.get(name) for name in ("progress", "scratch")}
    return Index(folder, memory=job.budget.memory, threads=job.cores, **kept)


@spelled_out
def plan(
    source: Any, *, ids: Any = None, fields: Any = None, **keywords: Unpack[BuildOptions]
) -> dict[str, Any]:
    """What `build` would make of these arguments, with disk, memory and time. Writes nothing."""
    options.refuse_unknown(keywords, options.BUILD)
    settings, job = options.settings_from(keywords), options.job_from(keywords)
    opened = open_source(source, options.reading_from(settings, keywords), ids, fields=fields)
    return estimate.estimate(opened, settings, job)


@spelled_out
def open(
    path: str | Path, mode: Literal["r", "r+"] = "r", **keywords: Unpack[JobOptions]
) -> "Index":
    """Open an index; "r+" allows changes."""
    return Index(path, mode, **keywords)


def restore(
    backup: str | Path, path: str | Path, *, lock_timeout: float = options.DEFAULT_LOCK_TIMEOUT
) -> None:
    """Put a checked copy of `backup` in place of the index at `path`, in one commit.

    Open readers follow. The index may be damaged or missing.
    """
    folders = options.as_path("backup", backup), options.as_path("path", path)
    backups.restore(*folders, checks.number("lock_timeout", lock_timeout, 0, math.inf))


class Index:
    """An open index. Each call sees the last commit. Threads and forked children may share it."""

    MOST_CALIBRATION_QUERIES = MOST_GIVEN  # that one call of `calibrate` keeps

    def __init__(self, path: str | Path, mode: str = "r", **keywords: Unpack[JobOptions]) -> None:
        checks.choice("mode", mode, ("r", "r+"))
        options.refuse_unknown(keywords, options.JOB)
        self.path, self.mode, self._keywords = options.as_path("path", path), mode, keywords
        self._memory = parse_size(keywords.get("memory") or DEFAULT_MEMORY)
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
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        exclude_each: Iterable[ArrayLike] | None = None,
        fields: Names = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> Result:
        """The k nearest rows. With `c`, each may be up to c times further than the true one."""
        is_plain = where is only is exclude is exclude_each is fields is timeout is None
        if is_plain and type(q) is np.ndarray and q.ndim == 1:
            found = self._asking.alone(self._reader.view(), q, k, c, recall, guarantee, threads)
            if found is not None:
                return found
        deadline = deadline_of(timeout)
        view, batch, single = self._prepare(q)
        terms = search_terms(view, k, c, recall, guarantee, threads)
        asked = where, only, exclude, exclude_each, fields
        try:
            return self._asking.ask(view, batch, single, plan_search, terms, deadline, asked)
        except MemoryError:
            size = format_size(16 * terms[1] * len(batch))
            raise NotEnoughMemory(f"the answer takes {size}; ask in smaller batches") from None

    def within(
        self,
        q: Any,
        r: float | None = None,
        *,
        recall: float | None = None,
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        exclude_each: Iterable[ArrayLike] | None = None,
        fields: Names = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> Result | list[Result]:
        """Every row within r, inclusive: a Result, or a list of them for a batch."""
        deadline = deadline_of(timeout)
        view, batch, single = self._prepare(q)
        terms = ALL, 1, radius_of(view, r), 1.0, recall, guarantee, threads
        asked = where, only, exclude, exclude_each, fields
        return self._asking.ask(view, batch, single, engine.plan, terms, deadline, asked)

    def near(
        self,
        q: Any,
        r: float | None = None,
        c: float | None = None,
        *,
        give_up: bool = True,
        recall: float | None = None,
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        exclude_each: Iterable[ArrayLike] | None = None,
        fields: Names = None,
        threads: int | None = None,
        timeout: float | None = None,
    ) -> Result | list[Result]:
        """One row within c * r, or none. If a row lies within r, none is unlikely.

        Returns a Result, or a list of them for a batch.
        """
        deadline = deadline_of(timeout)
        view, batch, single = self._prepare(q)
        r, c = radius_of(view, r), factor(view.settings.metric, c, view.settings.c)
        terms = ANY, 1, c * r, c, recall, guarantee, threads, r, bool(give_up), recall is None
        asked = where, only, exclude, exclude_each, fields
        return self._asking.ask(view, batch, single, plan_near, terms, deadline, asked)

    def select(self, where: Where = None, only: Rows = None, exclude: Rows = None) -> Subset:
        """Resolve a filter once, for `only=` or `exclude=`. It follows later commits."""
        return Subset(self, self._asking.narrowing, where, only, exclude)

    def pairs(
        self,
        r: float | None = None,
        *,
        recall: float | None = None,
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        threads: int | None = None,
    ) -> Iterator[Pairs]:
        """Blocks of (a, b, distance): each pair of ids within r, once, the earlier row first."""
        terms = r, recall, guarantee, threads, where, only, exclude
        return pairs(self._asking.join(self._reader.view(), *terms))

    def neighbours(
        self,
        k: int = 10,
        *,
        recall: float | None = None,
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        threads: int | None = None,
    ) -> Iterator[Neighbours]:
        """Blocks of (ids, neighbour ids, distances): each row's k nearest others, nearest first."""
        view = self._reader.view()
        terms = search_terms(view, k, 1.0, recall, guarantee, threads)
        return neighbours(self._asking.for_every_row(view, terms, where, only, exclude))

    @spelled_out
    def join(
        self,
        source: Any,
        r: float | None = None,
        *,
        ids: Any = None,
        recall: float | None = None,
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        threads: int | None = None,
        **keywords: Unpack[ReadingOptions],
    ) -> Iterator[Pairs]:
        """Blocks of (source ids, index ids, distance): each pair within r between the two.

        `source` is read as `add` reads it. It may also be an index, or a Subset of one.
        """
        options.refuse_unknown(keywords, options.READING)
        view = self._reader.view()
        own = self._asking.join(view, r, recall, guarantee, threads, where, only, exclude)
        reading = options.reading_from(view.settings, {"memory": self._memory, **keywords})
        reading = replace(reading, coordinates=tuple(view.manifest.coordinates))
        paths = named_paths(source, reading)
        if len(paths) == 1 and os.path.isfile(Path(str(paths[0]), MARKER).expanduser()):
            source = Index(str(paths[0]))  # its points alone have no ids, and some are deleted
        if not isinstance(source, Index | Subset):
            return across(own, *other_side.of_source(own, open_source(source, reading, ids)))
        if ids is not None or keywords:
            raise InvalidInput("an index has its own ids and format; leave out the reading options")
        if isinstance(source, Subset):
            return across(own, *other_side.of_index(own, *source.resolved()))
        other = source._reader.view()
        return across(own, *other_side.of_index(own, other, other.everything))

    def groups(
        self,
        r: float | None = None,
        *,
        recall: float | None = None,
        guarantee: bool | None = None,
        where: Where = None,
        only: Rows = None,
        exclude: Rows = None,
        threads: int | None = None,
    ) -> Iterator[dedup.Groups]:
        """Blocks of (ids, group, keep, distance), in row order.

        A row is dropped only if it lies within r of an earlier row that is kept, whose id is its
        group. A kept row is its own group, at distance 0.
        """
        require_duplicates(self._reader.manifest().settings["metric"])
        terms = r, recall, guarantee, threads, where, only, exclude
        return dedup.Dedup(self._asking.join(self._reader.view(), *terms)).groups()

    @overload
    def add(
        self,
        source: Any,
        ids: Any = None,
        *,
        fields: Any = None,
        unless_within: float | None = None,
        on_ids: None = None,
        **keywords: Unpack[AddOptions],
    ) -> np.ndarray: ...

    @overload
    def add(
        self,
        source: Any,
        ids: Any = None,
        *,
        fields: Any = None,
        unless_within: float | None = None,
        on_ids: _OnIds,
        **keywords: Unpack[AddOptions],
    ) -> int: ...

    @spelled_out
    def add(
        self,
        source: Any,
        ids: Any = None,
        *,
        fields: Any = None,
        unless_within: float | None = None,
        on_ids: _OnIds | None = None,
        **keywords: Unpack[AddOptions],
    ) -> np.ndarray | int:
        """Add rows in one durable commit, and return their ids.

        With `on_ids`, pass it the ids in blocks after the commit, and return their number.
        `unless_within` leaves out each row that near to a stored one, or to an earlier new one.
        """
        return self._add(source, ids, fields, None, on_ids, keywords, unless_within)

    @overload
    def upsert(
        self,
        source: Any,
        ids: Any = None,
        delete: ArrayLike = (),
        *,
        fields: Any = None,
        on_ids: None = None,
        **keywords: Unpack[AddOptions],
    ) -> np.ndarray: ...

    @overload
    def upsert(
        self,
        source: Any,
        ids: Any = None,
        delete: ArrayLike = (),
        *,
        fields: Any = None,
        on_ids: _OnIds,
        **keywords: Unpack[AddOptions],
    ) -> int: ...

    @spelled_out
    def upsert(
        self,
        source: Any,
        ids: Any = None,
        delete: ArrayLike = (),
        *,
        fields: Any = None,
        on_ids: _OnIds | None = None,
        **keywords: Unpack[AddOptions],
    ) -> np.ndarray | int:
        """Remove the ids in `delete`, and add rows in place of any with their ids: one commit."""
        return self._add(source, ids, fields, as_ids(delete), on_ids, keywords)

    def update(self, ids: Rows, fields: Any, *, id_column: str = ID, lossy: bool = False) -> int:
        """Set some fields of stored rows in one durable commit, and return how many rows.

        `fields` has a row for each id. With None for `ids`, they are in its `id_column`.
        """
        job, ids = self._job({}), ids.ids() if isinstance(ids, Subset) else ids
        chosen = None if ids is None else as_ids(ids)
        return updating.update(self.path, chosen, fields, id_column, job, lossy)

    def delete(self, ids: Rows = None, *, where: Where = None) -> int:
        """Remove rows in one durable commit, and return how many existed.

        Given both `ids` and `where`, it removes the rows with those ids that pass.
        """
        doomed = self._asking.narrowing.doomed(ids, where)
        return changes.delete(self.path, doomed, self._job({}))

    @spelled_out
    def compact(self, **keywords: Unpack[JobOptions]) -> None:
        """Write the live rows afresh, with a new plan. This also mends damaged tables."""
        options.refuse_unknown(keywords, options.JOB)
        changes.compact(self.path, self._job(keywords))
        self._reader.manifest()  # lets go of the old files, which frees their space

    def calibrate(self, queries: Any) -> None:
        """Have real queries join the trials of the stop rule, now and after every later change."""
        job, (view, batch, _) = self._job({}), self._prepare(queries)
        changes.calibrate(self.path, changes.trial_queries(view, batch), job)

    def warmup(self) -> None:
        """Compile and load all that this index's calls can need; under "r+", its changes too.

        It builds a small index in `scratch` or the temporary folder, and writes nothing else.
        """
        view = self._reader.view()
        warming.touch(view)
        warming.load_field_libraries(view)
        for family in warming.families_of(view, self.mode == "r+"):
            warming.rehearse(view.settings, family, build, self.mode == "r+", self._scratch)

    def get(self, ids: ArrayLike) -> np.ndarray | list[np.ndarray]:
        """The points with these ids, in order; one point for one id."""
        view = self._reader.view()
        points = _as_given(view, view.take(view.ids.rows_of(as_ids(ids))))
        return points[0] if np.isscalar(ids) else points

    def read(self, ids: ArrayLike | Subset, fields: Names = None) -> "pyarrow.Table":
        """The `id` and the fields, by default all, of the rows with these ids, in order."""
        view = self._reader.view()
        names = chosen_names(ALL_FIELDS if fields is None else fields, view.fields.types)
        rows = self._asking.narrowing.rows_of(view, ids)
        return as_table({ID: view.ids.of(rows)}, view.fields.table(names, rows))

    def items(self) -> Iterator[tuple[np.ndarray, Any]]:
        """The live (ids, points) of one commit, in blocks, in row order."""
        view = self._reader.view()
        blocks = view.live_blocks(self._budget.block_bytes)
        return ((view.ids.of(rows), _as_given(view, points)) for rows, points in blocks)

    @property
    def points(self) -> "zarr.Array":
        """The stored points as a read-only zarr.Array. Positions are not ids."""
        if "points" not in self._reader.manifest().columns:
            raise InvalidInput(f"{self.path} has never held a point; add some first")
        return load_latest(
            self.path, lambda commit: columns.as_zarr(self.path, commit.manifest.columns["points"])
        )

    def info(self) -> dict[str, Any]:
        return info.describe(self._reader.manifest())

    def verify(self) -> dict[str, int]:
        """Check every stored byte, and that each row is filed under its keys. Raises on damage."""
        budget = Budget(max(self._budget.memory, LEAST_MEMORY))
        return verify.verify(self._reader.folder, Job(budget, self._threads, Progress()))

    def backup(self, path: str | Path) -> None:
        """Copy one commit to a new folder, checking it on the way. Writers may go on meanwhile."""
        backups.backup(self._reader.folder, options.as_path("path", path))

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

    def _pinned(self, **keywords: Unpack[JobOptions]) -> "Index":
        """For a job of many calls, which must all see the present commit."""
        pinned = Index(self.path, **keywords)
        pinned._open_reader = PinnedReader(self._reader)
        return pinned

    @property
    def _reader(self) -> Reader:
        reader = self._open_reader
        if reader is None:
            raise InvalidInput(f"{self.path} was closed; open it again")
        return reader

    @property
    def _budget(self) -> Budget:
        return Budget(memory_cap(self._memory))

    @lazy
    def _asking(self) -> Asking:
        progress, scratch = (
            Progress(self._keywords.get("progress")),
            self._scratch or self.path.parent,
        )
        return Asking(self.path, self._budget, self._threads, progress, scratch)

    @property
    def _scratch(self) -> Path | None:
        scratch = self._keywords.get("scratch")
        return None if scratch is None else options.as_path("scratch", scratch)

    def _prepare(self, q: Any) -> tuple[View, Points, bool]:
        view = self._reader.view()
        manifest, reading = self._query_reading
        if manifest is not view.manifest:
            names = {"coordinates": view.manifest.coordinates}
            if not manifest or _query_terms(manifest) != _query_terms(view.manifest):
                reading = options.query_reading(view.manifest.settings | names)
            self._query_reading = view.manifest, reading
        return view, *as_queries(q, reading, view.manifest.dim)

    def _job(self, keywords: Any) -> Job:
        if self.mode != "r+":
            raise ReadOnly(f"{self._reader.folder} is open for reading; open it with mode='r+'")
        self._reader.manifest()
        job = options.job_from({"progress": False, **self._keywords, **keywords})
        return replace(job, tombstones=self._reader.tombstones, tried=self._reader.tried)

    def _add(
        self,
        source: Any,
        ids: Any,
        fields: Any,
        delete: Any,
        on_ids: _OnIds | None,
        keywords: Any,
        r: Any = None,
    ) -> np.ndarray | int:
        options.refuse_unknown(keywords, options.ADD)
        if on_ids is not None and not callable(on_ids):
            raise WrongType(f"on_ids must be a function, not {type(on_ids).__name__}")
        job, manifest = self._job(keywords), self._reader.manifest()
        settings = Settings(**manifest.settings)
        if r is not None:
            require_duplicates(settings.metric)
            r = checks.number("unless_within", r, 0)
        reading = options.reading_from(settings, {"memory": job.budget.memory} | keywords)
        reading = replace(
            reading, coordinates=tuple(manifest.coordinates), known_fields=tuple(manifest.fields)
        )
        opened = open_source(source, reading, ids, fields=fields)
        lossy = keywords.get("lossy", False)
        return changes.add(self.path, opened, settings.metric, job, lossy, delete, on_ids, r)


def _as_given(view: View, points: Points) -> Any:
    """Stored points in the form that the index takes them in."""
    if isinstance(points, Sets):
        return np.split(points.values, points.offsets[1:-1]) if len(points) else []
    return unpacked(points, options.query_reading(view.manifest.settings), view.manifest.dim)

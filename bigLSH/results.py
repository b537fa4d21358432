"""What a query returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bigLSH.extras import arrow
from bigLSH.printing import printed

PROMISES = ("gave_up", "measured", "proved", "exact")  # weakest first
STRENGTH = {promise: strength for strength, promise in enumerate(PROMISES)}
STAT_NAMES = ("probes", "postings", "fetched", "far")


class Stats(dict[str, Any]):
    """`probes`, `postings`, `fetched` and `far`, as keys or as attributes."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


class _NoFields(dict[str, np.ndarray]):
    """One serves every Result that was asked for no fields."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # a dataclass's default needs one

    def __missing__(self, name: str) -> np.ndarray:
        raise KeyError(f"{name!r} was not asked for; give the query fields=[{name!r}]")


_NO_FIELDS = _NoFields()


class FieldValues(dict[str, np.ndarray]):
    """The hits' fields by name, each in the shape of their ids."""

    table: Any = None  # the same in Arrow's types, a row for each hit

    @classmethod
    def of(cls, table: Any, arrays: Any = None) -> Self:
        values = cls(arrays or zip(table.column_names, map(_as_numpy, table.columns), strict=True))
        values.table = table
        return values

    def part(self, start: int, count: int) -> Self:
        arrays = {name: values[start : start + count] for name, values in self.items()}
        return self.of(self.table.slice(start, count), arrays)


def _as_numpy(column: Any) -> np.ndarray:
    """Numbers and booleans keep their type unless one is null. All else is Python's objects."""
    dtype = {"int64": "i8", "float": "f4", "double": "f8", "bool": "?"}.get(str(column.type), "O")
    try:
        values = column.to_pylist()
    except (ValueError, OverflowError):  # a time that Python's own types cannot hold
        values = list(column.to_numpy())
    return np.fromiter(values, "O" if column.null_count else dtype, len(values))


def beside(columns: dict[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    """The columns and then the fields, of which one whose name is taken becomes `fields.name`."""
    joined = dict(columns)
    for name, values in fields.items():
        own = name
        while own in joined or (own != name and own in fields):
            own = f"fields.{own}"
        joined[own] = values
    return joined


def as_table(columns: dict[str, np.ndarray], fields: Any) -> Any:
    """An Arrow table of these arrays, and of the table of `fields` if there is one."""
    pa = arrow()
    arrays = {n: pa.array(a, "string" if a.dtype == object else None) for n, a in columns.items()}
    named = {} if fields is None else dict(zip(fields.column_names, fields.columns, strict=True))
    return pa.table(beside(arrays, named))


@dataclass(slots=True, eq=False, repr=False)
class Result:
    """Neighbours, nearest first. For a batch of `search`, each attribute has one entry a query."""

    ids: np.ndarray
    distances: np.ndarray
    promise: Any  # "exact", "proved", "measured" or "gave_up"
    recall: Any  # the probability promised
    stats: Stats
    fields: Mapping[str, np.ndarray] = _NO_FIELDS

    def __len__(self) -> int:
        return len(self.ids)

    def to_arrow(self) -> Any:
        """A row for each neighbour: `query` for a batch, `id`, `distance`, and its fields."""
        found = self.distances < np.inf
        columns = {"query": np.nonzero(found)[0]} if self.ids.ndim > 1 else {}
        columns |= {"id": self.ids[found], "distance": self.distances[found]}
        return as_table(columns, getattr(self.fields, "table", None))

    def __repr__(self) -> str:
        return printed(self)


@dataclass
class Answers:
    """A batch's results as a few whole arrays."""

    counts: np.ndarray  # of hits, for each query
    ids: np.ndarray  # of all the hits, query after query
    distances: np.ndarray
    strengths: np.ndarray  # places in PROMISES
    recalls: np.ndarray
    stats: np.ndarray  # a row for each of STAT_NAMES
    width: int = 0  # for `search`, the most hits of a query
    fields: Any = None  # an Arrow table

    @classmethod
    def of_batch(cls, result: Result) -> Self:
        found = result.distances < np.inf
        return cls(
            found.sum(axis=1),
            result.ids[found],
            result.distances[found],
            np.array([STRENGTH[promise] for promise in result.promise], np.int8),
            result.recall,
            np.array([result.stats[name] for name in STAT_NAMES]),
            result.ids.shape[1],
            getattr(result.fields, "table", None),
        )

    @classmethod
    def of_each(cls, results: list[Result]) -> Self:
        tables = [own.fields.table for own in results if isinstance(own.fields, FieldValues)]
        return cls(
            np.array([len(result.ids) for result in results], np.int64),
            np.concatenate([result.ids for result in results] or [np.zeros(0, np.int64)]),
            np.concatenate([result.distances for result in results] or [np.zeros(0)]),
            np.array([STRENGTH[result.promise] for result in results], np.int8),
            np.array([result.recall for result in results]),
            np.array([[result.stats[name] for result in results] for name in STAT_NAMES], np.int64),
            fields=arrow().concat_tables(tables).combine_chunks() if tables else None,
        )

    def as_batch(self) -> Result:
        """`exclude_each` can leave a query fewer hits than others have. Its row is padded."""
        promises = [PROMISES[strength] for strength in self.strengths.tolist()]
        stats = Stats(zip(STAT_NAMES, self.stats, strict=True))
        ids = self.in_rows(self.ids, None if self.ids.dtype == object else -1)
        result = Result(ids, self.in_rows(self.distances, np.inf), promises, self.recalls, stats)
        if self.fields is not None:
            flat = FieldValues.of(self.fields)
            arrays = {name: self.in_rows(values, None) for name, values in flat.items()}
            result.fields = FieldValues.of(self.fields, arrays)
        return result

    def in_rows(self, values: np.ndarray, padding: Any) -> np.ndarray:
        if len(values) == len(self.counts) * self.width:
            return values.reshape(len(self.counts), self.width)
        held = np.arange(self.counts.max()) < self.counts[:, None]
        if held.all():
            return values.reshape(held.shape)
        rows = np.full(held.shape, padding, object if padding is None else values.dtype)
        rows[held] = values
        return rows

    def as_each(self) -> list[Result]:
        ends = self.counts.cumsum().tolist()
        runs = list(map(slice, [0, *ends], ends))
        columns: list[Any] = [
            map(self.ids.__getitem__, runs),
            map(self.distances.__getitem__, runs),
            map(PROMISES.__getitem__, self.strengths.tolist()),
            self.recalls.tolist(),
            [
                Stats(probes=probes, postings=postings, fetched=fetched, far=far)
                for probes, postings, fetched, far in zip(*self.stats.tolist(), strict=True)
            ],
        ]
        if self.fields is not None and (fields := FieldValues.of(self.fields)):
            columns.append([fields.part(run.start, run.stop - run.start) for run in runs])
        return list(map(Result, *columns))

"""What a hash family must provide to the one writer and the one search loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from bigLSH.families.packed import packed_bytes, packed_records
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.search import Prober
from bigLSH.metrics import METRICS
from bigLSH.sets import Points
from bigLSH.settings import Settings

Plan = dict[str, Any]  # JSON-ready, with at least n_tables and hashes_per_table
Arrays = dict[str, np.ndarray]
SortedBlocks = Iterable[tuple[np.ndarray, np.ndarray]]  # postings, and a payload row for each


@dataclass(frozen=True)
class Sample:
    """Some of `rows` points, in random order."""

    points: Points
    rows: int
    dim: int | None


class Stored(Protocol):
    """The rows of an index, as a family that learns from them sees them."""

    def live_sample(self, count: int, rng: np.random.Generator, first: int = 0) -> np.ndarray:
        """Up to `count` distinct live rows from `first` on, ascending."""

    def deleted_sample(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    def take(self, rows: np.ndarray) -> Any: ...


class Neighbours(Protocol):
    def __call__(
        self, queries: np.ndarray, k: int, rule: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float]:
        """Rows and distances found under `rule`, and the share of the index read for each."""


class Hashed(NamedTuple):
    keys: np.ndarray  # (tables, rows) uint32, below 2^31
    payloads: np.ndarray  # (rows, payload_words) uint32, to be stored with each posting
    codes: np.ndarray  # (rows, code_bytes) uint8, to be stored by row

    @classmethod
    def of_keys(cls, keys: np.ndarray) -> "Hashed":
        rows = keys.shape[1]
        return cls(keys, np.zeros((rows, 0), np.uint32), np.zeros((rows, 0), np.uint8))


class Family(ABC):
    name: ClassVar[str]
    metrics: ClassVar[tuple[str, ...]]
    promise: ClassVar[str]
    options: ClassVar[tuple[str, ...]] = ()
    least_rows: ClassVar[int] = 1  # fewer are scanned
    repeats_rows: ClassVar[bool] = True  # whether two probes can yield one row

    def __init__(self, settings: Settings, dim: int | None, plan: Plan, arrays: Arrays) -> None:
        """Without `arrays`, a family can only tell its sizes and `fit`."""
        self.settings, self.dim, self.plan, self.arrays = settings, dim or 0, plan, arrays
        self.metric = METRICS[settings.metric]
        self.tables: int = plan["n_tables"]
        self.hashes: int = plan["hashes_per_table"]

    @classmethod
    @abstractmethod
    def make_plan(cls, sample: Sample, settings: Settings) -> Plan:
        """A pure function, which never sees the hash functions that will be drawn."""

    @abstractmethod
    def fit(self, sample: Sample, stored: Stored, rng: np.random.Generator, threads: int) -> Arrays:
        """Draw or train the hash functions."""

    @abstractmethod
    def hash(self, points: Points) -> Hashed: ...

    @abstractmethod
    def prober(self, codes: np.ndarray) -> Prober:
        """With scratch for one thread."""

    @abstractmethod
    def rule(self, recall: float, rank: float) -> np.ndarray:
        """The stop rule for neighbours down to `rank` among all rows, which may be infinite."""

    def theorem_rule(self, radius: float) -> tuple[np.ndarray, float]:
        """The rule that reads one bucket a table, and the recall that this gives at `radius`."""
        raise NotImplementedError("only a random family can be planned by the theorem")

    def batch_order(self, queries: Rows, count: int) -> np.ndarray:
        """An order for a batch in which queries that read the same buckets come together."""
        return np.arange(count)

    def build_seconds(self, rows: int, row_bytes: float) -> float:
        """Roughly, for fitting and hashing on one core."""
        return rows * self.tables * self.hashes * (2e-9 + 5e-12 * row_bytes)

    def calibrate(self, stored: Stored, find: Neighbours, trained_rows: int) -> Arrays:
        """The arrays that depend on what the index now holds."""
        return {}

    def records(self, blocks: SortedBlocks, rows: range, page: int) -> Iterator[tuple[int, Any]]:
        """One table's LMDB keys and values."""
        return packed_records(blocks, rows, page)

    def table_bytes(self, rows: int) -> int:
        return self.tables * packed_bytes(rows)

    @property
    def highest_recall(self) -> float:
        """More than this takes a scan."""
        return 1 - 1e-9

    @property
    def numbered_keys(self) -> int:
        """How many keys there are, if they are the numbers from 0 in a single table."""
        return 0

    @property
    def payload_words(self) -> int:
        return 0

    @property
    def code_bytes(self) -> int:
        return 0

    @property
    def model_bytes(self) -> int:
        return 16 * self.tables * self.hashes

    @property
    def hashing_bytes(self) -> int:
        """The working memory of `hash` for each row."""
        return 4 * self.tables

    @property
    def costs(self) -> tuple[float, float]:
        """Nanoseconds for a probe and for a posting."""
        return 400.0, 10.0

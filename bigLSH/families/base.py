"""What a hash family must provide to the one writer and the one search loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from bigLSH import costs
from bigLSH.codecs.base import Codec, Records, SortedBlocks
from bigLSH.codecs.packed import Packed
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.steps import UNBROKEN, Steps
from bigLSH.kernels.ranking import Hits
from bigLSH.kernels.request import Request
from bigLSH.kernels.rows import Rows
from bigLSH.kernels.stages import Prober, Rule
from bigLSH.metrics import METRICS, Arrays
from bigLSH.sets import Points
from bigLSH.settings import Settings

Plan = dict[str, Any]  # JSON-ready, with at least n_tables and hashes_per_table


@dataclass(frozen=True)
class Sample:
    """Some of `rows` points, in random order."""

    points: Points
    rows: int
    dim: int | None


class Hashed(NamedTuple):
    keys: np.ndarray  # (tables * copies, rows); a copy that is not made has a negative one
    payloads: np.ndarray | None = None  # (copies, rows, the codec's payload_words) uint32
    codes: np.ndarray | None = None  # (rows, the codec's code_bytes) uint8


class Method(NamedTuple):
    """A way to answer from the tables. Queries that it passes on go to the next, and then scan."""

    promise: str
    recall: float
    rule: Rule
    cost: float = 0.0  # the most that it takes a query, in nanoseconds, if that is known
    refused_cost: float = 0.0  # what a posting costs beyond the usual, if a filter refuses its row
    is_trial: bool = False  # then the queries that it passes on are left without an answer
    search: Callable[..., int] | None = None  # in place of `Workspace.search`


class Answering(Protocol):
    def __call__(self, queries: Points, request: Request, methods: list[Method]) -> Hits: ...


class Verdict(NamedTuple):
    """Of a few trials, on whether the last calibration still holds."""

    is_current: bool
    stopgap: Arrays  # the arrays that keep the recall until the next


class Rebalanced(NamedTuple):
    """What changes when some buckets are split or merged; nothing if none need be."""

    plan: Plan
    arrays: Arrays
    notes: Arrays  # which the family needs among its arrays only until the new table is written


MOVED_KEYS = "moved_keys"  # a note: the new key for each old one, if its bucket is kept
Homes = Callable[[range], Iterator[np.ndarray]]  # the live rows' postings at home under some keys


class Family(ABC):
    name: ClassVar[str]
    promise: ClassVar[str]
    is_calibrated: ClassVar[bool] = False  # whether its stop rule is measured on trial queries
    options: ClassVar[tuple[str, ...]] = ()
    least_rows: ClassVar[int] = 1  # fewer are scanned
    # These have a meaning only for a single table, whose keys count from 0.
    numbered_keys = 0
    copies = 1  # the most buckets that a row is filed in
    slot_bytes = 0  # of the prober's state for each query of a wave; 0 allows only one
    steps: Steps = UNBROKEN  # by which `fit` and `calibrate` do their long work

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
    def fit(self, sample: Sample, data: Dataset, rng: np.random.Generator, threads: int) -> Arrays:
        """Draw or train the hash functions."""

    @abstractmethod
    def hash(self, points: Points) -> Hashed: ...

    @abstractmethod
    def prober(self, slots: int) -> Prober:
        """With scratch for one thread."""

    @abstractmethod
    def methods(self, request: Request, data: Dataset) -> list[Method]: ...

    @property
    def codec(self) -> Codec:
        return Packed()

    def records(self, blocks: SortedBlocks, rows: range, page: int, filed: int = 0) -> Records:
        """The rows before `filed` are in the tables already, and are being merged."""
        return self.codec.records(blocks, rows, page)

    def bounds(self) -> Arrays:
        """The arrays that the `records` made so far have changed."""
        return {}

    def calibrate(self, data: Dataset, answer: Answering, threads: int) -> Arrays:
        """The arrays that are measured on what the index now holds."""
        return {}

    def is_uneven(self, data: Dataset) -> bool:
        """Whether changes have left buckets to be split or merged."""
        return False

    def rebalanced(
        self, data: Dataset, homes: Homes, rng: np.random.Generator, threads: int
    ) -> Rebalanced | None:
        """None if it takes a fresh plan."""
        return None

    def is_near_change(self, points: Points) -> np.ndarray:
        """With the notes of `rebalanced`: whether the keys of each row may have changed."""
        raise NotImplementedError

    def load_rebalancing_kernels(self, points: Points) -> None:
        """Those that only `rebalanced` and `is_near_change` call."""
        raise NotImplementedError

    def spot_check(self, data: Dataset, answer: Answering, threads: int) -> Verdict:
        return Verdict(is_current=True, stopgap={})

    def calibration_nanoseconds(self, rows: int) -> float:
        return 0.0

    def batch_order(self, queries: Rows, count: int, threads: int) -> np.ndarray:
        """An order for a batch in which queries that read the same buckets come together."""
        return np.arange(count)

    def describe(self) -> str:
        return f"{self.tables} tables of {self.hashes} hashes"

    def build_nanoseconds(self, rows: int, row_bytes: float) -> float:
        """Roughly, for fitting and hashing on one core."""
        return rows * self.tables * self.hashes * (costs.HASH + costs.PROJECTION * row_bytes / 4)

    @property
    def model_bytes(self) -> int:
        return 16 * self.tables * self.hashes

    @property
    def hashing_bytes(self) -> int:
        """The working memory of `hash` for each row."""
        return 4 * self.tables

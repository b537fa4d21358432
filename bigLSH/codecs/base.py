"""What a codec must provide to the one writer and the one search loop."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np

from bigLSH.kernels.rows import Rows
from bigLSH.kernels.stages import Scanner

SortedBlocks = Iterable[tuple[np.ndarray, np.ndarray]]  # postings, and a payload row for each
Records = Iterator[tuple[int, bytes | memoryview]]  # the posting that each is filed under
PAGE_HEADER = 16


class Codec(ABC):
    name: ClassVar[str]
    payload_words = 0  # uint32 words that are stored with each posting
    code_bytes = 0  # stored for each row, in a column

    @abstractmethod
    def records(self, blocks: SortedBlocks, rows: range, page: int) -> Records:
        """One table of a segment."""

    @abstractmethod
    def postings(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        """Those in a record, in any order."""

    def homes(self, filed_under: int, record: np.ndarray) -> np.ndarray:
        """The same, without the rows for which this is a second bucket."""
        return self.postings(filed_under, record)

    def unpacked(self, filed_under: int, record: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Its postings, and payloads from which they can be filed again."""
        raise NotImplementedError

    @abstractmethod
    def scanner(self, codes: Rows, slots: int) -> Scanner:
        """With scratch for one thread."""

    @abstractmethod
    def table_bytes(self, postings: int) -> int:
        """About what a table takes."""

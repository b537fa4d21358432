"""The means that a write may use."""

from dataclasses import dataclass, field
from pathlib import Path

from bigLSH.memory import LEAST_MEMORY, Budget
from bigLSH.progress import Progress
from bigLSH.store.tombstones import Tombstones


@dataclass(frozen=True)
class Job:
    budget: Budget
    cores: int
    progress: Progress
    scratch: Path | None = None
    lock_timeout: float = 0
    tombstones: Tombstones = field(default_factory=Tombstones)  # an open index lends its own

    def __post_init__(self) -> None:
        self.budget.require(LEAST_MEMORY, "writing an index")

    @property
    def threads(self) -> int:
        return self.budget.threads(self.cores)

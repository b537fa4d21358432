"""The means that a write may use."""

from dataclasses import dataclass, field
from pathlib import Path

from bigLSH.memory import LEAST_MEMORY, Budget
from bigLSH.progress import Progress
from bigLSH.store.snapshot import Snapshot
from bigLSH.store.tombstones import Tombstones


@dataclass(frozen=True)
class Job:
    budget: Budget
    cores: int
    progress: Progress
    scratch: Path | None = None
    lock_timeout: float = 0
    # An open index lends these from write to write.
    tombstones: Tombstones = field(default_factory=Tombstones)
    tried: dict[str, Snapshot] = field(default_factory=dict)  # see `Draft.snapshot_for_trials`

    def __post_init__(self) -> None:
        self.budget.require(LEAST_MEMORY, "writing an index")

    @property
    def threads(self) -> int:
        return self.budget.threads(self.cores)

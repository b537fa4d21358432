"""The means that a write may use."""

from dataclasses import dataclass
from pathlib import Path

from bigLSH.errors import NotEnoughMemory
from bigLSH.progress import Progress
from bigLSH.resources import MB, format_size

LEAST_MEMORY = 48 * MB
_RUNTIME_BYTES = 220 * MB  # the interpreter, NumPy and numba's compiler
_MOST_BUDGET = 1000 * MB  # larger buffers gain nothing
_BYTES_A_THREAD = 16 * MB


@dataclass(frozen=True)
class Job:
    memory: int
    cores: int
    progress: Progress
    scratch: Path | None = None
    lock_timeout: float = 0

    def __post_init__(self) -> None:
        self.require(LEAST_MEMORY, "writing an index")

    def require(self, size: int, purpose: str) -> None:
        if size > self.memory:
            raise NotEnoughMemory(
                f"{purpose} needs memory={format_size(size * 1.01).replace(' ', '')} or more, "
                f"and {format_size(self.memory)} was given; raise memory (--memory), "
                "and the container's limit if there is one"
            )

    @property
    def budget(self) -> int:
        """What buffers may hold at once. The rest allows for copies and the allocator's slack."""
        return min(max(self.memory - _RUNTIME_BYTES, self.memory // 3) // 2, _MOST_BUDGET)

    def expected_peak(self, least: int, sorted_bytes: int) -> int:
        return min(self.memory, _RUNTIME_BYTES + least + min(sorted_bytes, self.budget))

    @property
    def threads(self) -> int:
        return max(1, min(self.cores, 2 * self.budget // _BYTES_A_THREAD))

    @property
    def block_bytes(self) -> int:
        return min(self.budget // 8, 8 << 20)

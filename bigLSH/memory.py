"""How `memory` is shared out."""

from dataclasses import dataclass

from bigLSH.errors import NotEnoughMemory
from bigLSH.resources import MB, format_size

LEAST_MEMORY = 48 * MB
RUNTIME_BYTES = 220 * MB  # the interpreter, NumPy and numba's compiler
LEAST_FOR_PROCESS = 256 * MB  # where `memory` must hold the runtime too
_MOST_BUFFERS = 1000 * MB  # larger ones gain nothing
_MOST_BLOCK = 8 << 20
_BYTES_A_THREAD = 16 * MB
_MODEL_COPIES = 3  # while it is made, and then as it is read back
_PAIR_BYTES = 160  # a pair is copied a few times
_CHARACTER_BYTES = 46  # of a text, while it is read, shingled and compared


@dataclass(frozen=True)
class Budget:
    memory: int

    def require(self, size: int, purpose: str) -> None:
        if size > self.memory:
            raise NotEnoughMemory(
                f"{purpose} needs memory={format_size(size * 1.01).replace(' ', '')} or more, "
                f"and {format_size(self.memory)} was given; raise memory (--memory), "
                "and the container's limit if there is one"
            )

    @property
    def room(self) -> int:
        """What may be held at once. The rest allows for copies and the allocator's slack."""
        return max(self.memory - RUNTIME_BYTES, self.memory // 3) // 2

    @property
    def buffers(self) -> int:
        return min(self.room, _MOST_BUFFERS)

    @property
    def block_bytes(self) -> int:
        """Of rows that are read or written together."""
        return min(self.buffers // 8, _MOST_BLOCK)

    @property
    def query_block_bytes(self) -> int:
        """Of rows that become queries, which are float64 and so up to 8 times as large."""
        return min(self.memory // 128, _MOST_BLOCK)

    @property
    def pairs(self) -> int:
        """That a join may hold."""
        return max(1024, min(1 << 21, self.room // _PAIR_BYTES))

    @property
    def by_row_bytes(self) -> int:
        """For a table with an entry for each row. A larger one goes to disk, or in parts."""
        return self.memory // 4

    @property
    def longest_text(self) -> int:
        """In characters. A text becomes a set whole."""
        return 2 * self.room // _CHARACTER_BYTES

    @property
    def filter_bytes(self) -> int:
        """For the rows of the conditions that were used last."""
        return self.memory // 16

    def threads(self, cores: int) -> int:
        return max(1, min(cores, 2 * self.buffers // _BYTES_A_THREAD))

    def hashing_bytes(self, threads: int) -> int:
        return min(_MOST_BLOCK // 2, self.buffers // (4 * threads))

    def expected_peak(self, model_bytes: int, sorted_bytes: int) -> int:
        peak = RUNTIME_BYTES + least_for_model(model_bytes) + min(sorted_bytes, self.buffers)
        return min(self.memory, peak)


def least_for_room(size: int) -> int:
    return min(6 * size, 2 * size + RUNTIME_BYTES)


def least_for_text(characters: int) -> int:
    return least_for_room(characters * _CHARACTER_BYTES // 2)


def least_for_model(model_bytes: int) -> int:
    return LEAST_MEMORY + max(0, _MODEL_COPIES * model_bytes - (8 << 20))

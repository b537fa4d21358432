"""Work that is saved with each commit, and the share of it that one write may do."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from bigLSH.store.manifest import Manifest, as_plain, parsed


class Paused(Exception):
    """The allowance is spent. The task is at a place from which it can go on."""


@dataclass
class Allowance:
    """Nanoseconds by the table of costs, not by a clock: the same writes leave the same files."""

    left: float

    def take(self, count: int, each: float) -> int:
        """Pay for as many of `count` items as it can, and at least for one."""
        if self.left <= 0:
            raise Paused
        taken = math.ceil(min(count, self.left / each))
        self.left -= taken * each
        return taken


@dataclass(eq=False)
class Task:
    kind: str
    subject: Manifest  # what it works on, if that is not the index as it now is
    scratch: Manifest = field(default_factory=lambda: Manifest({}))
    state: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def load(cls, saved: dict[str, Any]) -> Self:
        saved = as_plain(saved)  # a copy, so that a slice that fails changes nothing
        return cls(
            saved["kind"], parsed(saved["subject"]), parsed(saved["scratch"]), saved["state"]
        )

    def files(self) -> set[str]:
        unfinished = self.state.get("filing", {}).get("segment")
        names = {part.name for own in (self.subject, self.scratch) for part in own.parts()}
        return names | ({unfinished["name"]} if unfinished else set())

"""An index on disk that is built when first needed, and loaded only while it is in use."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any


@dataclass(eq=False)
class Stored:
    path: Path
    load: Callable[[Path], Any]
    build: Callable[[Path], float] | None = None  # fills an empty folder; gives its seconds

    @cached_property
    def index(self) -> Any:
        return self.load(self.built())

    def release(self) -> None:
        vars(self).pop("index", None)

    def built(self) -> Path:
        if self.build and not self.path.exists():
            print(f"building {self.path.name}", file=sys.stderr, flush=True)
            draft = self.path.with_name(f"{self.path.name}.part")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            (draft / "seconds").write_text(str(self.build(draft)))
            draft.rename(self.path)
        return self.path

    @property
    def build_seconds(self) -> float | None:
        return float((self.built() / "seconds").read_text()) if self.build else None

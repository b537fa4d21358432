"""The NearFilter. It checks arguments, and leaves the work to its parts."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Self, Unpack

import numpy as np

from bigLSH import checks, options
from bigLSH.errors import InvalidInput
from bigLSH.inputs import as_queries, open_source
from bigLSH.near_filter import building, file
from bigLSH.near_filter.design import Design, Goal
from bigLSH.near_filter.signer import Signer
from bigLSH.near_filter.table import Table
from bigLSH.options import ReadingOptions, Resources, spelled_out
from bigLSH.settings import Settings, refuse_if_signed

_SETTINGS = frozenset(["metric", "radius", "c", "recall", "seed", "packed", "shingle", "normalize"])
_SIGNING_BYTES = 8 << 20


class FilterOptions(Resources, ReadingOptions, total=False):
    metric: Literal["euclidean", "cosine", "manhattan", "hamming", "jaccard"]
    radius: float
    c: float
    recall: float
    seed: int
    shingle: int | str | None
    normalize: bool


class NearFilter:
    """Tells whether any row may lie within a radius of a query, from a short signature of each.

    Make one with `build` or `load`. It never changes, so threads and processes may share it.
    """

    def __init__(
        self,
        signer: Signer,
        signatures: np.ndarray,
        rows: int,
        skipped: int,
        coordinates: list[str],
    ) -> None:
        self._signer, self._table = signer, Table(signatures, signer)
        self._rows, self._skipped = rows, skipped
        self._reading = options.query_reading(asdict(signer.goal) | {"coordinates": coordinates})

    @classmethod
    @spelled_out
    def build(
        cls, source: Any, *, false_positives: float = 0.01, **keywords: Unpack[FilterOptions]
    ) -> Self:
        """Read `source` once, as `bigLSH.build` does. `radius` is needed."""
        options.refuse_unknown(
            keywords, frozenset([*FilterOptions.__annotations__, "false_positives"])
        )
        given: dict[str, Any] = {name: own for name, own in keywords.items() if name in _SETTINGS}
        metric = Settings(given.get("metric", Settings.metric)).metric
        refuse_if_signed(metric, "a NearFilter", "build an index, and ask it with near")
        settings = Settings(**given)
        if settings.radius is None:
            raise InvalidInput("a filter answers for one radius; give radius= (--radius)")
        rate = checks.number("false_positives", false_positives, 1e-12, 0.5)
        if not isinstance(settings.shingle, int | str | None):
            settings.shingle = str(settings.shingle)  # JSON has no NumPy integers
        goal = Goal(false_positives=rate, **{name: getattr(settings, name) for name in _SETTINGS})
        job = options.job_from(keywords)
        opened = open_source(source, options.reading_from(settings, keywords))
        return cls(*building.build(opened, goal, job), opened.skipped, opened.coordinates)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a saved filter into memory, checking every byte."""
        path = file.as_file(path)
        text, data = file.read(path)
        try:
            header = json.loads(text)
            goal, design = Goal(**header["goal"]), Design(**header["design"])
            signer = building.SIGNERS[goal.metric](goal, header["dim"], design)
            dtype, shape = signer.layout
            signer.adopt(data[: signer.function_bytes].view(dtype).reshape(shape))
            signatures = data[signer.function_bytes :].reshape(-1, signer.bits // 8)
            return cls(signer, signatures, header["rows"], header["skipped"], header["coordinates"])
        except (ValueError, TypeError, KeyError):
            raise file.damaged(path, "does not agree with its header") from None

    def maybe_near(self, queries: Any) -> np.ndarray:
        """A bool for each query: likely True within the radius, and False beyond c times it."""
        signer = self._signer
        batch = as_queries(queries, self._reading, signer.dim or None)[0]
        answers = np.zeros(len(batch), bool)
        if self._rows:
            for part in signer.parts(len(batch), _SIGNING_BYTES):
                answers[part] = self._table.any_close(signer.sign(batch[part]))
        return answers

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write one file, atomically and durably. Only a filter is ever overwritten."""
        file.write(file.as_file(path), *self._contents(), overwrite)

    def info(self) -> dict[str, Any]:
        goal, design = self._signer.goal, self._signer.design
        return asdict(goal) | {
            "recall": 1.0 if self._signer.never_misses else goal.recall,
            "rows": self._rows,
            "skipped": self._skipped,
            "dim": self._signer.dim or None,
            "coordinates": list(self._reading.coordinates),
            "bytes": file.size(*self._contents()),
            "signatures": len(self._table.signatures),
            "signature_bits": self._signer.bits,
            "threshold": design.threshold,
            "false_positive_bound": self._rows * design.far_chance,
            "share_read": self._table.share_read,
            "format_version": file.FORMAT_VERSION,
        }

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        goal = self._signer.goal
        return f"<bigLSH.NearFilter of {self._rows:,} rows, {goal.metric}, radius={goal.radius:g}>"

    def _contents(self) -> tuple[file.Header, list[np.ndarray]]:
        signer = self._signer
        header: file.Header = {"goal": asdict(signer.goal), "design": asdict(signer.design)}
        if not signer.goal.normalize:  # stated only where it matters, so that any release reads it
            del header["goal"]["normalize"]
        header |= {"dim": signer.dim, "rows": self._rows, "skipped": self._skipped}
        header["coordinates"] = self._reading.coordinates
        return header, [signer.functions, self._table.signatures]

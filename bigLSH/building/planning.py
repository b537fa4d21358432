"""From a sample to a plan, and what that plan will cost."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bigLSH import families
from bigLSH.building.job import LEAST_MEMORY, Job
from bigLSH.building.segments import run_bytes
from bigLSH.families.base import Family, Sample
from bigLSH.resources import format_size
from bigLSH.settings import Settings
from bigLSH.store import disk

_SAMPLE_ROWS, _SAMPLE_BYTES = 8192, 8 << 20
_MODEL_COPIES = 3  # while it is made, and then as it is read back
_REMEDY = "free some, put scratch on another disk, or use fewer n_tables"


def sample_size(row_bytes: int) -> int:
    return max(64, min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes))


def random_stream(settings: Settings, purpose: int) -> np.random.Generator:
    """The planner's sample and the hash functions are drawn independently, as the proof needs."""
    return np.random.default_rng([settings.seed, purpose])


def plan_family(sample: Sample, settings: Settings) -> Family | None:
    """A family without its hash functions, or None while there are too few rows for one."""
    kind = families.choose(settings)
    if sample.rows < kind.least_rows:
        return None
    plan = {"family": kind.name} | kind.make_plan(sample, settings)
    return kind(settings, sample.dim, plan, {})


@dataclass(frozen=True)
class Cost:
    """In bytes, beyond the points."""

    tables: int = 0
    codes: int = 0
    model: int = 0
    sorted_bytes: int = 0
    scratch: int = 0

    @classmethod
    def of(cls, family: Family | None, rows: int, job: Job) -> "Cost":
        if family is None:
            return cls()
        runs = rows * run_bytes(family.tables, family.payload_words)
        sizes = family.table_bytes(rows), rows * family.code_bytes, family.model_bytes
        return cls(*sizes, runs, runs if runs > job.budget else 0)

    @property
    def kept(self) -> int:
        return self.tables + self.codes + self.model

    @property
    def least_memory(self) -> int:
        return LEAST_MEMORY - (4 << 20) + max(4 << 20, _MODEL_COPIES * self.model)

    def require(self, folder: Path, job: Job, points_bytes: int = 0, remedy: str = _REMEDY) -> None:
        job.require(self.least_memory, "this plan")
        needs = {folder: points_bytes + self.kept}
        needs[job.scratch or folder] = needs.get(job.scratch or folder, 0) + self.scratch
        disk.require_space(needs, remedy)


def describe(plan: dict[str, Any], cost: Cost) -> str:
    shape = f"{plan['n_tables']} tables of {plan['hashes_per_table']} hashes"
    if "centres" in plan:
        shape = f"1 table of {plan['centres']:,} buckets"
    if "width" in plan:
        shape += f", width {plan['width']:.4g}"
    scratch = f", and {format_size(cost.scratch)} of scratch meanwhile" if cost.scratch else ""
    return f"plan: {plan['family']}, {shape}; {format_size(cost.kept)} beside the points{scratch}"

"""From a sample to a plan, and what that plan will cost."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bigLSH import families
from bigLSH.dataset.dataset import Dataset
from bigLSH.families.base import Family, Sample
from bigLSH.memory import least_for_model
from bigLSH.resources import format_size
from bigLSH.settings import Settings
from bigLSH.store import disk
from bigLSH.writing.job import Job
from bigLSH.writing.segments import run_bytes

_SAMPLE_ROWS, _SAMPLE_BYTES = 8192, 8 << 20
_REMEDY = "free some, put scratch on another disk, or use fewer n_tables"


def sample_size(row_bytes: int) -> int:
    return max(64, min(_SAMPLE_ROWS, _SAMPLE_BYTES // row_bytes))


def random_stream(settings: Settings, purpose: int) -> np.random.Generator:
    """The planner's sample and the hash functions are drawn independently, as the proof needs."""
    return np.random.default_rng([settings.seed, purpose])


def sample_of(data: Dataset, settings: Settings) -> Sample:
    rng = random_stream(settings, 1)
    rows = rng.permutation(data.live_sample(sample_size(data.schema.row_bytes), rng))
    return Sample(data.take(rows), data.live_rows, data.manifest.dim)


def plan_family(sample: Sample, settings: Settings) -> Family | None:
    """A family without its hash functions, or None while there are too few rows for one."""
    kind = families.choose(settings)
    if sample.rows < kind.least_rows:
        return None
    plan = {"family": kind.name} | kind.make_plan(sample, settings)
    family = kind(settings, sample.dim, plan, {})
    plan["codec"] = family.codec.name
    return family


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
        codec = family.codec
        runs = rows * run_bytes(codec, family.tables, family.copies)
        tables = family.tables * codec.table_bytes(rows * family.copies)
        scratch = runs if runs > job.budget.buffers else 0
        return cls(tables, rows * codec.code_bytes, family.model_bytes, runs, scratch)

    @property
    def kept(self) -> int:
        return self.tables + self.codes + self.model

    def require(self, folder: Path, job: Job, points_bytes: int = 0, remedy: str = _REMEDY) -> None:
        job.budget.require(least_for_model(self.model), "this plan")
        needs = {folder: points_bytes + self.kept}
        needs[job.scratch or folder] = needs.get(job.scratch or folder, 0) + self.scratch
        disk.require_space(needs, remedy)


def describe(family: Family, cost: Cost) -> str:
    scratch = f", and {format_size(cost.scratch)} of scratch meanwhile" if cost.scratch else ""
    kept = format_size(cost.kept)
    return f"plan: {family.name}, {family.describe()}; {kept} beside the points{scratch}"

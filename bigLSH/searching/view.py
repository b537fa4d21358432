"""One commit, ready to be searched."""

from typing import Any

import numpy as np

from bigLSH import costs, families
from bigLSH.dataset.attribute import Attribute
from bigLSH.dataset.dataset import Dataset
from bigLSH.dataset.schema import CODES
from bigLSH.families import Family
from bigLSH.kernels.btree import Tables
from bigLSH.kernels.request import Selection
from bigLSH.lazy import lazy
from bigLSH.metrics import METRICS
from bigLSH.settings import Settings
from bigLSH.store.snapshot import Snapshot


class View(Dataset):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self.settings = Settings(**self.manifest.settings)
        self.metric = METRICS[self.settings.metric]
        self.everything = Selection(self.deleted)
        self.row_cost = costs.scanned_row(self.metric.name, self.schema.values)
        self.plans: dict[Any, Any] = {}  # of the requests that have been made before
        self.idle: list[Any] = []  # workspaces that no thread is using
        self.idle_scans: list[Any] = []

    def pin(self) -> None:
        """Load all that is loaded lazily, before a writer can remove it."""
        _ = self.points, self.ids.tables, self.family, self.tables, self.codes

    @lazy
    def family(self) -> Family | None:
        plan = self.manifest.plan
        return None if plan is None else families.stored(self.manifest, plan, self.snapshot.model())

    @lazy
    def tables(self) -> Tables:
        numbered_keys = self.family.numbered_keys if self.family else 0
        return self.snapshot.tables(self.manifest.tables, numbered_keys)

    @lazy
    def codes(self) -> Attribute:
        return Attribute(self.snapshot, CODES, np.zeros((0, 0), np.uint8))

"""One commit, ready to be searched."""

from functools import lru_cache
from operator import attrgetter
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

_family_terms = attrgetter("model", "plan", "settings", "dim", "layout")
_MOST_LONES = 32


def _none_yet(*terms: Any) -> list[Any]:
    return []


class View(Dataset):
    def __init__(self, snapshot: Snapshot, earlier: "View | None" = None) -> None:
        """`earlier` lends its family, if that has not changed."""
        super().__init__(snapshot)
        if earlier and _family_terms(earlier.manifest) == _family_terms(self.manifest):
            self.settings: Settings = earlier.settings
            if "family" in vars(earlier):
                vars(self)["family"] = earlier.family
        else:
            self.settings = Settings(**self.manifest.settings)
        self.metric = METRICS[self.settings.metric]
        self.everything = snapshot.once(self.deleted, lambda: Selection(self.deleted))
        self.row_cost = costs.scanned_row(self.metric.name, self.schema.values)
        self.plans: dict[Any, Any] = {}  # of the requests that have been made before
        self.idle: list[Any] = []  # workspaces that no thread is using
        self.idle_scans: list[Any] = []
        # For each call's terms, in which True is not 1, the `Lone`s that no thread is using.
        self.lones = lru_cache(_MOST_LONES, typed=True)(_none_yet)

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

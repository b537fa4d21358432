"""What upkeep an index is due for, from its manifest alone."""

from bigLSH.store import columns
from bigLSH.store.manifest import FORMAT_VERSION, Manifest
from bigLSH.writing import segments, tables

RENEWAL, CALIBRATION = "renewal", "calibration"  # a merge goes by the role of its segments
_DELETED_TO_LIVE, _LEAST_DELETED = 0.5, 1024
_DELETED_TO_COPY = 0.125  # a renewal that is due for growth copies the rows only past this
_THEOREM_GROWTH = 1.5
_NEAR = 0.75  # of the way to a renewal


def is_mostly_waste(manifest: Manifest, share: float = 1.0) -> bool:
    least = share * max(_LEAST_DELETED, _DELETED_TO_LIVE * manifest.live_rows)
    return manifest.version == FORMAT_VERSION and manifest.deleted_rows >= least


def needs_renewal(manifest: Manifest) -> bool:
    return needs_whole_renewal(manifest) or manifest.is_uneven


def needs_only_rebalancing(manifest: Manifest) -> bool:
    return manifest.is_uneven and not needs_whole_renewal(manifest)


def needs_whole_renewal(manifest: Manifest) -> bool:
    return tables.needs_plan(manifest) or is_mostly_waste(manifest) or _nears_its_bound(manifest)


def is_overdue(manifest: Manifest) -> bool:
    """The theorem's bound on far rows holds up to twice the planned rows, so that cannot wait."""
    return manifest.settings["plan"] == "theorem" and tables.needs_plan(manifest)


def _nears_its_bound(manifest: Manifest) -> bool:
    has_slices = manifest.settings["plan"] == "theorem" and manifest.version == FORMAT_VERSION
    return (
        has_slices
        and manifest.live_rows > 0
        and manifest.rows >= _THEOREM_GROWTH * manifest.planned_rows
    )


def merge_of(manifest: Manifest, role: str) -> range:
    """The first segment is left alone once a renewal is near, which will replace it."""
    grown = manifest.rows / manifest.planned_rows - 1
    is_near = grown >= _NEAR * (tables.GROWTH_BEFORE_REPLAN - 1) or is_mostly_waste(manifest, _NEAR)
    is_near |= role == segments.TABLES and manifest.is_uneven
    return segments.due_for_merge(manifest, role, spared=int(is_near))


def renewal_copies(manifest: Manifest) -> bool:
    """It also forestalls the copy of a large column to larger chunks, which has no slices."""
    if manifest.deleted_rows >= max(_LEAST_DELETED, _DELETED_TO_COPY * manifest.live_rows):
        return True
    asked = manifest.settings.get("chunk_rows")
    return any(
        columns.will_be_outgrown(column, asked if role == "points" else None)
        for role, column in manifest.columns.items()
    )


def due(manifest: Manifest) -> list[str]:
    """The tasks that are to be started."""
    begun = [task["kind"] for task in manifest.upkeep.get("tasks", ())]
    kinds = [RENEWAL] * needs_renewal(manifest) + [CALIBRATION] * tables.needs_calibration(manifest)
    merges = [role for role in segments.ROLES if merge_of(manifest, role)]
    return [kind for kind in kinds if kind not in begun] + merges


def describe(manifest: Manifest) -> list[str]:
    if manifest.plan is None:
        return []
    kinds = [task["kind"] for task in manifest.upkeep.get("tasks", ())] + due(manifest)
    if manifest.version < FORMAT_VERSION:  # it has no other tasks
        kinds = [RENEWAL] * (RENEWAL in kinds)
    words = {
        RENEWAL: "reclaim deleted rows" if is_mostly_waste(manifest) else "plan the tables afresh",
        CALIBRATION: "check the stop rule",
    } | ({RENEWAL: "split and merge buckets"} if needs_only_rebalancing(manifest) else {})
    return list(dict.fromkeys(words.get(kind, "merge segments") for kind in kinds))

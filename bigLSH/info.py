"""What an index says about itself."""

from typing import Any

from bigLSH import families
from bigLSH.settings import Settings
from bigLSH.store.integrity import size_of
from bigLSH.store.manifest import FORMAT_VERSION, Manifest
from bigLSH.writing.upkeep import owed

_DELETED_SHARE, _SEGMENTS, _GROWTH = 0.2, 6, 1.5


def describe(manifest: Manifest) -> dict[str, Any]:
    settings, columns = Settings(**manifest.settings), manifest.columns
    family = families.choose(settings)
    plan = manifest.plan or {"family": family.name, "n_tables": 0, "hashes_per_table": 0}
    optional = {name: getattr(settings, name) for name in ("radius", "reduce", "shingle")}
    if settings.shingle is not None:
        optional["normalize"] = settings.normalize
    if settings.radius is not None:
        optional.update(c=settings.c, plan=settings.plan)

    fields = {name: own.type for name, own in manifest.fields.items()}
    field_roles = [role for own in manifest.fields.values() for role in own.roles]

    def column_bytes(*roles: str) -> int:
        return sum(size_of(columns[role]) for role in roles if role in columns)

    return {
        "rows": manifest.live_rows,
        "dim": manifest.dim,
        **({"coordinates": list(manifest.coordinates)} if manifest.coordinates else {}),
        "dtype": columns["points"].dtype if "points" in columns else None,
        "metric": settings.metric,
        "packed": settings.packed,
        "recall": settings.recall,
        "promise": _promise(manifest, settings),
        **{name: value for name, value in optional.items() if value is not None},
        **plan,
        "seed": settings.seed,
        "ids": "string" if "id_offsets" in columns else "int64",
        **({"fields": fields} if fields else {}),
        "deleted_rows": manifest.deleted_rows,
        "skipped_rows": manifest.skipped_rows,
        "segments": len(manifest.tables),
        "postings": sum(
            own.postings or (own.stop - own.start) * plan["n_tables"] for own in manifest.tables
        ),
        "disk_bytes": sum(map(size_of, manifest.parts())) + manifest.upkeep.get("bytes", 0),
        "points_bytes": column_bytes("points", "offsets"),
        "tables_bytes": sum(map(size_of, manifest.tables)),
        "codes_bytes": column_bytes("codes"),
        **({"fields_bytes": column_bytes(*field_roles)} if fields else {}),
        "upkeep_bytes": manifest.upkeep.get("bytes", 0),
        "upkeep_owed": owed.describe(manifest),
        "upkeep_lacks": manifest.upkeep.get("lacks"),
        "compact_advice": _compact_advice(manifest),
        "sources": list(manifest.sources),
        "format_version": manifest.version,
    }


def _promise(manifest: Manifest, settings: Settings) -> str:
    if manifest.plan is None or settings.recall == 1:
        return "exact"
    return "proved" if settings.guarantee else families.FAMILIES[manifest.plan["family"]].promise


def _compact_advice(manifest: Manifest) -> str | None:
    """Why compacting would pay, if it would."""
    if manifest.version < FORMAT_VERSION:
        return (
            f"it has format {manifest.version}; compact upgrades it to format {FORMAT_VERSION}, "
            "which is faster and checks every read"
        )
    if manifest.deleted_rows > _DELETED_SHARE * manifest.rows:
        return f"{manifest.deleted_rows / manifest.rows:.0%} of the stored rows are deleted"
    if len(manifest.tables) > _SEGMENTS:
        return f"each probe reads {len(manifest.tables)} segments"
    if manifest.plan and manifest.rows > _GROWTH * manifest.planned_rows:
        return f"the tables were planned for {manifest.planned_rows:,} rows"
    return None

"""An index's, a plan's or a filter's description, for people to read."""

from typing import Any

from bigLSH.cli import console
from bigLSH.resources import format_size

_LABELS = {
    "dim": "dimension",
    "n_tables": "tables",
    "disk_bytes": "size on disk",
    "points_bytes": "  of points",
    "tables_bytes": "  of tables",
    "codes_bytes": "  of codes",
    "fields_bytes": "  of fields",
    "seconds": "time",
    "compact_advice": "compacting would pay",
}
_LISTED = 5


def describe(info: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return console.emit_json(info)
    rows = [
        (_LABELS.get(name, name.removesuffix("_bytes").replace("_", " ")), _value(name, value))
        for name, value in info.items()
        if value is not None and value != [] and name != "shards"
    ]
    for number, shard in enumerate(info.get("shards", ())):
        place = f"{shard['rows']:,} rows on {shard['worker']} in {shard['path']}"
        rows.append((f"shard {number}", place))
    console.emit_table(rows, align="<")


def _value(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if name.endswith("bytes"):
        return format_size(value)
    if name == "seconds":
        unit, size = ("h", 3600) if value > 7200 else ("min", 60) if value > 120 else ("s", 1)
        return f"about {max(1, value / size):.0f} {unit}"
    if isinstance(value, dict):
        return ", ".join(f"{key} ({own})" for key, own in value.items())
    if isinstance(value, list):
        more = f" and {len(value) - _LISTED:,} more" if value[_LISTED:] else ""
        return ", ".join(map(str, value[:_LISTED])) + more
    if isinstance(value, int) and name != "seed":
        return f"{value:,}"
    return f"{value:.6g}" if isinstance(value, float) else str(value)

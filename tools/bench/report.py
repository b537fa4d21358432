"""Figures and targets, printed as Markdown tables and saved as JSON."""

import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]


def show(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def print_table(title: str, rows: list[Row]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns)]
    lines += [[show(row.get(column)) for column in columns] for row in rows]
    print(f"\n{title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


class Report:
    def __init__(self) -> None:
        self.tables: dict[str, list[Row]] = {}
        self.targets: list[Row] = []

    def table(self, title: str, rows: list[Row]) -> None:
        self.tables[title] = rows
        print_table(title, rows)

    def at_least(self, what: str, measured: float, target: float, unit: str = "x") -> None:
        self._judge(what, measured, f">= {target:g}{unit}", measured >= target)

    def at_most(self, what: str, measured: float, target: float, unit: str = "x") -> None:
        self._judge(what, measured, f"<= {target:g}{unit}", measured <= target)

    def _judge(self, what: str, measured: float, target: str, met: bool) -> None:
        verdict = "met" if met else "missed"
        self.targets.append(
            {"what": what, "target": target, "measured": float(measured), "verdict": verdict}
        )

    def finish(self, file: Path | None, run: Row) -> None:
        if self.targets:
            print_table("Targets", self.targets)
        if file:
            record = {"run": run, "tables": self.tables, "targets": self.targets}
            file.write_text(json.dumps(record, indent=1, default=str) + "\n")

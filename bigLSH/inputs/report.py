"""The line that says what was taken from a source's files, and what was passed over."""

from collections.abc import Sequence

from bigLSH.inputs.parts import Part, listed
from bigLSH.inputs.reading import NO_IDS, Reading

_MOST_FILES = 5


def log(
    files: Sequence[str],
    parts: Sequence[Part],
    reading: Reading,
    given_ids: str | None,
    dim: int | None,
    passed_files: Sequence[str],
) -> None:
    """A file that was left out makes it a warning, which is shown unasked."""
    import logging

    takens = [part.taken for part in parts if part.taken]
    what = {"vectors": f"dimension {dim or 0}", "bits": f"{dim or 0} bits", "sets": "sets"}[
        reading.kind
    ]
    if reading.shingle is not None:
        what = f"texts (--shingle {reading.shingle}{' --normalize' if reading.normalize else ''})"
    points = " or ".join(dict.fromkeys(taken.points for taken in takens))
    facts = [f"{what} from {points}" if points else what]
    if reading.role == "points":
        own = " or ".join(dict.fromkeys(taken.ids for taken in takens if taken.ids))
        ids = given_ids or (own if reading.id_column != NO_IDS else None)
        facts.append(f"ids from {ids}" if ids else "automatic ids")
    if fields := list(dict.fromkeys(name for taken in takens for name in taken.fields)):
        facts.append(f"fields {listed(fields)}")
    columns = list(dict.fromkeys(name for taken in takens for name in taken.passed_over))
    if passed := [names for names in (listed(columns), _names(passed_files)) if names]:
        facts.append(f"passed over {' and '.join(passed)}")
    if reading.role == "queries" and len(files) == 1 and not (takens or passed):
        return  # nothing was chosen
    names = _names(["standard input" if file == "-" else file for file in files])
    level = logging.WARNING if passed_files else logging.INFO
    logging.getLogger("bigLSH.inputs").log(level, "reading %s: %s", names, "; ".join(facts))


def _names(files: Sequence[str]) -> str:
    if len(files) > _MOST_FILES:
        files = [*files[:2], "...", f"{files[-1]} ({len(files):,} files)"]
    return " ".join(", ".join(files).splitlines())

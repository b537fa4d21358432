"""A Result as a small table, for people to read."""

from typing import Any

import numpy as np

_MOST_ROWS, _MOST_CHARACTERS = 10, 48


def printed(result: Any) -> str:
    is_batch = result.ids.ndim > 1
    places = np.nonzero(result.distances < np.inf)
    shown = tuple(axis[:_MOST_ROWS] for axis in places)
    columns = [("query", shown[0])] if is_batch else []
    named = [("id", result.ids), ("distance", result.distances), *result.fields.items()]
    columns += [(name, values[shown]) for name, values in named]
    count = len(places[0])
    of_queries = f" of {len(result):,} queries" if is_batch else ""
    lines = [f"Result: {count:,} neighbour{'s' * (count != 1)}{of_queries}{_promises(result)}"]
    cells = [_aligned(name, values) for name, values in columns] if count else []
    lines += ["  ".join(row).rstrip() for row in zip(*cells, strict=True)]
    return "\n".join(lines + [f"... and {count - _MOST_ROWS:,} more"] * (count > _MOST_ROWS))


def _promises(result: Any) -> str:
    made = zip(np.atleast_1d(result.promise), np.atleast_1d(result.recall), strict=True)
    return "".join(
        f", {promise}" + f" at recall {recall:g}" * (0 < recall < 1).item()
        for promise, recall in dict.fromkeys(made)
    )


def _aligned(name: str, values: np.ndarray) -> list[str]:
    texts = [_cell(value) for value in (name, *values.tolist())]
    pad = str.ljust if values.dtype == object else str.rjust
    return [pad(text, max(map(len, texts))) for text in texts]


def _cell(value: Any) -> str:
    text = f"{value:.6g}" if isinstance(value, float) else str(value)[: _MOST_CHARACTERS + 1]
    # A document may hold line breaks, or a terminal's control codes.
    text = "".join(own if own.isprintable() else " " for own in text)
    return text if len(text) <= _MOST_CHARACTERS else text[: _MOST_CHARACTERS - 3] + "..."

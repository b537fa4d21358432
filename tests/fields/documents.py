"""Rows with a field of every type, as plain Python values."""

from datetime import UTC, date, datetime, timedelta

import numpy as np

TYPES = {
    "year": "int64",
    "score": "float64",
    "seen": "bool",
    "text": "string",
    "day": "date",
    "at": "timestamp[us]",
    "sent": "timestamp[us, tz=UTC]",
    "tags": "list<string>",
}
TEXTS = ["alpha", 'Beta, and "more"', "=1+1", "ünï\ncode", "007", "it's"]


def documents(count, seed=0):
    """A fifth of the values are null, but none in the first row."""
    rng, rows = np.random.default_rng(seed), []
    for draws in rng.integers(0, 1000, (count, 2, len(TYPES))).tolist():
        year, score, seen, text, day, at, sent, tags = draws[0]
        values = [
            2000 + year % 25,
            (score - 500) / 8,
            seen % 2 == 0,
            TEXTS[text % len(TEXTS)],
            date(2020, 1, 1) + timedelta(day),
            datetime(2020, 1, 1) + timedelta(at / 7),
            datetime(2020, 1, 1, tzinfo=UTC) + timedelta(hours=sent),
            [tag for bit, tag in enumerate(["a", "b", "ç,"]) if tags >> bit & 1],
        ]
        nulls = [bool(rows) and draw < 200 for draw in draws[1]]
        rows.append(
            {n: None if null else v for n, v, null in zip(TYPES, values, nulls, strict=True)}
        )
    return rows


def vectors(count, seed=0):
    plane = np.random.default_rng(0).standard_normal((4, 12))
    return (np.random.default_rng(seed).standard_normal((count, 4)) @ plane).astype(np.float32)


def stored(index):
    """Every live row's fields, in row order."""
    return index.read(index.select()).drop_columns("id").to_pylist()

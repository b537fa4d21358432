"""Turning the keywords of `build` and `add` into what the flows need."""

import difflib
import os
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from bigLSH import checks, families
from bigLSH.building.job import Job
from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs import Reading
from bigLSH.metrics import METRICS
from bigLSH.progress import Progress
from bigLSH.resources import memory_cap, thread_count
from bigLSH.settings import Settings

DEFAULT_LOCK_TIMEOUT = 30.0
SETTINGS = frozenset(field.name for field in fields(Settings))
READING = Reading.keywords()
JOB = frozenset(["memory", "threads", "progress", "scratch", "lock_timeout"])


def as_path(name: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise WrongType(f"{name} must be the path of a folder, not {type(path).__name__}")
    if re.match(r"([\w+.-]+::)*[A-Za-z][\w+.-]+:/", str(path)):  # pathlib keeps one slash of two
        raise InvalidInput(
            f"{name} must be on a local disk, and {path} is a URL; give a local path"
        )
    return Path(path).expanduser().absolute()


def refuse_unknown(options: dict[str, Any], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(sorted(known))}"
        raise WrongType(f"there is no option {name}; {remedy}")


def settings_from(options: dict[str, Any]) -> Settings:
    settings = Settings(**{name: options[name] for name in options.keys() & SETTINGS})
    families.choose(settings)
    return settings


def reading_from(settings: Settings, options: dict[str, Any]) -> Reading:
    given = {name: options[name] for name in options.keys() & READING}
    given = {"packed": settings.packed, "shingle": settings.shingle} | given
    return Reading(METRICS[settings.metric].kind, **given)


def job_from(options: dict[str, Any]) -> Job:
    scratch, timeout = options.get("scratch"), options.get("lock_timeout", DEFAULT_LOCK_TIMEOUT)
    return Job(
        memory_cap(options.get("memory")),
        thread_count(options.get("threads")),
        Progress(options.get("progress")),
        None if scratch is None else as_path("scratch", scratch),
        checks.number("lock_timeout", timeout, 0, float("inf")),
    )

"""Turning the keywords of `build` and `add` into what the flows need."""

import difflib
import inspect
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from types import NoneType
from typing import Any, Literal, TypedDict, TypeVar, get_args

from bigLSH import checks, families
from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs import Reading
from bigLSH.memory import Budget
from bigLSH.metrics import METRICS
from bigLSH.progress import Progress
from bigLSH.resources import memory_cap, thread_count
from bigLSH.settings import Settings, factor
from bigLSH.writing.job import Job

DEFAULT_LOCK_TIMEOUT = 30.0
SETTINGS = frozenset(field.name for field in fields(Settings))
READING = Reading.keywords()
Function = TypeVar("Function", bound=Callable[..., Any])


class Resources(TypedDict, total=False):
    memory: int | str | None
    threads: int | None
    progress: bool | None


class JobOptions(Resources, total=False):
    scratch: str | Path | None
    lock_timeout: float


class ReadingOptions(TypedDict, total=False):
    packed: bool
    column: str | None
    id_column: str | None
    format: str | None
    skip_bad_rows: bool
    dtype: Any
    id_type: Any
    header: bool | str | None
    delimiter: str | None
    decimal: str | None
    literal_quotes: bool
    encoding: str | None


class AddOptions(JobOptions, ReadingOptions, total=False):
    lossy: bool


class BuildOptions(JobOptions, ReadingOptions, total=False):
    metric: Literal["euclidean", "cosine", "dot", "manhattan", "hamming", "jaccard"]
    recall: float
    guarantee: bool
    radius: float | None
    c: float
    plan: Literal["sample", "theorem"]
    family: str | None
    n_tables: int | None
    hashes_per_table: int | None
    width: float | None
    reduce: float | None
    seed: int
    shingle: int | str | None
    normalize: bool
    chunk_rows: int | None


JOB, ADD, BUILD = (frozenset(own.__annotations__) for own in (JobOptions, AddOptions, BuildOptions))


def spelled_out(function: Function) -> Function:
    """Show `help` and notebooks each keyword that type checkers see in `Unpack[...]`."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    defaults = {field.name: field.default for own in (Settings, Reading) for field in fields(own)}
    defaults |= {"lock_timeout": DEFAULT_LOCK_TIMEOUT, "lossy": False}
    for name, kind in reversed(get_args(rest.annotation)[0].__annotations__.items()):
        default = None if NoneType in get_args(kind) else defaults.get(name)
        named.append(inspect.Parameter(name, rest.KEYWORD_ONLY, default=default, annotation=kind))
    function.__signature__ = signature.replace(parameters=named)  # type: ignore[attr-defined]
    return function


def as_path(name: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise WrongType(f"{name} must be the path of a folder, not {type(path).__name__}")
    if re.match(r"([\w+.-]+::)*[A-Za-z][\w+.-]+:/", str(path)):  # pathlib keeps one slash of two
        raise InvalidInput(
            f"{name} must be on a local disk, and {path} is a URL; give a local path"
        )
    return Path(path).expanduser().absolute()


def refuse_unknown(options: Mapping[str, Any], known: frozenset[str]) -> None:
    for name in options.keys() - known:
        close = difflib.get_close_matches(name, known, 1)
        remedy = f"did you mean {close[0]}?" if close else f"choose from {', '.join(sorted(known))}"
        raise WrongType(f"there is no option {name}; {remedy}")


def settings_from(options: Mapping[str, Any]) -> Settings:
    settings = Settings(**{name: options[name] for name in options.keys() & SETTINGS})
    factor(settings.metric, options.get("c"))
    families.choose(settings)
    return settings


def reading_from(settings: Settings, options: Mapping[str, Any]) -> Reading:
    given = {name: options[name] for name in options.keys() & READING}
    given = {name: getattr(settings, name) for name in SETTINGS & READING} | given
    return Reading(METRICS[settings.metric].kind, longest_text=longest_text(options), **given)


def longest_text(options: Mapping[str, Any]) -> int:
    return Budget(memory_cap(options.get("memory"))).longest_text


def query_reading(described: Mapping[str, Any]) -> Reading:
    """How the index or filter with this `info()` takes its queries."""
    kind, names = METRICS[described["metric"]].kind, tuple(described.get("coordinates", ()))
    packed, shingle = described["packed"], described.get("shingle")
    normalize = described.get("normalize", False)
    return Reading(kind, packed, shingle, role="queries", coordinates=names, normalize=normalize)


def job_from(options: Mapping[str, Any]) -> Job:
    scratch, timeout = options.get("scratch"), options.get("lock_timeout", DEFAULT_LOCK_TIMEOUT)
    return Job(
        Budget(memory_cap(options.get("memory"))),
        thread_count(options.get("threads")),
        Progress(options.get("progress")),
        None if scratch is None else as_path("scratch", scratch),
        checks.number("lock_timeout", timeout, 0, float("inf")),
    )

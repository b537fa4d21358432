"""Nearest neighbours for datasets larger than RAM, by locality-sensitive hashing."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bigLSH import forking  # noqa: F401  # before anything that a fork must wait for
from bigLSH.errors import Error

if TYPE_CHECKING:
    from bigLSH.evaluation import evaluate
    from bigLSH.index import Index, build, open, plan, restore
    from bigLSH.near_filter import NearFilter
    from bigLSH.results import Result
    from bigLSH.searching.narrowing import Subset

__version__ = "0.2.0.dev0"
__all__ = [
    "Error",
    "Index",
    "NearFilter",
    "Result",
    "Subset",
    "build",
    "evaluate",
    "open",
    "plan",
    "restore",
]

# Loaded on first use, so that `biglsh --help` does not wait for NumPy and numba.
_HOMES = {
    "Index": "index",
    "build": "index",
    "open": "index",
    "plan": "index",
    "restore": "index",
    "evaluate": "evaluation",
    "NearFilter": "near_filter",
    "Result": "results",
    "Subset": "searching.narrowing",
}
_INTEGRATIONS = ("dask", "langchain", "sklearn")


def __getattr__(name: str) -> Any:
    if name in _INTEGRATIONS:
        return import_module(f"bigLSH.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'bigLSH' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"bigLSH.{_HOMES[name]}"), name)
    return globals()[name]

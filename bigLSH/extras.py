"""Importing an optional dependency when it is first needed."""

from functools import cache
from importlib import import_module
from typing import Any

from bigLSH.errors import MissingExtra


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.split(".")[0].replace("_", "-")
        raise MissingExtra(
            f"{purpose} needs the {extra} extra; run: pip install {package}"
        ) from error


@cache
def arrow() -> Any:
    """pyarrow, with its compute functions."""
    require("pyarrow.compute", "fields", "using fields")
    return import_module("pyarrow")

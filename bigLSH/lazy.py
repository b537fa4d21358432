"""An attribute that is computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`functools.cached_property` without the lock that, in Python 3.11, a fork can leave held."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        return vars(instance).setdefault(self._compute.__name__, self._compute(instance))

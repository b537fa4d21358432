"""Checks on the numbers and names that users pass."""

import math
from collections.abc import Iterable
from numbers import Integral, Real

from bigLSH.errors import InvalidInput, WrongType


def whole(name: str, value: object, least: int, most: int) -> int:
    if type(value) is not int and (isinstance(value, bool) or not isinstance(value, Integral)):
        raise WrongType(f"{name}={value!r} is not a whole number; give one from {least}")
    number = int(value)
    if not least <= number <= most:
        raise InvalidInput(f"{name}={value} is out of range; give {least} to {most:,}")
    return number


def number(name: str, value: object, least: float, most: float = 1e300) -> float:
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        start = f" from {least:g}" if least > -1e300 else ""
        raise WrongType(f"{name}={value!r} is not a number; give one{start}")
    try:
        real = float(value)
    except OverflowError:
        real = math.nan
    if not least <= real <= most:
        limit = (
            f"to {most:g}" if most < 1e300 else "or more" if math.isinf(most) else "or more, finite"
        )
        wanted = f"{least:g} {limit}" if least > -1e300 else "a finite number"
        raise InvalidInput(f"{name}={value} is out of range; give {wanted}")
    return real


def distance(name: str, value: object, least: float) -> float:
    """Finite, even where a metric has no `least`."""
    return number(name, value, max(least, -1e300))


def recall(value: object) -> float:
    return number("recall", value, 0.01, 1)


def choice(name: str, value: object, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InvalidInput(f"{name}={value!r} is not known; choose from {', '.join(choices)}")

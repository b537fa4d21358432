"""Calling from Python what only kernels call, and the settings that the property tests share."""

from functools import cache

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from bigLSH.kernels.compiler import kernel
from bigLSH.sets import Sets

quick = settings(derandomize=True, deadline=None, max_examples=40)
generators = st.integers(0, 2**32).map(np.random.default_rng)


@cache
def exposed(step):
    return kernel(step.py_func)


def unpacked(entries):
    """The priorities and items of heap entries."""
    entries = np.asarray(entries, np.int64)
    return (entries >> 32).astype(np.int32).view(np.float32), entries & 0xFFFFFFFF


def as_sets(sets):
    values = np.array([value for own in sets for value in sorted(own)], np.int64)
    return Sets(values, np.cumsum([0, *map(len, sets)]))

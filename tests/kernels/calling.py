"""Calling from Python what only kernels call, and the settings that the property tests share."""

from functools import cache

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

from bigLSH.kernels.btree import FOUND, PROBE
from bigLSH.kernels.simd.compiler import kernel
from bigLSH.kernels.stages import MOST_IN_RECORD
from bigLSH.sets import Sets

DTYPES = ["float16", "float32", "float64", "int8", "uint8"]
quick = settings(derandomize=True, deadline=None, max_examples=40)
generators = st.integers(0, 2**32).map(np.random.default_rng)


@cache
def exposed(step):
    """A step, or a method of a struct, which then takes the struct first."""
    return kernel(getattr(step, "py_func", step))


def unpacked(entries):
    """The priorities and items of heap entries."""
    entries = np.asarray(entries, np.int64)
    return (entries >> 32).astype(np.int32).view(np.float32), entries & 0xFFFFFFFF


def probes_for(keys, table=0):
    probes = np.zeros(len(keys), PROBE)
    probes["table"], probes["first_key"], probes["last_key"] = table, keys, keys
    return probes


@kernel
def _scan(scanner, query, probes, reach, rule, passed):
    scanner.begin(0, query)
    return scanner.scan(query, probes, 0, reach, rule, passed)


def scanned(scanner, query, record, keys, reach, rule, **fields):
    """The postings read under the first and last of `keys`, and the priorities and items passed."""
    data, passed = np.frombuffer(bytes(record) + bytes(8), "u1"), np.zeros(MOST_IN_RECORD, "i8")
    probes = probes_for(keys[:1])
    fields |= {"last_key": keys[1], "address": data.ctypes.data, "length": len(record)}
    for name, value in (fields | {"state": FOUND, "reach": reach}).items():
        probes[name] = value
    scanner.record, query = data, np.array(query, np.float32)  # it may be read again, to refine
    read, kept = _scan(scanner, query.ctypes.data, probes, float(reach), rule, passed)
    return read, *unpacked(passed[: max(kept, 0)])


def random_points(rng, dtype, dim):
    if np.dtype(dtype).kind == "f":
        return (rng.standard_normal((7, dim)) * 10 ** rng.uniform(-5, 3)).astype(dtype)
    return rng.integers(1, 256, (7, dim), np.uint8).view(dtype)


def as_sets(sets):
    values = np.array([value for own in sets for value in sorted(own)], np.int64)
    return Sets(values, np.cumsum([0, *map(len, sets)]))

"""Objects that Python and kernels share."""

import gc
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from kernels.calling import generators, quick

import bigLSH.index  # noqa: F401  # and with it every struct
from bigLSH.kernels.simd.cache import KERNEL_PACKAGES
from bigLSH.kernels.simd.compiler import kernel, step
from bigLSH.kernels.simd.structs import Struct


class Square(Struct):
    side: float

    def area(self):
        return self.side * self.side

    def twice(self):
        return 2 * self.area()


class Strip(Square):
    length: int = 4

    @step
    def area(self):
        return self.side * self.length


class Plot(Struct):
    shape: Square
    heights: np.ndarray
    area: int = 7
    fenced: bool = False


@kernel
def read(plot, i, j, k):
    heights = plot.heights
    return plot.shape.twice(), plot.area, plot.fenced, heights.shape, heights[i, j, k]


@kernel
def write(plot, side, area, heights):
    plot.shape.side, plot.area, plot.fenced = side, area, not plot.fenced
    plot.heights[0, 0, 0] = -1
    plot.heights = heights


def block(*shape):
    return np.arange(np.prod(shape), dtype=np.int16).reshape(shape)


@quick
@given(generators, st.floats(-1e9, 1e9), st.integers(-(2**63), 2**63 - 1), st.booleans())
def test_a_kernel_reads_what_python_wrote(rng, side, area, fenced):
    heights = block(*rng.integers(1, 6, 3))
    place, plot = rng.integers(heights.shape), Plot(Square(0), block(1, 1, 1))
    plot.shape, plot.heights, plot.area, plot.fenced = Square(side), heights, area, fenced
    assert read(plot, *place) == (2 * (side * side), area, fenced, heights.shape, heights[*place])


@pytest.mark.parametrize("fenced", [False, True])
def test_python_and_later_kernels_read_what_a_kernel_wrote(fenced):
    first, second = block(1, 1, 1), block(2, 3, 4)
    write(plot := Plot(Square(1), first, fenced=fenced), 2.5, -9, second)
    assert (plot.shape.side, plot.area, plot.fenced, first.item()) == (2.5, -9, not fenced, -1)
    assert read(plot, 1, 2, 3) == (12.5, -9, not fenced, (2, 3, 4), 23)


def test_a_method_is_that_of_the_objects_own_class():
    areas = [read(Plot(kind(3), block(1, 1, 1)), 0, 0, 0)[0] for kind in (Square, Strip)]
    assert areas == [18, 24]


def test_replace_makes_a_copy_that_shares_its_arrays():
    plot = Plot(Strip(3, length=5), block(1, 1, 1), 8)
    other = plot.replace(fenced=True)
    other.area += 1
    assert (plot.area, plot.fenced, other.area, other.fenced) == (8, False, 9, True)
    assert other.heights is plot.heights and other.shape is plot.shape


def test_a_struct_keeps_its_fields_alive_and_needs_no_cycle_collector():
    plot = Plot(Square(1), block(1, 1, 1))
    held = [weakref.ref(own) for own in (plot.shape, plot.heights)]
    gc.collect()
    assert all(own() is not None for own in held)
    del plot
    assert all(own() is None for own in held)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("heights", np.zeros((1, 1, 1), np.int32)),
        ("heights", block(1, 1)),
        ("heights", block(2, 2, 2).T),
        ("shape", Strip(1)),
    ],
)
def test_a_field_refuses_what_a_compiled_kernel_would_misread(name, value):
    with pytest.raises(AssertionError):
        setattr(Plot(Square(1), block(1, 1, 1)), name, value)


def test_every_struct_lies_where_the_cache_looks():
    kinds = Struct.__subclasses__()
    for kind in kinds:
        kinds += kind.__subclasses__()
    modules = [kind.__module__.split(".") for kind in kinds]
    assert {module[1] for module in modules if module[0] == "bigLSH"} == set(KERNEL_PACKAGES)

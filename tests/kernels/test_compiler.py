"""The decorators, and what they leave of the user's own numba."""

import os
from collections import namedtuple

import numba
import numpy as np
import pytest
from llvmlite import binding

import bigLSH
from bigLSH.kernels.simd.compiler import kernel, step


@kernel
def area(width, length):
    return width * length


def test_the_users_named_tuples_keep_their_fields_and_gain_no_methods(tmp_path):
    bigLSH.build(np.eye(4), tmp_path / "index").search(np.ones(4))
    span = namedtuple("Span", "address length area")(1, 2.5, 4)
    assert numba.njit(lambda span: span.address + span.length + span.area)(span) == 7.5
    with pytest.raises(numba.TypingError, match="Unknown attribute 'between'"):
        numba.njit(lambda span: span.between)(span)


def test_the_users_functions_are_still_compiled_for_their_own_processor():
    area(3, 4)
    own = numba.njit(lambda: 1)
    assert own() == 1
    assert own.targetctx.codegen().magic_tuple()[1] == binding.get_host_cpu_name()
    assert os.environ.get("NUMBA_CACHE_DIR", "") == numba.config.CACHE_DIR


def test_a_step_is_compiled_once_for_all_constants_unless_it_needs_them():
    doubled, field = step(lambda value: 2 * value), step(lambda values, place: values[place])

    @kernel
    def both(values):
        return doubled(1) + doubled(2) + doubled(values[0]), field(values, 1)

    assert both((3, 0.5)) == (12, 0.5)
    assert len(doubled.signatures) == 1


def test_a_kernel_refuses_an_array_that_addresses_would_misread():
    with pytest.raises(AssertionError, match="C-contiguous"):
        kernel(lambda rows: rows[0, 0])(np.zeros((2, 2)).T)


def test_a_kernel_may_call_a_kernel():
    assert kernel(lambda side: area(side, side))(3) == 9

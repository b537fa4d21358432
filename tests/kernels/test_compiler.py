"""The decorators, and what they leave of the user's own numba."""

from collections import namedtuple
from typing import NamedTuple

import numba
import numpy as np
import pytest

import bigLSH
from bigLSH.kernels.compiler import kernel, with_methods


@with_methods
class Square(NamedTuple):
    side: int

    def area(self):
        return self.side**2


@with_methods
class Strip(NamedTuple):
    width: float
    length: int

    def area(self, count, margin=1):
        return count * self.width * (self.length + margin)


class Plot(NamedTuple):
    area: int


@kernel
def areas(square, strip, plot):
    return square.area(), strip.area(2), strip.area(2, margin=0), plot.area


def test_one_name_may_be_different_methods_and_a_field():
    assert areas(Square(3), Strip(0.5, 4), Plot(7)) == (9, 5, 4, 7)


def test_the_users_named_tuples_keep_their_fields_and_gain_no_methods(tmp_path):
    bigLSH.build(np.eye(4), tmp_path / "index").search(np.ones(4))
    span = namedtuple("Span", "address length area")(1, 2.5, 4)
    assert numba.njit(lambda span: span.address + span.length + span.area)(span) == 7.5
    with pytest.raises(numba.TypingError, match="Unknown attribute 'between'"):
        numba.njit(lambda span: span.between)(span)

"""Sorting by the high half: probes into the order of the file, and rows by their promise."""

import numpy as np

from bigLSH.kernels.simd.compiler import step
from bigLSH.kernels.simd.machine import leading_zeros

DIGITS = 256
_MOST_INSERTED = 48


@step
def sort_by_key(postings: np.ndarray, scratch: np.ndarray, bits: int) -> None:
    """By the leading `bits` of the keys' range, at least. `scratch` has room for DIGITS more.

    Among equal keys, low halves that ascend stay in order.
    """
    count, least, most = len(postings), postings[0], postings[0]
    for i in range(1, count):
        own, place = postings[i], i
        least, most = min(least, own), max(most, own)
        while count <= _MOST_INSERTED and place and postings[place - 1] > own:
            postings[place], place = postings[place - 1], place - 1
        postings[place] = own
    least, starts = least >> 32, scratch[count:]
    shift = max(0, 64 - leading_zeros((most >> 32) - least | 1) - bits)
    while count > _MOST_INSERTED and (most >> 32) - least >> shift:  # a radix sort
        for digit in range(DIGITS):
            starts[digit] = 0
        for i in range(count):
            scratch[i] = postings[i]
            starts[(postings[i] >> 32) - least >> shift & DIGITS - 1] += 1
        start = 0
        for digit in range(DIGITS):
            starts[digit], start = start, start + starts[digit]
        for i in range(count):
            digit = (scratch[i] >> 32) - least >> shift & DIGITS - 1
            postings[starts[digit]] = scratch[i]
            starts[digit] += 1
        shift += 8

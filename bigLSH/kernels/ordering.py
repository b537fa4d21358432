"""Putting a round's probes in the order of their keys, which is that of the file."""

import numpy as np

from bigLSH.kernels.simd.compiler import step

DIGITS = 256
_MOST_INSERTED = 48


@step
def sort_by_key(postings: np.ndarray, scratch: np.ndarray) -> None:
    """Their low halves must ascend already. `scratch` has room for DIGITS more."""
    count, least, most = len(postings), postings[0], postings[0]
    for i in range(1, count):
        own, place = postings[i], i
        least, most = min(least, own), max(most, own)
        while count <= _MOST_INSERTED and place and postings[place - 1] > own:
            postings[place], place = postings[place - 1], place - 1
        postings[place] = own
    least, shift, starts = least >> 32, 0, scratch[count:]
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

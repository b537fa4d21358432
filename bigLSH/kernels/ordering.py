"""Sorting: probes into the order of the file, rows by their promise, and hits by distance."""

import numpy as np

from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.machine import leading_zeros

DIGITS = 256
_MOST_INSERTED, _MOST_HITS_INSERTED = 48, 12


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


@inline
def is_after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@step
def sort_by_distance(rows: np.ndarray, distances: np.ndarray, count: int) -> None:
    """Ascending, ties in row order: a quicksort whose partition has no branch.

    In place of a stack, a pivot's row is inverted until all before it are sorted.
    """
    low, high, chance = 0, count, 1
    while low < count:
        if high - low > _MOST_HITS_INSERTED:
            chance = chance * 6364136223846793005 + 1442695040888963407
            pick, middle = low + ((chance >> 33 & 0x7FFFFFFF) * (high - low) >> 31), low
            pivot_row, pivot, high = rows[pick], distances[pick], high - 1
            rows[pick], distances[pick] = rows[high], distances[high]
            for i in range(low, high):
                row, distance = rows[i], distances[i]
                rows[i], distances[i] = rows[middle], distances[middle]
                rows[middle], distances[middle] = row, distance
                middle += is_after(pivot, pivot_row, distance, row)
            rows[high], distances[high] = rows[middle], distances[middle]
            rows[middle], distances[middle], high = ~pivot_row, pivot, middle
            continue
        for i in range(low + 1, high):
            row, distance, place = rows[i], distances[i], i
            while place > low and is_after(distances[place - 1], rows[place - 1], distance, row):
                rows[place], distances[place] = rows[place - 1], distances[place - 1]
                place -= 1
            rows[place], distances[place] = row, distance
        if high < count:
            rows[high] = ~rows[high]
        low = high = high + 1
        while high < count and rows[high] >= 0:
            high += 1

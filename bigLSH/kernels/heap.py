"""A min-heap of int64 entries, each a non-negative float32 above a 32-bit item."""

import numpy as np

from bigLSH.kernels.simd.compiler import inline, step
from bigLSH.kernels.simd.machine import bits_of_float, float_of_bits


@inline
def entry(priority: float, item: int) -> int:
    """The bits of non-negative floats sort as the floats do."""
    return (int(bits_of_float(np.float32(priority))) & 0x7FFFFFFF) << 32 | item


@inline
def priority_of(packed: int) -> float:
    return float_of_bits(np.int32(packed >> 32))


@inline
def item_of(packed: int) -> int:
    return packed & 0xFFFFFFFF


@inline
def _sink(heap: np.ndarray, size: int, place: int, packed: int) -> None:
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += heap[min(child + 1, size - 1)] < heap[child]
        if packed <= heap[child]:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = packed


@step
def heapify(heap: np.ndarray, size: int) -> None:
    for place in range(size // 2 - 1, -1, -1):
        _sink(heap, size, place, heap[place])


@step
def pop(heap: np.ndarray, size: int) -> int:
    """Remove and return the least of `size` entries."""
    least = heap[0]
    replace_least(heap, size - 1, heap[size - 1])
    return least


@step
def replace_least(heap: np.ndarray, size: int, packed: int) -> None:
    _sink(heap, size, 0, packed)


@step
def push(heap: np.ndarray, size: int, packed: int) -> None:
    """Add one to `size` entries."""
    place = size
    while place and packed < heap[(place - 1) >> 1]:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = packed


@step
def bound_on_least(entries: np.ndarray, wanted: int) -> int:
    """One that `wanted` to twice as many of these distinct entries are at most.

    Counting has no branch to mispredict, and so bisection is several times as fast as a heap.
    """
    low = high = entries[0]
    for i in range(len(entries)):
        low, high = min(low, entries[i]), max(high, entries[i])
    while low < high:
        middle, count = low + (high - low >> 2), 0
        for i in range(len(entries)):
            count += entries[i] <= middle
        if wanted <= count <= 2 * wanted:
            return middle
        low, high = (middle + 1, high) if count < wanted else (low, middle)
    return high


@step
def gather(entries: np.ndarray, above: int, at_most: int, out: np.ndarray) -> int:
    """Copy those between two bounds, in order, and return how many. `out` may be `entries`."""
    count = 0
    for i in range(len(entries)):
        own = out[count] = entries[i]
        count += (own > above) & (own <= at_most)
    return count

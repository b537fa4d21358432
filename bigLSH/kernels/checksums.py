"""Checking mapped bytes against the CRC-32C of each block, on their first use (as LevelDB does)."""

import numpy as np

from bigLSH.kernels.simd.compiler import inline, kernel, step
from bigLSH.kernels.simd.machine import crc32c_word, load8, load32, load64, pointer

# What a kernel knows of one mapped file. `sums` and `passed` are addresses.
GUARD = np.dtype(
    [
        ("address", "i8"),
        ("size", "i8"),  # of the whole blocks; a last, partial one is checked when it is mapped
        ("shift", "i8"),  # log2 of a block's bytes
        ("sums", "i8"),
        ("sums_on_disk", "i8"),
        ("passed", "i8"),  # a bit for each block; the byte before them tells of a failure
    ]
)
_ALL_ONES = 0xFFFFFFFF
_POLYNOMIAL = 0x82F63B78


def _byte_table() -> np.ndarray:
    table = np.arange(256)
    for _ in range(8):
        table = table >> 1 ^ (table & 1) * _POLYNOMIAL
    return table


_BYTE_TABLE = _byte_table()


@step
def _crc32c(address: int, size: int, running: int) -> int:
    register, end = running ^ _ALL_ONES, address + size
    if crc32c_word(0, 0) == 0:
        while address + 8 <= end:
            register = crc32c_word(register, load64(address))
            address += 8
    while address < end:
        register = _BYTE_TABLE[(register ^ load8(address)) & 0xFF] ^ register >> 8
        address += 1
    return register ^ _ALL_ONES


@kernel
def sum_blocks(
    address: int, size: int, used: int, running: int, block: int, out: np.ndarray
) -> int:
    """Go on with a block of which `used` bytes sum to `running`. Return the unfinished block's."""
    for finished in range(len(out)):
        out[finished] = _crc32c(address, block - used, running)
        address, size, used, running = address + block - used, size - block + used, 0, 0
    return _crc32c(address, size, running)


@step
def _three_sums(first: int, second: int, third: int, size: int) -> tuple[int, int, int]:
    """Of whole words. One sum waits on each instruction, and so three take no longer."""
    if crc32c_word(0, 0):
        return _crc32c(first, size, 0), _crc32c(second, size, 0), _crc32c(third, size, 0)
    a = b = c = _ALL_ONES
    for at in range(0, size, 8):
        a, b = crc32c_word(a, load64(first + at)), crc32c_word(b, load64(second + at))
        c = crc32c_word(c, load64(third + at))
    return a ^ _ALL_ONES, b ^ _ALL_ONES, c ^ _ALL_ONES


@step
def _check_blocks(guard: np.record, first: int, last: int) -> bool:
    passed, start, shift = pointer(guard.passed, np.uint8), guard.address, guard.shift
    for block in range(first, last + 1):
        if passed[block >> 3] >> (block & 7) & 1:
            continue
        blocks = block, min(block + 1, last), min(block + 2, last)
        a, b, c = blocks
        found = _three_sums(
            start + (a << shift), start + (b << shift), start + (c << shift), 1 << shift
        )
        for i in range(3):
            if found[i] != load32(guard.sums + 4 * blocks[i]):
                passed[-1] = 1
                return False
            # A race between threads costs one more check.
            passed[blocks[i] >> 3] |= 1 << (blocks[i] & 7)
    return True


@inline
def is_intact(guard: np.record, address: int, size: int) -> bool:
    start = address - guard.address
    first, last = start >> guard.shift, min(start + size, guard.size) - 1 >> guard.shift
    if last < first:
        return True
    unchecked = ~load64(guard.passed + (first >> 3)) >> (first & 7)
    if last - first < 56 and unchecked & (2 << last - first) - 1 == 0:
        return True
    return _check_blocks(guard, first, last)


def unguarded(count: int) -> np.ndarray:
    """For memory that no file backs."""
    return np.zeros(count, GUARD)

"""Finding records in finished LMDB files, straight from their mapped pages.

The files never change, so no transaction is needed. Walking the pages here keeps a query inside
one compiled call, lets a batch of lookups wait for the disk together, and turns a damaged page
into an error instead of a crash. Keys are 8 bytes, big-endian, below 2^63.
"""

import numpy as np

from bigLSH.kernels.compiler import inline, step
from bigLSH.kernels.machine import load16, load32, load64, swap_bytes
from bigLSH.kernels.paging import announce

# A segment is an int64 row: its mapping, then the root page of each table.
_BASE, _FILE_BYTES, _PAGE_BYTES, _ROOTS = range(4)
# A cursor is an int64 row. It stands on a page while it descends, and then on a record's value.
# NEXT_ADDRESS and NEXT_SIZE are those of the batch's next record, for prefetching.
ADDRESS, SIZE, KEY, STATE, NEXT_ADDRESS, NEXT_SIZE, _NEXT_LEAF_KEY = range(7)
CURSOR_FIELDS = 7
_DESCENDING, FOUND, PAST_END, BROKEN = range(4)

# The layout of LMDB 0.9.
_HEADER, _FLAGS_AT, _LOWER_AT, _NODE_HEADER = 16, 10, 12, 8
_BRANCH, _LEAF, _OVERFLOWS = 1, 2, 1
_MAX_DEPTH = 32


@inline
def _enter(segment: np.ndarray, cursor: np.ndarray, page: int) -> None:
    inside = 2 <= page < segment[_FILE_BYTES] // segment[_PAGE_BYTES]
    cursor[STATE] = _DESCENDING if inside else BROKEN
    cursor[ADDRESS] = segment[_BASE] + (page * segment[_PAGE_BYTES] if inside else 0)
    cursor[SIZE] = 1


@inline
def _node(page: int, index: int, page_bytes: int) -> int:
    return page + min(load16(page + _HEADER + 2 * index), page_bytes - _NODE_HEADER)


@inline
def _key(node: int) -> int:
    return swap_bytes(load64(node + _NODE_HEADER))


@step
def _descend(segment: np.ndarray, table: int, cursor: np.ndarray) -> None:
    """Move one level towards the first record whose key is at least the cursor's."""
    page, page_bytes = cursor[ADDRESS], segment[_PAGE_BYTES]
    kind = load16(page + _FLAGS_AT) & (_BRANCH | _LEAF)
    count = (load16(page + _LOWER_AT) - _HEADER) >> 1
    if kind == 0 or not 0 < count < page_bytes >> 3:
        cursor[STATE] = BROKEN
        return
    # A branch's first key is empty, and its child i holds the keys from key i on.
    branch = int(kind == _BRANCH)
    low, high = branch, count
    while low < high:
        middle = (low + high) >> 1
        before = _key(_node(page, middle, page_bytes)) - branch < cursor[KEY]
        low, high = (middle + 1, high) if before else (low, middle)
    if branch:
        if low < count:
            cursor[_NEXT_LEAF_KEY] = _key(_node(page, low, page_bytes))
        _enter(segment, cursor, load64(_node(page, low - 1, page_bytes)) & (1 << 48) - 1)
    elif low < count:
        node = _node(page, low, page_bytes)
        value = node + _NODE_HEADER + 8
        if load16(node + 4) & _OVERFLOWS:
            value = segment[_BASE] + (load64(value) & (1 << 40) - 1) * page_bytes + _HEADER
        inside = value + load32(node) <= segment[_BASE] + segment[_FILE_BYTES]
        cursor[STATE] = FOUND if inside and _key(node) >= cursor[KEY] else BROKEN
        cursor[ADDRESS] = value if inside else page
        cursor[SIZE] = load32(node) if inside else 1
        cursor[KEY] = _key(node)
    elif cursor[_NEXT_LEAF_KEY] > cursor[KEY]:
        _start(segment, table, cursor[_NEXT_LEAF_KEY], cursor)
    else:
        cursor[STATE] = PAST_END


@inline
def _start(segment: np.ndarray, table: int, key: int, cursor: np.ndarray) -> None:
    cursor[KEY] = key
    cursor[_NEXT_LEAF_KEY] = -1
    _enter(segment, cursor, segment[_ROOTS + table])


@step
def seek(
    segment: np.ndarray,
    targets: np.ndarray,
    count: int,
    cursors: np.ndarray,
    memo: np.ndarray,
    coldness: np.ndarray,
) -> None:
    """Put cursor i on the first record at or after `targets[i]`, a row of (table, key).

    In a table of few keys, `memo[key >> 32]` keeps where each led, so that the tree's pages need
    not be read again. It has rows of (ADDRESS, SIZE, KEY), zero until known, or no rows.
    """
    for i in range(count):
        _start(segment, targets[i, 0], targets[i, 1], cursors[i])
        slot = targets[i, 1] >> 32
        if slot < len(memo) and memo[slot, ADDRESS]:
            for field in (ADDRESS, SIZE, KEY):
                cursors[i, field] = memo[slot, field]
            cursors[i, STATE] = FOUND
    for _ in range(_MAX_DEPTH):
        descending = False
        for i in range(count):
            if cursors[i, STATE] == _DESCENDING:
                _descend(segment, targets[i, 0], cursors[i])
                descending |= cursors[i, STATE] == _DESCENDING
                if cursors[i, STATE] == FOUND and targets[i, 1] >> 32 < len(memo):
                    for field in (ADDRESS, SIZE, KEY):
                        memo[targets[i, 1] >> 32, field] = cursors[i, field]
        announce(cursors, count, 128, coldness)
        if not descending:
            for i in range(count):
                cursors[i, NEXT_ADDRESS] = cursors[min(i + 1, count - 1), ADDRESS]
                cursors[i, NEXT_SIZE] = cursors[i + 1, SIZE] if i + 1 < count else 0
            return
    for i in range(count):
        cursors[i, STATE] = BROKEN


@step
def advance(segment: np.ndarray, table: int, cursor: np.ndarray) -> None:
    """Move a cursor from its record to the next one."""
    _start(segment, table, cursor[KEY] + 1, cursor)
    for _ in range(_MAX_DEPTH):
        if cursor[STATE] != _DESCENDING:
            return
        _descend(segment, table, cursor)
    cursor[STATE] = BROKEN

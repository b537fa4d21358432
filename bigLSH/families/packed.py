"""Sorted postings as page-sized records, for tables whose postings are row numbers alone."""

from collections.abc import Iterable, Iterator

import numpy as np

from bigLSH.kernels.postings import KEY_BITS, pack_records

PAGE_HEADER = 16
_RECORDS_A_CALL = 256
_USUAL_IN_RECORD = 780


def packed_records(
    blocks: Iterable[tuple[np.ndarray, np.ndarray]], rows: range, page: int
) -> Iterator[tuple[int, bytes]]:
    records = np.empty((_RECORDS_A_CALL, page - PAGE_HEADER), np.uint8)
    extents = np.empty((_RECORDS_A_CALL, 2), np.int64)
    waiting = np.zeros(0, np.int64)
    last = b""
    for postings, _ in blocks:
        waiting = np.concatenate([waiting, postings])
        while True:
            made = pack_records(waiting, rows.start, len(rows).bit_length(), records, extents)
            # The last record may have room for more, so it is packed again with what follows.
            for record, (end, size) in zip(records, extents[: made - 1].tolist(), strict=False):
                yield int(waiting[end - 1]), record[:size].tobytes()
            last = records[made - 1, : extents[made - 1, 1]].tobytes()
            waiting = waiting[extents[made - 2, 0] :] if made > 1 else waiting
            if made < _RECORDS_A_CALL:
                break
    if last:
        yield int(waiting[-1]), last


def packed_bytes(rows: int) -> int:
    """About what a table takes. A longer table has longer rows, but closer keys."""
    bits = KEY_BITS + min(rows, _USUAL_IN_RECORD).bit_length() + 0.3
    return int(rows * bits / 8 * 1.02) + 8192

"""Hamming rows, as bits, bytes, 64-bit words or hexadecimal, packed into bytes."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from bigLSH.errors import InvalidInput, WrongType
from bigLSH.inputs import cells
from bigLSH.inputs.numbers import note, stack_rows, usual_width
from bigLSH.inputs.parts import Faults, shown

WORD_BITS = 64
_LEAST_WORD = 2**32  # a smaller number past 255 is more likely a mistake than a hash
_HEX = re.compile(r"\s*(?:(0x)|\\x)?([0-9a-f]+)\s*", re.IGNORECASE)
_DECIMAL = r"\s*[+-]?[0-9]{1,20}\s*"
_LEAST_HEX_DIGITS = 8


def is_hex(cell: Any) -> bool:
    """Whether this is surely a hash in hexadecimal, rather than a word or a decimal number."""
    found = _HEX.fullmatch(cell) if isinstance(cell, str) else None
    if not found:
        return False
    marked = found[2] != cell.strip()
    return marked or (
        len(found[2]) >= _LEAST_HEX_DIGITS and not re.fullmatch(r"[1-9]\d*", found[2])
    )


def are_hashes(sample: Sequence[Any]) -> bool:
    """Whether each cell is a whole row."""
    decimal = (int(cell) for cell in sample if re.fullmatch(_DECIMAL, str(cell)))
    if any(abs(value) >= _LEAST_WORD for value in decimal):
        return True
    hashes = [cell for cell in sample if isinstance(cell, bytes) or is_hex(cell)]
    return 2 * len(hashes) > len(sample)


def are_decimal(sample: Sequence[Any], name: str) -> bool:
    if sample and all(isinstance(c, str) and re.fullmatch(r"[1-9]\d{15}", c) for c in sample):
        raise InvalidInput(
            f"{name}: {shown(sample[0])} could be a decimal or a hexadecimal hash; "
            "write 0x before a hexadecimal one, or + before a decimal one"
        )
    decimal = [cell for cell in sample if re.fullmatch(_DECIMAL, str(cell))]
    return 2 * len(decimal) > len(sample) and not any(map(is_hex, sample))


def decimal_hash(cell: Any) -> Any:
    """As bytes, since a small one must not be taken for a single byte."""
    if not re.fullmatch(_DECIMAL, str(cell)) or not -(2**63) <= int(cell) < 2**64:
        return None
    return (int(cell) % 2**64).to_bytes(8, "big")


def exact_number(text: str) -> Any:
    """A float would round a 64-bit word. What is no number stays, to be refused."""
    for parse in (int, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def are_words(values: np.ndarray) -> bool:
    if values.dtype.kind not in "iu" or values.itemsize < 8 or not values.size:
        return False
    return values.dtype.kind == "u" or max(int(values.max()), -int(values.min())) >= _LEAST_WORD


class Packer:
    """The first rows settle how many bits a value stands for, and later ones must agree."""

    def __init__(self, packed: bool, index_bits: int | None) -> None:
        self.unit = None if packed else 1
        self._packed, self._index_bits = packed, index_bits

    def stack(self, rows: list, width: int | None, faults: Faults) -> np.ndarray:
        if not self._packed:
            return stack_rows(rows, width, faults)
        rows = [_items(row, place, faults) for place, row in enumerate(rows)]
        lists = [row for row in rows if isinstance(row, list)]
        large = (type(v) is int and abs(v) >= _LEAST_WORD for row in lists for v in row)
        if self.unit == WORD_BITS or (self.unit is None and any(large)):
            rows = [_words(row, place, faults) for place, row in enumerate(rows)]
        return stack_rows(rows, width or usual_width(rows), faults)

    def settle(self, values: np.ndarray) -> int:
        """The bits that each value stands for."""
        if self.unit is None:
            self.unit = WORD_BITS if are_words(values) else 8
            width = values.shape[1]
            if self._index_bits and width != -(-self._index_bits // 8):  # a query's width tells
                words = values.itemsize == 8 and values.dtype.kind in "iu"
                if width == self._index_bits:
                    self.unit = 1
                elif words and WORD_BITS * width == self._index_bits:
                    self.unit = WORD_BITS
            elif self._index_bits:
                self.unit = 8
        return self.unit

    def pack(self, values: np.ndarray, faults: Faults) -> np.ndarray:
        if self.unit == 1:
            return _pack_bits(values, faults)
        if values.dtype == bool:
            raise WrongType("bool rows are not packed bytes; leave out --packed (packed=True)")
        if self.unit == WORD_BITS:
            if values.dtype.kind == "f":
                note(faults, np.ones_like(values, bool), values, lambda v: f"{v} is no integer")
                values = np.zeros(values.shape, np.uint64)
            return np.ascontiguousarray(values.astype(">u8")).view(np.uint8)
        if values.dtype in (np.uint8, np.int8):
            return np.ascontiguousarray(values).view(np.uint8)
        unfit = ~((values >= -128) & (values <= 255))
        if values.dtype.kind == "f":
            unfit |= values != np.rint(values)
        rule = "packed rows (--packed) hold bytes, 0 to 255 or -128 to 127, or 64-bit integers"
        note(faults, unfit, values, lambda value: f"{value} is no byte: {rule}")
        return np.where(unfit, 0, values).astype(np.int16).astype(np.uint8, order="C")


def _items(row: Any, place: int, faults: Faults) -> Any:
    if isinstance(row, bytes | bytearray):
        return np.frombuffer(row, np.uint8)
    if isinstance(row, int | np.integer):
        return [int(row)]
    if isinstance(row, str) and (found := _HEX.fullmatch(row)):
        digits = found[2].zfill(16) if found[1] else found[2]  # hex() drops leading zeros
        if len(digits) % 2 == 0:
            return np.frombuffer(bytes.fromhex(digits), np.uint8)
        faults.setdefault(place, f"{shown(row)} has an odd number of hexadecimal digits")
        return None
    if isinstance(row, str) and cells.is_list(row):
        row = cells.split_list(row)
    if isinstance(row, list | tuple):
        return [exact_number(item) if isinstance(item, str) else item for item in row]
    return row


def _words(row: Any, place: int, faults: Faults) -> Any:
    if not cells.is_sequence(row):
        return row
    for value in row:
        if not isinstance(value, int | np.integer) or not -(2**63) <= int(value) < 2**64:
            faults.setdefault(place, f"{shown(value)} is not a 64-bit integer")
            return None
    return np.array([int(value) % 2**64 for value in row], np.uint64)


def _pack_bits(values: np.ndarray, faults: Faults) -> np.ndarray:
    if values.dtype != bool:
        ones = values == 1
        if np.count_nonzero(ones) != np.count_nonzero(values):
            hint = "is not 0 or 1 (for packed bytes give --packed, or packed=True)"
            note(faults, ~ones & (values != 0), values, lambda value: f"{value} {hint}")
        values = ones
    return np.ascontiguousarray(np.packbits(values, axis=1))

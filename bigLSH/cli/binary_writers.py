"""Records as .npz or Parquet, in fixed memory."""

import tempfile
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np

from bigLSH.cli.field_columns import FieldColumns
from bigLSH.cli.records import Lists, Records, flattened, holds_lists
from bigLSH.errors import InvalidInput, MissingExtra

_STRINGS_A_PIECE = 512  # one long string widens all those beside it
_ROW_GROUP_BYTES = 2 << 20  # pyarrow holds several times as much while it encodes one


class _SpooledArray:
    """An array whose length, and width if it holds strings, are known only at the end."""

    def __init__(self, folder: Path, first: np.ndarray) -> None:
        self.file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._dtype = np.dtype("U1") if first.dtype == object else first.dtype
        self._row_shape, self._pieces, self.rows = first.shape[1:], 0, 0

    def append(self, values: np.ndarray) -> None:
        if values.shape[1:] != self._row_shape:
            raise InvalidInput("a writer changed the answers' length meanwhile; run this again")
        self.rows += len(values)
        flat = values.ravel()
        if values.dtype != object:
            return self._spool(flat)
        for start in range(0, len(flat), _STRINGS_A_PIECE):
            texts = flat[start : start + _STRINGS_A_PIECE]
            if any(text.endswith("\0") for text in texts):
                raise InvalidInput(
                    ".npz cannot hold a string that ends in NUL; use .jsonl or .parquet"
                )
            self._spool(texts.astype(str))

    def _spool(self, piece: np.ndarray) -> None:
        self._dtype = np.result_type(self._dtype, piece.dtype)
        self._pieces += 1
        np.save(self.file, piece, allow_pickle=False)

    def copy_to(self, member: IO[bytes]) -> None:
        shape = (self.rows, *self._row_shape)
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(member, header)
        self.file.seek(0)
        for _ in range(self._pieces):
            member.write(np.load(self.file).astype(self._dtype, copy=False).tobytes())


class Npz:
    """Lists of varying length are stored end to end, and share one array of `offsets`."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self._file, self._folder = file, folder
        self._arrays: dict[str, _SpooledArray] = {}
        self._values = 0

    def write(self, records: Records) -> None:
        offsets = None
        for name, column in records.items():
            if isinstance(column, FieldColumns):
                ids = records.get("ids")
                for own, values in column.without_objects().items():
                    self._append(own, values.reshape(getattr(ids, "shape", -1)))
                continue
            if isinstance(column, Lists):
                offsets = column.offsets
            self._append(name, column.values if isinstance(column, Lists) else column)
        if offsets is not None:
            self._append("offsets", self._values + offsets["offsets" in self._arrays :])
            self._values += int(offsets[-1])

    def _append(self, name: str, values: np.ndarray) -> None:
        if name not in self._arrays:
            self._arrays[name] = _SpooledArray(self._folder, values)
        self._arrays[name].append(values)

    def finish(self) -> None:
        with zipfile.ZipFile(self._file, "w") as archive:
            for name, array in self._arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    array.copy_to(member)
                array.file.close()

    def close(self) -> None:
        for array in self._arrays.values():
            array.file.close()


class Parquet:
    def __init__(self, file: IO[bytes]) -> None:
        try:
            import pyarrow.parquet
        except ImportError:
            raise MissingExtra("writing Parquet needs pyarrow; run: pip install pyarrow") from None
        self._arrow, self._file = pyarrow, file
        self._writer: Any = None
        self._waiting: list[Any] = []
        self._waiting_bytes = 0

    def write(self, records: Records) -> None:
        records = flattened(records, FieldColumns.arrays)
        table = self._arrow.table({name: self._array(column) for name, column in records.items()})
        self._writer = self._writer or self._arrow.parquet.ParquetWriter(self._file, table.schema)
        self._waiting.append(table)
        self._waiting_bytes += table.nbytes + 4096  # and the objects around it
        if self._waiting_bytes > _ROW_GROUP_BYTES:
            self._write_row_group()

    def _array(self, column: Any) -> Any:
        if isinstance(column, self._arrow.Array):
            return column
        if isinstance(column, FieldColumns):
            offsets, arrays = self._arrow.array(column.offsets, "int32"), column.arrays()
            runs = [self._arrow.ListArray.from_arrays(offsets, own) for own in arrays.values()]
            return self._arrow.StructArray.from_arrays(runs, list(arrays))
        if not holds_lists(column):
            values = np.asarray(column)
            return self._arrow.array(values, "string" if values.dtype == object else None)
        lists = Lists.of(column)
        offsets = self._arrow.array(lists.offsets, "int32")
        return self._arrow.ListArray.from_arrays(offsets, self._array(lists.values))

    def _write_row_group(self) -> None:
        if self._waiting:
            self._writer.write_table(self._arrow.concat_tables(self._waiting))
        self._waiting, self._waiting_bytes = [], 0

    def finish(self) -> None:
        self._write_row_group()
        self._writer.close()

    def close(self) -> None:
        if self._writer:
            self._writer.close()

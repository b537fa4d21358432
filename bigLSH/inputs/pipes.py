"""Reading a pipe more than once: its first bytes from memory, or all of it from a copy."""

import io
import os
import weakref
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput

_BUFFER = 1 << 16


class Pipe:
    """Keeps what previews have read, to replay it."""

    def __init__(self, stream: Any, owned: bool = False) -> None:
        self.stream, self.owned, self.seen, self.spent = stream, owned, bytearray(), False

    def open(self, preview: bool) -> io.BufferedReader:
        if self.spent:
            raise InvalidInput("a pipe can be read only once; save its data to a file")
        self.spent = not preview
        return io.BufferedReader(_Replay(self, preview), _BUFFER)

    def __del__(self) -> None:
        if self.owned:
            self.stream.close()


class _Replay(io.RawIOBase):
    def __init__(self, pipe: Pipe, keep: bool) -> None:
        self._pipe, self._keep, self._at = pipe, keep, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._pipe.seen[self._at : self._at + len(buffer)]
        if not data:
            data = self._pipe.stream.read(min(len(buffer), _BUFFER))
            if self._keep:
                self._pipe.seen += data
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


class Copy:
    """A file at `path`, which is the caller's to remove; or else one without a name."""

    def __init__(self, stream: Any, path: Path | None = None) -> None:
        import shutil
        import tempfile

        self.file = path.open("x+b") if path else tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        shutil.copyfileobj(stream, self.file)
        self.file.flush()
        self.size = self.file.tell()

    def open(self, preview: bool) -> io.BufferedReader:
        return io.BufferedReader(_Cursor(self), _BUFFER)


class _Cursor(io.RawIOBase):
    def __init__(self, copy: Copy) -> None:
        self._copy, self._at = copy, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._copy.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        count = os.preadv(self._copy.file.fileno(), [buffer], self._at)
        self._at += count
        return count

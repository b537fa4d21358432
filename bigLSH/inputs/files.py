"""Bytes and lines from a file, a gzipped file or a pipe, each of which can be previewed."""

import io
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from bigLSH.errors import Error, InvalidInput, MissingExtra, NotFound
from bigLSH.inputs.limits import MAX_LINE
from bigLSH.inputs.reading import flag

STDIN = "-"
_BUFFER = 1 << 16


class File:
    """`size` is known only for a plain file, which is also the only kind that seeks cheaply."""

    def __init__(
        self,
        name: str,
        opener: Callable[[bool], Any],
        size: int | None = None,
        path: Path | None = None,
        one_pass: bool = False,
    ) -> None:
        self.name, self.size, self.path, self.one_pass = name, size, path, one_pass
        self._opener, self._gzipped = opener, False

    @classmethod
    def at(cls, path: Path, may_be_gzipped: bool = True) -> "File":
        if str(path) == STDIN:
            file = cls("standard input", _Pipe(sys.stdin.buffer).open, one_pass=True)
        elif path.is_file():
            file = cls(str(path), lambda preview: path.open("rb"), path.stat().st_size, path)
        else:
            file = cls(str(path), _Pipe(path.open("rb"), owned=True).open, one_pass=True)
        if may_be_gzipped and file.head(3) == b"\x1f\x8b\x08":
            file.size, file._gzipped = None, True
        return file

    @contextmanager
    def open(self, preview: bool = False) -> Iterator[Any]:
        """A stream from the first byte. A preview leaves a pipe to be read again."""
        with ExitStack() as stack:
            stream = stack.enter_context(self._opener(preview))
            if self._gzipped:
                import gzip

                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            yield stream

    def head(self, count: int) -> bytes:
        with self.open(preview=True) as stream:
            return stream.read(count)

    def lines(self, encoding: str | None, preview: bool = False) -> Iterator[str]:
        """Lines with their endings."""
        with (
            self.open(preview) as stream,
            io.TextIOWrapper(stream, encoding or "utf-8", "surrogateescape", newline="") as text,
        ):
            number = 0
            while line := text.readline(MAX_LINE + 3):
                number += 1
                if len(line) > MAX_LINE and len(line.rstrip("\r\n")) > MAX_LINE:
                    raise InvalidInput(
                        f"{self.name}, line {number}: longer than the limit of {MAX_LINE:,} "
                        "characters; put one point on each line"
                    )
                if not line.isascii():
                    line = line.removeprefix("\ufeff")  # on any line: files get concatenated
                    self._check_decoded(line, number, encoding)
                if number == 1 and "\0" in line:
                    raise self._not_text(number, encoding)
                if line:
                    yield line

    def _check_decoded(self, line: str, number: int, encoding: str | None) -> None:
        try:
            line.encode()
        except UnicodeEncodeError:
            raise self._not_text(number, encoding) from None

    def _not_text(self, number: int, encoding: str | None) -> InvalidInput:
        return InvalidInput(
            f"{self.name}, line {number}: not {encoding or 'UTF-8'} text; give {flag('encoding')}, "
            "such as utf-16 or cp1252, or --format for a binary file"
        )


class _Pipe:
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
    def __init__(self, pipe: _Pipe, keep: bool) -> None:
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


@contextmanager
def explained(name: str) -> Iterator[None]:
    """Name the file in whatever a format's library raises; they share no base class."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except FileNotFoundError as error:
        raise NotFound(f"{name}: no such file") from error
    except Exception as error:
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise InvalidInput(
            f"{name} cannot be read ({cause}); check that it is whole, and its --format"
        ) from error


def require(module: str, extra: str, name: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        package = module.split(".")[0]
        raise MissingExtra(
            f"reading {name} needs the {extra} extra; run: pip install {package}"
        ) from error

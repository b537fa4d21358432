"""Bytes and lines from a file, a URL or a pipe, compressed or not. Each can be previewed."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import Any

from bigLSH.errors import InvalidInput
from bigLSH.inputs.limits import MAX_LINE, too_long
from bigLSH.inputs.locations import STDIN, Location, Remote
from bigLSH.inputs.pipes import Copy, Pipe
from bigLSH.inputs.reading import flag

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_GZIP = "isal.igzip"  # several times as fast as zlib
_CODECS = {  # the module whose `open` reads it, by its first bytes
    rb"\x1f\x8b\x08": _GZIP,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": "bz2",
    rb"\xfd7zXZ\0": "lzma",
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": _ZSTD,
}
_BY_SUFFIX = {"gz": _GZIP, "gzip": _GZIP, "bz2": "bz2", "xz": "lzma", "zst": _ZSTD, "zstd": _ZSTD}
COMPRESSED_SUFFIX = re.compile(rf"\.({'|'.join(_BY_SUFFIX)})$", re.IGNORECASE)
_SMALL_READ, _LARGE_REQUEST = 1 << 16, 4 << 20


@dataclass(frozen=True)
class File:
    """`size` is known only for a plain file, which is also the only kind that seeks cheaply."""

    name: str
    opener: Callable[[bool], Any]  # given whether it is for a preview
    size: int | None = None
    path: Location | None = None  # None for a pipe, and for its copy
    one_pass: bool = False
    codec: str | None = None
    has_quotes: bool = False  # as a CSV has, within which a line may break
    longest_line: int = MAX_LINE

    @classmethod
    def at(
        cls, path: Location, may_be_compressed: bool = True, copy_pipe_to: Path | None = None
    ) -> "File":
        if isinstance(path, Remote):
            # Not every web server can send a part of a file.
            whole = cls(str(path), lambda preview: path.open(0), path=path)
            file = whole if path.is_web else _in_ranges(path, _LARGE_REQUEST)
        elif str(path) == STDIN:
            file = cls("standard input", Pipe(sys.stdin.buffer).open, one_pass=True)
        elif path.is_file():
            file = cls(str(path), lambda preview: path.open("rb"), path.stat().st_size, path)
        else:
            file = cls(str(path), Pipe(path.open("rb"), owned=True).open, one_pass=True)
        if file.one_pass and copy_pipe_to:
            file = file._copied(copy_pipe_to)
        head = file.head(10) if may_be_compressed else b""
        codec = next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)
        return replace(file, size=None, codec=codec) if codec else file

    @property
    def local(self) -> str | None:
        """The path, for a library that reads best by itself."""
        return str(self.path) if isinstance(self.path, Path) else None

    def seekable(self, form: str) -> "File":
        """For a format that is not read from start to end."""
        if self.codec:
            raise InvalidInput(f"{self.name}: {form} cannot be read compressed; unpack it")
        if isinstance(self.path, Remote):
            return _in_ranges(self.path, _SMALL_READ)
        return self._copied() if self.one_pass else self

    def _copied(self, path: Path | None = None) -> "File":
        with self.opener(False) as stream:
            copy = Copy(stream, path)
        return File(self.name, copy.open, copy.size)

    @contextmanager
    def open(self, preview: bool = False) -> Iterator[Any]:
        """A stream from the first byte. A preview leaves a pipe to be read again."""
        with ExitStack() as stack:
            stream = stack.enter_context(self.opener(preview))
            if self.codec:
                stream = stack.enter_context(import_module(self.codec).open(stream))
            yield stream

    def head(self, count: int) -> bytes:
        with self.open(preview=True) as stream:
            return stream.read(count)

    def newline(self, encoding: str | None) -> str:
        """As `open` takes it. A line ends at LF; only where none does, it ends at CR."""
        with self._decoded(encoding, True, "\n") as decoded:
            first = decoded.readline(self.longest_line + 3)
            ended, first = first.endswith("\n"), first.rstrip("\r\n")
            if self.has_quotes and "\r" in first:
                ended = ended and not first.count('"') % 2 and bool(decoded.read(1))
                first = re.sub(r'"[^"]*"?', "", first)
        return "" if "\r" in first and not ended else "\n"

    @contextmanager
    def _decoded(self, encoding: str | None, preview: bool, newline: str) -> Iterator[Any]:
        with (
            self.open(preview) as stream,
            io.TextIOWrapper(stream, encoding or "utf-8", "surrogateescape", newline) as decoded,
        ):
            yield decoded

    def lines(self, encoding: str | None, preview: bool = False) -> Iterator[str]:
        """Lines with their endings."""
        return chain.from_iterable(self.line_batches(encoding, _SMALL_READ // 2, preview))

    def line_batches(
        self, encoding: str | None, characters: int, preview: bool = False
    ) -> Iterator[list[str]]:
        """Whole lines, about `characters` at a time."""
        newline = self.newline(encoding)
        with self._decoded(encoding, preview, newline) as decoded:
            done = 0
            while start := decoded.read(characters):
                lines = io.StringIO(start, newline).readlines()
                if not start.endswith("\n"):
                    rest = decoded.readline(self.longest_line + 3)
                    if not newline and start.endswith("\r") and rest not in ("\n", ""):
                        lines.append("")
                    lines[-1] += rest
                if len(lines[-1]) > self.longest_line:
                    self._check_length(lines[-1], decoded, done + len(lines))
                if not (newline or self.has_quotes) and "\n" in start + lines[-1][-1:]:
                    raise InvalidInput(
                        f"{self.name}: its first lines end in CR, and a later one in LF; "
                        "save it with LF line ends"
                    )
                if not done and "\0" in lines[0]:
                    raise self._not_text(1, encoding)
                if not (start.isascii() and lines[-1].isascii()):
                    lines = self._checked(lines, done, encoding)
                done += len(lines)
                if lines:
                    yield lines

    def _check_length(self, piece: str, decoded: Any, number: int) -> None:
        """The rest of a line that is too long is only counted."""
        if (length := len(piece.rstrip("\r\n"))) <= self.longest_line:
            return
        while piece and not piece.endswith("\n") and length <= MAX_LINE:
            length += len((piece := decoded.readline(_SMALL_READ)).rstrip("\r\n"))
        if length <= MAX_LINE:
            raise too_long(f"{self.name}, line {number}", length)
        raise InvalidInput(
            f"{self.name}, line {number}: longer than the limit of {MAX_LINE:,} characters; "
            "put one point on each line"
        )

    def _checked(self, lines: list[str], done: int, encoding: str | None) -> list[str]:
        for number, line in enumerate(lines, done + 1):
            try:
                line.encode()
            except UnicodeEncodeError:
                raise self._not_text(number, encoding) from None
        # A byte-order mark may be on any line: files get concatenated.
        return [bare for line in lines if (bare := line.removeprefix("\ufeff"))]

    def _not_text(self, number: int, encoding: str | None) -> InvalidInput:
        return InvalidInput(
            f"{self.name}, line {number}: not {encoding or 'UTF-8'} text; give {flag('encoding')}, "
            "such as utf-16 or cp1252, or --format for a binary file"
        )


def codec_named(name: str) -> str | None:
    """The module that writes a file of this name."""
    found = COMPRESSED_SUFFIX.search(name)
    return _BY_SUFFIX[found[1].lower()] if found else None


def _in_ranges(path: Remote, request_bytes: int) -> File:
    def opener(preview: bool) -> Any:
        return path.open(_SMALL_READ if preview else request_bytes)

    return File(str(path), opener, path.info.get("size"), path)

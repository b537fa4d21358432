"""Where a file lies: a local path, or an fsspec URL that answers the same few questions."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bigLSH.errors import Disconnected, Error, InvalidInput, MissingExtra, NotFound
from bigLSH.inputs.failures import cause_of

STDIN = "-"
_URL = re.compile(r"([\w+.-]+::)*[A-Za-z][\w+.-]+://")
_VERSION_KEYS = (
    *("size", "ETag", "etag", "generation", "blob_id"),
    *("mtime", "created", "last_modified", "Last-Modified"),
)


class Remote(os.PathLike):
    """`os.fspath` gives the whole URL. `str` leaves out the parts that may hold a secret."""

    def __init__(self, files: Any, path: str, url: str | None = None, info: Any = None) -> None:
        self._files, self._path, self._info = files, path, info
        self._url = url or files.unstrip_protocol(path)
        self.is_web = self._url.startswith(("http://", "https://"))

    def __fspath__(self) -> str:
        return self._url

    def __str__(self) -> str:
        bare = self._url.split("?")[0] if self.is_web else self._url
        return re.sub(r"(?<=://)[^/@]*:[^/@]*@", "", bare)

    def __truediv__(self, name: str) -> "Remote":
        return Remote(self._files, f"{self._path.rstrip('/')}/{name}")

    @property
    def name(self) -> str:
        return str(self).split("::")[0].rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Remote":
        return Remote(self._files, self._path.rstrip("/").rpartition("/")[0] or self._path)

    @property
    def info(self) -> dict[str, Any]:
        """Empty if nothing is there."""
        if self._info is None:
            with self.reaching():
                try:
                    self._info = self._files.info(self._path)
                except FileNotFoundError as error:
                    # fsspec says this of any failure to reach a web server.
                    if self.is_web and getattr(error.__cause__, "status", None) != 404:
                        raise ConnectionError(type(error.__cause__).__name__) from error
                    self._info = {}
        return self._info

    def exists(self) -> bool:
        return bool(self.info)

    def is_dir(self) -> bool:
        return self.info.get("type") == "directory"

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def iterdir(self) -> list["Remote"]:
        with self.reaching():
            return self._others({info["name"]: info for info in self._files.ls(self._path, True)})

    def matches(self) -> list["Remote"]:
        """What this glob stands for."""
        with self.reaching():
            return self._others(self._files.glob(self._path, detail=True))

    def versions(self) -> Iterator[str]:
        """A text for each file here or below, which changes when the file does."""
        with self.reaching():
            below = self._others(self._files.find(self._path, detail=True)) if self.is_dir() else []
        for file in sorted(below or [self], key=str):
            yield repr((str(file), [file.info.get(key) for key in _VERSION_KEYS]))

    def _others(self, infos: dict[str, Any]) -> list["Remote"]:
        """An object store may list a marker for the folder itself."""
        return [
            Remote(self._files, path.rstrip("/"), info=info)
            for path, info in infos.items()
            if not path.endswith("/") or info["type"] == "directory"
            if path.rstrip("/") != self._path.rstrip("/")
        ]

    def open(self, block_size: int) -> io.BufferedReader:
        """Fetch `block_size` bytes a request; with 0, all in one stream that cannot seek."""
        caching = {"cache_type": "readahead"} if block_size else {}
        with self.reaching():
            stream = self._files.open(self._path, "rb", block_size=block_size, **caching)
        return io.BufferedReader(_Download(self, stream, seeks=block_size > 0))

    @contextmanager
    def reaching(self) -> Iterator[None]:
        """Tell a failure to fetch from a fault in what is fetched. Clients share no error class."""
        try:
            yield
        except (Error, MemoryError):
            raise
        except FileNotFoundError as error:
            raise NotFound(f"{self}: no such file") from error
        except Exception as error:
            raise Disconnected(
                f"{self} cannot be fetched ({cause_of(error).replace(self._url, str(self))}); "
                "check the connection and the credentials, and run this again"
            ) from error


class _Download(io.RawIOBase):
    def __init__(self, remote: Remote, stream: Any, seeks: bool) -> None:
        self._remote, self._stream, self._seeks = remote, stream, seeks

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seeks

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._stream.seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def readinto(self, buffer: Any) -> int:
        with self._remote.reaching():
            data = self._stream.read(len(buffer))
            if not data and self.tell() < (self._remote.info.get("size") or 0):
                raise ConnectionError(f"it ended after {self.tell():,} bytes")
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._stream.close()
        super().close()


Location = Path | Remote


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def location(name: str | os.PathLike) -> Location:
    if isinstance(name, Remote):
        return name
    name = os.fspath(name).removeprefix("file://")
    if not is_url(name):
        return Path(os.path.expanduser(name))
    scheme = name.partition("://")[0]
    try:
        from fsspec import url_to_fs

        files, path = url_to_fs(name)
    except ImportError as error:
        raise MissingExtra(
            f"reading {scheme}:// needs the remote extra ({cause_of(error)}); "
            "run: pip install 'fsspec[http]' s3fs"
        ) from error
    except Exception as error:
        raise InvalidInput(
            f"{scheme}:// cannot be opened ({cause_of(error)}); give a path, or a URL like s3://..."
        ) from error
    files.invalidate_cache()  # fsspec keeps listings for the life of the process
    return Remote(files, path, name)


def absolute(name: str | os.PathLike) -> str:
    """A name that means the same in another working folder."""
    name = os.fspath(name)
    return name if is_url(name) else os.path.abspath(os.path.expanduser(name))

"""`--kept`: where a source's kept records go: to one file, or to a folder with one a shard."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np

from bigLSH import atomic
from bigLSH.cli import console, output, process
from bigLSH.cli.kept_formats import ARRAY_FORMS, TEXT_FORMS, Shard, copier
from bigLSH.errors import AlreadyExists, InvalidInput
from bigLSH.inputs import Source
from bigLSH.inputs.files import COMPRESSED_SUFFIX, codec_named
from bigLSH.inputs.formats import UNSUPPORTED, format_of
from bigLSH.inputs.locations import STDIN, location
from bigLSH.inputs.parts import Chunk, Part
from bigLSH.inputs.paths import fingerprint

_ALSO_NAMED = {"jsonl": ("text", "json")} | dict.fromkeys(("csv", "tsv", "glove"), ("text",))


class Kept:
    """Made before the source is read: it refuses early, and notes where each row lies."""

    def __init__(self, args: Namespace, source: Source, scratch: Path, stack: ExitStack) -> None:
        """The output appears if `stack` ends well."""
        self._source, self._scratch, self._stamp = source, scratch, _stamp(source)
        name, parts = args.kept, source.parts
        self._counts = [0] * len(parts)
        self._lines = stack.enter_context((scratch / "lines").open("xb"))
        self._file: IO[bytes] | None = None
        inputs = output.inputs_of(args, [*source.files, *(n for own in parts for n in own.linked)])
        if _is_folder(name, source, args.source):
            names = _shard_names(source, args.source)
            self._outputs = [(own, [number]) for number, own in enumerate(names)]
            self._folder = stack.enter_context(_new_folder(name, inputs))
        else:
            self._outputs = [(name, [n for n, part in enumerate(parts) if part.rows != 0] or [0])]
            self._file = stack.enter_context(output.replacing(name, None, inputs))
        self._copiers = []
        for own, numbers in self._outputs:
            joined = [parts[number] for number in numbers]
            self._copiers.append(copier(own, _form(own, joined), joined, source.reading))
        for number, part in enumerate(parts):
            self._watch(number, part)

    def _watch(self, number: int, part: Part) -> None:
        read = part.chunks

        def chunks(max_bytes: int, start: int) -> Iterator[Chunk]:
            for chunk in read(max_bytes, start):
                if not self._lines.closed:
                    count = len(chunk.values)
                    lines = np.zeros(count) if chunk.lines is None else chunk.lines
                    self._lines.write(np.asarray(lines, np.int64).tobytes())
                    self._counts[number] += count
                yield chunk

        part.chunks = chunks

    def mark(self, positions: np.ndarray) -> None:
        """Keep the records at these input row numbers. The source has been read by now."""
        self._keep[positions] = True

    @cached_property
    def _keep(self) -> np.ndarray:
        return np.memmap(self._scratch / "keep", bool, "w+", shape=sum(self._counts) + 1)

    def write(self, quiet: bool) -> None:
        self._lines.write(bytes(8))  # an empty file cannot be mapped
        self._lines.close()
        keep, lines = self._keep, np.memmap(self._scratch / "lines", np.int64, "r")
        ends = np.cumsum([0, *self._counts]).tolist()
        with console.counting("writing", ends[-1], "rows", quiet) as advance:
            shards = [
                Shard(part, keep[start:stop], lines[start:stop], advance)
                for part, start, stop in zip(self._source.parts, ends, ends[1:], strict=False)
            ]
            for (name, numbers), copy in zip(self._outputs, self._copiers, strict=True):
                with self._opened(name) as file:
                    copy([shards[number] for number in numbers], file)
        if _stamp(self._source) != self._stamp:
            raise InvalidInput(
                f"{', '.join(self._source.files[:3])} changed while it was read; run this again"
            )

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        with ExitStack() as stack:
            file: Any = self._file
            if file is None:
                (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
                temporary = stack.enter_context(atomic.replacing(self._folder / name))
                file = stack.enter_context(temporary.open("wb"))
            if codec := codec_named(name):
                file = stack.enter_context(_compressing(codec, file))
            yield file


def _compressing(codec: str, file: IO[bytes]) -> Any:
    module = import_module(codec)
    if codec.endswith("gzip"):  # whose header would hold the temporary name and the time
        return module.GzipFile("", "wb", fileobj=file, mtime=0)
    return module.open(file, "wb")


def _stamp(source: Source) -> list[str | None]:
    """Pipes have been copied."""
    files = (part.file for part in source.parts)
    return [fingerprint([file.path]) for file in files if file and file.path]


def _is_folder(name: str, source: Source, named: Sequence[str]) -> bool:
    if name.endswith("/") or Path(name).expanduser().is_dir():
        return True
    has_shards = len(source.files) > 1 or str(location(named[0])) != source.files[0]
    return has_shards and not format_of(name) and not COMPRESSED_SUFFIX.search(name)


def _shard_names(source: Source, named: Sequence[str]) -> list[str]:
    """Their paths below the folder that holds them all."""
    paths = [Path(os.path.abspath("stdin" if own == STDIN else own)) for own in source.files]
    folders = (Path(os.path.abspath(str(location(own)))) for own in named)
    above = [folder for folder in folders if folder in paths[0].parents]
    root = os.path.commonpath([*above, *(path.parent for path in paths)])
    names = []
    for path, part in zip(paths, source.parts, strict=True):
        as_is = part.form not in ARRAY_FORMS or format_of(path.name) == "npy"
        names.append(str((path if as_is else path.with_suffix(".npy")).relative_to(root)))
    if len(set(names)) < len(names):
        raise InvalidInput("two shards would get one name under --kept; rename one of them")
    return names


def _form(name: str, parts: list[Part]) -> str:
    """The format to write, which the name must not belie."""
    told, forms = format_of(name), set()
    unknown = COMPRESSED_SUFFIX.sub("", name).lower().endswith(UNSUPPORTED)
    for part in parts:
        own = "npy" if part.form in ARRAY_FORMS or told == "npy" else part.form
        same_name = part.file and told == format_of(part.file.name) and own in TEXT_FORMS
        if unknown or not (told in (None, own, *_ALSO_NAMED.get(own, ())) or same_name):
            suffix = {"text": "txt", "glove": "vec"}.get(own, own)
            raise InvalidInput(
                f"--kept writes the records of {part.name} as they are, and {name} is named as "
                f"another format; end it in .{suffix}"
            )
        forms.add(own)
    if len(forms) > 1:
        raise InvalidInput(
            f"{name} cannot hold both {' and '.join(sorted(forms))}; give --kept a folder"
        )
    if forms & {"parquet", "arrow"} and codec_named(name):
        raise InvalidInput(f"{name}: that format is compressed within; leave out the last suffix")
    return forms.pop()


@contextmanager
def _new_folder(name: str, inputs: Sequence[str]) -> Iterator[Path]:
    """A folder that takes this name if the block ends well. It replaces only an empty one."""
    output.refuse_inputs(name, inputs)
    target = Path(name).expanduser().resolve()
    with output.explained(name), process.removing(atomic.temporary_in(target.parent)) as partial:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise AlreadyExists(f"{name} exists, and is no empty folder; choose another name")
        partial.mkdir()
        yield partial
        atomic.sync(partial)
        atomic.rename(partial, target)

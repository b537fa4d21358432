"""Where records go: standard output, or a file that appears only when it is complete."""

import shutil
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from bigLSH import atomic
from bigLSH.cli import console, process
from bigLSH.cli.records import Records, Writer, length
from bigLSH.cli.text_writers import Csv, JsonLines
from bigLSH.errors import AlreadyExists, Error, InvalidInput, StorageError
from bigLSH.inputs.locations import is_url

_SUFFIXES = (".jsonl", ".csv", ".npz", ".parquet")
_INPUT_ARGUMENTS = (
    *("index", "against", "file", "ids", "only", "exclude", "delete", "exclude_each", "fields"),
)


def inputs_of(args: Namespace, files: Iterable[str] = ()) -> list[str]:
    """All that a command reads: `files`, and the paths among its arguments."""
    return [*files, *filter(None, (getattr(args, name, None) for name in _INPUT_ARGUMENTS))]


def to_stdout(name: str | None) -> bool:
    return name in (None, "-")


@contextmanager
def writing(
    name: str | None, inputs: Iterable[str], empty: Records
) -> Iterator[Callable[[Records], None]]:
    """Give a function that takes each batch. `empty` sets the columns if no record comes."""
    written = 0

    def write(records: Records) -> None:
        nonlocal written
        if length(records):
            written += length(records)
            writer.write(records)

    with ExitStack() as stack:
        writer: Writer = JsonLines(console.emit)
        if name is not None and not to_stdout(name):
            file = stack.enter_context(replacing(name, _SUFFIXES, inputs))
            writer = stack.enter_context(closing(_writer(Path(name).suffix.lower(), file)))
        yield write
        if not written:
            writer.write(empty)
        writer.finish()


def _writer(suffix: str, file: IO[bytes]) -> Writer:
    if suffix in (".jsonl", ".csv"):
        return (Csv if suffix == ".csv" else JsonLines)(lambda text: file.write(text.encode()))
    from bigLSH.cli.binary_writers import Npz, Parquet

    return Npz(file, Path(file.name).parent) if suffix == ".npz" else Parquet(file)


@contextmanager
def replacing(
    name: str, suffixes: Sequence[str] | None, inputs: Iterable[str]
) -> Iterator[IO[bytes]]:
    """A file that takes this name if the block ends well. It is opened first, to fail early."""
    if suffixes and Path(name).suffix.lower() not in suffixes:
        raise InvalidInput(f"cannot tell the format of {name}; end it in {', '.join(suffixes)}")
    target = Path(name).expanduser().resolve()
    refuse_inputs(name, inputs)
    if target.exists() and not target.is_file():
        raise AlreadyExists(f"{name} is not a plain file; choose another name")
    with (
        explained(name),
        process.removing(atomic.temporary_in(target.parent)) as partial,
        atomic.replacing(target, partial),
        partial.open("xb") as file,
    ):
        with suppress(FileNotFoundError):
            shutil.copymode(target, partial)
        yield file


@contextmanager
def explained(name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error) or not error.strerror:
            raise
        remedy = "check its folder and the free space"
        raise StorageError(f"cannot write {name}: {error.strerror}; {remedy}") from error


def refuse_inputs(name: str, inputs: Iterable[str]) -> None:
    if is_url(name):
        raise InvalidInput(f"{name} is a URL, and output goes to a local disk; give a local path")
    target = Path(name).expanduser().resolve()
    places = [path for path in (target, *target.parents) if path.exists()]
    for given in inputs:
        path = Path("/dev/stdin" if given == "-" else given).expanduser()
        if path.exists() and any(map(path.samefile, places)):
            relation = "is inside" if path.is_dir() else "would overwrite"
            what = "standard input" if given == "-" else f"the input {given}"
            raise AlreadyExists(f"{name} {relation} {what}; choose another name")

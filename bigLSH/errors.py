"""Every error that a user can cause. A message is one line: the cause, then the remedy."""


class Error(Exception):
    """The base of all bigLSH errors."""


class InvalidInput(Error, ValueError):
    """A value, row or file cannot be used."""


class WrongType(InvalidInput, TypeError):
    """An argument is of a kind that cannot be used."""


class NotFound(Error, FileNotFoundError):
    """There is no such file or index."""


class AlreadyExists(Error, FileExistsError):
    """The path holds something that would be overwritten."""


class UnknownId(Error, KeyError):
    """No live row has this id."""

    __str__ = Error.__str__  # KeyError would put the message in quotes


class ReadOnly(Error, PermissionError):
    """The index was opened for reading, or its folder cannot be written."""


class Locked(Error, TimeoutError):
    """Another writer holds the index."""


class StorageError(Error, OSError):
    """The disk is full, or refused a read or a write."""


class Damaged(StorageError):
    """A file of the index is missing, cut short or changed."""


class Disconnected(StorageError):
    """A remote source stopped answering, or refused. The same call may succeed later."""


class NotEnoughMemory(Error, MemoryError):
    """The job does not fit `memory`."""


class MissingExtra(Error, ImportError):
    """An optional dependency is not installed."""

"""A disk whose every step can be watched or failed, and which knows what a power cut would leave.

Only `atomic.sync` makes anything durable, so writes that bypass the store are lost too.
"""

import os
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import bigLSH.index  # noqa: F401  # or it might import a patched function by name, and keep it
from bigLSH import atomic, costs
from bigLSH.families.learned import training
from bigLSH.memory import Budget
from bigLSH.store import disk, segments
from bigLSH.writing import segments as sorted_segments
from bigLSH.writing.upkeep import owed, schedule
from bigLSH.writing.upkeep.tasks import Allowance, Paused

_STEPS = [(disk, "write"), (disk, "make_folder"), (disk, "remove"), (atomic, "rename")]


@contextmanager
def watched(before_step, sync=lambda path: None):
    """Call `before_step(name, arguments)` before each change to the disk."""

    def wrap(name, step):
        def watched_step(*arguments, **keywords):
            before_step(name, arguments)
            return step(*arguments, **keywords)

        return watched_step

    with ExitStack() as stack:
        for module, name in [*_STEPS, (segments, "_put")]:
            stack.enter_context(patch.object(module, name, wrap(name, getattr(module, name))))
        stack.enter_context(patch.object(atomic, "sync", wrap("sync", sync)))
        yield


def unsynced():
    """For tests of other things than durability, which would only wait for the disk."""
    return patch.object(atomic, "sync", lambda path: None)


@contextmanager
def runs_of(rows):
    """Make the sort spill a run for every so many rows."""
    with (
        patch.object(Budget, "buffers", rows << 12),
        patch.object(sorted_segments, "run_bytes", lambda codec, tables, copies: 1 << 12),
    ):
        yield


@contextmanager
def small_slices():
    """Give a small index the upkeep of a large one."""
    with patch.object(costs, "UPKEEP_UNSLICED", 1), patch.object(owed, "_LEAST_DELETED", 1):
        yield


def small_buckets():
    """Give a small index as many groups of centres as a large one."""
    return patch.object(training, "_ROWS_A_BUCKET", 8)


def slices_of(steps, items=100):
    """Have each write's upkeep make so many steps, of so many rows, postings or queries."""

    class Counted(Allowance):
        def __init__(self, _):
            self.left, self._steps = 1, steps

        def take(self, count, each):
            if not self._steps:
                raise Paused
            self._steps -= 1
            return min(count, items)

    return patch.object(schedule, "Allowance", Counted)


class Platter:
    """The synced contents of each file and names of each folder under `root`, by inode."""

    def __init__(self, root):
        self.root, self._durable, self._held = root, {}, {}
        for path in (root, *root.rglob("*")):
            self.sync(path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for descriptor in self._held.values():
            os.close(descriptor)

    def _node(self, path):
        inode = path.stat().st_ino
        if inode not in self._held:  # an open file's number is not given to another
            self._held[inode] = os.open(path, os.O_RDONLY)
        return inode, path.is_dir()

    def _names(self, folder):
        return {path.name: self._node(path) for path in folder.iterdir()}

    def sync(self, path):
        if path.is_relative_to(self.root):
            found = self._names(path) if path.is_dir() else path.read_bytes()
            self._durable[self._node(path)] = found

    def after_cut(self, survives):
        """A tree of dicts and bytes. `survives(name)` says if an unsynced change of name does."""

        def tree(node, path):
            if not node[1]:
                return self._durable.get(node, b"")
            old = self._durable.get(node, {})
            new = self._names(path) if path.is_dir() and self._node(path) == node else old
            kept = {name: (new if survives(name) else old).get(name) for name in sorted(old | new)}
            return {name: tree(child, path / name) for name, child in kept.items() if child}

        return tree(self._node(self.root), self.root)


def lay_out(tree, path):
    if isinstance(tree, bytes):
        path.write_bytes(tree)
        return
    path.mkdir()
    for name, child in tree.items():
        lay_out(child, path / name)

"""The limits that Linux control groups, version 1 or 2, put on this process."""

import math
import time
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path

_PROCESS = Path("/proc/self")


def cores() -> float:
    """Infinite where there is no quota."""
    quotas = _numbers("cpu", "cpu.max") + _numbers("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min((quota / period for quota, period in quotas), default=math.inf)


def memory() -> float:
    """In bytes, and infinite where there is no limit."""
    names = "memory.max", "memory.high", "memory.limit_in_bytes"
    return min((size for name in names for [size] in _numbers("memory", name)), default=math.inf)


def _numbers(controller: str, *names: str) -> list[list[int]]:
    """What these files hold in each group that sets a limit: others say "max" or -1."""
    return _read(_PROCESS, controller, names, int(time.monotonic()))


@lru_cache(16)
def _read(process: Path, controller: str, names: tuple[str, ...], second: int) -> list[list[int]]:
    """Once a second at most: limits can change, but reading them is a tenth of opening an index."""
    found = []
    for folder in _groups(process, controller):
        with suppress(OSError):
            words = b" ".join((folder / name).read_bytes() for name in names).split()
            if words and words[0].isdigit():
                found.append([int(word) for word in words])
    return found


@cache
def _groups(process: Path, controller: str) -> list[Path]:
    """The folders of the process's group and of those above it, whose limits bind it too."""
    try:
        memberships, mounts = (
            (process / name).read_text(errors="replace").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:
        return []
    paths: dict[str, Path] = {}  # by controller; version 2 names none
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), Path(path))
    kind, own = ("cgroup", paths[controller]) if controller in paths else ("cgroup2", paths.get(""))
    for mount in mounts:
        _, _, _, root, place, *_, system, _, options = mount.split(" ")
        if own and system == kind and (kind == "cgroup2" or controller in options.split(",")):
            # A container may have only its own part of the tree mounted.
            inside = own.relative_to(root) if own.is_relative_to(root) else Path()
            return [place / group for group in (inside, *inside.parents)]
    return []

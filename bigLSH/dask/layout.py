"""Which shards make up the index, and who answers for each, from what the workers say they hold."""

from collections.abc import Container
from dataclasses import dataclass
from itertools import accumulate

from distributed import Client

from bigLSH.dask import adaptive, shards
from bigLSH.dask.cluster import Unreachable, call_all, named, spread
from bigLSH.dask.shards import Build, Folder, Holding, Shard
from bigLSH.errors import InvalidInput, NotFound

Holdings = dict[str, Holding]  # by worker


@dataclass
class Placed:
    """A shard, as its worker needs to know it."""

    name: str
    shard: Shard
    first_row: int
    fields: dict[str, str] | None = None  # its own, as the client believes them to be
    all_fields: tuple[tuple[str, str], ...] = ()  # those of the whole index

    @property
    def id_offset(self) -> int:
        """Shards number their own rows from 0, as a file's length may be unknown until read."""
        return self.first_row if self.shard.ids == "rows" else 0


@dataclass
class Layout:
    build: Build
    shares: dict[str, list[Placed]]  # by worker

    @property
    def placed(self) -> list[Placed]:
        found = (placed for share in self.shares.values() for placed in share)
        return sorted(found, key=lambda placed: placed.shard.number)

    def shares_of(self, numbers: Container[int]) -> dict[str, list[Placed]]:
        """Of just these shards."""
        shares = self.shares.items()
        chosen = ((w, [own for own in share if own.shard.number in numbers]) for w, share in shares)
        return {worker: share for worker, share in chosen if share}


def survey(client: Client, path: str) -> Holdings:
    return call_all(client, shards.holding, path)


def folders_of(holdings: Holdings) -> list[tuple[str, Folder]]:
    return [(worker, folder) for worker, held in holdings.items() for folder in held.folders]


def builds_of(holdings: Holdings) -> dict[str, Build]:
    """The committed builds that no other has replaced."""
    builds = {f.build.identity: f.build for _, f in folders_of(holdings) if f.build}
    replaced = {identity for build in builds.values() for identity in build.replaces}
    return {identity: builds[identity] for identity in sorted(builds.keys() - replaced)}


def locate(client: Client, path: str) -> Layout:
    holdings = survey(client, path)
    builds = list(builds_of(holdings).values())
    if not builds:
        raise _no_index(path, holdings)
    if len(builds) > 1:
        raise _mixed(path, builds, holdings)
    layout = arrange(path, builds[0], holdings)
    adaptive.keep(client, f"serving {path}", (holdings[w].worker_name for w in layout.shares))
    return layout


def arrange(path: str, build: Build, holdings: Holdings) -> Layout:
    holders: dict[str, list[tuple[str, Folder]]] = {token: [] for token in build.tokens}
    for worker, folder in folders_of(holdings):
        if folder.shard and folder.shard.token in holders:
            holders[folder.shard.token].append((worker, folder))
    by_number = list(holders.values())
    if missing := [number for number, found in enumerate(by_number) if not found]:
        raise _missing(path, missing, len(by_number), holdings)
    for number, found in enumerate(by_number):
        copies = {f.copy: f"{holdings[worker].root}/{f.name} on {worker}" for worker, f in found}
        if len(copies) > 1:
            raise InvalidInput(
                f"shard {number} of {path} is there twice, as {' and '.join(copies.values())}; "
                "remove all copies but one"
            )
    chosen = [(f.name, f.shard) for (_, f), *_ in by_number if f.shard]
    firsts = accumulate((shard.input_rows for _, shard in chosen), initial=0)
    placed = [Placed(*pair, first) for pair, first in zip(chosen, firsts, strict=False)]
    shares = spread({n: [worker for worker, _ in found] for n, found in enumerate(by_number)})
    return Layout(build, {worker: [placed[n] for n in share] for worker, share in shares.items()})


def _no_index(path: str, holdings: Holdings) -> Exception:
    if not holdings:
        return Unreachable(f"the cluster has no workers; start those that hold {path}")
    if folders_of(holdings):
        return NotFound(f"the build of {path} has not finished; wait for it, or run it again")
    worker, held = next(iter(holdings.items()))
    return NotFound(
        f"no worker holds a shard of {path} ({worker} looked in {held.root}); check the path and "
        f"each worker's {shards.DATA_VARIABLE}, or build it"
    )


def _mixed(path: str, builds: list[Build], holdings: Holdings) -> InvalidInput:
    def described(build: Build) -> str:
        own = [(w, f.shard) for w, f in folders_of(holdings) if f.shard and f.build == build]
        workers = ", ".join(sorted({worker for worker, _ in own}))
        return f"{named({shard.number for _, shard in own})} of {build.identity} on {workers}"

    return InvalidInput(
        f"{path} mixes shards of separate builds: {'; '.join(map(described, builds))}; remove "
        "those of all builds but one, or build again with overwrite=True (--overwrite)"
    )


def _missing(path: str, missing: list[int], total: int, holdings: Holdings) -> Unreachable:
    stale = [
        f" ({worker} has a stale shard {folder.shard.number}, from another build)"
        for worker, folder in folders_of(holdings)
        if folder.shard and folder.shard.number in missing
    ]
    return Unreachable(
        f"no worker holds {named(missing)} of the {total} in {path}{''.join(stale[:1])}; "
        "start the missing worker with its data folder, or build again"
    )

"""Building in shards: cut the source, have workers build the pieces, check them, and commit."""

import secrets
import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from dask.base import tokenize
from distributed import Client

from bigLSH import options
from bigLSH.dask import adaptive, files, shards, tasks
from bigLSH.dask.cluster import Unreachable, call, call_all, named, spread
from bigLSH.dask.fields import common_fields
from bigLSH.dask.layout import Holdings, Layout, arrange, builds_of, folders_of, survey
from bigLSH.dask.order import Order, fill
from bigLSH.dask.shards import Build, Shard
from bigLSH.dask.splitting import split
from bigLSH.dask.unique_ids import refuse_repeats
from bigLSH.errors import AlreadyExists, InvalidInput, Locked
from bigLSH.inputs.given_fields import with_fields
from bigLSH.progress import Progress

_POLL_SECONDS = 0.5
_RETURN_SECONDS = 20  # how long a lost worker may take to come back with its shards
_MOST_LOSSES = 3


def build(
    client: Client,
    source: Any,
    path: str,
    total: int,
    ids: Any,
    fields: Any,
    overwrite: bool,
    keywords: dict[str, Any],
) -> None:
    settings, progress = options.settings_from(keywords), options.job_from(keywords).progress
    reading, before = options.reading_from(settings, keywords), survey(client, path)
    _refuse_if_taken(path, before, overwrite)
    earlier, orders = builds_of(before), []
    reading, table = with_fields(reading, fields)
    pieces = split(client, source, ids, table, reading, total)
    for number, (piece, own_ids, held, _) in enumerate(pieces):
        # The same run finds its own folders again, and never those of the index that it replaces.
        terms = repr((total, piece.files, piece.span, settings, reading, list(earlier)))
        name = shards.folder_name(number, tokenize(terms, own_ids, held and held.held))
        orders.append(
            Order(path, name, number, total, piece, own_ids, held or reading.fields, keywords)
        )
    built, holdings = _fill_all(client, path, orders, progress)

    replaces = {old for found in earlier.values() for old in (found.identity, *found.replaces)}
    new = Build(secrets.token_hex(6), [shard.token for shard in built], sorted(replaces))
    layout = arrange(path, new, holdings)
    _refuse_unlike(built, orders)
    kinds = [shard.ids for shard in built if shard.rows]
    if kinds[1:] and kinds[0] != "rows":
        refuse_repeats(client, path, layout, sum(shard.rows for shard in built), "string" in kinds)
    _commit(client, path, layout, earlier)
    names = {folder.name for _, folder in folders_of(before)} | {order.name for order in orders}
    call_all(client, shards.prune, path, names, set(new.tokens))


def _refuse_if_taken(path: str, holdings: Holdings, overwrite: bool) -> None:
    for worker, held in holdings.items():
        if held.foreign:
            raise AlreadyExists(
                f"{held.root} on {worker} exists and is not a sharded index; choose another path"
            )
    if builds_of(holdings) and not overwrite:
        raise AlreadyExists(
            f"{path} is already an index; replace it with overwrite=True (--overwrite)"
        )


def _fill_all(
    client: Client, path: str, orders: list[Order], progress: Progress
) -> tuple[list[Shard], Holdings]:
    """Rounds of building, until every shard is on a worker that answers."""
    built: dict[int, Shard] = {}
    losses: Counter[int] = Counter()
    holdings = survey(client, path)
    with progress.phase("building", len(orders), "shards") as advance:
        while pending := [order for order in orders if order.number not in built]:
            candidates = _candidates(client, pending, holdings)
            if stranded := [number for number, workers in candidates.items() if not workers]:
                raise Unreachable(
                    f"no worker is left that can read the input of {named(stranded)}; start "
                    "one and run the build again, which keeps the finished shards"
                )
            queues = {w: [orders[n] for n in share] for w, share in spread(candidates).items()}
            needed = [held for w, held in holdings.items() if w in queues or held.folders]
            adaptive.keep(client, f"building {path}", (held.worker_name for held in needed))
            for order, shard in tasks.run(client, fill, queues):
                if shard is tasks.LOST:
                    losses[order.number] += 1
                else:
                    built[order.number] = shard
                    advance(1)
            if deadly := [number for number in losses if losses[number] >= _MOST_LOSSES]:
                raise Unreachable(
                    f"{_MOST_LOSSES} workers died while building {named(deadly)}; check their "
                    "logs and --memory-limit, and run the build again"
                )
            holdings = _survey_when_back(client, path, len(holdings))
            held = {folder.shard.token for _, folder in folders_of(holdings) if folder.shard}
            for number in [number for number in built if built[number].token not in held]:
                del built[number]
                advance(-1)
    return [built[order.number] for order in orders], holdings


def _survey_when_back(client: Client, path: str, workers: int) -> Holdings:
    """Dask restarts a killed worker, which then still has what it built."""
    deadline = time.monotonic() + _RETURN_SECONDS
    while len(holdings := survey(client, path)) < workers and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return holdings


def _candidates(
    client: Client, orders: list[Order], holdings: Holdings
) -> dict[int, Collection[str]]:
    """Who can read each shard's input; among them, those who have got furthest with it."""
    paths = [file for order in orders for file in order.piece.files]
    readable = call_all(client, files.readable, paths)
    stage = {(worker, f.name): 2 if f.shard else 1 for worker, f in folders_of(holdings)}
    candidates: dict[int, Collection[str]] = {}
    for order in orders:
        own = set(order.piece.files)
        able = {w: stage.get((w, order.name), 0) for w, seen in readable.items() if own <= seen}
        if not able and own and own <= set().union(*readable.values()):
            raise InvalidInput(
                f"no one worker has all the files of shard {order.number}, {order.piece.files[0]} "
                f"to {order.piece.files[-1]}; ask for as many shards as files (--shards)"
            )
        furthest = max(able.values(), default=0)
        candidates[order.number] = [worker for worker in able if able[worker] == furthest]
    return candidates


def _refuse_unlike(built: list[Shard], orders: list[Order]) -> None:
    """What the headers could not tell before the files were read."""

    def origin(shard: Shard) -> str:
        return f"shard {shard.number} ({', '.join(orders[shard.number].piece.files[:3])})"

    common_fields({origin(shard): shard.fields for shard in built})
    filled = [shard for shard in built if shard.rows]
    for shard in filled:
        if shard.dim != filled[0].dim:
            raise InvalidInput(
                f"{origin(shard)} has dimension {shard.dim}, but {origin(filled[0])} has "
                f"{filled[0].dim}; all points need the same dimension"
            )
        if (shard.ids == "rows") != (filled[0].ids == "rows"):
            raise InvalidInput(
                f"only one of {origin(filled[0])} and {origin(shard)} has ids; "
                "give ids for all, or --id-column none"
            )


def _commit(client: Client, path: str, layout: Layout, earlier: dict[str, Build]) -> None:
    if builds_of(survey(client, path)).keys() - earlier.keys():
        raise Locked(f"another build of {path} appeared meanwhile, and was left as it is")
    shares = {worker: [placed.name for placed in own] for worker, own in layout.shares.items()}
    if not call(client, shards.commit, shares, path, layout.build):
        raise Unreachable(f"the workers stopped as {path} was committed; run the build again")

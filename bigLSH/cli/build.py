"""`build`."""

import time
from argparse import Namespace
from typing import Any

import bigLSH
from bigLSH.cli import cluster, console, flags, incoming
from bigLSH.cli.describe import describe
from bigLSH.errors import InvalidInput


def keywords(args: Namespace) -> dict[str, Any]:
    """The keywords of `bigLSH.build`."""
    given = flags.for_building(args, flags.SETTINGS)
    if args.ids is not None:
        given["ids"] = incoming.ids_file(args)
    return given


def build(args: Namespace) -> None:
    source, given, started = incoming.as_paths(args.source), keywords(args), time.monotonic()
    given["fields"] = incoming.stored_fields(args)
    if args.shards and args.scheduler is None:
        raise InvalidInput("--shards splits an index among Dask workers; give --scheduler too")
    if args.dry_run:
        if args.scheduler is not None:
            raise InvalidInput("--dry-run plans one index on this machine; leave out --scheduler")
        return describe(bigLSH.plan(source, **given), args.json)
    if args.scheduler is None:
        info = bigLSH.build(source, args.index, overwrite=args.overwrite, **given).info()
    else:
        with cluster.connected(args.scheduler) as client:
            given |= {"client": client, "shards": args.shards, "overwrite": args.overwrite}
            info = bigLSH.dask.build(source, args.index, **given).info()
    if args.quiet and info.get("skipped_rows"):
        console.say(f"skipped {info['skipped_rows']:,} bad rows")
    seconds = time.monotonic() - started
    console.say(f"built {args.index}: {info['rows']:,} rows in {seconds:.1f} s", args.quiet)
    if args.json:
        console.emit_json(info)
